"""Running a graph on made-up inputs."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from rayvive import spaces
from rayvive.graph.custom_model import ModelRequest
from rayvive.graph.model import OBS, PREV_ACTION, PREV_REWARD, Array, Arrays, Graph, state_in
from rayvive.graph.preprocessing import input_shape
from rayvive.graph.survey import run_each


def sample_inputs(request: ModelRequest, initial_state: Sequence[Array], batch: int) -> dict[str, Array]:
    """Seeded inputs that a model should accept: small enough for an index, and with zeros for a mask."""
    rng = np.random.default_rng(batch)
    observation = []
    for _, leaf in spaces.leaves(request.observation_space):
        values, shape = _sample(leaf, batch, rng), input_shape(leaf, request.preprocessing)
        if isinstance(leaf, spaces.Box) and shape != leaf.shape:
            values = rng.random((batch, *shape))
        elif shape != leaf.shape:
            sizes = leaf.nvec if isinstance(leaf, spaces.MultiDiscrete) else shape
            values = np.hstack([np.arange(n) == values[:, [column]] for column, n in enumerate(sizes)])
        observation.append(values.reshape(batch, -1))
    inputs = {
        OBS: np.hstack(observation),
        PREV_ACTION: np.hstack(
            [_sample(leaf, batch, rng) for _, leaf in spaces.leaves(request.action_space)]
        ),
        PREV_REWARD: rng.uniform(-1, 1, batch),
    }
    for index, state in enumerate(initial_state):
        inputs[state_in(index)] = state + rng.uniform(0, 0.5, (batch, *state.shape))
    return {name: array.astype(np.float32) for name, array in inputs.items()}


def _sample(leaf: spaces.Leaf, batch: int, rng: np.random.Generator) -> Array:
    if isinstance(leaf, spaces.Discrete):
        return rng.integers(leaf.n, size=(batch, 1))
    if not isinstance(leaf, spaces.Box):
        return rng.integers(
            leaf.nvec if isinstance(leaf, spaces.MultiDiscrete) else 2, size=(batch, leaf.size)
        )
    low, high = (bound.ravel() for bound in leaf.bounds())
    # Bounds that are absent or huge say little: such a Box may yet hold a mask, whose logarithm is taken.
    values = rng.uniform(np.where((low > -1e3) & (leaf.dtype.kind == "f"), -1, 0), 1, (batch, leaf.size))
    values[rng.random(values.shape) < 0.2] = 0
    return np.asarray(np.clip(values if leaf.dtype.kind == "f" else values.round(), low, high))


def run(graph: Graph, inputs: Arrays) -> Arrays:
    return run_each(graph, [inputs])[0]
