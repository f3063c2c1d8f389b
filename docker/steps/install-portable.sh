#!/usr/bin/env bash
# Lays out under OUT the stack of $RAY_RELEASE for $ARCH, as `rayvive stack` makes it. None of it is run.
# usage: install-portable.sh CHECKOUT OUT
set -euo pipefail

environment=$2/opt/legacy/env
site=$environment/lib/python$LEGACY_PYTHON/site-packages
machine=${ARCH/amd64/x86_64}
PYTHONPATH=$1/src python3 -B -m rayvive.real_ray.stacks "$site" --release "$RAY_RELEASE" \
    --python "$LEGACY_PYTHON" --machine "linux-${machine/arm64/aarch64}" --framework tf --framework "$LEGACY_FRAMEWORK"
uv pip freeze --quiet --target "$site" >"$2/opt/legacy/requirements.txt"
rm -rf "$site"/{tensorflow,torch}/include

mv "$site/bin" "$environment"
grep -lIZ '^#!.*python' "$environment"/bin/* | xargs -0 sed -i '1s|^#!.*python.*|#!/opt/legacy/env/bin/python|'
