"""Layers and activations, with their weights named and laid out as TensorFlow or torch saved them."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal

from rayvive.graph.builder import GraphBuilder
from rayvive.networks.settings import Settings
from rayvive.networks.weights import Shape, WeightStore

Activation = Callable[[GraphBuilder, str], str]


def _operator(kind: str, **attributes: float) -> Activation:
    return lambda builder, x: builder.op(kind, x, **attributes)


def leaky_relu(slope: float) -> Activation:
    """Return a leaky ReLU with this negative slope."""
    return _operator("LeakyRelu", alpha=slope)


def _swish(builder: GraphBuilder, x: str) -> str:
    return builder.op("Mul", x, builder.op("Sigmoid", x))


def _gelu(builder: GraphBuilder, x: str) -> str:
    share = builder.op("Add", builder.op("Erf", builder.op("Mul", x, 0.5**0.5)), 1.0)
    return builder.op("Mul", builder.op("Mul", x, 0.5), share)


def _clip(low: float, high: float) -> Activation:
    return lambda builder, x: builder.op("Clip", x, low, high)


_COMMON: dict[str, Activation] = {
    "linear": lambda builder, x: x,
    "relu": _operator("Relu"),
    "tanh": _operator("Tanh"),
    "elu": _operator("Elu"),
    "swish": _swish,
    "silu": _swish,
    "sigmoid": _operator("Sigmoid"),
    "selu": _operator("Selu"),
    "softplus": _operator("Softplus"),
    "softsign": _operator("Softsign"),
    "relu6": _clip(0.0, 6.0),
    "gelu": _gelu,
}

# Functions of `tf.nn`.
TENSORFLOW_ACTIVATIONS: dict[str, Activation] = {
    **_COMMON,
    "leaky_relu": leaky_relu(0.2),
}

# RLlib's own few names, and from 2.5 the classes of `torch.nn`.
TORCH_ACTIVATIONS: dict[str, Activation] = {
    **_COMMON,
    "identity": _COMMON["linear"],
    "leakyrelu": leaky_relu(0.01),
    "hardtanh": _clip(-1.0, 1.0),
}

# The default epsilon of layer normalization.
KERAS_NORM_EPSILON = 1e-3
TORCH_NORM_EPSILON = 1e-5
HARD_SIGMOID = _operator("HardSigmoid", alpha=0.2, beta=0.5)


Framework = Literal["tf", "torch"]


@dataclass(frozen=True)
class Tensor:
    """A value in the graph. `shape` leaves out the batch axis."""

    name: str
    shape: Shape

    @property
    def size(self) -> int:
        """The number of entries in one row of the batch."""
        return math.prod(self.shape)


class Layers:
    """Writes layers into a graph, and declares their weights.

    A layer's weights are `name/kernel` and `name/bias` in TensorFlow, and `name.weight` and `name.bias` in
    torch. Images are channels-first between `image` and `flatten_image`.
    """

    def __init__(self, builder: GraphBuilder, weights: WeightStore, framework: Framework) -> None:
        self._builder = builder
        self._weights = weights
        self._is_torch = framework == "torch"

    def activation(self, settings: Settings, key: str, default: str | None = None) -> Activation:
        """Return the activation that a setting names; None means linear."""
        known = TORCH_ACTIVATIONS if self._is_torch else TENSORFLOW_ACTIVATIONS
        name = settings.get(key, default)
        name = "linear" if name is None else name
        if not isinstance(name, str) or name.lower() not in known:
            raise settings.invalid(key, f"one of the activations that we reproduce ({', '.join(known)})")
        return known[name.lower()]

    def activate(self, x: Tensor, activation: Activation | str | None) -> Tensor:
        """Apply an activation. Name it only if it is fixed; read one from a config with `activation`."""
        if activation is None:
            return x
        function = TENSORFLOW_ACTIVATIONS[activation] if isinstance(activation, str) else activation
        return Tensor(function(self._builder, x.name), x.shape)

    def dense(
        self, x: Tensor, name: str, size: int, activation: Activation | str | None = None, bias: bool = True
    ) -> Tensor:
        """Apply a dense layer to the last axis of `x`."""
        take, inputs = self._weights.take, x.shape[-1]
        kernel = (
            take(f"{name}.weight", (size, inputs))
            if self._is_torch
            else take(f"{name}/kernel", (inputs, size))
        )
        offset = take(name + (".bias" if self._is_torch else "/bias"), (size,)) if bias else None
        return self.activate(self.affine(x, kernel, offset, size), activation)

    def slim_dense(
        self, x: Tensor, name: str, size: int, activation: Activation | str | None = None, bias: bool = True
    ) -> Tensor:
        """Apply RLlib's torch layer `SlimFC`."""
        return self.dense(x, f"{name}._model.0", size, activation, bias)

    def linear_v1(self, x: Tensor, name: str, size: int) -> Tensor:
        """Apply RLlib's TensorFlow layer `linear`, whose weights are `w` and `b`."""
        kernel = self._weights.take(f"{name}/w", (x.size, size))
        return self.affine(x, kernel, self._weights.take(f"{name}/b", (size,)), size)

    def affine(self, x: Tensor, kernel: str, bias: str | None, size: int) -> Tensor:
        """Compute `x @ kernel + bias` from values already in the graph.

        A torch kernel is transposed first.
        """
        op = self._builder.op
        if bias is not None and len(x.shape) == 1:
            return Tensor(op("Gemm", x.name, kernel, bias, transB=int(self._is_torch)), (size,))
        product = op("MatMul", x.name, op("Transpose", kernel, perm=[1, 0]) if self._is_torch else kernel)
        return Tensor(product if bias is None else op("Add", product, bias), (*x.shape[:-1], size))

    def append_log_std(self, means: Tensor, name: str) -> Tensor:
        """Append the learned vector of `free_log_std` to each row of means."""
        log_std = self._weights.take(name, means.shape)
        rows = self._builder.op("Add", self._builder.op("Mul", means.name, 0.0), log_std)
        return self.concat([means, Tensor(rows, means.shape)])

    def layer_norm(self, x: Tensor, name: str, epsilon: float) -> Tensor:
        """Normalize the last axis."""
        suffixes = (".weight", ".bias") if self._is_torch else ("/gamma", "/beta")
        scale, offset = (self._weights.take(name + suffix, x.shape[-1:]) for suffix in suffixes)
        normal = self._builder.op("LayerNormalization", x.name, scale, offset, axis=-1, epsilon=epsilon)
        return Tensor(normal, x.shape)

    def image(self, x: Tensor, shape: Sequence[int]) -> Tensor:
        """Reshape a flat channels-last image of `shape` to channels-first, for `conv`."""
        height, width, channels = shape
        last = self._builder.reshape(x.name, [-1, height, width, channels])
        return Tensor(self._builder.op("Transpose", last, perm=[0, 3, 1, 2]), (channels, height, width))

    def conv(
        self,
        x: Tensor,
        name: str,
        filters: int,
        kernel: tuple[int, int],
        stride: tuple[int, int] = (1, 1),
        padding: Literal["same", "valid"] = "valid",
        activation: Activation | str | None = None,
    ) -> Tensor:
        """Apply a two-dimensional convolution, padded as the framework padded it."""
        take, (channels, *sides) = self._weights.take, x.shape
        if self._is_torch:
            weight = take(f"{name}.weight", (filters, channels, *kernel))
        else:
            saved = take(f"{name}/kernel", (*kernel, channels, filters))
            weight = self._builder.op("Transpose", saved, perm=[3, 2, 0, 1])
        bias = take(name + (".bias" if self._is_torch else "/bias"), (filters,))
        totals = [0, 0]
        if padding == "same":
            totals = [(-(-n // s) - 1) * s + k - n for n, k, s in zip(sides, kernel, stride, strict=True)]
        value = x.name
        for axis, total in enumerate(totals):
            if total < 0 and self._is_torch:  # RLlib's torch padding crops where TensorFlow's pads nothing
                value = self._builder.slice(value, -(total // 2), sides[axis] + total - total // 2, 2 + axis)
                sides[axis] += total
        totals = [max(total, 0) for total in totals]
        result = [(n + p - k) // s + 1 for n, p, k, s in zip(sides, totals, kernel, stride, strict=True)]
        if min(result) < 1:
            raise self._weights.mismatch(f"the kernel of {name} is larger than its input, {tuple(sides)}")
        pads = [total // 2 for total in totals] + [total - total // 2 for total in totals]
        attributes = {"kernel_shape": list(kernel), "strides": list(stride), "pads": pads}
        convolved = self._builder.op("Conv", value, weight, bias, **attributes)
        return self.activate(Tensor(convolved, (filters, *result)), activation)

    def flatten_image(self, x: Tensor) -> Tensor:
        """Flatten an image as the framework did: channels-last in TensorFlow, channels-first in torch."""
        if self._is_torch or x.size == x.shape[0]:
            return self.reshape(x, (x.size,))
        last = self._builder.op("Transpose", x.name, perm=[0, 2, 3, 1])
        return Tensor(self._builder.reshape(last, [-1, x.size]), (x.size,))

    def reshape(self, x: Tensor, shape: Shape) -> Tensor:
        """Reshape each row of the batch."""
        return x if shape == x.shape else Tensor(self._builder.reshape(x.name, [-1, *shape]), shape)

    def concat(self, parts: Sequence[Tensor]) -> Tensor:
        """Concatenate flat tensors."""
        return Tensor(self._builder.concat([part.name for part in parts]), (sum(p.size for p in parts),))


def keras_order(*branches: Sequence[str]) -> list[str]:
    """Sort layers as a Keras model lists them: the furthest from an output first.

    Each branch names the layers from the input to one output, with "" for a layer without weights.
    """
    depths: dict[str, int] = {}
    for branch in branches:
        for depth, layer in enumerate(reversed(branch)):
            depths[layer] = max(depth, depths.get(layer, 0))
    return sorted(filter(None, depths), key=lambda layer: -depths[layer])
