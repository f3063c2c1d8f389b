#!/usr/bin/env bash
# Installs wheels for $ARCH into /opt/rayvive without running them, and drops what Python never loads.
# The arguments go to `uv pip install`.
set -euo pipefail

case $ARCH in
amd64) machine=x86_64 ;;
arm64) machine=aarch64 ;;
*)
    echo "error: there are no wheels for the architecture '$ARCH'. Build for linux/amd64 or linux/arm64." >&2
    exit 2
    ;;
esac
uv pip install --python /opt/rayvive --python-platform "$machine-manylinux_2_36" --only-binary :all: "$@"

cd /opt/rayvive/lib/python3*/site-packages
rm -rf {pyarrow,tensorflow,torch}/include onnx/{backend/test,test} onnxruntime/{quantization,tools,transformers} \
    onnxruntime/capi/libonnxruntime.so*
# Helpers in test folders stay, since some packages import them.
find . -path '*/tests/*' \( -name 'test_*' -o -name data \) -prune -exec rm -r {} +
find numpy onnx \( -name '*.pyi' -o -name '*.cc' \) -delete
# The images' user cannot write byte code, and imports take twice as long without it.
# A template or a file for another Python does not compile, which does no harm.
python3 -W ignore -m compileall -qq -j 0 \
    -x '/(tests|examples|numpy/distutils|numpy/f2py|onnx/reference|pygments/lexers)/' "$PWD" || true
