"""A policy's weights, out of each form that its saved state has had."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rayvive.checkpoint import limits
from rayvive.checkpoint.limits import Allowance, OverLimit, Unreadable
from rayvive.checkpoint.pickles.arrays import as_array, is_tensor
from rayvive.checkpoint.pickles.tree import maker, mapping, name_of
from rayvive.checkpoint.saved import FLAT_VECTOR, WeightLayout, listed_name
from rayvive.errors import printable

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


def read_weights(state: Any, allowance: Allowance) -> Weights:
    weights = Weights()
    node = _unwrapped(state, weights.marks)
    if (named := mapping(node)) is not None:
        if not all(isinstance(name, str) for name in named):
            raise _own_policy("its weights have names that are not text")
        nodes = {printable(name): value for name, value in _counted(named, allowance).items()}
        nodes.pop(OPTIMIZER_KEY, None)
    elif isinstance(node, list | tuple):
        weights.layout = "listed"
        nodes = {listed_name(index): value for index, value in enumerate(_counted(node, allowance))}
    elif node is None:
        return weights
    else:
        weights.layout, nodes = "flat", {FLAT_VECTOR: node}

    for name, value in nodes.items():
        array = np.array(value) if type(value) in (float, bool) else as_array(value, allowance)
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


def refuse_non_finite(arrays: dict[str, NDArray[Any]]) -> None:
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


def _counted(nodes: Any, allowance: Allowance) -> Any:
    if len(nodes) > limits.MAX_WEIGHTS:
        raise OverLimit(f"it has more than {limits.MAX_WEIGHTS:,} weights")
    allowance.spend_values(sum(4 + len(node) // 16 if isinstance(node, str) else 4 for node in nodes))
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
