"""The networks that are saved beside an actor and take no part in acting: targets and critics."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Sequence

from rayvive.checkpoint.saved import SavedPolicy
from rayvive.networks.context import Context
from rayvive.networks.weights import Shape

_COPY_MARKS = re.compile(r"target_|(_\d+)+(?=/|$)")


def is_doubled(saved: SavedPolicy) -> bool:
    """Whether the second half of the weights is shaped as the first, as a target network would be."""
    shapes = [array.shape for array in saved.weights.values()]
    return shapes[: len(shapes) // 2] == shapes[len(shapes) // 2 :]


def set_target_aside(context: Context) -> None:
    """TensorFlow saved the target network after the one that acts. Call this before declaring any weight."""
    weights, saved = context.weights, context.saved.weights
    if context.framework == "torch" or weights.layout == "flat":
        return
    if weights.layout == "listed":  # eager execution saved it in few releases
        if is_doubled(context.saved):
            weights.claim(list(saved)[len(saved) // 2 :])
        return
    # Keras told the copy's layers apart by numbers alone. Pairing them, where halving would do, leaves a
    # weight that is missing or foreign to be named as such.
    alike: dict[tuple[str, Shape], list[str]] = defaultdict(list)
    for name, array in saved.items():
        alike[_COPY_MARKS.sub("", name), array.shape].append(name)
    weights.claim(name for names in alike.values() for name in names[(len(names) + 1) // 2 :])


def declare_critics(
    context: Context, inputs: int, sizes: Sequence[int], outputs: int, is_twin: bool, prefix: str = ""
) -> None:
    """Where weights have no names, only their sizes can show that the critics are what follows."""
    for critic in ("q", "twin_q")[: 1 + is_twin]:
        for index, (rows, columns) in enumerate(zip([inputs, *sizes], [*sizes, outputs], strict=True)):
            context.weights.unused(f"{prefix}{critic}_{index}/kernel", (rows, columns))
            context.weights.unused(f"{prefix}{critic}_{index}/bias", (columns,))
