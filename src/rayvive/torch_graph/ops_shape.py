"""Operators that index, pad, reshape or read shapes."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from rayvive.torch_graph.registry import operator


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


@operator("Shape")
def shape(x: Tensor, *, start: int = 0, end: int | None = None) -> Tensor:
    return torch.tensor(x.shape[start:end], dtype=torch.int64, device="cpu")


@operator("Size")
def size(x: Tensor) -> Tensor:
    return torch.tensor(x.numel(), device="cpu")


@operator("Range", plain=(0, 1, 2))
def range_(start: float, limit: float, delta: float) -> Tensor:
    count = max(math.ceil((limit - start) / delta), 0)
    return start + torch.arange(count, device="cpu") * delta


@operator("Reshape", plain=(1,))
def reshape(x: Tensor, sizes: list[int], *, allowzero: int = 0) -> Tensor:
    if not allowzero and 0 in sizes:
        sizes = [n or x.shape[axis] for axis, n in enumerate(sizes)]
    return x.reshape(sizes)


@operator("Flatten")
def flatten(x: Tensor, *, axis: int = 1) -> Tensor:
    return x.reshape(math.prod(x.shape[:axis]), math.prod(x.shape[axis:]))


@operator("Squeeze", plain=(1,))
def squeeze(x: Tensor, axes: list[int] | int | None = None) -> Tensor:
    return x.squeeze() if axes is None else x.squeeze(axes)


@operator("Unsqueeze", plain=(1,))
def unsqueeze(x: Tensor, axes: list[int] | int) -> Tensor:
    listed = [axes] if isinstance(axes, int) else axes
    for axis in sorted([axis % (x.ndim + len(listed)) for axis in listed]):
        x = x.unsqueeze(axis)
    return x


@operator("Transpose")
def transpose(x: Tensor, *, perm: Sequence[int] | None = None) -> Tensor:
    return x.permute(tuple(reversed(range(x.ndim)) if perm is None else perm))


@operator("Expand", plain=(1,))
def expand(x: Tensor, sizes: list[int]) -> Tensor:
    return x.expand(np.broadcast_shapes(tuple(x.shape), tuple(sizes)))


@operator("Tile", plain=(1,))
def tile(x: Tensor, repeats: list[int]) -> Tensor:
    return x.repeat(repeats)


@operator("Concat")
def concat(*inputs: Tensor, axis: int) -> Tensor:
    return torch.cat(inputs, axis)


@operator("Split", plain=(1,))
def split(
    x: Tensor, sizes: list[int] | None = None, *, axis: int = 0, num_outputs: int
) -> tuple[Tensor, ...]:
    return tuple(torch.split(x, sizes or math.ceil(x.shape[axis] / num_outputs), axis))


@operator("Pad", plain=(1, 2, 3))
def pad(
    x: Tensor,
    pads: list[int],
    value: float | list[float] | None = None,
    axes: list[int] | None = None,
    *,
    mode: str = "constant",
) -> Tensor:
    padded = [axis % x.ndim for axis in axes or range(x.ndim)]
    widths = dict(zip(padded, zip(pads[: len(padded)], pads[len(padded) :], strict=True), strict=True))
    if mode == "constant":
        last_first = [n for axis in reversed(range(x.ndim)) for n in widths.get(axis, (0, 0))]
        return functional.pad(x, last_first, value=np.ravel(value or 0)[0].item())
    if mode not in ("reflect", "edge", "wrap") or min(pads) < 0:
        raise NotImplementedError(f"mode {mode!r} with pads {pads}")
    for axis, width in widths.items():
        if any(width):
            sources = np.pad(np.arange(x.shape[axis]), width, mode)  # type: ignore[call-overload]
            x = x.index_select(axis, torch.from_numpy(sources).to(x.device))
    return x


@operator("SpaceToDepth")
def space_to_depth(x: Tensor, *, blocksize: int) -> Tensor:
    blocks = torch.unflatten(torch.unflatten(x, 3, (-1, blocksize)), 2, (-1, blocksize))
    return blocks.permute(0, 3, 5, 1, 2, 4).flatten(1, 3)


@operator("DepthToSpace")
def depth_to_space(x: Tensor, *, blocksize: int, mode: str = "DCR") -> Tensor:
    if mode == "DCR":
        x = torch.unflatten(x, 1, (blocksize**2, -1)).transpose(1, 2).flatten(1, 2)
    return functional.pixel_shuffle(x, blocksize)
