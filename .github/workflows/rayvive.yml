name: rayvive

on:
  push:
    branches: [main]
    tags: ["v*"]
  pull_request:

permissions:
  contents: read

jobs:
  base-install:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-24.04, ubuntu-24.04-arm, macos-15]
        python: ["3.11", "3.14"]
    runs-on: ${{ matrix.os }}
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: ${{ matrix.python }}
      - run: make smoke test

  everything:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v5
      - uses: mamba-org/setup-micromamba@v3
        with:
          init-shell: none
      # Root, for Debian's packages, network namespaces and memory limits.
      - run: sudo env "PATH=$PATH" bash .ci/run

  wheel:
    if: github.ref_type == 'tag'
    needs: [base-install, everything]
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/checkout@v5
      - run: pipx run build
      - name: Check that the tag names this version
        run: test -f "dist/rayvive-${GITHUB_REF_NAME#v}-py3-none-any.whl"
      - run: gh release create "$GITHUB_REF_NAME" dist/* --generate-notes --verify-tag
        env:
          GH_TOKEN: ${{ github.token }}

  images:
    # The repository variable IMAGE_REPOSITORY is REGISTRY/OWNER/NAME. There is no default registry.
    if: github.ref_type == 'tag'
    needs: wheel
    runs-on: ubuntu-24.04
    strategy:
      matrix:
        target: [runtime, shim, rllib]
    env:
      IMAGE_REPOSITORY: ${{ vars.IMAGE_REPOSITORY }}
      TARGET: ${{ matrix.target }}
    steps:
      - uses: actions/checkout@v5
      - uses: docker/setup-buildx-action@v4
      - name: Log in to the registry
        run: |
          : "${IMAGE_REPOSITORY:?set the repository variable IMAGE_REPOSITORY}"
          docker login "${IMAGE_REPOSITORY%%/*}" --username "$USERNAME" --password-stdin <<<"$PASSWORD"
        env:
          USERNAME: ${{ secrets.REGISTRY_USERNAME || github.actor }}
          PASSWORD: ${{ secrets.REGISTRY_PASSWORD }}
      - name: Build for both architectures, and push
        run: >-
          docker buildx build --platform linux/amd64,linux/arm64 --target "$TARGET" --push
          --tag "$IMAGE_REPOSITORY:$TARGET-${GITHUB_REF_NAME#v}" --tag "$IMAGE_REPOSITORY:$TARGET" .
