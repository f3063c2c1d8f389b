"""Observations as the new API stack flattens them: the leaves end to end, each Discrete one-hot."""

from __future__ import annotations

from rayvive.graph.builder import GraphBuilder
from rayvive.spaces import Discrete, Leaf, MultiDiscrete, Space, leaves


def categories(leaf: Leaf) -> tuple[int, ...]:
    return (leaf.n,) if isinstance(leaf, Discrete) else leaf.nvec if isinstance(leaf, MultiDiscrete) else ()


def add_raw_vector(builder: GraphBuilder, flattened: str, space: Space, dtype: str = "float32") -> str:
    """With each Discrete as its index again."""
    pieces = [
        (size, bool(categories(leaf)))
        for _, leaf in leaves(space)
        for size in categories(leaf) or [leaf.size]
    ]
    if not any(is_one_hot for _, is_one_hot in pieces):
        return flattened
    values = builder.split(flattened, [size for size, _ in pieces])
    return builder.concat(
        [
            builder.cast(builder.op("ArgMax", value, axis=1), dtype) if is_one_hot else value
            for value, (_, is_one_hot) in zip(values, pieces, strict=True)
        ]
    )
