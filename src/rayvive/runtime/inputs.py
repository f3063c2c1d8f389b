"""Checking observations and previous actions, and laying their leaves end to end in a raw vector."""

from __future__ import annotations

import math
import operator
from collections import OrderedDict
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from rayvive.errors import MissingInformation, RayviveError
from rayvive.graph.model import Array
from rayvive.spaces import Box, Dict, Discrete, Leaf, Repeated, Space, Tuple, categories, leaves, vector_size
from rayvive.spaces.dict_order import keys_as_read
from rayvive.spaces.kinds import LeafPath

SCALARS = frozenset({int, float, np.int64, np.int32, np.float32, np.float64})
_ARRAY_LIKE = SCALARS | {list, tuple}


class _Ambiguous(RayviveError):
    """A batch that can be read in two ways."""


def as_numbers(value: Any, what: str, is_finite: bool = False) -> Array:
    """Return `value` as an array of numbers. NaN is refused, since a network turns it into action 0."""
    try:
        array = np.asarray(value)
        if array.dtype.kind == "O":  # as a table's row may be
            array = np.asarray(array.tolist())
    except (TypeError, ValueError, RuntimeError) as error:
        raise RayviveError(f"{what} is not an array of numbers ({error}).") from error
    kind = array.dtype.kind
    if kind not in "fiub" or (array is not value and np.ndarray in type(value).__mro__ and _is_masked(value)):
        raise RayviveError(f"{what} must hold numbers, but is {type(value).__name__} {value!r:.60}.")
    if kind == "f" and array.size:
        if (highest := array.item(array.argmax())) != highest:  # argmax finds a NaN if there is one
            raise RayviveError(f"{what} holds NaN, on which no agent can act. Check where it comes from.")
        if is_finite and (highest == math.inf or array.item(array.argmin()) == -math.inf):
            raise RayviveError(f"{what} is infinite, which has no meaning. Check where it comes from.")
    return array


