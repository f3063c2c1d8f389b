name: ray-wheels

on:
  push:
    tags: ["ray-*"]
  pull_request:
    paths:
      - .github/workflows/ray-wheels.yml
      - BUILD
      - Dockerfile
      - WORKSPACE
      - build_ray.sh
      - legacy/rayvive_legacy/**
      - recipe/**
      - src/rayvive/real_ray/stacks/**
  workflow_dispatch:

permissions:
  contents: read

jobs:
  portable:
    if: github.ref_type != 'tag' || contains(github.ref_name, 'portable')
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      - run: pip install ".[build,stacks]"
      - run: make portable-wheels PYTHON="$(command -v python)"
      - uses: actions/upload-artifact@v6
        with:
          name: wheels-portable
          path: dist

  build:
    if: "!contains(github.ref_name, 'portable')"
    strategy:
      fail-fast: false
      matrix:
        arch: [amd64, arm64]
        python: ["3.7", "3.8"]
    # Each on a machine of its own kind: Bazel 3 does not start under emulation.
    runs-on: ${{ matrix.arch == 'arm64' && 'ubuntu-24.04-arm' || 'ubuntu-24.04' }}
    timeout-minutes: 180
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      - run: pip install .
      - name: Build, audit and smoke-test
        run: rayvive build --arch ${{ matrix.arch }} --python ${{ matrix.python }} --output dist
      - uses: actions/upload-artifact@v6
        with:
          name: wheels-${{ matrix.arch }}-${{ matrix.python }}
          path: dist
      - if: failure()
        uses: actions/upload-artifact@v6
        with:
          name: log-${{ matrix.arch }}-${{ matrix.python }}
          path: ~/.cache/rayvive/builds/*/build.log
          include-hidden-files: true

  publish:
    # A tag runs one of the two, and the other is skipped.
    if: github.ref_type == 'tag' && !cancelled() && !failure()
    needs: [build, portable]
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      - run: pip install ".[build]"
      - uses: actions/download-artifact@v7
        with:
          pattern: wheels-*
          merge-multiple: true
          path: dist
      - name: Check that the tag names this version, as ray-0.8.5+rayvive.1 does
        if: needs.build.result == 'success'
        run: ls "dist/$GITHUB_REF_NAME"-*.whl
      - name: Attach the wheels and their records to a release
        run: |
          rayvive publish dist --folder site ${LABEL:+--label "${LABEL#ray-}"}
          shopt -s nullglob
          tar -czf licenses.tar.gz -C site licenses
          gh release create "$GITHUB_REF_NAME" --verify-tag --latest=false --notes "See docs/building.md." \
            site/*.whl site/*.json site/SHA256SUMS dist/*.txt licenses.tar.gz
        env:
          GH_TOKEN: ${{ github.token }}
          LABEL: ${{ needs.portable.result == 'success' && github.ref_name || '' }}
      # There is no default index: the repository variable WHEEL_INDEX_URL names one.
      - name: Upload to the index
        if: vars.WHEEL_INDEX_URL != ''
        run: rayvive publish site --index-url "$INDEX_URL" --simple-url "$SIMPLE_URL"
        env:
          INDEX_URL: ${{ vars.WHEEL_INDEX_URL }}
          SIMPLE_URL: ${{ vars.WHEEL_SIMPLE_URL }}
          TWINE_USERNAME: ${{ secrets.WHEEL_INDEX_USERNAME }}
          TWINE_PASSWORD: ${{ secrets.WHEEL_INDEX_PASSWORD }}
