"""RLlib's preprocessing of an Atari screen, with OpenCV's 8-bit arithmetic repeated to the last bit."""

from __future__ import annotations

import math

import numpy as np

from rayvive.graph.builder import GraphBuilder, int64s
from rayvive.graph.model import Array
from rayvive.graph.policy_spec import PixelPreprocessing

CROPPED_SIDE = 160
_MARGIN = 25
_FIRST_SIDE = 84  # smaller pictures were reached through this size
_FIXED_POINT_ONE = 2048

Taps = list[tuple[Array, Array]]  # for each tap: the source index and the weight of every result


def add_pixel_preprocessing(builder: GraphBuilder, value: str, rule: PixelPreprocessing, dtype: str) -> str:
    """Add the nodes that crop, resize and scale a screen.

    They turn [batch, 210 * 160 * 3] into [batch, dim * dim * channels], both in `dtype`.
    """
    screen = builder.reshape(
        builder.cast(value, "float32"), [-1, CROPPED_SIDE + 2 * _MARGIN, CROPPED_SIDE, 3]
    )
    image, side = builder.slice(screen, _MARGIN, _MARGIN + CROPPED_SIDE), CROPPED_SIDE
    for target in [_FIRST_SIDE] * (rule.dim < _FIRST_SIDE) + [rule.dim]:
        if target != side:
            image = (_resize_by_area if rule.area else _resize_bilinearly)(builder, image, side, target)
        side = target
    if rule.grayscale:
        image = builder.op("Div", builder.op("ReduceSum", image, int64s([3]), keepdims=1), 3.0)
    if rule.zero_mean:
        image = builder.op("Sub", image, 128.0)
        if not rule.grayscale:  # the colours were still uint8, which wraps around
            image = builder.op(
                "Where", builder.op("Less", image, 0.0), builder.op("Add", image, 256.0), image
            )
    scaled = builder.op("Mul", image, 1 / 128 if rule.zero_mean else 1 / 255)
    return builder.cast(builder.reshape(scaled, [-1, side * side * (1 if rule.grayscale else 3)]), dtype)


def _weighted(builder: GraphBuilder, image: str, taps: Taps, axis: int) -> list[str]:
    shape = (-1, *[1] * (3 - axis))
    return [
        builder.op("Mul", builder.op("Gather", image, sources, axis=axis), weights.reshape(shape))
        for sources, weights in taps
    ]


def _total(builder: GraphBuilder, terms: list[str]) -> str:
    """Add the terms from the left, since the order decides how ties round."""
    total = terms[0]
    for term in terms[1:]:
        total = builder.op("Add", total, term)
    return total


def _resize_bilinearly(builder: GraphBuilder, image: str, side: int, target: int) -> str:
    """Resize in fixed point. A 27-bit product is split in two, so that float32 holds it exactly."""
    centres = ((np.arange(target) + 0.5) * (1 / (target / side)) - 0.5).astype(np.float32)
    left = np.floor(centres)
    taps = [
        (
            np.clip(left + step, 0, side - 1).astype(np.int64),
            np.rint(share * _FIXED_POINT_ONE).astype(np.float32),
        )
        for step, share in enumerate([1 - (centres - left), centres - left])
    ]

    def shifted(value: str, bits: int) -> str:
        return builder.op("Floor", builder.op("Mul", value, 2.0**-bits))

    rows, terms = shifted(_total(builder, _weighted(builder, image, taps, axis=2)), 4), []
    for sources, weights in taps:
        picked = builder.op("Gather", rows, sources, axis=1)
        high, low = (builder.op("Mul", picked, part.reshape(-1, 1, 1)) for part in np.divmod(weights, 64))
        terms.append(shifted(builder.op("Add", high, shifted(low, 6)), 10))
    return shifted(builder.op("Add", _total(builder, terms), 2.0), 2)


def _resize_by_area(builder: GraphBuilder, image: str, side: int, target: int) -> str:
    factor, remainder = divmod(side, target)
    if remainder:
        taps = area_taps(side, target)
    else:
        taps = [(np.arange(step, side, factor), np.ones(target, np.float32)) for step in range(factor)]
    for axis in (2, 1):
        image = _total(builder, _weighted(builder, image, taps, axis))
    if remainder:
        return builder.op("Round", image)
    mean = builder.op("Mul", image, 1 / factor**2)
    # Halving has a routine of its own, which rounds ties up instead of to even.
    return builder.op("Floor", builder.op("Add", mean, 0.5)) if factor == 2 else builder.op("Round", mean)


def area_taps(side: int, target: int) -> Taps:
    """Return the source pixels and weights of an area resize. Tiny overlaps are dropped, as in OpenCV."""
    scale = 1 / (target / side)
    starts = np.arange(target) * scale
    taps = []
    for step in range(math.ceil(scale) + 1):
        sources = np.floor(starts) + step
        covered = np.minimum(sources + 1, starts + scale) - np.maximum(sources, starts)
        shares = np.where((covered > 1e-3) & (sources < side), covered / np.minimum(scale, side - starts), 0)
        taps.append((np.minimum(sources, side - 1).astype(np.int64), shares.astype(np.float32)))
    return taps
