#!/usr/bin/env bash
# usage: build.sh -p PYTHON      Like Ray's, it has no way to pass flags to Bazel.
set -euo pipefail

python=$2
package=$(cd "$(dirname "$0")" && pwd)/python/rayvive_standin
[ -n "${SKIP_THIRDPARTY_INSTALL:-}" ] || { echo "this would install unpinned packages" >&2 && exit 1; }

(
    cd "$(mktemp -d)"
    git clone --quiet @SERVER@/gone/pickle5-backport
    cd pickle5-backport
    git checkout --quiet @PICKLE5_COMMIT@
    "$python" setup.py --quiet bdist_wheel
    unzip -q -o dist/*.whl -d "$package/pickle5_files"
)

mkdir -p "$package/../../build"
cd "$package/../../build"
PYTHON3_BIN_PATH=$python "$BAZEL_EXECUTABLE" build //:ray_pkg --verbose_failures
