"""Compares a TensorFlow device with the CPU, on the layers that Metal has got wrong.

The comparison runs in a process of its own: a plugin that does not suit its TensorFlow can end the process.
"""

from __future__ import annotations

import json
import os
import subprocess
import sys
from collections.abc import Callable, Mapping

from rayvive.errors import CheckFailed, MissingDependency

TOLERANCE = 1e-4
_SECONDS_TO_COMPARE = 600


def require_agreement(device: str = "/GPU:0") -> float:
    """The largest difference from the CPU."""
    command = [sys.executable, "-P", "-m", __name__, device]
    environment = {**os.environ, "TF_USE_LEGACY_KERAS": "1", "TF_CPP_MIN_LOG_LEVEL": "3"}
    try:
        done = subprocess.run(
            command, env=environment, capture_output=True, text=True, timeout=_SECONDS_TO_COMPARE
        )
    except subprocess.TimeoutExpired as error:
        raise MissingDependency(f"TensorFlow gave no answer on {device} in {error.timeout:.0f} s") from error
    if done.returncode:
        cause = done.stderr.strip().rpartition("\n")[2] or f"exit status {done.returncode}"
        raise MissingDependency(f"TensorFlow cannot compute on {device}: {cause}")
    return judged(json.loads(done.stdout.splitlines()[-1]))


def judged(differences: Mapping[str, float]) -> float:
    # Written so that NaN fails.
    if wrong := [f"{layer} by {size:.2g}" for layer, size in differences.items() if not size <= TOLERANCE]:
        raise CheckFailed(f"it differs from the CPU: {', '.join(wrong)}")
    return max(differences.values())


def _differences(device: str) -> dict[str, float]:
    import numpy as np
    import tensorflow as tf

    # TensorFlow would otherwise fall back to the CPU, and agree with itself.
    if not any(found.name.endswith(device.lstrip("/")) for found in tf.config.list_logical_devices()):
        sys.exit("it finds no such device")
    layers = tf.keras.layers
    trials: dict[str, tuple[Callable[[], list[object]], tuple[int, ...]]] = {
        "dense with ReLU": (lambda: [layers.Dense(64, "relu"), layers.Dense(6)], (20,)),
        "convolution": (lambda: [layers.Conv2D(25, 3, activation=tf.nn.leaky_relu)], (5, 4, 26)),
        "LSTM": (lambda: [layers.LSTM(64)], (10, 20)),
        "GRU": (lambda: [layers.GRU(64)], (10, 20)),
    }
    differences = {}
    for name, (make_layers, shape) in trials.items():
        inputs = np.random.default_rng(0).normal(size=(8, *shape)).astype(np.float32)
        with tf.device("/CPU:0"):
            reference = tf.keras.Sequential([layers.InputLayer(shape), *make_layers()])
            expected = reference(inputs).numpy()
        with tf.device(device):
            twin = tf.keras.Sequential([layers.InputLayer(shape), *make_layers()])
            twin.set_weights(reference.get_weights())
            # Operators are fused only in a graph, and some faults show only there.
            outputs = np.stack([twin(inputs), tf.function(twin)(inputs)])
        differences[name] = float(np.abs(outputs - expected).max())
    return differences


if __name__ == "__main__":
    print(json.dumps(_differences(sys.argv[1])))
