"""The one check of observations and previous actions, which also lays their leaves end to end."""

from __future__ import annotations

import math
from collections import OrderedDict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from rayvive.errors import RayviveError
from rayvive.graph.model import Array
from rayvive.spaces import Box, Dict, Discrete, Leaf, MultiBinary, Repeated, Space, Tuple, leaves, vector_size


class _Ambiguous(RayviveError):
    """A batch that can be read in two ways."""


def as_numbers(value: Any, what: str, is_finite: bool = False) -> Array:
    """NaN is never a number here: a network turns it into action 0."""
    try:
        array = np.asarray(value)
        if array.dtype.kind == "O":  # as a table's row may be
            array = np.asarray(array.tolist())
    except (TypeError, ValueError, RuntimeError) as error:
        raise RayviveError(f"{what} is not an array of numbers ({error}).") from error
    is_masked = isinstance(value, np.ndarray) and hasattr(value, "mask") and value.mask.any()
    if array.dtype.kind not in "fiub" or is_masked:
        raise RayviveError(f"{what} must hold numbers, but is {type(value).__name__} {value!r:.60}.")
    if array.dtype.kind == "f" and array.size:
        if (first_nan := array.flat[array.argmax()]) != first_nan:
            raise RayviveError(f"{what} holds NaN, on which no agent can act. Check where it comes from.")
        if is_finite and np.isinf(array).any():
            raise RayviveError(f"{what} is infinite, which has no meaning. Check where it comes from.")
    return array


class RawVectorWriter:
    """Writes values of one space. `what` names them in errors, and `dict_order` is `Preprocessing`'s."""

    def __init__(self, space: Space, what: str, is_observation: bool, dict_order: str = "by_name") -> None:
        self._space, self._what = space, what
        self._is_observation, self._dict_order = is_observation, dict_order
        self._leaves: list[tuple[Leaf, slice, str]] = []
        end = 0
        for path, leaf in leaves(space):
            label = what + "".join(f"[{key!r}]" for key in path)
            self._leaves.append((leaf, slice(end, end := end + leaf.size), label))

    def write(self, value: Any, vector: Array) -> None:
        for (leaf, place, label), member in zip(self._leaves, self._flat(self._space, value), strict=True):
            if type(leaf) is Discrete and isinstance(member, int | np.integer) and 0 <= member < leaf.n:
                vector[place.start] = member
            else:
                vector[place] = self._checked(leaf, member, label, is_batch=False).ravel()

    def batch(self, value: Any, dtype: str) -> Array:
        """`value` nests like the space with a batch axis on each leaf, or is a list of single values."""
        space = self._space
        if not isinstance(space, Tuple | Dict):
            array = self._checked(space, value, self._what, is_batch=True)
            return np.ascontiguousarray(array.reshape(len(array), space.size), dtype)
        if isinstance(value, Mapping) or not _is_sequence(value) or _is_tuple_of_batches(space, value):
            return self._by_member(value, dtype)
        if isinstance(space, Dict) or (isinstance(value, list) and all(isinstance(x, tuple) for x in value)):
            return self._by_row(value, dtype)
        by_member = None
        try:
            by_member = self._by_member(value, dtype)
        except _Ambiguous:
            raise
        except RayviveError:
            pass
        try:
            by_row = self._by_row(value, dtype)
        except RayviveError:
            if by_member is None:
                raise
            return by_member
        if by_member is not None and not np.array_equal(by_member, by_row):
            raise _Ambiguous(
                f"{self._what} may be {len(value)} values of {space}, or a batch for each of its members. "
                "Pass a list of tuples for the first, or a tuple of arrays for the second."
            )
        return by_row

    def _by_row(self, values: Any, dtype: str) -> Array:
        rows = np.empty((len(values), vector_size(self._space)), dtype)
        for single, row in zip(values, rows, strict=True):
            self.write(single, row)
        return rows

    def _by_member(self, value: Any, dtype: str) -> Array:
        columns = [
            self._writer(space, f"{self._what}[{key!r}]").batch(member, dtype)
            for key, space, member in self._members(self._space, value)
            if any(leaves(space))
        ]
        if len(counts := {len(column) for column in columns}) > 1:
            raise RayviveError(f"{self._what} has members of {sorted(counts)} rows. Give each as many.")
        return np.concatenate(columns, axis=1)

    def _checked(self, leaf: Leaf, value: Any, label: str, is_batch: bool) -> Array:
        if isinstance(leaf, Repeated):
            if not _is_sequence(value):
                raise RayviveError(f"{label} must be a list that fits {leaf}, not {value!r:.60}.")
            if is_batch:
                return np.reshape([self._checked(leaf, row, label, False) for row in value], (-1, leaf.size))
            return self._packed(leaf, value, label)
        array = as_numbers(value, label, is_finite=not self._is_observation)
        batch = (array.shape[:1] or (1,)) if is_batch else ()
        # Training took a bare number for a vector of one.
        if array.shape != batch + leaf.shape and (array.shape, leaf.shape) != (batch, (1,)):
            hint = "the batch axis comes first" if is_batch else "for a batch, use step_batch"
            raise RayviveError(
                f"{label} has shape {array.shape}, but {leaf} needs {batch + leaf.shape}. "
                f"Pass it as the environment gives it; {hint}."
            )
        if not isinstance(leaf, Box):
            counts = (
                2 if isinstance(leaf, MultiBinary) else leaf.n if isinstance(leaf, Discrete) else leaf.nvec
            )
            if not ((array >= 0) & (array < counts) & (array == array.astype(float).round())).all():
                raise RayviveError(f"{label} is {array}, which is not in {leaf}. Check where it comes from.")
        return array

    def _packed(self, leaf: Repeated, entries: Any, label: str) -> Array:
        """A list's raw vector. One that is given as that already is too long to be taken for a list."""
        if isinstance(entries, np.ndarray) and entries.shape == leaf.shape and len(entries) > leaf.max_len:
            if entries[0] not in range(leaf.max_len + 1):
                raise RayviveError(f"{label} does not begin with a length. Pass a list that fits {leaf}.")
            return as_numbers(entries, label)
        if len(entries) > leaf.max_len:
            raise RayviveError(
                f"{label} has {len(entries)} entries, and {leaf} holds fewer. Check the space."
            )
        vector, writer = np.zeros(leaf.size), self._writer(leaf.child, f"{label}, in an entry,")
        vector[0] = len(entries)
        for entry, place in zip(entries, np.split(vector[1:], leaf.max_len), strict=False):
            writer.write(entry, place)
        return vector

    def _writer(self, space: Space, what: str) -> RawVectorWriter:
        return RawVectorWriter(space, what, self._is_observation, self._dict_order)

    def _flat(self, space: Space, value: Any) -> Iterator[Any]:
        if isinstance(space, Tuple | Dict):
            for _, member_space, member in self._members(space, value):
                yield from self._flat(member_space, member)
        else:
            yield value

    def _members(self, space: Space, value: Any) -> list[tuple[Any, Space, Any]]:
        if isinstance(space, Dict):
            if not isinstance(value, Mapping) or value.keys() != {key for key, _ in space.items}:
                found = f"the keys {list(value)}" if isinstance(value, Mapping) else type(value).__name__
                raise RayviveError(f"{self._what} must be a dict that fits {space}, not {found}.")
            keys = _keys_as_read(space, value, self._dict_order)
            return [(key, member, value[key]) for key, (_, member) in zip(keys, space.items, strict=True)]
        assert isinstance(space, Tuple)
        if not _is_sequence(value) or len(value) != len(space.spaces):
            raise RayviveError(f"{self._what} must be a tuple that fits {space}, not {value!r:.60}.")
        return list(zip(range(len(value)), space.spaces, value, strict=True))


