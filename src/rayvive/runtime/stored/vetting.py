"""Refusing a stored graph that is malformed, or whose step would take too much memory."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any

import numpy as np

from rayvive.errors import RayviveError
from rayvive.graph.builder import ONNX_TYPES
from rayvive.graph.model import Graph
from rayvive.graph.onnx_io import to_model
from rayvive.runtime.session import MAX_STEP_BYTES, PROVIDERS, Session, past_memory_limit, session_options

MAX_NODES = 100_000
_BYTES_A_NUMBER = 8  # the widest type
_LARGEST_SHAPE_OPERAND = 64


def vet(graph: Graph, raw_vector_size: int = 0) -> bool:
    """Whether every size is known beforehand. If not, it is tried under the cap that it must keep."""
    _check_order(graph)
    shapes = {name: [1, *port.shape] for name, port in graph.inputs.items()} | _inferred_shapes(graph)
    known = {name: shape for name, shape in shapes.items() if all(isinstance(size, int) for size in shape)}
    if (raw_vector_size + sum(map(math.prod, known.values()))) * _BYTES_A_NUMBER > MAX_STEP_BYTES:
        raise past_memory_limit()
    for name, port in graph.outputs.items():
        if known.get(name) and known[name] != [1, *port.shape]:
            raise RayviveError(f"its output {name!r} has another shape than it declares")
    # A value of unknown rank is reported as having no axes.
    if len(known) == len(shapes) and all(known.values()):
        return True
    zeros = {name: np.zeros((1, *port.shape), port.dtype) for name, port in graph.inputs.items()}
    Session(graph, batch=1, is_capped=True).run(zeros)
    return False


def _check_order(graph: Graph) -> None:
    if len(graph.nodes) > MAX_NODES:
        raise RayviveError(f"it has more than the limit of {MAX_NODES:,} nodes")
    if any(size < 0 for port in (*graph.inputs.values(), *graph.outputs.values()) for size in port.shape):
        raise RayviveError("one of its inputs or outputs has no size")
    known = {"", *graph.inputs, *graph.weights, *graph.constants}
    for node in graph.nodes:
        if not known.issuperset(node.inputs):
            raise RayviveError(f"its {node.op} reads a value that no earlier node makes")
        if not any(node.outputs[:1]) or not known.isdisjoint(filter(None, node.outputs)):
            raise RayviveError(f"its {node.op} makes no value, or one that exists already")
        known.update(node.outputs)


def _inferred_shapes(graph: Graph) -> dict[str, list[Any]]:
    """Of each node's results, as onnxruntime infers them. It also checks each operator and type."""
    import onnxruntime

    arrays = {**graph.weights, **graph.constants}
    small = {name: array for name, array in arrays.items() if array.size <= _LARGEST_SHAPE_OPERAND}
    model = to_model(replace(graph, weights={}, constants=small), batch=1)
    for output in model.graph.output:
        output.type.tensor_type.ClearField("shape")
    for name in arrays.keys() - small.keys():
        tensor = model.graph.input.add(name=name).type.tensor_type
        tensor.elem_type = ONNX_TYPES[arrays[name].dtype.name]
        for size in arrays[name].shape:
            tensor.shape.dim.add(dim_value=size)
    for name in {name for node in graph.nodes for name in node.outputs} - {"", *graph.outputs}:
        model.graph.output.add(name=name)
    options = session_options()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    try:
        session = onnxruntime.InferenceSession(model.SerializeToString(), options, PROVIDERS)
    except Exception as error:
        raise RayviveError(f"it is malformed ({error})") from error
    return {output.name: output.shape for output in session.get_outputs()}
