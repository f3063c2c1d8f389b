#!/bin/sh
# Makes a virtual environment from a lock, for any architecture. Each download is checked against its hash.
# usage: install.sh FOLDER amd64|arm64 LOCK
set -eu

case $2 in
amd64) machine=x86_64 ;;
arm64) machine=aarch64 ;;
*)
    echo "error: there is no lock for $2. Build for linux/amd64 or linux/arm64." >&2
    exit 2
    ;;
esac

# Docker mounts a secret for one step, and keeps it out of the layers.
if [ -s /run/secrets/ca ]; then
    export SSL_CERT_FILE=/run/secrets/ca PIP_CERT=/run/secrets/ca GIT_SSL_CAINFO=/run/secrets/ca
fi
if [ -s /run/secrets/uv ]; then
    export UV_CONFIG_FILE=/run/secrets/uv
fi
if [ -s /run/secrets/netrc ]; then
    export NETRC=/run/secrets/netrc
fi

cd "$(dirname "$0")"
python3 -m pip install --quiet --no-cache-dir --disable-pip-version-check --target /tmp/tools --require-hashes -r locks/uv.txt
python3 -m venv --without-pip "$1"
/tmp/tools/bin/uv pip install --python "$1" --python-platform "$machine-manylinux_2_31" \
    --no-deps --verify-hashes --no-cache \
    --build-constraints locks/build-constraints.txt --requirements "$3"
