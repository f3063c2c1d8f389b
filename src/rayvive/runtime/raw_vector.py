"""Checking observations and previous actions, and laying their leaves end to end."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from rayvive.errors import RayviveError
from rayvive.graph.model import Array
from rayvive.spaces import Box, Dict, Discrete, Leaf, MultiDiscrete, Space, Tuple, leaves


def as_numbers(value: Any, what: str) -> Array:
    try:
        array = np.asarray(value)
    except (TypeError, ValueError, RuntimeError) as error:
        raise RayviveError(f"{what} is not an array of numbers ({error}).") from error
    if array.dtype.kind not in "fiub":
        raise RayviveError(f"{what} must hold numbers, but is {type(value).__name__} {value!r:.60}.")
    return array


class RawVectorWriter:
    """Writes values of one space. `what` names them in errors."""

    def __init__(self, space: Space, what: str, is_observation: bool) -> None:
        self._space, self._what, self._is_observation = space, what, is_observation
        self._leaves: list[tuple[Leaf, slice, str]] = []
        end = 0
        for path, leaf in leaves(space):
            label = what + "".join(f"[{key!r}]" for key in path)
            self._leaves.append((leaf, slice(end, end := end + leaf.size), label))
        self._size = end
        self._box_shape = space.shape if isinstance(space, Box) and space.shape else None

    def write(self, value: Any, vector: Array) -> None:
        for (leaf, place, label), member in zip(self._leaves, self._members(self._space, value), strict=True):
            if type(leaf) is Discrete and isinstance(member, int | np.integer) and 0 <= member < leaf.n:
                vector[place.start] = member
            else:
                vector[place] = self._checked(leaf, as_numbers(member, label), (), label).ravel()

    def batch(self, value: Any, dtype: str) -> Array:
        """`value` nests like the space with a batch axis on each leaf, or is a list of single values."""
        if type(value) is np.ndarray and value.shape[1:] == self._box_shape and value.dtype.kind == "f":
            return np.ascontiguousarray(value.reshape(len(value), self._size), dtype)
        if self._is_list_of_values(value):
            rows = np.empty((len(value), self._size), dtype)
            for single, row in zip(value, rows, strict=True):
                self.write(single, row)
            return rows
        columns: list[Array] = []
        for (leaf, _, label), member in zip(self._leaves, self._members(self._space, value), strict=True):
            array = as_numbers(member, label)
            batch = columns[0].shape[:1] if columns else array.shape[:1] or (1,)
            columns.append(self._checked(leaf, array, batch, label).reshape(*batch, leaf.size))
        joined = columns[0] if len(columns) == 1 else np.concatenate(columns, axis=1)
        return np.ascontiguousarray(joined, dtype)

    def _is_list_of_values(self, value: Any) -> bool:
        if not isinstance(value, list) or not isinstance(self._space, Tuple | Dict):
            return False
        return isinstance(self._space, Dict) or all(isinstance(single, tuple) for single in value)

    def _checked(self, leaf: Leaf, array: Array, batch: tuple[int, ...], label: str) -> Array:
        if array.shape != batch + leaf.shape:
            hint = "the batch axis comes first" if batch else "for a batch, use step_batch"
            raise RayviveError(
                f"{label} has shape {array.shape}, but {leaf} needs {batch + leaf.shape}. "
                f"Pass it as the environment gives it; {hint}."
            )
        if self._is_observation and isinstance(leaf, Discrete | MultiDiscrete):
            counts = leaf.n if isinstance(leaf, Discrete) else leaf.nvec
            if not ((array >= 0) & (array < counts) & (array % 1 == 0)).all():
                raise RayviveError(f"{label} is {array}, which is not in {leaf}. Check the environment.")
        return array

    def _members(self, space: Space, value: Any) -> Iterator[Any]:
        if isinstance(space, Dict):
            if not isinstance(value, Mapping) or value.keys() != {key for key, _ in space.items}:
                found = f"the keys {list(value)}" if isinstance(value, Mapping) else type(value).__name__
                raise RayviveError(f"{self._what} must be a dict that fits {space}, not {found}.")
            if self._is_observation:
                _check_key_order(space, value)
            for key, member in space.items:
                yield from self._members(member, value[key])
        elif isinstance(space, Tuple):
            is_sequence = isinstance(value, Sequence) or np.ndim(value) > 0
            if not is_sequence or len(value) != len(space.spaces):
                raise RayviveError(f"{self._what} must be a tuple that fits {space}, not {value!r:.60}.")
            for member, member_value in zip(space.spaces, value, strict=True):
                yield from self._members(member, member_value)
        else:
            yield value


def _check_key_order(space: Dict, value: Mapping[Any, Any]) -> None:
    """RLlib paired values with members by position, after sorting any dict but an OrderedDict.

    Where that order differs from the space's and RLlib would not have failed, the agent may have learned
    either one.
    """
    keys = [key for key, _ in space.items]
    read_order = list(value) if isinstance(value, OrderedDict) else sorted(value, key=_sort_key)
    if read_order == keys:
        return
    shapes = {key: [leaf.shape for _, leaf in leaves(member)] for key, member in space.items}
    if all(shapes[ours] == shapes[theirs] for ours, theirs in zip(keys, read_order, strict=True)):
        raise RayviveError(
            f"RLlib read this observation's members in the order {read_order}, but the space lists them as "
            f"{keys}. If the environment gave it so in training, load the agent with an observation_space in "
            "the first order; if not, pass an OrderedDict in the second."
        )


def _sort_key(key: str | int) -> tuple[bool, str | int]:
    return isinstance(key, str), key
