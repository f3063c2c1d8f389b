"""Resize, one axis at a time: torch's own interpolation knows only some of ONNX's conventions."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from rayvive.torch_graph.operators.registry import operator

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
