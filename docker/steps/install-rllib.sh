#!/usr/bin/env bash
# Installs the base and the `rllib` and `torch` extras.
# usage: install-rllib.sh cpu|cuda
set -euo pipefail

cd /requirements
options=(-r base.txt -r rllib.txt -r torch.txt -r cluster-node.txt)
case $1 in
cpu)
    options+=(-r cpu-torch.txt)
    if [ "$ARCH" = amd64 ]; then
        uv run --no-project --with 'py-rattler>=0.30,<0.31' /steps/conda_torch.py \
            "$(sed -n 's/^torch==//p' cpu-torch.txt)" /opt/rayvive
        rm -rf /opt/rayvive/{conda-meta,include,share}
    fi
    ;;
cuda) ;;
*)
    echo "error: TORCH is '$1'. It must be cpu or cuda." >&2
    exit 2
    ;;
esac
/steps/install-packages.sh "${options[@]}"
