"""Activation functions, by the names that configs give them."""

from __future__ import annotations

from collections.abc import Callable

from rayvive.graph.builder import GraphBuilder

Activation = Callable[[GraphBuilder, str], str]


def _operator(kind: str, **attributes: float) -> Activation:
    return lambda builder, x: builder.op(kind, x, **attributes)


def leaky_relu(slope: float) -> Activation:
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
}

# Functions of `tf.nn`.
TENSORFLOW: dict[str, Activation] = {
    **_COMMON,
    "sigmoid": _operator("Sigmoid"),
    "selu": _operator("Selu"),
    "softplus": _operator("Softplus"),
    "softsign": _operator("Softsign"),
    "leaky_relu": leaky_relu(0.2),
    "relu6": _clip(0.0, 6.0),
    "gelu": _gelu,
}

# RLlib's own few names, and from 2.5 the classes of `torch.nn`.
TORCH: dict[str, Activation] = {
    **_COMMON,
    "identity": _COMMON["linear"],
    "sigmoid": _operator("Sigmoid"),
    "selu": _operator("Selu"),
    "softplus": _operator("Softplus"),
    "softsign": _operator("Softsign"),
    "leakyrelu": leaky_relu(0.01),
    "relu6": _clip(0.0, 6.0),
    "hardtanh": _clip(-1.0, 1.0),
    "gelu": _gelu,
}

HARD_SIGMOID = _operator("HardSigmoid", alpha=0.2, beta=0.5)
