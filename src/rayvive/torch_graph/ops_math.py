"""Elementwise operators, reductions, matrix products and normalisations."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence

import torch
from torch import Tensor
from torch.nn import functional

from rayvive.graph.builder import ONNX_TYPES
from rayvive.torch_graph import cpu_kernels
from rayvive.torch_graph.registry import operator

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
            *("Sigmoid", "Sign", "Sqrt", "Sin", "Cos", "Tan", "Sinh", "Cosh"),
            *("Asin", "Acos", "Atan", "Asinh", "Acosh", "Atanh"),
        )
    },
    "Tanh": cpu_kernels.tanh,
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


# Each keeps the axes that it reduces.
Reduction = Callable[[Tensor, list[int]], Tensor]

_REDUCTIONS: dict[str, Reduction] = {
    "ReduceSum": lambda x, axes: x.sum(axes, keepdim=True),
    "ReduceMean": lambda x, axes: (x if x.is_floating_point() else x.double()).mean(axes, keepdim=True),
    "ReduceMax": lambda x, axes: x.amax(axes, keepdim=True),
    "ReduceMin": lambda x, axes: x.amin(axes, keepdim=True),
    "ReduceProd": lambda x, axes: functools.reduce(lambda y, axis: y.prod(axis, keepdim=True), axes, x),
    "ReduceL1": lambda x, axes: x.abs().sum(axes, keepdim=True),
    "ReduceL2": lambda x, axes: torch.linalg.vector_norm(x, dim=axes, keepdim=True),
    "ReduceSumSquare": lambda x, axes: x.square().sum(axes, keepdim=True),
    "ReduceLogSum": lambda x, axes: x.sum(axes, keepdim=True).log(),
    "ReduceLogSumExp": lambda x, axes: x.logsumexp(axes, keepdim=True),
}


def _reduce(
    reduction: Reduction,
    x: Tensor,
    axes_input: list[int] | int | None = None,
    *,
    axes: Sequence[int] = (),
    keepdims: int = 1,
    noop_with_empty_axes: int = 0,
) -> Tensor:
    """The axes are an attribute up to opset 17, and an input after it."""
    chosen = [axes_input] if isinstance(axes_input, int) else list(axes_input or axes)
    if not chosen and (noop_with_empty_axes or not x.ndim):
        return reduction(x[None], [0])[0].to(x.dtype)
    chosen = chosen or list(range(x.ndim))
    result = reduction(x, chosen).to(x.dtype)
    return result if keepdims else result.squeeze(chosen)


def _position(
    find: Callable[..., Tensor], x: Tensor, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0
) -> Tensor:
    if select_last_index:
        return x.shape[axis] - 1 - find(x.flip(axis), axis, keepdim=bool(keepdims))
    return find(x, axis, keepdim=bool(keepdims))


for _name, _reduction in _REDUCTIONS.items():
    operator(_name, plain=(1,))(functools.partial(_reduce, _reduction))
operator("ArgMax")(functools.partial(_position, torch.argmax))
operator("ArgMin")(functools.partial(_position, torch.argmin))


@operator("Softmax")
def softmax(x: Tensor, *, axis: int = -1) -> Tensor:
    return x.softmax(axis)


@operator("LogSoftmax")
def log_softmax(x: Tensor, *, axis: int = -1) -> Tensor:
    return x.log_softmax(axis)


@operator("CumSum", plain=(1,))
def cumulative_sum(x: Tensor, axis: int | list[int], *, exclusive: int = 0, reverse: int = 0) -> Tensor:
    axis = axis[0] if isinstance(axis, list) else axis
    x = x.flip(axis) if reverse else x
    if exclusive:
        x = torch.cat([torch.zeros_like(x.narrow(axis, 0, 1)), x.narrow(axis, 0, x.shape[axis] - 1)], axis)
    total = x.cumsum(axis, dtype=x.dtype)
    return total.flip(axis) if reverse else total


@operator("MatMul")
def matmul(a: Tensor, b: Tensor) -> Tensor:
    return a @ b


@operator("Gemm")
def gemm(
    a: Tensor,
    b: Tensor,
    c: Tensor | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Tensor:
    a, b = a.T if transA else a, b.T if transB else b
    if c is not None and alpha == beta == 1:
        return cpu_kernels.affine(a, b, c)
    if c is not None:
        return torch.addmm(c, a, b, alpha=alpha, beta=beta)
    return a @ b if alpha == 1 else alpha * (a @ b)


@operator("Einsum")
def einsum(*inputs: Tensor, equation: str) -> Tensor:
    return torch.einsum(equation, *inputs)


@operator("BatchNormalization")
def batch_normalization(
    x: Tensor,
    scale: Tensor,
    bias: Tensor,
    mean: Tensor,
    variance: Tensor,
    *,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    training_mode: int = 0,
) -> Tensor:
    if training_mode:
        raise NotImplementedError("statistics taken over the batch")
    channels = (-1, *[1] * (x.ndim - 2))
    factor = scale * torch.rsqrt(variance + epsilon)
    return (x - mean.reshape(channels)) * factor.reshape(channels) + bias.reshape(channels)


@operator("InstanceNormalization")
def instance_normalization(x: Tensor, scale: Tensor, bias: Tensor, *, epsilon: float = 1e-5) -> Tensor:
    channels = (-1, *[1] * (x.ndim - 2))
    return functional.layer_norm(x, x.shape[2:], eps=epsilon) * scale.reshape(channels) + bias.reshape(
        channels
    )


@operator("LayerNormalization")
def layer_normalization(
    x: Tensor,
    scale: Tensor,
    bias: Tensor | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> Tensor:
    scaled = functional.layer_norm(x, x.shape[axis:], eps=epsilon) * scale
    return scaled if bias is None else scaled + bias


@operator("LpNormalization")
def lp_normalization(x: Tensor, *, axis: int = -1, p: int = 2) -> Tensor:
    return functional.normalize(x, p, axis, eps=torch.finfo(x.dtype).tiny)
