"""What either framework hands back."""

from __future__ import annotations

import math
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from rayvive.capture.failures import LostName, ModelFault
from rayvive.capture.probing import sample_inputs
from rayvive.errors import RayviveError, RayviveWarning
from rayvive.graph.custom_model import ModelRequest
from rayvive.graph.model import (
    LOGITS,
    OBS,
    OPSET,
    PREV_ACTION,
    PREV_REWARD,
    VALUE,
    Array,
    Arrays,
    Graph,
    Node,
    Port,
    state_in,
    state_out,
)
from rayvive.graph.onnx_io import from_onnx
from rayvive.graph.preprocessing import input_shape
from rayvive.graph.simplifying import simplified
from rayvive.spaces import vector_size

_RANDOM = ("Random", "Multinomial", "Bernoulli")


@dataclass(frozen=True, eq=False)
class Trace:
    """`reference` runs a second build of the model, made without the changes that tracing needs."""

    graph: Graph
    claimed: frozenset[str]
    initial_state: tuple[Array, ...]
    reference: Callable[[Arrays], Arrays]


def input_shapes(request: ModelRequest, initial_state: Sequence[Array]) -> dict[str, tuple[int, ...]]:
    """Every input that a step graph can have, without the batch axis."""
    return {
        OBS: (math.prod(input_shape(request.observation_space, request.preprocessing)),),
        PREV_ACTION: (vector_size(request.action_space),),
        PREV_REWARD: (),
        **{state_in(index): state.shape for index, state in enumerate(initial_state)},
    }


def named_outputs(logits: Any, value: Any, next_state: Sequence[Any]) -> dict[str, Any]:
    states = {state_out(index): state for index, state in enumerate(next_state)}
    return {LOGITS: logits, **({} if value is None else {VALUE: value}), **states}


def optional_value(cls: type, value_function: Callable[[], Any]) -> Any:
    """Many algorithms never call it, so a model can act though its value function is absent or broken."""
    try:
        return value_function()
    except NotImplementedError:
        return None
    except LostName:
        raise
    except Exception as error:
        cause = f"{type(error).__name__}: {str(error).partition(chr(10))[0]}"
        message = f"{cls.__name__}.value_function fails ({cause}), so its steps have no value."
        warnings.warn(RayviveWarning(message), stacklevel=2)
        return None


def read_trace(data: bytes) -> Graph:
    try:
        return from_onnx(data)
    except RayviveError as error:
        raise ModelFault(f"its trace is {error}") from error


def with_weights_bound(
    graph: Graph, names: Mapping[str, str], ports: Mapping[str, Port], weights: Arrays, constants: Arrays
) -> Graph:
    """An exporter's graph under our `names`, with `weights` and `constants` in place of those inputs."""

    def ours(values: Sequence[str]) -> tuple[str, ...]:
        return tuple(names.get(value) or (value and f"traced/{value}") for value in values)

    return Graph(
        tuple(replace(node, inputs=ours(node.inputs), outputs=ours(node.outputs)) for node in graph.nodes),
        ports,
        dict.fromkeys(ours(list(graph.outputs)), Port(())),
        {name: np.asarray(array, np.float32) for name, array in weights.items()},
        {**dict(zip(ours(list(graph.constants)), graph.constants.values(), strict=True)), **constants},
        graph.opset,
    )


def lean_graph(trace: Trace, request: ModelRequest) -> Graph:
    if random := next((node.op for node in trace.graph.nodes if node.op.startswith(_RANDOM)), None):
        raise ModelFault(f"it draws random numbers as it acts ({random}), so it has no one right output")
    probes = [sample_inputs(request, trace.initial_state, batch) for batch in (2, 11)]
    return _as_opset_17(simplified(trace.graph, probes))


def _as_opset_17(graph: Graph) -> Graph:
    """torch exports nothing older than 18, and a step graph is joined with others of 17."""
    nodes = []
    for node in graph.nodes:
        inputs, attributes = node.inputs, dict(node.attributes)
        if node.op.startswith("Reduce") and node.op != "ReduceSum":
            attributes.pop("noop_with_empty_axes", None)
            if len(inputs) > 1 and inputs[1]:
                attributes["axes"] = graph.constants[inputs[1]].ravel().tolist()
            inputs = inputs[:1]
        for newer in ("num_outputs", "antialias", "keep_aspect_ratio_policy"):
            attributes.pop(newer, None)
        if node.op == "Mish":
            soft, gate = (f"{node.outputs[0]}/{step}" for step in ("soft", "gate"))
            nodes += [Node("Softplus", inputs, (soft,)), Node("Tanh", (soft,), (gate,))]
            nodes.append(Node("Mul", (*inputs, gate), node.outputs))
        else:
            nodes.append(Node(node.op, inputs, node.outputs, attributes))
    return replace(graph, nodes=tuple(nodes), opset=OPSET).pruned()
