"""Rewrite a graph for a runtime that needs another opset, or has no float64."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from rayvive.errors import RayviveError
from rayvive.graph.builder import ONNX_TYPES, GraphBuilder
from rayvive.graph.model import Graph, Node
from rayvive.graph.onnx_io import from_onnx, to_model

OLDEST_OPSET = 13


def in_float32(graph: Graph) -> Graph:
    """Return the graph with float32 wherever it had float64: in ports, constants and casts."""

    def narrowed(value: Any) -> Any:
        is_wide = isinstance(value, np.ndarray) and value.dtype == np.float64
        return value.astype(np.float32) if is_wide else value

    with np.errstate(over="ignore"):
        constants = {name: narrowed(array) for name, array in graph.constants.items()}
    nodes = []
    for node in graph.nodes:
        attributes = {name: narrowed(value) for name, value in node.attributes.items()}
        if node.op == "Cast" and attributes["to"] == ONNX_TYPES["float64"]:
            attributes["to"] = ONNX_TYPES["float32"]
        node = replace(node, attributes=attributes)
        exact = graph.constants.get(node.inputs[1]) if node.op == "Sub" else None
        if exact is not None and exact.dtype == np.float64 and np.isfinite(constants[node.inputs[1]]).all():
            # A filter's mean may be large beside its spread, so what rounding took off is subtracted too.
            rough, rest = f"{node.outputs[0]}/rough", f"{node.outputs[0]}/rest"
            constants[rest] = np.asarray(exact - constants[node.inputs[1]], np.float32)
            nodes.append(replace(node, outputs=(rough,)))
            node = replace(node, inputs=(rough, rest))
        nodes.append(node)
    inputs, outputs = (
        {name: replace(port, dtype=port.dtype.replace("float64", "float32")) for name, port in ports.items()}
        for ports in (graph.inputs, graph.outputs)
    )
    return replace(graph, nodes=tuple(nodes), inputs=inputs, outputs=outputs, constants=constants)


def in_opset(graph: Graph, opset: int) -> Graph:
    """Return the graph in the operators of `opset`, from `OLDEST_OPSET` up.

    Raises:
        RayviveError: That opset is unknown, or lacks an operator of the graph.
    """
    if opset == graph.opset:
        return graph
    import onnx

    newest = onnx.defs.onnx_opset_version()
    if not OLDEST_OPSET <= opset <= newest:
        raise RayviveError(f"Opset {opset} cannot be written. Choose one from {OLDEST_OPSET} to {newest}.")
    try:
        if opset > graph.opset:
            model = onnx.version_converter.convert_version(to_model(graph), opset)
            return replace(from_onnx(model.SerializeToString(), graph.weights), outputs=graph.outputs)
        # ONNX's converter has no way down for most operators, although few of them changed.
        lowered = _in_older_opset(graph, opset)
        onnx.checker.check_model(to_model(lowered), full_check=True)
    except (RuntimeError, onnx.checker.ValidationError, onnx.shape_inference.InferenceError) as error:
        cause = str(error).partition("\n")[0][:200]
        raise RayviveError(
            f"This network cannot be written in opset {opset} ({cause}). Its own is {graph.opset}."
        ) from error
    return lowered


def _in_older_opset(graph: Graph, opset: int) -> Graph:
    from onnx import defs, helper

    builder = GraphBuilder(prefix="lowered/")
    for node in graph.nodes:
        since, expand = _EXPANSIONS.get(node.op, (0, None))
        if expand and opset < since and not any(node.outputs[1:]):
            builder.nodes.append(Node("Identity", (expand(builder, node),), node.outputs[:1]))
            continue
        # An attribute that came later can be left out where it has its default.
        known = defs.get_schema(node.op, opset).attributes if defs.has(node.op, opset) else {}
        defaults = {
            name: helper.get_attribute_value(attribute.default_value)
            for name, attribute in defs.get_schema(node.op, graph.opset).attributes.items()
            if name not in known and attribute.default_value.type
        }
        attributes = {
            name: value
            for name, value in node.attributes.items()
            if name not in defaults or defaults[name] != (value.encode() if isinstance(value, str) else value)
        }
        if node.op == "Reshape" and 0 not in graph.constants.get(node.inputs[1], [0]):
            attributes.pop("allowzero", None)
        builder.nodes.append(replace(node, attributes=attributes))
    constants = {**graph.constants, **builder.constants}
    return replace(graph, nodes=tuple(builder.nodes), constants=constants, opset=opset)


def _layer_normalization(builder: GraphBuilder, node: Node) -> str:
    op, (x, scale, *bias) = builder.op, filter(None, node.inputs)
    if (axis := node.attributes.get("axis", -1)) >= 0:
        raise RuntimeError("LayerNormalization came with opset 17")
    axes = list(range(axis, 0))
    centred = op("Sub", x, op("ReduceMean", x, axes=axes))
    variance = op("ReduceMean", op("Mul", centred, centred), axes=axes)
    deviation = op("Sqrt", op("Add", variance, node.attributes.get("epsilon", 1e-5)))
    scaled = op("Mul", op("Div", centred, deviation), scale)
    return op("Add", scaled, *bias) if bias else scaled


def _hard_swish(builder: GraphBuilder, node: Node) -> str:
    return builder.op("Mul", *node.inputs, builder.op("HardSigmoid", *node.inputs, alpha=1 / 6, beta=0.5))


def _shape(builder: GraphBuilder, node: Node) -> str:
    sizes = builder.op("Shape", *node.inputs)
    return builder.slice(sizes, node.attributes.get("start", 0), node.attributes.get("end"), axis=0)


# For each operator, the opset that gave it its present form, and how to write it before that.
_EXPANSIONS = {
    "HardSwish": (14, _hard_swish),
    "Shape": (15, _shape),
    "LayerNormalization": (17, _layer_normalization),
}
