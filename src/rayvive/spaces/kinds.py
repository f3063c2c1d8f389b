"""The kinds of space. `str(space)` is the text form that the command line accepts."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from rayvive.errors import RayviveError

MAX_ELEMENTS = 2**24
MAX_AXES = 8
MAX_DEPTH = 32


def _check_shape(shape: tuple[int, ...], least: int = 1) -> None:
    if (
        len(shape) > MAX_AXES
        or any(n < least for n in shape)
        or math.prod(n or 1 for n in shape) > MAX_ELEMENTS
    ):
        raise RayviveError(
            f"A space of shape {shape[: MAX_AXES + 1]} is not usable: it must have {least} to "
            f"{MAX_ELEMENTS:,} elements on at most {MAX_AXES} axes."
        )


def _compact_bound(bound: ArrayLike, shape: tuple[int, ...]) -> NDArray[np.float64]:
    array = np.asarray(bound, dtype=np.float64)
    if array.ndim and array.size != math.prod(shape):
        raise RayviveError(f"A Box of shape {shape} cannot have a bound of shape {array.shape}.")
    if np.isnan(array).any():
        raise RayviveError("A Box cannot have NaN as a bound.")
    if not math.prod(shape):
        return np.zeros(())
    return np.array(array.flat[0]) if (array == array.flat[0]).all() else array.reshape(shape)


class Box:
    """An array of numbers.

    `low` and `high` are None where no file gave them, and have no axes where they are uniform.
    A Box may be empty, as a member of a Dict is where an environment has none of some object.
    """

    def __init__(
        self,
        shape: tuple[int, ...],
        low: ArrayLike | None = None,
        high: ArrayLike | None = None,
        dtype: DTypeLike = "float32",
    ) -> None:
        self.shape = tuple(int(n) for n in shape)
        _check_shape(self.shape, least=0)
        self.dtype: np.dtype[Any] = np.dtype(dtype)
        if self.dtype.kind not in "fiub":
            raise RayviveError(f"A Box of dtype {self.dtype} is not usable: it must hold numbers.")
        self.low: NDArray[np.float64] | None = None
        self.high: NDArray[np.float64] | None = None
        if low is not None and high is not None:
            self.low, self.high = (self._rounded(_compact_bound(b, self.shape)) for b in (low, high))
            if (self.low > self.high).any():
                raise RayviveError(f"{self} is not usable: its lower bound is above its upper bound.")

    def _rounded(self, bound: NDArray[np.float64]) -> NDArray[np.float64]:
        with np.errstate(over="ignore"):
            return bound.astype(self.dtype).astype(np.float64) if self.dtype.kind == "f" else bound

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def has_bounds(self) -> bool:
        return self.low is not None

    def bounds(self) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        """Both bounds at the Box's shape; infinite where they are not known."""
        low, high = (-np.inf, np.inf) if self.low is None or self.high is None else (self.low, self.high)
        return np.broadcast_to(low, self.shape), np.broadcast_to(high, self.shape)

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, Box)
            and (self.shape, self.dtype, self.has_bounds) == (other.shape, other.dtype, other.has_bounds)
            and bool(np.all((self.low == other.low) & (self.high == other.high)))
        )

    def __hash__(self) -> int:
        return hash((self.shape, self.dtype))

    def __repr__(self) -> str:
        if self.low is None or self.high is None:
            return f"Box{self.shape}"
        return f"Box({self._show(self.low)}, {self._show(self.high)}, {self.shape}, {self.dtype})"

    def _show(self, bound: NDArray[np.float64]) -> str:
        shown = bound.astype(self.dtype) if self.dtype.kind == "f" else bound
        numbers = [str(number) for number in shown.flat[:32]] + ["..."] * (bound.size > 32)
        return f"[{', '.join(numbers)}]" if bound.ndim else numbers[0]


@dataclass(frozen=True, repr=False)
class Discrete:
    """An integer from 0 to `n - 1`."""

    n: int
    shape = ()
    size = 1
    dtype = np.dtype(np.int64)

    def __post_init__(self) -> None:
        _check_shape((self.n,))

    def __repr__(self) -> str:
        return f"Discrete({self.n})"


