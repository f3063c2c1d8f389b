"""Operators that work along axes."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from rayvive.torch_graph.operators.registry import operator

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