def _is_sequence(value: Any) -> bool:
    return not isinstance(value, str | bytes) and (
        isinstance(value, Sequence) or getattr(value, "ndim", 0) > 0
    )


def _is_tuple_of_batches(space: Space, value: Any) -> bool:
    """Whether `value` is a Tuple space's tuple, and holds tuples only where the space does."""
    if not (isinstance(space, Tuple) and isinstance(value, tuple) and len(value) == len(space.spaces)):
        return False
    pairs = zip(space.spaces, value, strict=True)
    return all(_is_tuple_of_batches(*pair) or not isinstance(pair[1], tuple) for pair in pairs)


def _keys_as_read(space: Dict, value: Mapping[Any, Any], dict_order: str) -> list[Any]:
    """For each member of `space`, the key of the value that stands in its place.

    RLlib's preprocessor paired them by position, after sorting any dict but an OrderedDict. Where that
    would have failed, the environment must have given another order in training, and names decide.
    """
    keys = [key for key, _ in space.items]
    read = list(value) if isinstance(value, OrderedDict) else sorted(value, key=_sort_key)
    if read == keys or dict_order == "by_name":
        return keys
    shapes = {key: [leaf.shape for _, leaf in leaves(member)] for key, member in space.items}
    pairs = [(shapes[ours], shapes[theirs]) for ours, theirs in zip(keys, read, strict=True)]
    if any([*map(math.prod, ours)] != [*map(math.prod, theirs)] for ours, theirs in pairs):
        return keys
    if dict_order == "by_position" and all(ours == theirs for ours, theirs in pairs):
        return read
    raise RayviveError(
        f"RLlib read this observation's members in the order {read}, but the space lists them as {keys}. "
        "If the environment gave it so in training, load the agent with an observation_space in the first "
        "order; if not, pass an OrderedDict in the second."
    )


def depends_on_dict_type(space: Space, dict_order: str) -> bool:
    """Whether a plain dict is read otherwise than by its names, which is all that an export can go by."""
    if isinstance(space, Dict):
        keys, members = zip(*space.items, strict=True) if space.items else ((), ())
        try:
            if _keys_as_read(space, dict.fromkeys(keys), dict_order) != list(keys):
                return True
        except RayviveError:
            return True
    else:
        members = space.spaces if isinstance(space, Tuple) else ()
    return any(depends_on_dict_type(member, dict_order) for member in members)


def _sort_key(key: str | int) -> tuple[bool, str | int]:
    return isinstance(key, str), key