class RawVectorWriter:
    """Checks values of one space, and writes them as raw vectors. A dict is read by name.

    Args:
        space: The space of the values.
        what: Their name in error messages.
        is_observation: An observation may be infinite, and an action may not.
        checks_dict_order: Refuse a dict that RLlib would have read in another order. This is for policies
            of which it is not known what the training environment returned.
    """

    def __init__(
        self, space: Space, what: str, is_observation: bool, checks_dict_order: bool = False
    ) -> None:
        self.space, self._what = space, what
        self._is_observation, self._checks_dict_order = is_observation, checks_dict_order
        self._leaves: list[tuple[Leaf, slice, str]] = []
        self._member_writers: dict[tuple[Space, str], RawVectorWriter] = {}
        end = 0
        for path, leaf in leaves(space):
            label = what + "".join(f"[{key!r}]" for key in path)
            self._leaves.append((leaf, slice(end, end := end + leaf.size), label))
        arrays = [(path, len(leaf.shape)) for path, leaf in leaves(space) if not isinstance(leaf, Repeated)]
        first: tuple[LeafPath, float] = arrays[0] if arrays else ((), math.inf)
        self._first_path, self._first_rank = first

    def count_rows(self, value: Any, takes_lists: bool) -> int | None:
        """Return the length of a batch, as its first leaf shows it, or None for what is no such batch."""
        try:
            for key in self._first_path:
                value = value[key]
            if type(value) is np.ndarray:
                return len(value) if value.ndim > self._first_rank else None
            is_batch = takes_lists and type(value) not in SCALARS and np.ndim(value) > self._first_rank
            return len(value) if is_batch else None
        except (LookupError, TypeError, ValueError):
            return None  # and the check of the value says what is wrong

    def write(self, value: Any, vector: Array) -> None:
        """Write one value into `vector`."""
        for (leaf, place, label), member in zip(self._leaves, self._flat(self.space, value), strict=True):
            if type(leaf) is Discrete and isinstance(member, int | np.integer) and 0 <= member < leaf.n:
                vector[place.start] = member
            else:
                vector[place] = self._checked(leaf, member, label, is_batch=False).ravel()

    def bind(self, vector: Array, batch: tuple[int, ...]) -> Callable[[Any], None]:
        """Return a function that writes one value into `vector`, with a leading axis if `batch` is (1,).

        It copies the common types directly, and sends all else to the checks that explain what is wrong.
        """
        copy = self._copier(self.space, vector, batch)
        numbers, find_nan, is_observation = vector.data, vector.argmax, self._is_observation

        def write(value: Any) -> None:
            if copy(value):
                if is_observation:
                    if (highest := numbers[find_nan()]) == highest:
                        return
                elif math.isfinite(sum(numbers)):
                    return
            if not batch:
                self.write(value, vector)
            elif len(rows := self.batch(value, vector.dtype.name)) == 1:
                vector[:] = rows[0]
            else:
                raise RayviveError(f"{self._what} has {len(rows)} rows. Pass one for each of 1.")

        return write

    def _copier(self, space: Space, vector: Array, batch: tuple[int, ...]) -> Callable[[Any], bool]:
        """A function that copies a value of the usual type, and returns False for any other."""
        if not isinstance(space, Tuple | Dict):
            return _leaf_copier(space, vector, batch)
        items = space.items if isinstance(space, Dict) else tuple(enumerate(space.spaces))
        end, keys = 0, [key for key, _ in items]
        copiers = [
            (key, self._copier(member, vector[end : (end := end + vector_size(member))], batch))
            for key, member in items
        ]
        in_any_order: tuple[type, ...] = (tuple,) if batch else (tuple, list)  # a batch may be a list of rows
        if isinstance(space, Dict):
            in_any_order = () if self._misread(space, dict.fromkeys(keys)) else (dict,)
            in_any_order += () if self._checks_dict_order else (OrderedDict,)
        is_dict = isinstance(space, Dict)

        def copy(value: Any) -> bool:
            if type(value) in in_any_order:
                if len(value) != len(keys):
                    return False
            elif not is_dict or type(value) is not OrderedDict or list(value) != keys:
                return False
            try:
                for key, copy_member in copiers:
                    if not copy_member(value[key]):
                        return False
            except KeyError:
                return False
            return True

        return copy

    def batch(self, value: Any, dtype: str) -> Array:
        """Return one raw vector a row. `value` has a batch axis on each leaf, or is a list of values."""
        space = self.space
        if not isinstance(space, Tuple | Dict):
            array = self._checked(space, value, self._what, is_batch=True)
            return np.ascontiguousarray(array.reshape(len(array), space.size), dtype)
        if (rows := self._from_arrays(value, dtype)) is not None:
            return rows
        if isinstance(value, Mapping) or not _is_sequence(value) or _is_tuple_of_batches(space, value):
            return self._by_member(value, dtype)
        if isinstance(space, Dict) or (isinstance(value, list) and all(isinstance(x, tuple) for x in value)):
            return self._by_row(value, dtype)
        by_member = None
        try:
            by_member = self._by_member(value, dtype)
        except (_Ambiguous, MissingInformation):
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

    def _from_arrays(self, value: Any, dtype: str) -> Array | None:
        """The usual batch, dicts and tuples of arrays, checked all at once. None for any other or a fault."""
        arrays: list[Array] = []
        if not self._leaves or not self._collect(self.space, value, arrays):
            return None
        count = len(arrays[0])
        rows = np.empty((count, self._leaves[-1][1].stop), dtype)
        for (leaf, place, _), array in zip(self._leaves, arrays, strict=True):
            kinds = "fiub" if type(leaf) is Box else "" if type(leaf) is Repeated else "iub"
            if array.shape != (count, *leaf.shape) or array.dtype.kind not in kinds:
                return None
            rows[:, place] = array.reshape(count, leaf.size)
        low, high = self._limits
        return rows if ((rows >= low) & (rows <= high)).all() else None  # NaN fails both

    def _collect(self, space: Space, value: Any, arrays: list[Array]) -> bool:
        if type(space) is Tuple:
            if type(value) is not tuple or len(value) != len(space.spaces):
                return False
            return all(self._collect(*pair, arrays) for pair in zip(space.spaces, value, strict=True))
        if type(space) is Dict:
            if not isinstance(value, dict):
                return False
            return all(self._collect(member, part, arrays) for _, member, part in self._members(space, value))
        arrays.append(value)
        return type(value) is np.ndarray and value.ndim > 0

    @cached_property
    def _limits(self) -> tuple[Array, Array]:
        """The least and the greatest number that each place of a raw vector may hold."""
        widest = np.inf if self._is_observation else np.finfo(np.float32).max
        low, high = (np.full(vector_size(self.space), bound, np.float32) for bound in (-widest, widest))
        for leaf, place, _ in self._leaves:
            if not isinstance(leaf, Box):
                low[place], high[place] = 0, np.subtract(categories(leaf) or 2, 1)
        return low, high

    def _by_row(self, values: Any, dtype: str) -> Array:
        rows = np.empty((len(values), vector_size(self.space)), dtype)
        write = self.bind(vector := np.empty(rows.shape[1], dtype), ())
        for index, value in enumerate(values):
            write(value)
            rows[index] = vector
        return rows

    def _by_member(self, value: Any, dtype: str) -> Array:
        columns = [
            self._writer(space, f"{self._what}[{key!r}]").batch(member, dtype)
            for key, space, member in self._members(self.space, value)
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
            is_member = (array >= 0) & (array < (leaf.n if type(leaf) is Discrete else categories(leaf) or 2))
            if not is_member.all() or (array.dtype.kind == "f" and (array % 1).any()):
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
        for entry, place in zip(entries, vector[1:].reshape(leaf.max_len, -1), strict=False):
            writer.write(entry, place)
        return vector

    def _writer(self, space: Space, what: str) -> RawVectorWriter:
        if (writer := self._member_writers.get((space, what))) is None:
            writer = RawVectorWriter(space, what, self._is_observation, self._checks_dict_order)
            self._member_writers[space, what] = writer
        return writer

    def _flat(self, space: Space, value: Any) -> Iterator[Any]:
        if isinstance(space, Tuple | Dict):
            for _, member_space, member in self._members(space, value):
                yield from self._flat(member_space, member)
        else:
            yield value

    def _members(self, space: Space, value: Any) -> list[tuple[Any, Space, Any]]:
        if isinstance(space, Dict):
            if not isinstance(value, Mapping) or value.keys() != dict(space.items).keys():
                found = f"the keys {list(value)}" if isinstance(value, Mapping) else type(value).__name__
                raise RayviveError(f"{self._what} must be a dict that fits {space}, not {found}.")
            if self._misread(space, value):
                raise MissingInformation(
                    f"RLlib would have read this {type(value).__name__} in the order "
                    f"{keys_as_read(space, value)}, but the space is {space}, and it is not known which "
                    "order the network learned. Act with policy.with_dict_order(OBS), where OBS is an "
                    "observation of the training environment, or load with observation_dicts in the config: "
                    "'plain' if it returned plain dicts, 'ordered' for OrderedDicts in the space's order.",
                    needs=["config.observation_dicts"],
                )
            return [(key, member, value[key]) for key, member in space.items]
        assert isinstance(space, Tuple)
        if not _is_sequence(value) or len(value) != len(space.spaces):
            raise RayviveError(f"{self._what} must be a tuple that fits {space}, not {value!r:.60}.")
        return list(zip(range(len(value)), space.spaces, value, strict=True))

    def _misread(self, space: Dict, value: Mapping[Any, Any]) -> bool:
        if not self._checks_dict_order:
            return False
        return keys_as_read(space, value) != [key for key, _ in space.items]


def _leaf_copier(leaf: Leaf, vector: Array, batch: tuple[int, ...]) -> Callable[[Any], bool]:
    ndarray, shape = np.ndarray, batch + leaf.shape
    view, counts = vector.reshape(shape), categories(leaf) or (2,) * (type(leaf) is not Box and leaf.size)

    def copy_box(value: Any) -> bool:
        if type(value) in _ARRAY_LIKE:
            try:
                value = np.array(value)
            except (TypeError, ValueError, RuntimeError):
                return False
        if type(value) is ndarray and value.shape == shape and value.dtype.kind in "fiub":
            view[...] = value
            return True
        return False

    def copy_index(value: Any) -> bool:
        if type(value) is ndarray and value.shape == shape:
            value = value.item()
        elif batch:
            return False
        if type(value) in SCALARS and 0 <= value < counts[0] and value == int(value):
            vector[0] = value
            return True
        return False

    def copy_indices(value: Any) -> bool:
        if type(value) is not ndarray or not copy_box(value):
            return False
        indices = vector.tolist()
        is_whole = value.dtype.kind != "f" or ((value == view).all() and all(map(float.is_integer, indices)))
        return bool(is_whole and min(indices) >= 0 and all(map(operator.lt, indices, counts)))

    if isinstance(leaf, Repeated):
        return lambda value: False
    return copy_box if isinstance(leaf, Box) else copy_index if isinstance(leaf, Discrete) else copy_indices


def _is_masked(array: Any) -> bool:
    return hasattr(array, "mask") and bool(array.mask.any())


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
