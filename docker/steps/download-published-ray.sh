#!/usr/bin/env bash
# Downloads the published Ray wheel for $LEGACY_PYTHON into FOLDER, and checks its hash.
# usage: download-published-ray.sh FOLDER
set -euo pipefail

if [ "$ARCH" != amd64 ]; then
    echo "error: Ray 0.8.5 was published for amd64 only. For $ARCH, LEGACY_RAY is portable or rebuilt." >&2
    exit 2
fi
sha256=$(python3 /steps/pins.py /steps/pins.bzl published sha256 "$LEGACY_PYTHON")
python3 -m pip download --no-cache-dir --no-deps --only-binary :all: --platform manylinux1_x86_64 \
    --python-version "$LEGACY_PYTHON" --dest "$1" --requirement <(echo "ray==0.8.5 --hash=sha256:$sha256")
