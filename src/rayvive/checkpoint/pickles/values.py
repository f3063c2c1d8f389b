"""A parsed tree as plain data: finite, without cycles, and with `Named` for every foreign object."""

from __future__ import annotations

from typing import Any

from rayvive.checkpoint.limits import MAX_NESTING, Allowance, OverLimit
from rayvive.checkpoint.pickles.arrays import as_array, as_bytes
from rayvive.checkpoint.pickles.spaces import SpaceReader, is_space
from rayvive.checkpoint.pickles.tree import Call, Global, argument, attributes, maker, mapping, name_of
from rayvive.checkpoint.saved import Named

SPEC_FIELDS = ("policy_class", "observation_space", "action_space", "config")
_CHARACTERS_PER_VALUE = 64
_CONTAINER_VALUES = 4


class ValueReader:
    """Shared containers are copied apart and paid for, so that whoever walks the result is bounded too."""

    def __init__(self, allowance: Allowance) -> None:
        self.allowance = allowance
        self.spaces = SpaceReader(allowance)
        self._open: set[int] = set()

    def read(self, node: Any) -> Any:
        if isinstance(node, str | bytes | memoryview):
            self.allowance.spend_values(len(node) // _CHARACTERS_PER_VALUE)
            return bytes(node) if isinstance(node, memoryview) else node
        if isinstance(node, Global):
            return name_of(node)
        if not isinstance(node, Call | dict | list | tuple):
            return node
        self.allowance.spend_values(_CONTAINER_VALUES)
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
            self.allowance.spend_values(len(node))
            items = [self.read(item) for item in node]
            return tuple(items) if isinstance(node, tuple) else items
        if is_space(node):
            return self.spaces.read(node)
        if (entries := mapping(node)) is not None:
            self.allowance.spend_values(2 * len(entries))
            return {self._key(key): self.read(value) for key, value in entries.items()}
        if (array := as_array(node, self.allowance)) is not None:
            return array if array.ndim else array.item()
        if maker(node) in ("set", "frozenset") and isinstance(argument(node, 0), list | tuple):
            return list(self._compound(argument(node, 0)))
        if maker(node) == "encode" or (maker(node) == "bytes" and not node.arguments):
            return self.read(as_bytes(node, self.allowance))
        name, fields = name_of(node), attributes(node)
        if name.name == "PolicySpec":  # a named tuple at first, later a class
            return self.read(tuple(map(fields.get, SPEC_FIELDS)) if fields else node.arguments)
        if "algo_class" in fields and "model" in fields:  # an AlgorithmConfig
            return self.read(fields)
        return name

    def _key(self, key: Any) -> Any:
        if not isinstance(key, str):
            self.allowance.spend_values(20)  # these could be chosen to collide
        if isinstance(key, Call):
            number = as_array(key, self.allowance) if maker(key) == "scalar" else None
            return Named("", "key") if number is None else number.item()
        return self.read(key)
