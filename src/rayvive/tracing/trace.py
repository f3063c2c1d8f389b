"""The result of tracing in either framework, and its check against the model on sampled inputs."""

from __future__ import annotations

import math
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from rayvive import spaces
from rayvive.errors import RayviveError, RayviveWarning
from rayvive.graph.builder import GraphBuilder
from rayvive.graph.custom_model import CapturedModel, ModelRequest, ModuleRequest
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
    StepGraph,
    state_in,
    state_out,
)
from rayvive.graph.onnx_io import from_onnx
from rayvive.graph.preprocessing import add_preprocessing, input_shape
from rayvive.graph.simplify import run_on_inputs, simplified
from rayvive.graph.traced import Traced
from rayvive.spaces import vector_size
from rayvive.tracing.failures import LostNameError, TracingError

TOLERANCE = 1e-4
_BATCH = 6  # neither traced nor probed at this size


def sample_inputs(request: ModelRequest, initial_state: Sequence[Array], batch: int) -> dict[str, Array]:
    """Return seeded inputs that a model should accept: small enough for an index, with zeros for a mask."""
    rng, space, builder = np.random.default_rng(batch), request.observation_space, GraphBuilder()
    raw_vector = builder.input("raw", (spaces.vector_size(space),))
    builder.output(OBS, add_preprocessing(builder, raw_vector, space, request.preprocessing), ())
    is_image = request.preprocessing.pixels is not None
    inputs = {
        OBS: run(builder.graph(), {raw_vector: sample_vectors(space, batch, rng, is_wide=is_image)})[OBS],
        PREV_ACTION: sample_vectors(request.action_space, batch, rng),
        PREV_REWARD: rng.uniform(-1, 1, batch),
    }
    for index, state in enumerate(initial_state):
        inputs[state_in(index)] = state + rng.uniform(0, 0.5, (batch, *state.shape))
    return {name: array.astype(np.float32) for name, array in inputs.items()}


def sample_vectors(space: spaces.Space, batch: int, rng: np.random.Generator, is_wide: bool = False) -> Array:
    """Sample a batch of raw vectors. With `is_wide`, a Box's numbers reach 255 instead of 1."""
    return np.hstack(
        [_sample(leaf, batch, rng, is_wide) for _, leaf in spaces.leaves(space)], dtype=np.float32
    )


def _sample(leaf: spaces.Leaf, batch: int, rng: np.random.Generator, is_wide: bool) -> Array:
    if isinstance(leaf, spaces.Discrete):
        return rng.integers(leaf.n, size=(batch, 1))
    if isinstance(leaf, spaces.Repeated):
        lengths = rng.integers(1, leaf.max_len, (batch, 1), endpoint=True)
        entries = [sample_vectors(leaf.child, batch, rng) * (n < lengths) for n in range(leaf.max_len)]
        return np.hstack([lengths, *entries])
    if not isinstance(leaf, spaces.Box):
        return rng.integers(
            leaf.nvec if isinstance(leaf, spaces.MultiDiscrete) else 2, size=(batch, leaf.size)
        )
    low, high = (bound.ravel() for bound in leaf.bounds())
    # Bounds that are absent or huge say little: such a Box may yet hold a mask, whose logarithm is taken.
    ends: Any = (np.where((low > -1e3) & (leaf.dtype.kind == "f"), -1, 0), 1)
    least, most = np.clip([low, high], -255, 255) if is_wide else ends
    values = rng.uniform(least, most, (batch, leaf.size))
    values[rng.random(values.shape) < 0.2] = 0
    return np.asarray(np.clip(values if leaf.dtype.kind == "f" else values.round(), low, high))


def run(graph: Graph, inputs: Arrays) -> Arrays:
    """Run a graph once."""
    return run_on_inputs(graph, [inputs])[0]


def first_difference(ours: Arrays, theirs: Arrays) -> str | None:
    """Return the name of the first output that differs by more than `TOLERANCE`, if any."""
    for name, array in ours.items():
        if array.size != theirs[name].size:
            return name
        if not np.allclose(array.ravel(), theirs[name].ravel(), TOLERANCE, TOLERANCE, equal_nan=True):
            return name
    return None


