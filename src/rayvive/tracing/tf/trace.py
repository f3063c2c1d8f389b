"""Trace one step of a TensorFlow model, and convert it with tf2onnx."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any
from unittest.mock import patch

import numpy as np
import tensorflow as tf
import tf2onnx
from tf2onnx.onnx_opset.controlflow import Select

from rayvive.graph.builder import ONNX_TYPES
from rayvive.graph.custom_model import TENSORFLOW_VERSION, ModelRequest
from rayvive.graph.model import OPSET, Array, Arrays, Graph, Port
from rayvive.stubs import frameworks
from rayvive.tracing.failures import TracingError, VariableMismatch
from rayvive.tracing.tf.building import Build, build
from rayvive.tracing.tf.patches import TensorFlowMode, restore_keras_bases, unrolled, uses_v1_names
from rayvive.tracing.tf.weights import load_weights, upstream_operations
from rayvive.tracing.trace import Trace, read_trace, with_weights_bound
from rayvive.tracing.user_code import Namespace, namespaces_of, restore_globals, swap_globals

tf1 = tf.compat.v1

_UNDER_CELL = re.compile(r"/(lstm|gru)_cell(_\d+)?/recurrent_kernel")
_REFUSED = {
    "has control flow that cannot be traced": "(Stateless)?(While|If|Case)|Switch|Merge",
    "calls Python code, which cannot be traced": "(Eager)?PyFunc.*",
    "draws random numbers as it acts": "Random.*|TruncatedNormal|Multinomial",
    "reads a placeholder of its own, which nothing feeds": "Placeholder",
}


def export(build: Build, sources: Mapping[str, str], saved: Mapping[str, Array]) -> Graph:
    """Convert a loaded build to a graph whose weights have their saved names."""
    operations = upstream_operations(build.outputs.values())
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


def _refuse_untraceable(operations: list[tf.Operation]) -> None:
    for fault, kinds in _REFUSED.items():
        for op in operations:
            if re.fullmatch(kinds, op.type):
                raise TracingError(f"it {fault} ({op.type})", frames=op.traceback or ())


def _convert(graph_def: tf.compat.v1.GraphDef, inputs: list[str], outputs: list[str]) -> Graph:
    handlers: dict[str, Any] = {"Select": (_convert_select, []), "SelectV2": (_convert_select, [])}
    model, _ = tf2onnx.convert.from_graph_def(
        graph_def, input_names=inputs, output_names=outputs, opset=OPSET, custom_op_handlers=handlers
    )
    return read_trace(model.SerializeToString())


def _convert_select(graph: Any, node: Any, name: str, args: Any) -> None:
    """Convert Select to Where. tf2onnx would multiply by the mask, which turns an infinity into NaN."""
    node.set_attr("handles_nan", graph.get_dtype(node.output[0]) != ONNX_TYPES["bool"])
    Select.version_9(graph, node)


def trace(cls: type, request: ModelRequest, obs_dtype: str) -> Trace:
    """Trace one step, with the observation cast to `obs_dtype`."""
    if not tf.keras.Model.__module__.startswith("tf_keras"):
        advice = "Install the shim before anything imports TensorFlow, or set TF_USE_LEGACY_KERAS=1."
        raise TracingError(
            "TensorFlow was imported with Keras 3, which cannot run old models", advice, needs=()
        )
    namespaces, stated = namespaces_of(cls), request.tensorflow_version
    dialect = TensorFlowMode(namespaces, stated == 1, was_eager=not request.weights_are_named)
    with restore_keras_bases():
        if stated is None:
            dialect.is_v1 = _needs_tensorflow_1(cls, request, obs_dtype, dialect)
        traced, sources, claimed = _build_with_weights(
            cls, request, obs_dtype, dialect, may_switch=stated is None
        )
        _check_version(stated, dialect, claimed)
        with dialect.applied(), _copy_global_layers(cls, namespaces):
            untraced = build(cls, request, obs_dtype)
        load_weights(untraced, request)
    states = (traced.session.run(s) if tf.is_tensor(s) else s for s in traced.initial_state)
    initial_state = tuple(np.asarray(state, np.float32) for state in states)
    graph = export(traced, sources, request.weights)

    def reference(inputs: Arrays) -> Any:
        return untraced.session.run(
            untraced.outputs, {untraced.inputs[name]: x for name, x in inputs.items()}
        )

    return Trace(graph, claimed, initial_state, reference)


@contextmanager
def _copy_global_layers(cls: type, namespaces: list[Namespace]) -> Iterator[None]:
    """Give this build its own copies of the layers in globals, since a layer serves only one graph."""
    copies = {}
    for value in (value for namespace in namespaces for value in namespace.values()):
        if isinstance(value, tf.keras.layers.Layer) and not value.built:
            # Keras ties a layer to graph or eager mode. A user's own layer may have no config.
            with tf.Graph().as_default(), suppress(NotImplementedError, TypeError):
                copies[id(value)] = type(value).from_config(value.get_config())
    with restore_globals(cls, namespaces), swap_globals(namespaces, copies):
        yield


def _needs_tensorflow_1(cls: type, request: ModelRequest, obs_dtype: str, dialect: TensorFlowMode) -> bool:
    """Return whether the model's code fails on TensorFlow 2. Old names in unused code do not count.

    An old name in unused code is no sign.
    """
    if uses_v1_names(dialect.namespaces, in_functions=False):
        return True
    if not uses_v1_names(dialect.namespaces, in_functions=True):
        return False
    try:
        with (
            patch.object(frameworks, "has_tf1_aliases", False),
            replace(dialect, has_dimension_objects=not dialect.was_eager, defaulted=set()).applied(),
            _copy_global_layers(cls, dialect.namespaces),
        ):
            build(cls, request, obs_dtype)
    except Exception:  # if the cause is another, the build for TensorFlow 1 reports it
        return True
    return False


def _build_with_weights(
    cls: type, request: ModelRequest, obs_dtype: str, dialect: TensorFlowMode, may_switch: bool
) -> tuple[Build, dict[str, str], frozenset[str]]:
    """Build the model and load its weights, retrying with other settings where a failure points to them."""
    try:
        with dialect.applied(), _copy_global_layers(cls, dialect.namespaces), unrolled():
            traced = build(cls, request, obs_dtype)
        return traced, *load_weights(traced, request)
    except AttributeError as error:
        if dialect.has_dimension_objects or "has no attribute 'value'" not in str(error):
            raise
        dialect.has_dimension_objects = True
    except VariableMismatch:
        if dialect.is_v1 or not may_switch or not dialect.has_gru_bias:
            raise
        dialect.is_v1 = True  # a GRU's bias has another shape there
    return _build_with_weights(cls, request, obs_dtype, dialect, may_switch)


def _check_version(stated: int | None, dialect: TensorFlowMode, claimed: frozenset[str]) -> None:
    """Refuse to guess the gates of a recurrent layer, or to take a version that the weights contradict."""
    # From TensorFlow 2.2, LSTM and GRU put their weights under the cell. A bare cell always had that name.
    has_new_names = dialect.defaulted <= {"LSTM", "GRU"} and any(map(_UNDER_CELL.search, claimed))
    needs = [f"config.{TENSORFLOW_VERSION}"]
    if dialect.defaulted and has_new_names and stated == 1:
        cause = "its weights are named as by TensorFlow 2.2 or later"
        raise TracingError(cause, f"Leave out {TENSORFLOW_VERSION}, or make it 2.", needs=needs)
    if dialect.defaulted and not (stated or dialect.is_v1 or dialect.has_gru_bias or has_new_names):
        example = f'{{"{TENSORFLOW_VERSION}": 2}}'
        raise TracingError(
            f"Keras's {min(dialect.defaulted)} had hard-sigmoid gates on TensorFlow 1 and sigmoid ones on 2, "
            "and neither the file nor the checkpoint says which was installed; the project's requirements "
            "may",
            f"Pass config={example} (--config '{example}'), or the same with 1.",
            needs=needs,
        )
