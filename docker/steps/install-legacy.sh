#!/usr/bin/env bash
# Installs the old stack into this image's own Python, with Ray from the folder WHEELS.
# usage: install-legacy.sh WHEELS
set -euo pipefail

if [[ ! $LEGACY_FRAMEWORK =~ ^(tf|torch)$ ]]; then
    echo "error: LEGACY_FRAMEWORK is '$LEGACY_FRAMEWORK'. It must be tf or torch." >&2
    exit 2
fi
install=(python -m pip install --no-cache-dir --disable-pip-version-check --progress-bar off --no-compile --no-deps)
"${install[@]}" --find-links "$1" --requirement "$(dirname "$0")/requirements.txt"
"${install[@]}" --find-links "$1" --no-index ray
[ "$LEGACY_FRAMEWORK" = tf ] || "${install[@]}" --requirement "$(dirname "$0")/legacy-torch.txt"
python -m pip check
rm -rf "$(python -c 'import sysconfig; print(sysconfig.get_path("purelib"))')"/{tensorflow,torch}/include

# This checks the stack, and leaves byte code for just the modules that it uses.
python -c 'import ray.rllib.agents.ppo, tensorflow as tf; tf.keras.layers.LSTM, tf.compat.v1.keras.layers.LSTM'

useradd --uid 1000 --user-group rayvive
# Open to any `docker run --user`, which is how output comes to belong to the caller.
install -d -m 1777 /home/rayvive /data
