"""From a loaded build to ONNX. The only user of tf2onnx."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

import tensorflow as tf
import tf2onnx
from tf2onnx.onnx_opset.controlflow import Select

from rayvive.capture.failures import ModelFault
from rayvive.capture.tf.building import Build
from rayvive.capture.tf.weights import operations_behind
from rayvive.capture.trace import read_trace, with_weights_bound
from rayvive.graph.builder import ONNX_TYPES
from rayvive.graph.model import OPSET, Array, Graph, Port

tf1 = tf.compat.v1

_REFUSED = {
    "has control flow that cannot be traced": "(Stateless)?(While|If|Case)|Switch|Merge",
    "calls Python code, which cannot be traced": "(Eager)?PyFunc.*",
    "draws random numbers as it acts": "Random.*|TruncatedNormal|Multinomial",
    "reads a placeholder of its own, which nothing feeds": "Placeholder",
}


def export(build: Build, sources: Mapping[str, str], saved: Mapping[str, Array]) -> Graph:
    operations = operations_behind(build.outputs.values())
    read = {op.name for op in operations}
    inputs = {name: tensor.op.name for name, tensor in build.inputs.items()}
    _refuse_untraceable([op for op in operations if op.name not in inputs.values()])
    trainable = [v.op.name for v in build.all_variables() if v.trainable and v.dtype.base_dtype == tf.float32]
    weights = {name: sources[name] for name in trainable if name in read}

    graph_def = build.session.graph.as_graph_def()
    for node in graph_def.node:
        node.input[:] = [name for name in node.input if not name.startswith("^")]  # assertions and updates
    outputs = {name: tensor.op.name for name, tensor in build.outputs.items()}
    frozen = tf1.graph_util.convert_variables_to_constants(build.session, graph_def, list(outputs.values()))
    # As inputs, the weights keep their names and shapes: the converter would fold and rename constants.
    for node in frozen.node:
        if node.name in weights:
            shape = tf.TensorShape(saved[weights[node.name]].shape).as_proto()
            node.op = "Placeholder"
            node.ClearField("attr")
            node.attr["dtype"].type = tf.float32.as_datatype_enum
            node.attr["shape"].shape.CopyFrom(shape)

    fed = [name for name in (*inputs.values(), *weights) if name in read]
    names = {f"{ours}:0": name for name, ours in (*inputs.items(), *outputs.items())}
    names |= {f"{ours}:0": name for ours, name in weights.items()}
    graph = _convert(frozen, [f"{name}:0" for name in fed], [f"{name}:0" for name in outputs.values()])
    ports = {name: Port(tuple(tensor.shape.as_list()[1:])) for name, tensor in build.inputs.items()}
    return with_weights_bound(graph, names, ports, {name: saved[name] for name in weights.values()}, {})


def _refuse_untraceable(operations: list[Any]) -> None:
    for fault, kinds in _REFUSED.items():
        for op in operations:
            if re.fullmatch(kinds, op.type):
                raise ModelFault(f"it {fault} ({op.type})", frames=op.traceback or ())


def _convert(graph_def: Any, inputs: list[str], outputs: list[str]) -> Graph:
    handlers: dict[str, Any] = {"Select": (_true_select, []), "SelectV2": (_true_select, [])}
    model, _ = tf2onnx.convert.from_graph_def(
        graph_def, input_names=inputs, output_names=outputs, opset=OPSET, custom_op_handlers=handlers
    )
    return read_trace(model.SerializeToString())


def _true_select(graph: Any, node: Any, name: str, args: Any) -> None:
    """Left alone, tf2onnx multiplies by the mask, which turns a masked infinity into NaN."""
    node.set_attr("handles_nan", graph.get_dtype(node.output[0]) != ONNX_TYPES["bool"])
    Select.version_9(graph, node)
