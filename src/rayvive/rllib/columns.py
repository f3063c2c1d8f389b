"""The layout of the columns `obs` and `prev_actions`, and the way from `obs` to a network's input."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from rayvive.graph.builder import GraphBuilder
from rayvive.graph.compose import add_network_input, raw_vector_dtype
from rayvive.graph.model import OBS, Array, Graph
from rayvive.graph.policy_spec import PolicySpec
from rayvive.spaces import Box, Discrete, Leaf, MultiDiscrete, Space, leaves
from rayvive.spaces.kinds import LeafPath

PREV_ACTIONS = "prev_actions"
PREV_REWARDS = "prev_rewards"
# RLlib rounds every column to float32, and a filter can magnify what that drops. This column carries it.
OBS_REMAINDER = "obs_remainder"


def member(value: Any, path: LeafPath) -> Any:
    for key in path:
        value = value[key]
    return value


def obs_shape(space: Space) -> tuple[int, ...]:
    if isinstance(space, Box):
        return space.shape
    return (sum(sum(_categories(leaf)) or leaf.size for _, leaf in leaves(space)),)


def flat_observation(space: Space, value: Any) -> Array:
    """A Box as it is, and any other space as `gymnasium.spaces.flatten` gives it. Batch axes may lead."""
    if isinstance(space, Box):
        return np.asarray(value)
    parts = []
    for path, leaf in leaves(space):
        numbers = _flat_leaf(leaf, member(value, path))
        one_hots = [numbers[..., [i]] == np.arange(count) for i, count in enumerate(_categories(leaf))]
        parts += one_hots or [numbers]
    return np.concatenate(parts, axis=-1, dtype=np.float64)


def action_vector(space: Space, action: Any) -> Array:
    """The leaves end to end, a Discrete as its index. Batch axes may lead."""
    parts = [_flat_leaf(leaf, member(action, path)) for path, leaf in leaves(space)]
    return np.concatenate(parts, axis=-1, dtype=np.float32)


def observation_graph(spec: PolicySpec) -> Graph:
    """From rows of the column `obs` to the step graph's input: the old preprocessing, then the filter."""
    builder, dtype, space = GraphBuilder(), raw_vector_dtype(spec), spec.observation_space
    raw_vector = builder.input("column", (math.prod(obs_shape(space)),), dtype)
    pieces = [
        (size, bool(_categories(leaf)))
        for _, leaf in leaves(space)
        for size in _categories(leaf) or [leaf.size]
    ]
    if any(is_one_hot for _, is_one_hot in pieces):
        values = builder.split(raw_vector, [size for size, _ in pieces])
        numbers = [
            builder.cast(builder.op("ArgMax", value, axis=1), dtype) if is_one_hot else value
            for value, (_, is_one_hot) in zip(values, pieces, strict=True)
        ]
        raw_vector = builder.concat(numbers)
    builder.output(OBS, add_network_input(builder, raw_vector, spec), spec.graph.inputs[OBS].shape)
    return builder.graph()


def _categories(leaf: Leaf) -> tuple[int, ...]:
    if isinstance(leaf, Discrete):
        return (leaf.n,)
    return leaf.nvec if isinstance(leaf, MultiDiscrete) else ()


def _flat_leaf(leaf: Leaf, value: Any) -> Array:
    array = np.asarray(value)
    return array.reshape(*array.shape[: array.ndim - len(leaf.shape)], leaf.size)
