"""Assign logits to the leaves of an action space, and add the nodes that choose an action from them."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import numpy as np

from rayvive.errors import RayviveError
from rayvive.graph.builder import GraphBuilder
from rayvive.graph.model import Array
from rayvive.graph.policy_spec import ActionRule, Scaling
from rayvive.spaces import Box, Leaf, Space, leaves
from rayvive.spaces import categories as one_hot_categories
from rayvive.spaces.kinds import LeafPath

HeadKind = Literal[
    "categorical", "q_values", "gaussian", "squashed_gaussian", "beta", "deterministic", "traced"
]
# Gives that many more random numbers for each row, each uniform between 0 and 1, both left out.
Draw = Callable[[int], str]

# RLlib kept a Beta's inputs within the logarithm of this, and its negative.
BETA_INPUT_LIMIT = float(-np.log(1e-6))
GAMMA_TRIES = 6  # each fails at most one time in twenty


@dataclass(frozen=True)
class ActionHead:
    """The slice `logits[start:stop]` that decides one leaf of the action space.

    `categories` has the number of choices for each discrete entry. `scaling` is the rule's scaling as
    it applies to this leaf; unsquashing an integer Box adds its lower bound.
    """

    path: LeafPath
    leaf: Leaf
    kind: HeadKind
    start: int
    stop: int
    categories: tuple[int, ...] = ()
    scaling: Scaling = "none"


def action_heads(space: Space, rule: ActionRule) -> tuple[ActionHead, ...]:
    """Return one head for each leaf of `space`."""
    heads: list[ActionHead] = []
    for path, leaf in leaves(space):
        categories = _categories(leaf, rule)
        kind = _kind(leaf, rule, is_categorical=bool(categories))
        size = sum(categories) or leaf.size * (1 if kind == "deterministic" else 2)
        size = leaf.size if kind == "traced" else size  # its place in the raw vector, not in the logits
        start = heads[-1].stop if heads else 0
        heads.append(ActionHead(path, leaf, kind, start, start + size, categories, _scaling(leaf, rule)))
    if not heads:
        raise RayviveError(f"The action space {space} is empty. Pass the one that the agent was trained on.")
    return tuple(heads)


def logits_size(space: Space, rule: ActionRule) -> int:
    """Return the number of logits that a network needs for `space`."""
    return rule.traced.shape[0] if rule.traced else action_heads(space, rule)[-1].stop


def _categories(leaf: Leaf, rule: ActionRule) -> tuple[int, ...]:
    if isinstance(leaf, Box) and leaf.dtype.kind in "iu" and rule.categorical_integer_box:
        low, high = leaf.bounds()
        if np.isfinite(span := high.max() - low.min()):
            return (int(span) + 1,) * leaf.size
    return one_hot_categories(leaf)


def _kind(leaf: Leaf, rule: ActionRule, is_categorical: bool) -> HeadKind:
    if rule.distribution == "traced":
        return "traced"
    if is_categorical:
        return "q_values" if rule.distribution == "q_values" else "categorical"
    if not isinstance(leaf, Box) or rule.distribution == "q_values":
        raise RayviveError(
            f"This kind of agent cannot have acted in {leaf}. Pass the action space that it was trained on."
        )
    return "gaussian" if rule.distribution == "default" else rule.distribution


def _scaling(leaf: Leaf, rule: ActionRule) -> Scaling:
    if not isinstance(leaf, Box):
        return "none"
    # RLlib left a Box alone unless every one of its bounds was finite.
    if rule.scaling == "unsquash" and not np.isfinite(leaf.bounds()).all():
        return "none"
    return rule.scaling


def raw_bounds(head: ActionHead) -> tuple[Array, Array]:
    """Return the bounds to which a deterministic actor's noisy action was clipped, flat and in float32."""
    assert isinstance(head.leaf, Box)
    low, high = (bound.ravel().astype(np.float32) for bound in head.leaf.bounds())
    return (np.minimum(low, -1), np.maximum(high, 1)) if head.scaling == "unsquash" else (low, high)


def action_dtype(head: ActionHead) -> str:
    """Return the dtype of the head's raw action."""
    return "int64" if head.categories else "float32"


