"""Checks that torch can run a graph, and works out all that depends on constants alone."""

from __future__ import annotations

import inspect
from dataclasses import replace
from typing import TypeVar

import numpy as np
import torch

from rayvive.graph.model import Array, Graph, Node
from rayvive.torch_graph.operators import OPERATORS
from rayvive.torch_graph.program import Program, as_tensor

AnyGraph = TypeVar("AnyGraph", bound=Graph)


def prepared(graph: AnyGraph) -> AnyGraph:
    """Raises NotImplementedError, which names what is lacking."""
    constants, nodes = dict(graph.constants), []
    for node in graph.pruned().nodes:
        if node.op == "Constant":
            constants[node.outputs[0]] = _constant(node)
            continue
        node = _normalised(node, constants)
        _check(node)
        if all(name in constants for name in node.inputs if name):
            constants.update(_folded(node, constants))
        else:
            nodes.append(node)
    return replace(graph, nodes=tuple(nodes), constants=constants).pruned()


def _constant(node: Node) -> Array:
    ((form, value),) = node.attributes.items()
    return np.asarray(value, np.float32 if form.startswith("value_float") else None)


def _normalised(node: Node, constants: dict[str, Array]) -> Node:
    inputs = list(node.inputs)
    while inputs and not inputs[-1]:
        inputs.pop()
    if node.op == "ConstantOfShape":  # its number becomes a constant, which moves with the module
        filler = f"{node.outputs[0]}:filler"
        constants[filler] = np.reshape(node.attributes.get("value", np.float32(0)), ())
        return Node("Expand", (filler, *inputs), node.outputs)
    count = {"num_outputs": len(node.outputs)} if node.op == "Split" else {}
    return Node(node.op, tuple(inputs), node.outputs, {**node.attributes, **count})


def _check(node: Node) -> None:
    if node.op not in OPERATORS:
        raise NotImplementedError(f"the operator {node.op}")
    try:
        inspect.signature(OPERATORS[node.op].function).bind(*node.inputs, **node.attributes)
    except TypeError as error:
        raise NotImplementedError(f"a form of the operator {node.op} ({error})") from error


def _folded(node: Node, constants: dict[str, Array]) -> dict[str, Array]:
    program = Program([node], {}, [name for name in node.outputs if name])
    values = program.run({name: as_tensor(constants[name]) for name in program.reads}, torch.device("cpu"))
    return {name: values[name].numpy() for name in node.outputs if name and name in values}
