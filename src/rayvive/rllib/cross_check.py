"""Compares torch with onnxruntime on one graph, since a user's model may use operators in untested ways."""

from __future__ import annotations

import numpy as np
import torch

from rayvive.graph.model import (
    OBS,
    PREV_ACTION,
    PREV_REWARD,
    Array,
    StepGraph,
    state_in,
    state_out,
)
from rayvive.runtime.session import Session
from rayvive.torch_graph.program import as_tensor
from rayvive.torch_graph.runners import StepGraphRunner

_SEQUENCES, _STEPS = 2, 3
_TOLERANCE = 1e-3


def first_disagreement(graph: StepGraph, runner: StepGraphRunner) -> str | None:
    """The first output that differs over a few short sequences, if any does."""
    rng = np.random.default_rng(0)
    # Zeros and ones are valid wherever a network takes its input for a mask or an index.
    inputs = {
        name: rng.integers(2, size=(_SEQUENCES, _STEPS, *port.shape)).astype(np.float32)
        for name, port in graph.inputs.items()
        if name in (OBS, PREV_ACTION, PREV_REWARD)
    }
    first = {state_in(i): np.stack([state] * _SEQUENCES) for i, state in enumerate(graph.initial_state)}
    rows = {name: array.reshape(-1, *array.shape[2:]) for name, array in inputs.items()}
    with torch.no_grad():
        found = runner({name: as_tensor(array) for name, array in {**graph.weights, **rows, **first}.items()})
    for name, expected in _reference(graph, inputs, first).items():
        scale = np.abs(expected[np.abs(expected) < 1e8]).max(initial=1.0)
        ours = found[name].numpy()
        if ours.shape != expected.shape or not np.allclose(
            ours, expected, _TOLERANCE, _TOLERANCE * scale, True
        ):
            return name
    return None


def _reference(graph: StepGraph, inputs: dict[str, Array], state: dict[str, Array]) -> dict[str, Array]:
    session, steps = Session(graph), []
    for t in range(_STEPS):
        steps.append(session.run({**state, **{name: array[:, t].copy() for name, array in inputs.items()}}))
        state = {state_in(index): steps[-1][state_out(index)] for index in range(len(state))}
    last = {state_out(index): state[state_in(index)] for index in range(len(state))}
    stacked = {name: np.stack([step[name] for step in steps], 1) for name in graph.outputs}
    return {**{name: array.reshape(-1, *array.shape[2:]) for name, array in stacked.items()}, **last}