def add_raw_action(
    builder: GraphBuilder, logits: str, head: ActionHead, rule: ActionRule, draw: Draw | None
) -> str:
    """Add the nodes that choose a flat raw action: greedily where `draw` is None."""
    op, size = builder.op, head.leaf.size
    if head.kind == "traced":
        action = builder.cast(logits, action_dtype(head))
        if head.categories and not isinstance(head.leaf, Box):
            # tract takes the result of a cast to int64 for a size, which it cannot return.
            return op("Gather", np.arange(max(head.categories), dtype=np.int64), action)
        return action
    if head.categories:
        groups = list(builder.split(logits, head.categories))
        if draw:
            pairs = zip(groups, head.categories, strict=True)
            groups = [_perturbed(builder, group, draw, count, head, rule) for group, count in pairs]
        return builder.concat([op("ArgMax", group, axis=1, keepdims=1) for group in groups])
    if head.kind == "beta":
        weights = op("Add", op("Softplus", op("Clip", logits, -BETA_INPUT_LIMIT, BETA_INPUT_LIMIT)), 1.0)
        alpha, beta = builder.split(_gamma(builder, weights, draw, 2 * size) if draw else weights, [size] * 2)
        return op("Div", alpha, op("Add", alpha, beta))
    action = builder.slice(logits, 0, size)
    if draw and head.kind == "deterministic":
        action = op("Add", action, op("Mul", _normal(builder, draw, size), rule.noise_stddev))
        action = _add_clip(builder, action, *raw_bounds(head))
    elif draw:
        log_std = builder.slice(logits, size)
        if head.kind == "squashed_gaussian":
            log_std = op("Clip", log_std, *rule.log_std_range)
        action = op("Add", action, op("Mul", _normal(builder, draw, size), op("Exp", log_std)))
    is_squashed = head.kind == "squashed_gaussian" and (draw or rule.squashes_greedy)
    return op("Tanh", action) if is_squashed else action


def _perturbed(
    builder: GraphBuilder, logits: str, draw: Draw, count: int, head: ActionHead, rule: ActionRule
) -> str:
    """Add noise to the logits, so that their argmax is a sample."""
    op = builder.op
    if head.kind == "q_values":
        is_allowed = op("Greater", logits, float(np.finfo(np.float32).min))
        is_random = op("And", op("Less", draw(1), rule.epsilon), is_allowed)
        return op("Where", is_random, draw(count), logits)
    # Shifted first: beside a mask's -3.4e38 on every action, the noise would be lost.
    best = op("GatherElements", logits, op("ArgMax", logits, axis=1, keepdims=1), axis=1)
    return op("Sub", op("Sub", logits, best), op("Log", op("Neg", op("Log", draw(count)))))


def _normal(builder: GraphBuilder, draw: Draw, size: int) -> str:
    """Draw standard normal numbers with the Box-Muller transform."""
    op = builder.op
    radius = op("Sqrt", op("Mul", op("Log", draw(size)), -2.0))
    return op("Mul", radius, op("Cos", op("Mul", draw(size), 2 * np.pi)))


def _gamma(builder: GraphBuilder, shape: str, draw: Draw, size: int) -> str:
    """Draw gamma variates of shape 1 or more with the Marsaglia-Tsang method, its loop unrolled."""
    op = builder.op
    sample = scale = op("Sub", shape, 1 / 3)
    spread = op("Reciprocal", op("Sqrt", op("Mul", scale, 9.0)))
    for _ in range(GAMMA_TRIES):
        normal = _normal(builder, draw, size)
        cube = op("Pow", op("Max", op("Add", op("Mul", normal, spread), 1.0), 0.0), 3.0)
        slack = op("Mul", scale, op("Add", op("Sub", 1.0, cube), op("Log", cube)))
        bound = op("Add", op("Mul", op("Mul", normal, normal), 0.5), slack)
        sample = op("Where", op("Less", op("Log", draw(size)), bound), op("Mul", scale, cube), sample)
    return sample


def add_scaling(builder: GraphBuilder, action: str, head: ActionHead, rule: ActionRule) -> str:
    """Add the nodes that clip or rescale a flat raw action."""
    if head.scaling == "none" or not isinstance(head.leaf, Box):
        return action
    low, high = (bound.ravel().astype(action_dtype(head)) for bound in head.leaf.bounds())
    if head.scaling == "unsquash":
        if head.categories:
            return builder.op("Add", action, low)
        if rule.clips_first:
            action = _add_clip(builder, action, low, high)
        stretched = builder.op("Mul", builder.op("Add", action, 1.0), (high - low) / np.float32(2))
        action = builder.op("Add", stretched, low)
    return _add_clip(builder, action, low, high)


def _add_clip(builder: GraphBuilder, action: str, low: Array, high: Array) -> str:
    return builder.op("Min", builder.op("Max", action, low), high)
