#!/usr/bin/env bash
# Lays out under OUT the portable stack for $ARCH, as `rayvive stack` makes it. None of it is run.
# usage: install-portable.sh CHECKOUT OUT
set -euo pipefail

environment=$2/opt/legacy/env
site=$environment/lib/python$LEGACY_PYTHON/site-packages
machine=${ARCH/amd64/x86_64}
PYTHONPATH=$1/src python3 -B -m rayvive.real_ray.stacks "$site" --release 0.8.5 --core portable --python "$LEGACY_PYTHON" \
    --machine "linux-${machine/arm64/aarch64}" --framework tf --framework "$LEGACY_FRAMEWORK"
uv pip freeze --quiet --target "$site" >"$2/opt/legacy/requirements.txt"
rm -rf "$site"/{tensorflow,torch}/include

mv "$site/bin" "$environment"
grep -lI '^#!.*python' "$environment"/bin/* | xargs sed -i '1s|^#!.*python.*|#!/opt/legacy/env/bin/python|'
