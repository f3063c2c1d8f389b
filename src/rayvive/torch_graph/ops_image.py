"""Convolution, pooling and resizing, over one to three axes."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import torch
from torch import Tensor
from torch.nn import functional

from rayvive.torch_graph.registry import operator

Sizes = Sequence[int]
Margins = list[tuple[int, int]]


def _by_rank(name: str, x: Tensor) -> Callable[..., Tensor]:
    function: Callable[..., Tensor] = getattr(functional, f"{name}{x.ndim - 2}d")
    return function


def _margins(
    x: Tensor, kernel: Sizes, strides: Sizes, dilations: Sizes, pads: Sizes, auto_pad: str
) -> Margins:
    """The padding before and after each axis."""
    rank = len(kernel)
    if not auto_pad.startswith("SAME"):
        return list(zip(pads[:rank], pads[rank:], strict=True)) if pads else [(0, 0)] * rank
    margins = []
    for size, width, stride, dilation in zip(x.shape[2:], kernel, strides, dilations, strict=True):
        total = max((math.ceil(size / stride) - 1) * stride + (width - 1) * dilation + 1 - size, 0)
        before = total // 2 if auto_pad == "SAME_UPPER" else total - total // 2
        margins.append((before, total - before))
    return margins


def _padded(x: Tensor, margins: Margins, value: float = 0.0) -> Tensor:
    last_first = [n for margin in reversed(margins) for n in margin]
    return functional.pad(x, last_first, value=value) if any(last_first) else x


def _overhang(x: Tensor, kernel: Sizes, strides: Sizes, dilations: Sizes, margins: Margins) -> Margins:
    """What `ceil_mode` adds: room for a last window, if that starts before the padding."""
    extra = []
    for size, width, stride, dilation, margin in zip(
        x.shape[2:], kernel, strides, dilations, margins, strict=True
    ):
        slack = size + sum(margin) - (width - 1) * dilation - 1
        missing = -slack % stride
        extra.append((0, missing if slack + missing < size + margin[0] else 0))
    return extra


@operator("Conv")
def conv(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Sizes = (),
    group: int = 1,
    kernel_shape: Sizes = (),
    pads: Sizes = (),
    strides: Sizes = (),
) -> Tensor:
    ones = [1] * (x.ndim - 2)
    strides, dilations = strides or ones, dilations or ones
    margins = _margins(x, weight.shape[2:], strides, dilations, pads, auto_pad)
    even = [min(margin) for margin in margins]
    x = _padded(x, [(before - n, after - n) for (before, after), n in zip(margins, even, strict=True)])
    return _by_rank("conv", x)(x, weight, bias, strides, even, dilations, group)


@operator("ConvTranspose")
def conv_transpose(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Sizes = (),
    group: int = 1,
    kernel_shape: Sizes = (),
    output_padding: Sizes = (),
    pads: Sizes = (),
    strides: Sizes = (),
) -> Tensor:
    if auto_pad.startswith("SAME"):
        raise NotImplementedError(f"auto_pad {auto_pad!r}")
    convolve = _by_rank("conv_transpose", x)
    full = convolve(x, weight, bias, strides or 1, 0, output_padding or 0, group, dilations or 1)
    margins = _margins(x, weight.shape[2:], strides, dilations, pads, auto_pad)
    return _padded(full, [(-before, -after) for before, after in margins])


@operator("MaxPool")
def max_pool(
    x: Tensor,
    *,
    kernel_shape: Sizes,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    dilations: Sizes = (),
    pads: Sizes = (),
    storage_order: int = 0,
    strides: Sizes = (),
) -> Tensor:
    ones = [1] * len(kernel_shape)
    window = (kernel_shape, strides or ones, dilations or ones)
    margins = _margins(x, *window, pads, auto_pad)
    extra = _overhang(x, *window, margins) if ceil_mode else []
    x = _padded(_padded(x, margins, -math.inf), extra, -math.inf)
    return _by_rank("max_pool", x)(x, kernel_shape, strides or ones, 0, dilations or ones)


@operator("AveragePool")
def average_pool(
    x: Tensor,
    *,
    kernel_shape: Sizes,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    count_include_pad: int = 0,
    dilations: Sizes = (),
    pads: Sizes = (),
    strides: Sizes = (),
) -> Tensor:
    if any(dilation != 1 for dilation in dilations):
        raise NotImplementedError(f"dilations {dilations}")
    ones = [1] * len(kernel_shape)
    window = (kernel_shape, strides or ones, ones)
    margins = _margins(x, *window, pads, auto_pad)
    extra = _overhang(x, *window, margins) if ceil_mode else []
    counted = _padded(torch.ones_like(x[:1, :1]), margins, float(count_include_pad))
    pool = _by_rank("avg_pool", x)
    total, share = (pool(_padded(y, extra), *window[:2]) for y in (_padded(x, margins), counted))
    return total / share


@operator("GlobalAveragePool")
def global_average_pool(x: Tensor) -> Tensor:
    return x.mean(list(range(2, x.ndim)), keepdim=True)


@operator("GlobalMaxPool")
def global_max_pool(x: Tensor) -> Tensor:
    return x.amax(list(range(2, x.ndim)), keepdim=True)


# Where each new index lies on the old axis, given the scale and the old size.
_POSITIONS: dict[str, Callable[[Tensor, float, int], Tensor]] = {
    "asymmetric": lambda new, scale, size: new / scale,
    "half_pixel": lambda new, scale, size: (new + 0.5) / scale - 0.5,
    "pytorch_half_pixel": lambda new, scale, size: ((new + 0.5) / scale - 0.5) * (len(new) > 1),
    "tf_half_pixel_for_nn": lambda new, scale, size: (new + 0.5) / scale,
    "align_corners": lambda new, scale, size: new * (size - 1) / max(len(new) - 1, 1),
}
_ROUNDINGS: dict[str, Callable[[Tensor], Tensor]] = {
    "floor": torch.floor,
    "ceil": torch.ceil,
    "round_prefer_floor": lambda position: (position - 0.5).ceil(),
    "round_prefer_ceil": lambda position: (position + 0.5).floor(),
}


@operator("Resize", plain=(1, 2, 3))
def resize(
    x: Tensor,
    roi: object = None,
    scales: Sequence[float] | None = None,
    sizes: Sequence[int] | None = None,
    *,
    mode: str = "nearest",
    coordinate_transformation_mode: str = "half_pixel",
    nearest_mode: str = "round_prefer_floor",
    cubic_coeff_a: float = 0.0,
    exclude_outside: int = 0,
    extrapolation_value: float = 0.0,
) -> Tensor:
    """The last three settings and `roi` matter only to modes that are refused."""
    if mode not in ("nearest", "linear") or coordinate_transformation_mode not in _POSITIONS:
        raise NotImplementedError(f"the modes {mode} and {coordinate_transformation_mode}")
    for axis, size in enumerate(x.shape):
        scale = scales[axis] if scales else sizes[axis] / size if sizes else 1.0
        if scale == 1:
            continue
        new = torch.arange(sizes[axis] if sizes else int(size * scale), dtype=torch.float32, device=x.device)
        position = _POSITIONS[coordinate_transformation_mode](new, scale, size).clamp(0, size - 1)
        if mode == "nearest":
            x = x.index_select(axis, _ROUNDINGS[nearest_mode](position).long())
        else:
            below, above = (x.index_select(axis, end.long()) for end in (position.floor(), position.ceil()))
            x = torch.lerp(below, above, position.frac().reshape(-1, *[1] * (x.ndim - axis - 1)))
    return x
