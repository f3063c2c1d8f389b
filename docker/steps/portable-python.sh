#!/usr/bin/env bash
# Lays out under OUT what the portable stack needs from its own Python: the environment, and byte code.
# usage: portable-python.sh PACKAGES OUT      PACKAGES is what install-portable.sh made
set -euo pipefail

version=$(python3 -c 'import sys; print("%d.%d" % sys.version_info[:2])')
if [ "$version" != "$LEGACY_PYTHON" ]; then
    echo "error: The base image has Python $version, and LEGACY_PYTHON is $LEGACY_PYTHON. Make them agree." >&2
    exit 2
fi
python3 -m venv --without-pip /opt/legacy/env
cp -a --parents /opt/legacy/env "$2"

# A template or a file for another Python does not compile, which does no harm.
cd "$1"
python3 -W ignore -m compileall -qq -j 0 -d /opt -x '/(tests?|examples|testing/_internal|caffe2)/' opt || true
find opt -name '*.pyc' -exec cp --parents --target-directory "$2" {} +
