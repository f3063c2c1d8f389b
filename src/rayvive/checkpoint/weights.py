"""Reads the numbers that a policy learned: its weights, and the statistics of its observation filter."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rayvive.checkpoint import limits
from rayvive.checkpoint.limits import USE_REAL_RAY, OverLimit, ReadBudget, Unreadable
from rayvive.checkpoint.pickles.arrays import as_array, from_packed_text, is_tensor
from rayvive.checkpoint.pickles.parser import attributes, maker, mapping, name_of
from rayvive.checkpoint.saved import FLAT_VECTOR, SavedFilter, WeightLayout, listed_name
from rayvive.errors import printable
from rayvive.releases.behaviour import Behaviour
from rayvive.releases.history import NEWEST, OLDEST, dotted
from rayvive.spaces import Discrete, MultiDiscrete, Space, leaves

OPTIMIZER_KEY = "_optimizer_variables"


@dataclass
class Weights:
    """`marks` are the features of the form that tell releases apart; see `dating`."""

    arrays: dict[str, NDArray[Any]] = field(default_factory=dict)
    layout: WeightLayout = "named"
    marks: set[str] = field(default_factory=set)


def has_weights_key(state: Any) -> bool:
    fields = mapping(state) or {}
    return "weights" in fields and ("global_timestep" in fields or maker(fields["weights"]) != "_reconstruct")


def read_weights(state: Any, budget: ReadBudget) -> Weights:
    weights = Weights()
    node = _unwrapped(state, weights.marks)
    if (named := mapping(node)) is not None:
        if not all(isinstance(name, str) for name in named):
            raise _own_policy("its weights have names that are not text")
        nodes = {printable(name): value for name, value in _counted(named, budget).items()}
        nodes.pop(OPTIMIZER_KEY, None)
    elif isinstance(node, list | tuple):
        weights.layout = "listed"
        nodes = {listed_name(index): value for index, value in enumerate(_counted(node, budget))}
    elif node is None:
        return weights
    else:
        weights.layout, nodes = "flat", {FLAT_VECTOR: node}

    for name, value in nodes.items():
        array = np.array(value) if type(value) in (float, bool) else as_array(value, budget)
        if type(value) is int and abs(value) < 2**63:
            array = np.array(value)
        if array is None:
            what = type(value).__name__ if maker(value) == "" else name_of(value).name.strip("_")
            raise _own_policy(f"its weight {name!r} is not an array of numbers (found: {what})")
        weights.arrays[name] = array
    if weights.layout == "flat" and weights.arrays[FLAT_VECTOR].ndim != 1:
        raise _own_policy("its state is a single array, but not a vector")
    if weights.arrays:
        weights.marks |= _marks_of_weights(weights, nodes)
    return weights


def check_finite_weights(arrays: dict[str, NDArray[Any]]) -> None:
    for name, array in arrays.items():
        if array.dtype.kind != "f" or array.size == 0:
            continue
        with np.errstate(invalid="ignore"):
            extremes = np.array([array.min(), array.max()])
        # A model may rightly keep infinity in a mask or in a copy of the action bounds.
        may_be_infinite = any(word in name.lower() for word in ("mask", "bound", "low", "high", "range"))
        if np.isnan(extremes).any() or (np.isinf(extremes).any() and not may_be_infinite):
            raise Unreadable(
                f"its weight {name!r} holds {'NaN' if np.isnan(extremes).any() else 'infinity'}",
                "Training had diverged, or the file is damaged: use an earlier checkpoint.",
            )


def _unwrapped(state: Any, marks: set[str]) -> Any:
    fields = mapping(state) or {}
    if OPTIMIZER_KEY in fields:
        marks.add("optimizer state")
    if has_weights_key(state):
        marks.add("weights key")
        return fields["weights"]
    if "_state" in fields:
        marks.add("eager state key")
        return fields["_state"]
    if _is_weights_and_exploration(state):
        marks.add(f"state is a list of {len(state)}")
        return state[0]
    return state


def _is_weights_and_exploration(state: Any) -> bool:
    """DQN once saved [weights, epsilon], and DDPG [weights, noise scale, a flag]."""
    if not (isinstance(state, list) and len(state) in (2, 3)):
        return False
    return all(type(value) in (int, float, bool) or maker(value) == "scalar" for value in state[1:])


def _counted(nodes: Any, budget: ReadBudget) -> Any:
    if len(nodes) > limits.MAX_WEIGHTS:
        raise OverLimit(f"it has more than {limits.MAX_WEIGHTS:,} weights")
    budget.spend_values(sum(4 + len(node) // 16 if isinstance(node, str) else 4 for node in nodes))
    return nodes


def _marks_of_weights(weights: Weights, nodes: dict[str, Any]) -> set[str]:
    marks = {f"{weights.layout} weights"}
    if "weights key" not in weights.marks:
        marks.add("no weights key")
    is_torch = weights.layout == "named" and not any("/" in name for name in nodes)
    is_torch = is_torch and any(name.endswith((".weight", ".bias")) for name in nodes)
    if is_torch:
        marks.add("torch tensors" if any(map(is_tensor, nodes.values())) else "torch arrays")
    elif weights.layout == "named" and "state is a list of 3" not in weights.marks:  # DDPG named them early
        marks.add("named TensorFlow weights")
    if weights.marks.isdisjoint({"optimizer state", "weights key", "eager state key"}):
        marks.add("bare torch or eager weights" if is_torch or weights.layout == "listed" else "bare weights")
    return marks


def _own_policy(cause: str) -> Unreadable:
    return Unreadable(cause, "A policy that saves state of its own needs its own code, on the old Ray.")


FILTER_CLASSES = ("MeanStdFilter", "ConcurrentMeanStdFilter")

# What the running statistics called their count, mean and sum of squares; the oldest first.
_FORMS = (
    ("_n", "_M", "_S"),
    ("num_pushes", "mean_array", "std_array"),
    ("num_pushes", "mean_array", "sum_sq_diff_array"),
)
_UNREAD = ("num_pushes_delta", "mean_delta_array", "sum_sq_diff_delta_array")
_FILTER_FIELDS = ("shape", "no_preprocessor", "demean", "destd", "clip", "rs", "running_stats", "buffer")

Statistics = tuple[NDArray[np.float64], NDArray[np.float64], int]
"""The mean, the standard deviation and the number of observations."""


def filter_fields(node: Any) -> dict[Any, Any] | None:
    """The attributes of a pickled filter; None for NoFilter."""
    name = name_of(node)
    if node is None or name.name == "NoFilter":
        return None
    if name.name not in FILTER_CLASSES:
        raise Unreadable(
            f"its observation filter is {name}, whose code we do not have",
            'Filter the observations yourself, and pass config={"observation_filter": "NoFilter"}.',
        )
    return attributes(node)


def read_filter(fields: dict[Any, Any], space: Space | None, budget: ReadBudget) -> SavedFilter | None:
    # Ray 1.10 added this attribute in the change that raised epsilon and began to keep the dtype.
    is_later = "no_preprocessor" in fields
    epsilon = Behaviour(NEWEST if is_later else OLDEST).filter_epsilon
    shape, stats = fields.get("shape"), fields.get("running_stats", fields.get("rs"))
    if stats is None:
        raise _unknown_fields(fields)
    if fields.get("no_preprocessor") is not True:
        only = stats[0] if isinstance(stats, list) and len(stats) == 1 else stats
        mean, std, count = _statistics(only, budget)
    elif shape is None:
        return None  # a discrete observation, which the filter let through
    else:
        mean, std, count = _joined(stats, space, epsilon, budget)
    demean, destd, clip = fields.get("demean"), fields.get("destd"), fields.get("clip")
    if not (type(demean) is type(destd) is bool and (clip is None or _is_number(clip))):
        raise _unknown_fields(fields)
    return SavedFilter(mean, std, demean, destd, float(clip) if clip else None, epsilon, is_later, count)


def _is_number(value: Any) -> bool:
    return type(value) in (int, float) and 0 <= value < 1e300


def _statistics(node: Any, budget: ReadBudget) -> Statistics:
    fields = mapping(node) or attributes(node)
    names = next((form for form in _FORMS if fields.keys() >= set(form)), None)
    if names is None:
        raise _unknown_fields(fields)
    count, mean, squares = (_numbers(fields[name], budget) for name in names)
    if count.size != 1 or mean.shape != squares.shape or mean.size == 0:
        raise _damaged()
    with np.errstate(all="ignore"):
        std = np.sqrt(squares / (count[0] - 1)) if count[0] > 1 else np.abs(mean)
        if names is _FORMS[-1]:  # this form rounds the variance, and has none before a second observation
            std = np.sqrt(np.maximum(squares / (count[0] - 1) if count[0] > 1 else 0 * mean, 0), dtype="f4")
            std = std.astype(np.float64)
    if not (np.isfinite(mean).all() and np.isfinite(std).all() and np.isfinite(count[0])):
        raise Unreadable(
            "the statistics of its observation filter hold NaN or infinity", "Use an earlier checkpoint."
        )
    return mean, std, int(count[0])


def _numbers(node: Any, budget: ReadBudget) -> NDArray[np.float64]:
    if _is_number(node):
        return np.array([float(node)])
    array = from_packed_text(node, budget) if isinstance(node, str) else as_array(node, budget)
    if array is None:
        raise _damaged()
    budget.spend_bytes(8 * array.size - array.nbytes)
    with np.errstate(invalid="ignore"):
        return array.astype(np.float64).ravel()


def _joined(stats: Any, space: Space | None, epsilon: float, budget: ReadBudget) -> Statistics:
    """With the preprocessor off, each leaf of the space has statistics of its own."""
    if space is None:
        raise Unreadable("its filter needs the observation space", "Pass observation_space.")
    members = dict(leaves(space))
    # A connector lists them, with a Dict's keys in sorted order.
    order = sorted(members, key=lambda path: [(isinstance(key, str), key) for key in path])
    listed = dict(zip(order, stats, strict=False)) if isinstance(stats, list) else None
    parts = []
    for path, leaf in members.items():
        if isinstance(leaf, Discrete | MultiDiscrete):
            width = leaf.n if isinstance(leaf, Discrete) else sum(leaf.nvec)
            budget.spend_bytes(16 * width)
            parts.append((np.zeros(width), np.full(width, 1 - epsilon), 0))
            continue
        parts.append(_statistics(_member(stats, path) if listed is None else listed.get(path), budget))
        if parts[-1][0].size != math.prod(leaf.shape):
            raise Unreadable(
                f"its filter does not fit the observation space {space}", "Check observation_space."
            )
    if not parts:
        raise _damaged()
    means, stds, counts = zip(*parts, strict=True)
    return np.concatenate(means), np.concatenate(stds), max(counts)


def _member(node: Any, path: tuple[str | int, ...]) -> Any:
    for key in path:
        if isinstance(node, tuple):
            node = node[key] if isinstance(key, int) and 0 <= key < len(node) else None
        else:
            node = (mapping(node) or {}).get(key)
    return node


def _unknown_fields(fields: dict[Any, Any]) -> Unreadable:
    """Where a field is missing and an unknown one is there, a later release has renamed it."""
    known = {*_FILTER_FIELDS, *_UNREAD, "_lock", *(name for form in _FORMS for name in form)}
    unknown = [name[:50] for name in fields if isinstance(name, str) and name not in known]
    if not unknown:
        return _damaged()
    return Unreadable(
        f"its observation filter has the field {unknown[0]!r}, which no Ray up to {dotted(NEWEST)} wrote",
        f"It seems to come from a later release: update rayvive. {USE_REAL_RAY}",
    )


def _damaged() -> Unreadable:
    return Unreadable("it is damaged: the statistics of its observation filter are incomplete")