def verify(graph: StepGraph, reference: Callable[[Arrays], Arrays], request: ModelRequest) -> None:
    """Check the graph against the untraced model, on a batch and on a single row."""
    batch = sample_inputs(request, graph.initial_state, _BATCH)
    single = {name: array[:1] for name, array in batch.items()}
    ours = run_on_inputs(graph, [batch, single])
    for inputs, outputs in zip((batch, single), ours, strict=True):
        if name := first_difference(outputs, reference(inputs)):
            raise TracingError(
                f"its trace and a second, untraced build disagree on {name!r}. It may keep state between "
                "calls, branch on the batch size, or hold random numbers that no checkpoint saves"
            )
    if first_difference({name: array[:1] for name, array in ours[0].items()}, ours[1]):
        message = (
            f"The model of policy {request.policy_id!r} mixes the rows of a batch, as it did on the old Ray: "
            "step_batch will not give what step gives."
        )
        warnings.warn(RayviveWarning(message), stacklevel=2)


def outputs_match(
    first: CapturedModel | Traced, second: CapturedModel | Traced, request: ModelRequest | ModuleRequest
) -> bool:
    """Return whether two traces give the same outputs on sampled inputs."""
    graph, other = first.graph, second.graph
    if (graph.inputs, graph.outputs) != (other.inputs, other.outputs):
        return False
    if isinstance(graph, StepGraph) and isinstance(request, ModelRequest):
        inputs = sample_inputs(request, graph.initial_state, _BATCH)
    else:
        rng = np.random.default_rng(0)
        inputs = {
            name: rng.random((_BATCH, *port.shape)).astype(port.dtype) for name, port in graph.inputs.items()
        }
        inputs |= {LOGITS: 40 * inputs[LOGITS] - 20} if LOGITS in inputs else {}
    return first_difference(run(graph, inputs), run(other, inputs)) is None


_RANDOM = ("Random", "Multinomial", "Bernoulli")


@dataclass(frozen=True, eq=False)
class Trace:
    """One traced step. `reference` runs a second build, made without the changes that tracing needs."""

    graph: Graph
    claimed: frozenset[str]
    initial_state: tuple[Array, ...]
    reference: Callable[[Arrays], Arrays]


def input_shapes(request: ModelRequest, initial_state: Sequence[Array]) -> dict[str, tuple[int, ...]]:
    """Return the shape of every input that a step graph can have, without the batch axis."""
    return {
        OBS: (math.prod(input_shape(request.observation_space, request.preprocessing)),),
        PREV_ACTION: (vector_size(request.action_space),),
        PREV_REWARD: (),
        **{state_in(index): state.shape for index, state in enumerate(initial_state)},
    }


def named_outputs(logits: Any, value: Any, next_state: Sequence[Any]) -> dict[str, Any]:
    """Name a step's outputs as the step graph does."""
    states = {state_out(index): state for index, state in enumerate(next_state)}
    return {LOGITS: logits, **({} if value is None else {VALUE: value}), **states}


def optional_value(cls: type, value_function: Callable[[], Any]) -> Any:
    """Call the value function. Returns None if it is absent or broken, since acting does not need it."""
    try:
        return value_function()
    except NotImplementedError:
        return None
    except LostNameError:
        raise
    except Exception as error:
        cause = f"{type(error).__name__}: {str(error).partition(chr(10))[0]}"
        message = f"{cls.__name__}.value_function fails ({cause}), so its steps have no value."
        warnings.warn(RayviveWarning(message), stacklevel=2)
        return None


def read_trace(data: bytes) -> Graph:
    """Parse an exporter's ONNX bytes."""
    try:
        return from_onnx(data)
    except RayviveError as error:
        raise TracingError(f"its trace is {error}") from error


def with_weights_bound(
    graph: Graph, names: Mapping[str, str], ports: Mapping[str, Port], weights: Arrays, constants: Arrays
) -> Graph:
    """Rename an exported graph's values by `names`, and turn its weight inputs back into arrays."""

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


def simplify_trace(trace: Trace, request: ModelRequest) -> Graph:
    """Simplify a trace, and refuse one that draws random numbers."""
    if random := next((node.op for node in trace.graph.nodes if node.op.startswith(_RANDOM)), None):
        raise TracingError(f"it draws random numbers as it acts ({random}), so it has no one right output")
    probes = [sample_inputs(request, trace.initial_state, batch) for batch in (2, 11)]
    return _as_opset_17(simplified(trace.graph, probes))


def _as_opset_17(graph: Graph) -> Graph:
    """Rewrite the operators of opset 18, the oldest that torch exports, for the step graph's opset 17."""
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
