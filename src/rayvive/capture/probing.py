"""Running a graph on made-up inputs."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from rayvive import spaces
from rayvive.graph.builder import GraphBuilder
from rayvive.graph.custom_model import ModelRequest
from rayvive.graph.model import OBS, PREV_ACTION, PREV_REWARD, Array, Arrays, Graph, state_in
from rayvive.graph.preprocessing import add_preprocessing
from rayvive.graph.survey import run_each

TOLERANCE = 1e-4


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
