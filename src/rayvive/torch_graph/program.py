"""Running a graph's nodes in torch.

Arithmetic on shapes stays on the host, so that no value is ever read back from a device: `meta` has none.
"""

from __future__ import annotations

import enum
from collections.abc import Collection, Container, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rayvive.graph.model import Array, Node
from rayvive.torch_graph.operators import OPERATORS
from rayvive.torch_graph.operators.elementwise import torch_dtype

SHAPE_READERS = ("Shape", "Size")
_MADE_ON_THE_HOST = (*SHAPE_READERS, "Range")


class _Source(enum.Enum):
    """How a node gets one argument."""

    LITERAL = enum.auto()
    HOST_CONSTANT = enum.auto()
    VALUE = enum.auto()
    VALUE_AS_PYTHON = enum.auto()
    VALUE_ON_DEVICE = enum.auto()


def as_tensor(array: Array) -> Tensor:
    """A copy, on the host."""
    return torch.from_numpy(np.array(array, order="C")).to(torch_dtype(array.dtype.name))


def needed_nodes(nodes: Sequence[Node], wanted: Iterable[str], given: Container[str] = ()) -> list[Node]:
    missing, kept = {name for name in wanted if name not in given}, []
    for node in reversed(nodes):
        if missing.intersection(node.outputs):
            kept.append(node)
            missing.update(name for name in node.inputs if name and name not in given)
    return kept[::-1]


class Program:
    """The nodes that compute `wanted` from `given`. It is plain data, and holds no tensor.

    `reads` names what `run` must be handed: inputs, weights, given values and the constants that are data.
    """

    def __init__(
        self,
        nodes: Sequence[Node],
        constants: Mapping[str, Array],
        wanted: Collection[str],
        given: Container[str] = (),
    ) -> None:
        nodes = needed_nodes(nodes, wanted, given)
        on_host = _host_values(nodes, constants)
        self._steps: list[tuple[Node, list[tuple[_Source, Any]]]] = []
        read = set(wanted)
        for node in nodes:
            is_host_node = bool(on_host.intersection(node.outputs))
            arguments: list[tuple[_Source, Any]] = []
            for position, name in enumerate(node.inputs):
                is_plain = position in OPERATORS[node.op].plain
                if not name:
                    arguments.append((_Source.LITERAL, None))
                elif name in constants and is_plain:
                    arguments.append((_Source.LITERAL, constants[name].tolist()))
                elif name in constants and is_host_node:
                    arguments.append((_Source.HOST_CONSTANT, constants[name]))
                else:
                    read.add(name)
                    source = (
                        _Source.VALUE_ON_DEVICE if name in on_host and not is_host_node else _Source.VALUE
                    )
                    arguments.append((_Source.VALUE_AS_PYTHON if is_plain else source, name))
            self._steps.append((node, arguments))
        self.reads = frozenset(read.difference(*(node.outputs for node in nodes)))

    def run(self, given: Mapping[str, Tensor], device: torch.device) -> dict[str, Tensor]:
        """`given`, and every value computed from it."""
        values = dict(given)
        for node, arguments in self._steps:
            inputs = [
                values[item] if source is _Source.VALUE else _argument(source, item, values, device)
                for source, item in arguments
            ]
            try:
                result = OPERATORS[node.op].function(*inputs, **node.attributes)
            except NotImplementedError as error:
                raise NotImplementedError(f"the operator {node.op} with {error}") from error
            if isinstance(result, tuple):
                values.update(zip(node.outputs, result, strict=False))
            else:
                values[node.outputs[0]] = result
        return values


def _argument(source: _Source, item: Any, values: Mapping[str, Tensor], device: torch.device) -> Any:
    if source is _Source.LITERAL:
        return item
    if source is _Source.HOST_CONSTANT:
        return as_tensor(item)
    return values[item].tolist() if source is _Source.VALUE_AS_PYTHON else values[item].to(device)


def _host_values(nodes: Sequence[Node], constants: Mapping[str, Array]) -> set[str]:
    """Values that are made on the host, or lead to a size or an axis and come from shapes alone."""
    from_shapes = {"", *constants}
    for node in nodes:
        if node.op in SHAPE_READERS or from_shapes.issuperset(node.inputs):
            from_shapes.update(node.outputs)
    from_shapes.remove("")
    on_host: set[str] = set()
    for node in reversed(nodes):
        is_host_node = node.op in _MADE_ON_THE_HOST or bool(on_host.intersection(node.outputs))
        if is_host_node:
            on_host.update(filter(None, node.outputs))
        if node.op not in SHAPE_READERS:
            plain = OPERATORS[node.op].plain
            on_host.update(
                name
                for position, name in enumerate(node.inputs)
                if name in from_shapes and (is_host_node or position in plain)
            )
    return on_host.difference(constants)
