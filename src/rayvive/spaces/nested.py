"""Walking nested values: with a space as the guide, or through dicts and tuples alone."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from rayvive.spaces.kinds import Dict, Leaf, LeafPath, Repeated, Space, Tuple, leaves


def member_at(value: Any, path: LeafPath) -> Any:
    """Return the member of a nested value that the keys of `path` lead to."""
    for key in path:
        value = value[key]
    return value


def leaf_values(space: Space, value: Any) -> list[Any]:
    """Return one member of `value` for each leaf of `space`. A dict is read by name."""
    if isinstance(space, Dict):
        return [leaf for key, member in space.items for leaf in leaf_values(member, value[key])]
    if isinstance(space, Tuple):
        return [leaf for pair in zip(space.spaces, value, strict=True) for leaf in leaf_values(*pair)]
    return [value]


def nest(space: Space, values: Iterator[Any]) -> Any:
    """Arrange one value for each leaf as `space` nests them. This undoes `leaf_values`."""
    if isinstance(space, Tuple):
        return tuple([nest(member, values) for member in space.spaces])
    if isinstance(space, Dict):
        return {key: nest(member, values) for key, member in space.items}
    return next(values)


def map_leaves(function: Callable[[Any, Leaf], Any], value: Any, space: Space) -> Any:
    """Apply `function(member, leaf)` at each leaf. A list that stands for a Tuple stays a list."""
    pairs = zip(leaf_values(space, value), leaves(space), strict=True)
    mapped = nest(space, (function(member, leaf) for member, (_, leaf) in pairs))
    return list(mapped) if isinstance(value, list) and isinstance(space, Tuple) else mapped


def as_ordered(space: Space, value: Any) -> Any:
    """Return `value` with each dict as an OrderedDict in the order of its space."""
    if isinstance(space, Dict):
        return OrderedDict((key, as_ordered(member, value[key])) for key, member in space.items)
    if isinstance(space, Tuple):
        return tuple(as_ordered(*pair) for pair in zip(space.spaces, value, strict=True))
    return [as_ordered(space.child, entry) for entry in value] if isinstance(space, Repeated) else value


def to_vector(space: Space, value: Any, dtype: DTypeLike = np.float32) -> NDArray[Any]:
    """Lay the leaves of `value` end to end, unchecked. Batch axes may lead."""
    if isinstance(space, Tuple | Dict):
        parts = [to_vector(leaf, member_at(value, path), dtype) for path, leaf in leaves(space)]
        return np.concatenate(parts, axis=-1)
    array = np.array(value, dtype)
    return array.reshape(*array.shape[: array.ndim - len(space.shape)], space.size)


def from_vector(space: Space, vector: NDArray[Any]) -> Any:
    """Cut the last axis of `vector` into the leaves of `space`. This undoes `to_vector`."""
    if not isinstance(space, Tuple | Dict):
        return vector.reshape(vector.shape[:-1] + space.shape)
    end = 0
    return nest(
        space,
        iter([from_vector(leaf, vector[..., end : (end := end + leaf.size)]) for _, leaf in leaves(space)]),
    )


def map_nested(function: Callable[[Any], Any], value: Any) -> Any:
    """Apply `function` to all that is neither a mapping nor a tuple."""
    if isinstance(value, tuple):
        return tuple([map_nested(function, member) for member in value])
    if isinstance(value, Mapping):
        return {key: map_nested(function, member) for key, member in value.items()}
    return function(value)


def row_of(batch: Any, index: int) -> Any:
    """Return one row of a batch, which may be dicts and tuples of arrays."""
    return batch[index] if type(batch) is np.ndarray else map_nested(lambda rows: rows[index], batch)


def stack(rows: Sequence[Any]) -> Any:
    """Join values of one structure into a batch of that structure. This undoes `row_of`."""
    first = rows[0]
    if isinstance(first, Mapping):
        return {key: stack([row[key] for row in rows]) for key in first}
    return tuple(map(stack, zip(*rows, strict=True))) if isinstance(first, tuple) else np.array(rows)


def flatten_structure(value: Any) -> list[Any]:
    """Return the leaves of nested mappings, tuples and lists in dm-tree's order: mappings by sorted key."""
    if isinstance(value, Mapping):
        value = [value[key] for key in sorted(value)]
    if isinstance(value, tuple | list):
        return [leaf for member in value for leaf in flatten_structure(member)]
    return [value]


def unflatten_structure(structure: Any, values: Iterator[Any]) -> Any:
    """Arrange `values` as `structure` nests its leaves. This undoes `flatten_structure`."""
    if isinstance(structure, Mapping):
        return {key: unflatten_structure(structure[key], values) for key in sorted(structure)}
    if isinstance(structure, tuple | list):
        return type(structure)([unflatten_structure(member, values) for member in structure])
    return next(values)
