"""Small TensorFlow helpers."""

from __future__ import annotations

from typing import Any

import tensorflow as tf

from rayvive.standins.preprocessors import categories, joined_inputs, kind_of

tf1 = tf.compat.v1


def normc_initializer(std: float = 1.0) -> Any:
    def initializer(shape: Any, dtype: Any = None, partition_info: Any = None) -> Any:
        return std * tf.math.l2_normalize(tf.random.normal(shape, dtype=dtype or tf.float32), axis=0)

    return initializer


def linear(x: Any, size: int, name: str, initializer: Any = None, bias_init: float = 0) -> Any:
    kernel = tf1.get_variable(f"{name}/w", [x.shape[1], size], initializer=initializer)
    return x @ kernel + tf1.get_variable(f"{name}/b", [size], initializer=tf1.constant_initializer(bias_init))


def conv2d(
    x: Any,
    num_filters: int,
    name: str,
    filter_size: Any = (3, 3),
    stride: Any = (1, 1),
    pad: str = "SAME",
    dtype: Any = None,
    collections: Any = None,
) -> Any:
    kernel = tf1.get_variable(f"{name}/W", [*filter_size, x.shape[3], num_filters])
    return tf.nn.conv2d(x, kernel, list(stride), pad) + tf1.get_variable(f"{name}/b", [1, 1, 1, num_filters])


def one_hot(x: Any, space: Any) -> Any:
    x = tf.cast(x, tf.int64)
    if kind_of(space) == "Discrete":
        return tf.one_hot(x, int(space.n))
    return tf.concat([tf.one_hot(x[:, column], n) for column, n in enumerate(categories(space))], -1)


def flatten_inputs_to_1d_tensor(inputs: Any, spaces_struct: Any = None, time_axis: bool = False) -> Any:
    return joined_inputs(inputs, spaces_struct, time_axis, one_hot, "tf")
