"""Rearranging weights ahead of time, as NumPy views, where onnxruntime would make copies."""

from __future__ import annotations

from dataclasses import replace

from rayvive.graph.model import Array, Graph, Node


def fold_constants(graph: Graph) -> Graph:
    """Every array becomes a constant; transposes of them are done, and Identity nodes go."""
    constants: dict[str, Array] = {**graph.weights, **graph.constants}
    same_as: dict[str, str] = {}
    nodes = []
    for node in graph.nodes:
        inputs = tuple(same_as.get(name, name) for name in node.inputs)
        is_inner = node.outputs[0] not in graph.outputs
        if is_inner and node.op == "Identity":
            same_as[node.outputs[0]] = inputs[0]
        elif is_inner and node.op == "Transpose" and inputs[0] in constants:
            constants[node.outputs[0]] = constants[inputs[0]].transpose(node.attributes.get("perm"))
        else:
            nodes.append(replace(node, inputs=inputs))
    return Graph(tuple(nodes), graph.inputs, graph.outputs, {}, constants, graph.opset).pruned()


def read_kernels_in_place(graph: Graph) -> Graph:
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
