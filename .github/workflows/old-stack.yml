name: old-stack

on:
  schedule:
    - cron: "17 5 * * 1"
  pull_request:
    paths:
      - .github/workflows/old-stack.yml
      - legacy/**
      - recipe/pins.bzl
      - src/rayvive/real_ray/stacks/**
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
    runs-on: ${{ matrix.os }}
    timeout-minutes: 120
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - run: make ${{ github.event_name == 'schedule' && 'test-stacks-all' || 'test-stacks' }} EXTRAS=all
        env:
          # A runner gives no network namespace, and is thrown away.
          RAYVIVE_TEST_ON_HOST_NETWORK: "1"
      - if: runner.os == 'macOS'
        continue-on-error: true # a runner may have no GPU
        run: .venv/bin/rayvive stack metal --release 0.8.5 --metal

  legacy-image:
    runs-on: ubuntu-24.04-arm
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v5
      - run: make test-arm64-images BASE=python:3.11-slim-bookworm EXTRAS=all
