#!/usr/bin/env bash
# Installs the base, the `tensorflow` extra and what old scripts import.
set -euo pipefail

cd /requirements
options=(-r base.txt -r tensorflow.txt -r old-scripts.txt)
if [ "$ARCH" = amd64 ]; then
    # The same TensorFlow without its GPU kernels, at half the size; on arm64 it has none anyway.
    uv pip compile --quiet --python /opt/rayvive --python-platform x86_64-manylinux_2_36 ./*.txt |
        sed 's/^tensorflow==/tensorflow-cpu==/' >/tmp/pinned.txt
    options=(--no-deps -r /tmp/pinned.txt)
fi
/steps/install-packages.sh "${options[@]}"
