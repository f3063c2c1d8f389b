"""Nodes and constants to add to a finished graph, under names that it cannot have."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

from rayvive.graph.builder import int64s
from rayvive.graph.model import Array, Node


class Additions:
    def __init__(self) -> None:
        self.nodes: list[Node] = []
        self.constants: dict[str, Array] = {}
        self._names = (f"fused:{number}" for number in itertools.count())

    def op(self, kind: str, *operands: str | Array, **attributes: Any) -> str:
        return self.multi_op(kind, 1, *operands, **attributes)[0]

    def multi_op(self, kind: str, count: int, *operands: str | Array, **attributes: Any) -> tuple[str, ...]:
        inputs = tuple(x if isinstance(x, str) else next(self._names) for x in operands)
        self.constants.update({n: x for n, x in zip(inputs, operands, strict=True) if not isinstance(x, str)})
        self.nodes.append(Node(kind, inputs, tuple(itertools.islice(self._names, count)), attributes))
        return self.nodes[-1].outputs

    def split(self, value: str, sizes: Sequence[int], axis: int) -> tuple[str, ...]:
        return self.multi_op("Split", len(sizes), value, int64s(sizes), axis=axis, num_outputs=len(sizes))

    def concat(self, values: Sequence[str], axis: int) -> str:
        return values[0] if len(values) == 1 else self.op("Concat", *values, axis=axis)
