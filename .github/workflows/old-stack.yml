name: old-stack

on:
  schedule:
    - cron: "17 5 * * 1"
  pull_request:
    paths:
      - .github/workflows/old-stack.yml
      - legacy/**
      - recipe/pins.bzl
      - src/rayvive/stacks/**
  workflow_dispatch:

permissions:
  contents: read

jobs:
  downloads:
    strategy:
      fail-fast: false
      matrix:
        arch: [amd64, arm64]
    runs-on: ubuntu-24.04
    timeout-minutes: 15
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      - run: pip install .
      - run: rayvive build --check --arch ${{ matrix.arch }}

  portable:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-24.04-arm, macos-15]
        framework: [tf, torch]
        include:
          - { framework: tf, extra: tensorflow, case: ray085_ppo_custom_conv_lstm }
          - { framework: torch, extra: torch, case: ray085_torch_custom_lstm }
    runs-on: ${{ matrix.os }}
    timeout-minutes: 30
    defaults:
      run:
        shell: bash # which brings pipefail
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      - run: pip install ".[stacks,${{ matrix.extra }}]"
      - run: rayvive stack stack --release 0.8.5 --core portable --framework ${{ matrix.framework }}
      - name: An unchanged script restores an agent, trains with a worker, saves, and runs Tune
        run: >-
          stack/bin/python tests/stacks/old_stack/continue_training.py tests/recorded/${{ matrix.case }} trained
          | tail -n 1
          | jq -e '.restored < 1e-4 and .restored_in_worker < 1e-4 and .tune.status == "TERMINATED"'
      - name: rayvive matches what it saved
        run: rayvive smoke trained

  legacy-image:
    runs-on: ubuntu-24.04-arm
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v5
      - run: make test-arm64-images BASE=python:3.11-slim-bookworm EXTRAS=all
