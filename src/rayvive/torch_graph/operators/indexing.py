"""Operators that pick or place numbers by position."""

from __future__ import annotations

import math

import torch
from torch import Tensor

from rayvive.torch_graph.operators.registry import operator


def _from_the_start(indices: Tensor, size: int) -> Tensor:
    indices = indices.long()
    return torch.where(indices < 0, indices + size, indices)


@operator("Slice", plain=(1, 2, 3, 4))
def slice_(
    x: Tensor,
    starts: list[int],
    ends: list[int],
    axes: list[int] | None = None,
    steps: list[int] | None = None,
) -> Tensor:
    count = len(starts)
    for start, end, axis, step in zip(starts, ends, axes or range(count), steps or [1] * count, strict=True):
        axis %= x.ndim
        if step < 0:  # torch slices only forwards
            last = x.shape[axis] - 1
            chosen = range(last + 1)[max(start, -last - 1) : end : step]
            x, start, end, step = x.flip(axis), last - chosen.start, last - chosen.stop, -step
        size = x.shape[axis]
        x = x[(*[slice(None)] * axis, slice(max(start, -size), max(min(end, size), -size), step))]
    return x


@operator("Gather")
def gather(x: Tensor, indices: Tensor, *, axis: int = 0) -> Tensor:
    axis %= x.ndim
    picked = x.index_select(axis, _from_the_start(indices.reshape(-1), x.shape[axis]))
    return picked.reshape((*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :]))


@operator("GatherElements")
def gather_elements(x: Tensor, indices: Tensor, *, axis: int = 0) -> Tensor:
    return x.gather(axis, _from_the_start(indices, x.shape[axis]))


@operator("GatherND")
def gather_nd(x: Tensor, indices: Tensor, *, batch_dims: int = 0) -> Tensor:
    groups = math.prod(x.shape[:batch_dims])
    rows = torch.arange(groups, device=x.device)[:, None]
    coordinates = indices.long().reshape(groups, -1, indices.shape[-1]).unbind(-1)
    picked = x.reshape(groups, *x.shape[batch_dims:])[(rows, *coordinates)]
    return picked.reshape((*indices.shape[:-1], *picked.shape[2:]))


@operator("ScatterND")
def scatter_nd(x: Tensor, indices: Tensor, updates: Tensor, *, reduction: str = "none") -> Tensor:
    if reduction not in ("none", "add"):
        raise NotImplementedError(f"reduction {reduction!r}")
    return x.index_put(indices.long().unbind(-1), updates, accumulate=reduction == "add")


@operator("ScatterElements")
def scatter_elements(
    x: Tensor, indices: Tensor, updates: Tensor, *, axis: int = 0, reduction: str = "none"
) -> Tensor:
    indices = _from_the_start(indices, x.shape[axis])
    if reduction == "none":
        return x.scatter(axis, indices, updates)
    reduce = {"add": "sum", "mul": "prod", "max": "amax", "min": "amin"}[reduction]
    return x.scatter_reduce(axis, indices, updates, reduce)


@operator("OneHot", plain=(1,))
def one_hot(indices: Tensor, depth: float | list[float], values: Tensor, *, axis: int = -1) -> Tensor:
    count = int(depth[0] if isinstance(depth, list) else depth)
    is_hot = _from_the_start(indices, count)[..., None] == torch.arange(count, device=indices.device)
    return torch.where(is_hot, values[1], values[0]).movedim(-1, axis)


@operator("Trilu", plain=(1,))
def trilu(x: Tensor, diagonal: int | None = None, *, upper: int = 1) -> Tensor:
    return x.triu(diagonal or 0) if upper else x.tril(diagonal or 0)


@operator("TopK", plain=(1,))
def top_k(
    x: Tensor, k: list[int], *, axis: int = -1, largest: int = 1, sorted: int = 1
) -> tuple[Tensor, ...]:
    # A stable sort, because of equal numbers ONNX takes the first and `torch.topk` any.
    ordered = torch.sort(x, dim=axis, descending=bool(largest), stable=True)
    return tuple(part.narrow(axis, 0, k[0]) for part in ordered)