@dataclass(frozen=True, repr=False)
class MultiDiscrete:
    """A vector of integers, each from 0 to its entry of `nvec`, less one."""

    nvec: tuple[int, ...]
    dtype = np.dtype(np.int64)

    def __post_init__(self) -> None:
        _check_shape(self.shape)
        if min(self.nvec) < 1:
            raise RayviveError(f"{self} is not usable: each entry must be 1 or more.")

    @property
    def shape(self) -> tuple[int, ...]:
        return (len(self.nvec),)

    @property
    def size(self) -> int:
        return len(self.nvec)

    def __repr__(self) -> str:
        return f"MultiDiscrete({list(self.nvec)})"


@dataclass(frozen=True, repr=False)
class MultiBinary:
    """An array of zeros and ones."""

    shape: tuple[int, ...]
    dtype = np.dtype(np.int8)

    def __post_init__(self) -> None:
        _check_shape(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def __repr__(self) -> str:
        return f"MultiBinary({self.shape[0] if len(self.shape) == 1 else list(self.shape)})"


@dataclass(frozen=True, repr=False)
class Tuple:
    """One value of each of `spaces`."""

    spaces: tuple[Space, ...]

    def __repr__(self) -> str:
        return f"Tuple({', '.join(map(repr, self.spaces))})"


@dataclass(frozen=True, repr=False)
class Dict:
    """One value for each key. Members are flattened in the order of `items`."""

    items: tuple[tuple[Key, Space], ...]

    def __repr__(self) -> str:
        members = (f"{key!r}: {space!r}" for key, space in self.items)
        return f"{'Dict' if self.is_sorted else 'OrderedDict'}({', '.join(members)})"

    @property
    def is_sorted(self) -> bool:
        keys = [key for key, _ in self.items]
        return keys == sorted_keys(keys)


@dataclass(frozen=True, repr=False)
class Repeated:
    """RLlib's list of up to `max_len` values of `child`.

    It counts as one leaf. Its raw vector is the list's length, then each entry's raw vector, then zeros.
    """

    child: Space
    max_len: int
    dtype = np.dtype(np.float32)

    def __post_init__(self) -> None:
        _check_shape((self.max_len,))
        _check_shape(self.shape)

    @cached_property
    def size(self) -> int:
        return 1 + self.max_len * vector_size(self.child)

    @property
    def shape(self) -> tuple[int, ...]:
        return (self.size,)

    def __repr__(self) -> str:
        return f"Repeated({self.child!r}, {self.max_len})"


Leaf = Box | Discrete | MultiDiscrete | MultiBinary | Repeated
Space = Leaf | Tuple | Dict
Key = str | int
LeafPath = tuple[Key, ...]


def leaves(space: Space, path: LeafPath = ()) -> Iterator[tuple[LeafPath, Leaf]]:
    """Each innermost space with the keys that lead to it, in flattening order."""
    if isinstance(space, Tuple | Dict):
        for key, member in space.items if isinstance(space, Dict) else enumerate(space.spaces):
            yield from leaves(member, (*path, key))
    else:
        yield path, space


def innermost(space: Space) -> Iterator[Leaf]:
    """Like `leaves`, without the paths, and with the leaves of a Repeated's entries in its place."""
    for _, leaf in leaves(space):
        yield from innermost(leaf.child) if isinstance(leaf, Repeated) else [leaf]


def sorted_keys(keys: Iterable[Key]) -> list[Key]:
    """Sort the keys of a Dict, numbers before text."""
    return sorted(keys, key=lambda key: (isinstance(key, str), key))


def categories(leaf: Leaf) -> tuple[int, ...]:
    """The sizes of the one-hot vectors that encode a Discrete or MultiDiscrete; () for other leaves."""
    return (leaf.n,) if isinstance(leaf, Discrete) else leaf.nvec if isinstance(leaf, MultiDiscrete) else ()


def vector_size(space: Space) -> int:
    """The length of a value's *raw vector*: its leaves end to end, a Discrete as its index."""
    return sum(leaf.size for _, leaf in leaves(space))


def one_hot_size(space: Space) -> int:
    """The length of a value once each Discrete and MultiDiscrete in it is one-hot encoded."""
    if isinstance(space, Tuple | Dict):
        return sum(one_hot_size(leaf) for _, leaf in leaves(space))
    if isinstance(space, Repeated):
        return 1 + space.max_len * one_hot_size(space.child)
    return sum(categories(space)) or space.size


def leaf_name(prefix: str, path: LeafPath) -> str:
    """What recordings and exports call a leaf: `obs`, or `obs/position/0`."""
    return "/".join([prefix, *map(str, path)])
