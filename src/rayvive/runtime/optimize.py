"""Rewrites of the run-time copy of a graph that make it faster. The stored graph is never touched."""

from __future__ import annotations

from dataclasses import replace

from rayvive.graph.folding import drop_identities, fold_constants
from rayvive.graph.model import Arrays, Graph, Node
from rayvive.runtime.convolutions import ACTIVATIONS, lower_convolutions, row_shape


def optimized(graph: Graph, batch: int | None) -> Graph:
    """Return the same function for `batch` rows, or for any number where that is None, with no weights."""
    frozen = Graph(
        graph.nodes, graph.inputs, graph.outputs, {}, {**graph.weights, **graph.constants}, graph.opset
    )
    graph = _drop_time_axes(fold_constants(drop_identities(frozen), _transposed_view).pruned())
    if any(node.op == "Conv" for node in graph.nodes):
        graph = lower_convolutions(graph, is_batched=batch != 1)
    return _read_kernels_in_place(graph)


def _transposed_view(node: Node, constants: Arrays) -> Arrays | None:
    """onnxruntime would fold this too, but with a copy of the weights."""
    if node.op != "Transpose" or node.inputs[0] not in constants:
        return None
    return {node.outputs[0]: constants[node.inputs[0]].transpose(node.attributes.get("perm"))}


def _drop_time_axes(graph: Graph) -> Graph:
    """Do on [batch, n] what Keras's TimeDistributed does on [batch, 1, n], so that each layer fuses."""
    widths = {name: port.shape[0] for name, port in graph.inputs.items() if len(port.shape) == 1}
    flat_of: dict[str, str] = {}
    nodes = []
    for node in graph.nodes:
        first, result, others = node.inputs[0], node.outputs[0], node.inputs[1:]
        constant = graph.constants.get(others[0]) if others else None
        source = flat_of.get(first, first)
        width, shape = widths.get(source), row_shape(node, graph) if node.op == "Reshape" else None
        keeps_shape = node.op in ACTIVATIONS or (
            node.op == "Add" and constant is not None and constant.shape == (width,)
        )
        if shape is not None and len(shape) == 1:
            widths[result] = shape[0]
            node = Node("Identity", (source,), node.outputs) if shape == (width,) else node
        elif shape == (1, width):
            flat_of[result] = source
        elif width and keeps_shape and first in flat_of:
            flat_of[result] = flat = f"{result}#flat"
            widths[flat] = width
            nodes.append(replace(node, inputs=(source, *others), outputs=(flat,)))  # the old one is pruned
        elif width and keeps_shape:
            widths[result] = width
        elif node.op == "MatMul" and first in widths and constant is not None and constant.ndim == 2:
            widths[result] = constant.shape[1]
        nodes.append(node)
    return drop_identities(replace(graph, nodes=tuple(nodes))).pruned()


def _read_kernels_in_place(graph: Graph) -> Graph:
    """Let Gemm transpose a kernel that lies transposed in memory, as torch's do."""
    constants, nodes = dict(graph.constants), []
    for node in graph.nodes:
        kernel = constants.get(node.inputs[1]) if node.op == "Gemm" else None
        if kernel is None or kernel.flags.c_contiguous:
            nodes.append(node)
            continue
        name = f"{node.inputs[1]}#transposed"
        constants[name] = kernel.T
        attributes = {**node.attributes, "transB": 1 - node.attributes.get("transB", 0)}
        nodes.append(Node("Gemm", (node.inputs[0], name, *node.inputs[2:]), node.outputs, attributes))
    return replace(graph, nodes=tuple(nodes), constants=constants).pruned()
