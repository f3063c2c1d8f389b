#!/bin/sh
# usage: check-native.sh TARGET_ARCH BUILDER_ARCH ALLOW_EMULATION
set -eu

if [ "$1" != amd64 ] && [ "$1" != arm64 ]; then
    echo "error: The recipe does not know the architecture '$1'. Give --platform linux/amd64 or linux/arm64." >&2
    exit 2
fi
if [ "$1" != "$2" ] && [ -z "$3" ]; then
    echo "error: This builder is $2, so $1 would be emulated, and Bazel 3 needs a native machine." >&2
    echo "Build on a real $1 machine, or try your luck with --build-arg ALLOW_EMULATION=yes." >&2
    exit 3
fi
