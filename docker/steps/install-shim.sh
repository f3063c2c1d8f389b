#!/usr/bin/env bash
# Installs the base and the `tensorflow` extra.
set -euo pipefail

cd /requirements
options=(-r base.txt -r tensorflow.txt)
if [ "$ARCH" = amd64 ]; then
    # The same TensorFlow without its GPU kernels, at half the size; on arm64 it has none anyway.
    uv pip compile --quiet --python /opt/rayvive --python-platform x86_64-manylinux_2_36 base.txt tensorflow.txt |
        sed 's/^tensorflow==/tensorflow-cpu==/' >pinned.txt
    options=(--no-deps -r pinned.txt)
fi
/steps/install-packages.sh "${options[@]}"
