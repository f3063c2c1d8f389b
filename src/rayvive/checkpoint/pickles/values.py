"""Turns a parsed pickle into plain data: finite, without cycles, and with `Named` for foreign objects."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from rayvive.checkpoint.limits import MAX_NESTING, MAX_SPACE_MEMBERS, OverLimit, ReadBudget
from rayvive.checkpoint.pickles.arrays import as_array, as_bytes, as_dtype, from_packed_text
from rayvive.checkpoint.pickles.parser import Call, Global, argument, attributes, maker, mapping, name_of
from rayvive.checkpoint.saved import Named, UnusableSpace
from rayvive.errors import RayviveError
from rayvive.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Repeated, Space, Tuple
from rayvive.spaces.kinds import MAX_DEPTH


def is_space(node: Any) -> bool:
    if isinstance(node, dict):
        inner = node.get("space")
        return isinstance(inner, dict) and isinstance(inner.get("space"), str) and len(node) <= 2
    state = attributes(node)
    if "shape" in state or "_shape" in state:
        return "dtype" in state and any(
            key in state for key in ("np_random", "_np_random", "low", "n", "nvec")
        )
    return isinstance(node, Call) and name_of(node).module.startswith(("gym.spaces", "gymnasium.spaces"))


class SpaceReader:
    """Reads each space once, however often the pickle refers to it."""

    def __init__(self, budget: ReadBudget) -> None:
        self._allowance = budget
        self._read: dict[tuple[int, int], tuple[Any, Space, int]] = {}

    def read(self, node: Any) -> Space | UnusableSpace:
        try:
            return self._space(node, depth=0)[0]
        except RayviveError as error:
            return UnusableSpace(str(error))

    def _space(self, node: Any, depth: int) -> tuple[Space, int]:
        """The space, and how many members it has when written out."""
        if depth > MAX_DEPTH:
            raise OverLimit(f"a space nests more than {MAX_DEPTH} deep")
        # By depth too: a space that was read near the top may not be put deeper without a check.
        if (id(node), depth) not in self._read:
            self._allowance.spend_values(20)
            self._read[id(node), depth] = (node, *self._build(node, depth))
        _, space, count = self._read[id(node), depth]
        self._allowance.spend_values(count)
        return space, count

    def _build(self, node: Any, depth: int) -> tuple[Space, int]:
        fields = node if isinstance(node, dict) else attributes(node)
        # RLlib keeps the environment's space inside the flat one that its preprocessor made.
        for wrapper in ("original_space", "space"):
            if isinstance(fields.get(wrapper), dict | Call):
                return self._space(fields[wrapper], depth + 1)
        kind = fields.get("space") if isinstance(node, dict) else name_of(node).name
        kind = kind[:64] if isinstance(kind, str) else "unnamed"
        is_list = "child_space" in fields and "low" not in fields  # authors also pack such lists into a Box
        if is_list and len(lengths := self._whole(self._numbers(fields.get("max_len")))) == 1:
            child, count = self._space(fields["child_space"], depth + 1)
            return Repeated(child, lengths[0]), 1 + count
        if "spaces" not in fields:
            return self._leaf(kind, fields), 1
        keyed = mapping(fields["spaces"])
        nodes = fields["spaces"] if keyed is None else list(keyed.values())
        if not isinstance(nodes, list | tuple) or kind in ("OneOf", "one_of"):
            raise _unsupported(kind)
        members, total = [], 1
        for member_node in nodes:
            member, count = self._space(member_node, depth + 1)
            members.append(member)
            total += count
            if total > MAX_SPACE_MEMBERS:
                raise OverLimit(f"a space has more than {MAX_SPACE_MEMBERS:,} members")
        if keyed is None:
            return Tuple(tuple(members)), total
        if not all(type(key) in (str, int) for key in keyed):
            raise RayviveError("A Dict space has keys that are neither text nor whole numbers.")
        return Dict(tuple(zip(keyed, members, strict=True))), total

    def _leaf(self, kind: str, fields: dict[Any, Any]) -> Space:
        if fields.get("start") is not None and self._numbers(fields["start"]).any():
            raise RayviveError(f"A {kind} space that does not start at 0 is not supported.")
        if "low" in fields and "high" in fields:
            low, high = self._numbers(fields["low"]), self._numbers(fields["high"])
            dtype = as_dtype(fields.get("dtype"))
            return Box(low.shape, self._bound(low), self._bound(high), low.dtype if dtype is None else dtype)
        if "nvec" in fields and (nvec := self._numbers(fields["nvec"])).ndim == 1:
            return MultiDiscrete(self._whole(nvec))
        if "n" in fields:
            sizes = self._whole(self._numbers(fields["n"]))
            if kind in ("MultiBinary", "multi-binary") or fields.get("_shape", fields.get("shape")):
                return MultiBinary(sizes)
            if len(sizes) == 1:
                return Discrete(sizes[0])
        raise _unsupported(kind)

    def _bound(self, bound: NDArray[Any]) -> NDArray[Any]:
        with np.errstate(invalid="ignore"):
            if bound.size and bound.min() == bound.max():
                return np.asarray(bound.min())
        self._allowance.spend_bytes(8 * bound.size)
        return bound

    def _whole(self, numbers: NDArray[Any]) -> tuple[int, ...]:
        self._allowance.spend_values(numbers.size)
        if not np.isfinite(numbers).all():
            raise RayviveError("A space has a size that is not a whole number.")
        return tuple(int(number) for number in numbers.flat)

    def _numbers(self, node: Any) -> NDArray[Any]:
        if isinstance(node, str):
            return from_packed_text(node, self._allowance)
        items = node[:17] if isinstance(node, list | tuple) else [node]
        if len(items) <= 16 and all(type(item) in (int, float) and abs(item) < 2**63 for item in items):
            return np.array(node)
        if (array := as_array(node, self._allowance)) is None:
            raise RayviveError("A space holds something other than numbers where its size or bounds belong.")
        return array


def _unsupported(kind: str) -> RayviveError:
    return RayviveError(
        f"A space of kind {kind} is not supported; Box, Discrete, one-dimensional MultiDiscrete, "
        "MultiBinary, Tuple, Dict and Repeated are."
    )


SPEC_FIELDS = ("policy_class", "observation_space", "action_space", "config")
_CHARACTERS_PER_VALUE = 64
_CONTAINER_VALUES = 4


class ValueReader:
    """Shared containers are copied apart and paid for, so that whoever walks the result is bounded too."""

    def __init__(self, budget: ReadBudget) -> None:
        self.budget = budget
        self.spaces = SpaceReader(budget)
        self._open: set[int] = set()

    def read(self, node: Any) -> Any:
        if isinstance(node, str | bytes | memoryview):
            self.budget.spend_values(len(node) // _CHARACTERS_PER_VALUE)
            return bytes(node) if isinstance(node, memoryview) else node
        if isinstance(node, Global):
            return name_of(node)
        if not isinstance(node, Call | dict | list | tuple):
            return node
        self.budget.spend_values(_CONTAINER_VALUES)
        if id(node) in self._open:
            return Named("", "cycle")
        if len(self._open) >= MAX_NESTING:
            raise OverLimit(f"it nests more than {MAX_NESTING} deep")
        self._open.add(id(node))
        try:
            return self._compound(node)
        finally:
            self._open.remove(id(node))

    def _compound(self, node: Any) -> Any:
        if isinstance(node, list | tuple):
            self.budget.spend_values(len(node))
            items = [self.read(item) for item in node]
            return tuple(items) if isinstance(node, tuple) else items
        if is_space(node):
            return self.spaces.read(node)
        if (entries := mapping(node)) is not None:
            self.budget.spend_values(2 * len(entries))
            return {self._key(key): self.read(value) for key, value in entries.items()}
        if (array := as_array(node, self.budget)) is not None:
            return array if array.ndim else array.item()
        if maker(node) in ("set", "frozenset") and isinstance(argument(node, 0), list | tuple):
            return list(self._compound(argument(node, 0)))
        if maker(node) == "encode" or (maker(node) == "bytes" and not node.arguments):
            return self.read(as_bytes(node, self.budget))
        name, fields = name_of(node), attributes(node)
        if name.name == "PolicySpec":  # a named tuple at first, later a class
            return self.read(tuple(map(fields.get, SPEC_FIELDS)) if fields else node.arguments)
        if "algo_class" in fields and "model" in fields:  # an AlgorithmConfig
            return self.read(fields)
        return name

    def _key(self, key: Any) -> Any:
        if not isinstance(key, str):
            self.budget.spend_values(20)  # these could be chosen to collide
        if isinstance(key, Call):
            number = as_array(key, self.budget) if maker(key) == "scalar" else None
            return Named("", "key") if number is None else number.item()
        return self.read(key)
