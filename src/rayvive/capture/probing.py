"""Made-up inputs, on which a traced graph must compute what the model itself computes."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from rayvive import spaces
from rayvive.capture.failures import ModelFault
from rayvive.errors import RayviveWarning
from rayvive.graph.builder import GraphBuilder
from rayvive.graph.custom_model import CapturedModel, ModelRequest
from rayvive.graph.model import (
    LOGITS,
    OBS,
    PREV_ACTION,
    PREV_REWARD,
    Array,
    Arrays,
    Graph,
    StepGraph,
    state_in,
)
from rayvive.graph.preprocessing import add_preprocessing
from rayvive.graph.survey import run_each
from rayvive.graph.traced import Traced

TOLERANCE = 1e-4
_BATCH = 6  # neither traced nor probed at this size


def sample_inputs(request: ModelRequest, initial_state: Sequence[Array], batch: int) -> dict[str, Array]:
    """Seeded inputs that a model should accept: small enough for an index, and with zeros for a mask."""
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
    """Raw vectors. With `is_wide`, a Box's numbers reach further than 1."""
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
    return run_each(graph, [inputs])[0]


def first_difference(ours: Arrays, theirs: Arrays) -> str | None:
    for name, array in ours.items():
        if array.size != theirs[name].size:
            return name
        if not np.allclose(array.ravel(), theirs[name].ravel(), TOLERANCE, TOLERANCE, equal_nan=True):
            return name
    return None


def verify(graph: StepGraph, reference: Callable[[Arrays], Arrays], request: ModelRequest) -> None:
    batch = sample_inputs(request, graph.initial_state, _BATCH)
    single = {name: array[:1] for name, array in batch.items()}
    ours = run_each(graph, [batch, single])
    for inputs, outputs in zip((batch, single), ours, strict=True):
        if name := first_difference(outputs, reference(inputs)):
            raise ModelFault(
                f"its trace and a second, untraced build disagree on {name!r}. It may keep state between "
                "calls, branch on the batch size, or hold random numbers that no checkpoint saves"
            )
    if first_difference({name: array[:1] for name, array in ours[0].items()}, ours[1]):
        message = (
            f"The model of policy {request.policy_id!r} mixes the rows of a batch, as it did on the old Ray: "
            "step_batch will not give what step gives."
        )
        warnings.warn(RayviveWarning(message), stacklevel=2)


def act_alike(first: CapturedModel | Traced, second: CapturedModel | Traced, request: ModelRequest) -> bool:
    graph, other = first.graph, second.graph
    if (graph.inputs, graph.outputs) != (other.inputs, other.outputs):
        return False
    if isinstance(graph, StepGraph):
        inputs = sample_inputs(request, graph.initial_state, _BATCH)
    else:
        rng = np.random.default_rng(0)
        inputs = {name: rng.random((_BATCH, *port.shape), np.float32) for name, port in graph.inputs.items()}
        inputs |= {LOGITS: 40 * inputs[LOGITS] - 20} if LOGITS in inputs else {}
    return first_difference(run(graph, inputs), run(other, inputs)) is None
