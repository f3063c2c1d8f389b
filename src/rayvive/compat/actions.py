"""Actions in the forms that old scripts pass and expect."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from rayvive.errors import RayviveError
from rayvive.graph.model import Array
from rayvive.releases.behaviour import Behaviour
from rayvive.spaces import Box, Dict, Leaf, Space, Tuple, from_gym, leaves, nest, vector_size


def members(value: Any, space: Space) -> list[Any]:
    """One value for each leaf of `space`."""
    if isinstance(space, Dict):
        return [leaf for key, member in space.items for leaf in members(value[key], member)]
    if isinstance(space, Tuple):
        pairs = zip(value, space.spaces, strict=True)
        return [leaf for part, member in pairs for leaf in members(part, member)]
    return [value]


def map_leaves(function: Callable[[Any, Leaf], Any], value: Any, space: Space) -> Any:
    pairs = zip(members(value, space), leaves(space), strict=True)
    mapped = nest(space, (function(part, leaf) for part, (_, leaf) in pairs))
    return list(mapped) if isinstance(value, list) and isinstance(space, Tuple) else mapped


def states_in(input_dict: Mapping[str, Any]) -> list[Any]:
    count = sum(key.startswith("state_in_") for key in input_dict)
    return [input_dict[f"state_in_{index}"] for index in range(count)]


def row_of(batch: Any, index: int) -> Any:
    if isinstance(batch, Mapping):
        return {key: row_of(member, index) for key, member in batch.items()}
    return tuple(row_of(member, index) for member in batch) if isinstance(batch, tuple) else batch[index]


def _as_space(space: Any) -> Space:
    """A space, or the dicts and tuples of spaces that RLlib called its struct."""
    if type(space) is dict:
        return Dict(tuple((key, _as_space(member)) for key, member in space.items()))
    if isinstance(space, Space):
        return space
    return Tuple(tuple(map(_as_space, space))) if type(space) is tuple else from_gym(space)


def _bounds(box: Box) -> tuple[Array, Array]:
    low, high = (bound.astype(box.dtype if box.dtype.kind == "f" else float) for bound in box.bounds())
    return low, high


def clip_action(action: Any, action_space: Any) -> Any:
    def clip(part: Any, leaf: Leaf) -> Any:
        if not isinstance(leaf, Box):
            return part
        clipped = np.clip(part, *_bounds(leaf))
        is_whole = leaf.dtype.kind in "iu" and np.asarray(part).dtype.kind in "iu"
        return clipped.astype(leaf.dtype) if is_whole else clipped

    return map_leaves(clip, action, _as_space(action_space))


def unsquash_action(action: Any, action_space_struct: Any) -> Any:
    def unsquash(part: Any, leaf: Leaf) -> Any:
        if not (isinstance(leaf, Box) and np.isfinite(leaf.bounds()).all()):
            return part
        low, high = _bounds(leaf)
        if leaf.dtype.kind in "iu" and np.asarray(part).dtype.kind in "iu":
            return low.astype(leaf.dtype) + part
        return np.clip(low + (np.asarray(part) + 1) * (high - low) / 2, low, high)

    return map_leaves(unsquash, action, _as_space(action_space_struct))


def normalize_action(action: Any, action_space_struct: Any) -> Any:
    def normalize(part: Any, leaf: Leaf) -> Any:
        if not (isinstance(leaf, Box) and leaf.dtype.kind == "f" and np.isfinite(leaf.bounds()).all()):
            return part
        low, high = _bounds(leaf)
        return (part - low) * 2 / (high - low) - 1

    return map_leaves(normalize, action, _as_space(action_space_struct))


def scaled(
    action: Any,
    space: Any,
    config: Mapping[str, Any],
    release: Behaviour,
    unsquash: bool | None,
    clip: bool | None,
) -> Any:
    """What the caller leaves as None follows the config, in the releases where it did."""
    if unsquash is None:
        unsquash = release.single_action_unsquashes and config.get("normalize_actions")
    if clip is None:
        clip = release.single_action_clips and config.get("clip_actions")
    return unsquash_action(action, space) if unsquash else clip_action(action, space) if clip else action


def map_nested(function: Callable[[Any], Any], value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: map_nested(function, member) for key, member in value.items()}
    return (
        tuple(map_nested(function, each) for each in value) if isinstance(value, tuple) else function(value)
    )


def convert_to_numpy(value: Any, reduce_type: bool = True) -> Any:
    return map_nested(lambda x: np.asarray(x.detach().cpu() if hasattr(x, "detach") else x), value)


def softmax(x: Any, axis: int = -1, epsilon: float | None = None) -> Array:
    """RLlib's never gave less than `epsilon`."""
    weights = np.exp(x - np.max(x, axis, keepdims=True))
    return np.asarray(np.maximum(weights / weights.sum(axis, keepdims=True), epsilon or 1e-6))


def flatten_to_single_ndarray(value: Any) -> Any:
    if isinstance(value, Mapping):
        value = [value[key] for key in sorted(value)]
    if not isinstance(value, list | tuple):
        return value
    return np.concatenate([np.ravel(flatten_to_single_ndarray(member)) for member in value])


def previous_actions(given: Any, space: Space, rows: int) -> Any:
    """A batch for the runtime. Scripts pass nested actions, flattened ones, or a bare 0 for "none yet"."""
    size = vector_size(space)
    if isinstance(given, list):
        flat = np.array([np.ravel(flatten_to_single_ndarray(action)) for action in given])
    elif isinstance(given, Mapping | tuple) and isinstance(space, Dict | Tuple):
        flat = np.hstack([np.reshape(part, (rows, -1)) for part in members(given, space)])
    else:
        flat = np.asarray(given)
    if flat.size == rows and not flat.any():
        flat = np.zeros((rows, size))
    if flat.size != rows * size:
        raise RayviveError(
            f"The previous action has {flat.size} numbers, but {rows} of {space} have {rows * size}. "
            "Pass the action that the last step returned."
        )
    parts = [leaf for _, leaf in leaves(space)]
    columns = np.split(flat.reshape(rows, size), np.cumsum([leaf.size for leaf in parts])[:-1], axis=1)
    return nest(
        space, (column.reshape(rows, *leaf.shape) for column, leaf in zip(columns, parts, strict=True))
    )
