"""Which logits belong to which leaf of an action space."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

import numpy as np

from rayvive.errors import RayviveError
from rayvive.graph.policy_spec import ActionRule, Scaling
from rayvive.spaces import Box, Discrete, Leaf, MultiDiscrete, Space, leaves
from rayvive.spaces.kinds import LeafPath

HeadKind = Literal[
    "categorical", "q_values", "gaussian", "squashed_gaussian", "beta", "deterministic", "traced"
]


@dataclass(frozen=True)
class ActionHead:
    """`logits[start:stop]` decide one leaf. `categories` has a count for each number that is chosen.

    `scaling` is what the rule's comes to for this leaf. Unsquashing an integer Box adds its lower bound.
    """

    path: LeafPath
    leaf: Leaf
    kind: HeadKind
    start: int
    stop: int
    categories: tuple[int, ...] = ()
    scaling: Scaling = "none"


def action_heads(space: Space, rule: ActionRule) -> tuple[ActionHead, ...]:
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
    return rule.traced.shape[0] if rule.traced else action_heads(space, rule)[-1].stop


def _categories(leaf: Leaf, rule: ActionRule) -> tuple[int, ...]:
    if isinstance(leaf, Discrete):
        return (leaf.n,)
    if isinstance(leaf, MultiDiscrete):
        return leaf.nvec
    if isinstance(leaf, Box) and leaf.dtype.kind in "iu" and rule.categorical_integer_box:
        low, high = leaf.bounds()
        if np.isfinite(span := high.max() - low.min()):
            return (int(span) + 1,) * leaf.size
    return ()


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
