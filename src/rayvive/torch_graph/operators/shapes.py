"""Operators that read shapes, or rearrange numbers without choosing among them."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from rayvive.torch_graph.operators.registry import operator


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
