"""Prints how far a TensorFlow device is from the CPU, on the layers that Metal has got wrong.

usage: compare_devices.py DEVICE, with the Python of an old stack or with today's
"""

from __future__ import annotations

import json
import sys
from collections.abc import Callable

import numpy as np
import tensorflow as tf


def differences_from_cpu(device: str) -> dict[str, float]:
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
    print(json.dumps(differences_from_cpu(sys.argv[1])))
