"""Operators that treat each number alone."""

from __future__ import annotations

import functools
from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional

from rayvive.graph.builder import ONNX_TYPES
from rayvive.torch_graph.operators.registry import operator

# torch has little arithmetic for the wider unsigned types.
_SIGNED = {"uint16": "int32", "uint32": "int64", "uint64": "int64"}


def torch_dtype(name: str) -> torch.dtype:
    dtype: torch.dtype = getattr(torch, _SIGNED.get(name, name))
    return dtype


_DTYPES = {number: torch_dtype(name) for name, number in ONNX_TYPES.items()}

_UNARY: dict[str, Callable[[Tensor], Tensor]] = {
    **{
        name: getattr(torch, name.lower())
        for name in (
            *("Abs", "Ceil", "Erf", "Exp", "Floor", "IsNaN", "Log", "Neg", "Reciprocal", "Relu", "Round"),
            *("Sigmoid", "Sign", "Sqrt", "Sin", "Cos", "Tan", "Sinh", "Cosh", "Tanh"),
            *("Asin", "Acos", "Atan", "Asinh", "Acosh", "Atanh"),
        )
    },
    "Identity": lambda x: x,
    "Not": torch.logical_not,
    "HardSwish": functional.hardswish,
    "Softplus": functional.softplus,
    "Softsign": functional.softsign,
}
_BINARY: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "Add": torch.add,
    "Sub": torch.sub,
    "Mul": torch.mul,
    "Pow": lambda x, y: torch.pow(x, y).to(x.dtype),
    "PRelu": lambda x, slope: torch.where(x < 0, x * slope, x),
    "Equal": torch.eq,
    "Greater": torch.gt,
    "GreaterOrEqual": torch.ge,
    "Less": torch.lt,
    "LessOrEqual": torch.le,
    "And": torch.logical_and,
    "Or": torch.logical_or,
    "Xor": torch.logical_xor,
}


def _register(name: str, function: Callable[..., Tensor]) -> None:
    # Wrapped, because torch's own functions have no signature to check a node's attributes against.
    operator(name)(lambda *inputs: function(*inputs))


_PLAIN: dict[str, Callable[..., Tensor]] = {**_UNARY, **_BINARY, "Where": torch.where}
for _name, _function in _PLAIN.items():
    _register(_name, _function)
_register("Max", lambda *inputs: functools.reduce(torch.maximum, inputs))
_register("Min", lambda *inputs: functools.reduce(torch.minimum, inputs))
_register("Sum", lambda *inputs: functools.reduce(torch.add, inputs))
_register("Mean", lambda *inputs: functools.reduce(torch.add, inputs) / len(inputs))


@operator("Div")
def div(x: Tensor, y: Tensor) -> Tensor:
    return x / y if x.is_floating_point() else torch.div(x, y, rounding_mode="trunc")


@operator("Mod")
def mod(x: Tensor, y: Tensor, *, fmod: int = 0) -> Tensor:
    return torch.fmod(x, y) if fmod else torch.remainder(x, y)


@operator("Clip")
def clip(x: Tensor, low: Tensor | None = None, high: Tensor | None = None) -> Tensor:
    return x if low is None and high is None else torch.clamp(x, low, high)


@operator("Cast")
def cast(x: Tensor, *, to: int) -> Tensor:
    if to not in _DTYPES:
        raise NotImplementedError(f"element type {to}")
    return x.to(_DTYPES[to])


@operator("CastLike")
def cast_like(x: Tensor, like: Tensor) -> Tensor:
    return x.to(like.dtype)


@operator("IsInf")
def is_inf(x: Tensor, *, detect_negative: int = 1, detect_positive: int = 1) -> Tensor:
    return (x.isneginf() & bool(detect_negative)) | (x.isposinf() & bool(detect_positive))


@operator("Dropout", plain=(1, 2))
def dropout(x: Tensor, ratio: float | None = None, training: bool = False, *, seed: int = 0) -> Tensor:
    if training and ratio != 0:
        raise NotImplementedError("dropping at random")
    return x


@operator("LeakyRelu")
def leaky_relu(x: Tensor, *, alpha: float = 0.01) -> Tensor:
    return functional.leaky_relu(x, alpha)


@operator("ThresholdedRelu")
def thresholded_relu(x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return functional.threshold(x, alpha, 0.0)


@operator("Elu")
def elu(x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return functional.elu(x, alpha)


@operator("Celu")
def celu(x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return functional.celu(x, alpha)


@operator("Selu")
def selu(x: Tensor, *, alpha: float = 1.6732631921768188, gamma: float = 1.0507010221481323) -> Tensor:
    return gamma * functional.elu(x, alpha)


@operator("HardSigmoid")
def hard_sigmoid(x: Tensor, *, alpha: float = 0.2, beta: float = 0.5) -> Tensor:
    return functional.hardtanh(x * alpha + beta, 0.0, 1.0)
