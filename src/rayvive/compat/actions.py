"""Actions and states in the forms that old scripts pass and expect."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, Literal

import numpy as np

from rayvive.errors import RayviveError
from rayvive.graph.model import Array
from rayvive.releases.behaviour import Behaviour
from rayvive.spaces import (
    Dict,
    Space,
    Tuple,
    flatten_structure,
    from_gym,
    from_vector,
    leaf_values,
    vector_size,
)
from rayvive.spaces.scaling import action_scaler

Scaling = Literal["none", "clip", "unsquash"]


def get_input_states(input_dict: Mapping[str, Any]) -> list[Any]:
    """The recurrent state that a sample batch holds."""
    count = sum(key.startswith("state_in_") for key in input_dict)
    return [input_dict[f"state_in_{index}"] for index in range(count)]


def unpack_inputs(input_dict: Mapping[str, Any]) -> tuple[Any, list[Any], Any, Any]:
    """The observation, state, previous action and previous reward of a sample batch."""
    return (
        input_dict["obs"],
        get_input_states(input_dict),
        input_dict.get("prev_actions"),
        input_dict.get("prev_rewards"),
    )


def resolve_action_scaling(
    config: Mapping[str, Any], release: Behaviour, unsquash: bool | None, clip: bool | None
) -> Scaling:
    """What the caller leaves as None follows the config, in the releases where it did."""
    if unsquash is None:
        unsquash = release.single_action_unsquashes and config.get("normalize_actions")
    if clip is None:
        clip = release.single_action_clips and config.get("clip_actions")
    return "unsquash" if unsquash else "clip" if clip else "none"


def scale(action: Any, space: Any, scaling: Scaling) -> Any:
    """Up to Ray 0.8.5 a Tuple action was a list, and it stays one."""
    return action if scaling == "none" else action_scaler(from_gym(space), scaling)(action)


def softmax(x: Any, axis: int = -1, epsilon: float | None = None) -> Array:
    """RLlib's never gave less than `epsilon`."""
    weights = np.exp(x - np.max(x, axis, keepdims=True))
    return np.asarray(np.maximum(weights / weights.sum(axis, keepdims=True), epsilon or 1e-6))


def flatten_to_single_ndarray(value: Any) -> Any:
    """Join the members of a nested action into one vector."""
    if not isinstance(value, Mapping | list | tuple):
        return value
    return np.concatenate([np.ravel(leaf) for leaf in flatten_structure(value)])


def previous_actions(given: Any, space: Space, rows: int) -> Any:
    """A batch for the runtime. Scripts pass nested actions, flattened ones, or a bare 0 for "none yet"."""
    size = vector_size(space)
    if isinstance(given, list):
        flat = np.array([np.ravel(flatten_to_single_ndarray(action)) for action in given])
    elif isinstance(given, Mapping | tuple) and isinstance(space, Dict | Tuple):
        flat = np.hstack([np.reshape(part, (rows, -1)) for part in leaf_values(space, given)])
    else:
        flat = np.asarray(given)
    if flat.size == rows and not flat.any():
        flat = np.zeros((rows, size))
    if flat.size != rows * size:
        raise RayviveError(
            f"The previous action has {flat.size} numbers, but {rows} of {space} have {rows * size}. "
            "Pass the action that the last step returned."
        )
    return from_vector(space, flat.reshape(rows, size))
