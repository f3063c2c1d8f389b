"""Runs a graph's nodes (ONNX, opset 17) in torch.

Arithmetic on shapes stays on the host, so that no value is ever read back from a device.
"""

from __future__ import annotations

import enum
import inspect
from collections.abc import Collection, Container, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rayvive.graph.model import AnyGraph, Array, Node, needed_nodes
from rayvive.graph.simplify import SHAPE_READERS
from rayvive.torch_graph import ops_image, ops_lstm, ops_shape  # noqa: F401 (they register their operators)
from rayvive.torch_graph.ops_math import torch_dtype
from rayvive.torch_graph.registry import OPERATORS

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


def prepared(graph: AnyGraph) -> AnyGraph:
    """In the form that a `Program` takes. Raises NotImplementedError, which names what is lacking."""
    graph = graph.pruned()
    constants, nodes = dict(graph.constants), []
    for node in graph.nodes:
        kind, inputs, attributes = node.op, list(node.inputs), dict(node.attributes)
        while inputs and not inputs[-1]:
            inputs.pop()
        if kind == "ConstantOfShape":  # its number becomes a constant, which moves with the module
            kind, inputs = "Expand", [f"{node.outputs[0]}:filler", *inputs]
            constants[inputs[0]] = np.reshape(attributes.pop("value", np.float32(0)), ())
        if kind == "Split":
            attributes["num_outputs"] = len(node.outputs)
        if kind not in OPERATORS:
            raise NotImplementedError(f"the operator {kind}")
        try:
            inspect.signature(OPERATORS[kind].function).bind(*inputs, **attributes)
        except TypeError as error:
            raise NotImplementedError(f"a form of the operator {kind} ({error})") from error
        nodes.append(Node(kind, tuple(inputs), node.outputs, attributes))
    return replace(graph, nodes=tuple(nodes), constants=constants)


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
            results = result if isinstance(result, tuple) else (result,)
            if any(node.outputs[len(results) :]):
                raise NotImplementedError(f"a further output of the operator {node.op}")
            values.update(zip(node.outputs, results, strict=False))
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


__all__ = ["OPERATORS"]
