"""Constant folding and the removal of Identity nodes."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from rayvive.graph.model import AnyGraph, Arrays, Node

# From a node and the constants so far to the node's results by name, or None where they are not known.
Evaluate = Callable[[Node, Arrays], Arrays | None]


def fold_constants(graph: AnyGraph, evaluate: Evaluate) -> AnyGraph:
    """Replace each node whose results `evaluate` returns by constants."""
    constants, nodes = dict(graph.constants), []
    for node in graph.nodes:
        if (results := evaluate(node, constants)) is None:
            nodes.append(node)
        else:
            constants.update(results)
    return replace(graph, nodes=tuple(nodes), constants=constants)


def drop_identities(graph: AnyGraph) -> AnyGraph:
    """Remove each Identity node, except where it gives an input, an array or an output a second name."""
    same_as: dict[str, str] = {}
    renamed: dict[str, str] = {}  # inner values that take the name of the output that repeats them
    made = {name for node in graph.nodes for name in node.outputs}.difference(graph.outputs)
    nodes = []
    for node in graph.nodes:
        inputs = tuple(same_as.get(name, name) for name in node.inputs)
        if node.op == "Identity" and node.outputs[0] not in graph.outputs:
            same_as[node.outputs[0]] = inputs[0]
        elif node.op == "Identity" and inputs[0] in made and inputs[0] not in renamed:
            renamed[inputs[0]] = node.outputs[0]
        else:
            nodes.append(replace(node, inputs=inputs))
    return replace(graph, nodes=tuple(node.renamed(renamed) for node in nodes))
