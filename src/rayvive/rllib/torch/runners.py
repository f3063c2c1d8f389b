"""torch modules that run graphs. Their constants are buffers, which move with them and are not saved.

Running a recurrent step graph over whole sequences.

Inputs and outputs have the rows of each sequence together, as [B * T, ...]; states are [B, ...].

Compares torch with onnxruntime on one graph, since a user's model may hold what no test has.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping

import numpy as np
import torch
from torch import Tensor, nn

from rayvive.graph.model import (
    OBS,
    PREV_ACTION,
    PREV_REWARD,
    VALUE,
    Array,
    Graph,
    StepGraph,
    needed_nodes,
    state_in,
    state_out,
)
from rayvive.graph.simplify import Survey, simplified
from rayvive.rllib.torch.lstm import first_state, fuse_lstm_cells
from rayvive.rllib.torch.program import Program, as_tensor, prepared
from rayvive.runtime.session import Session


def plan_sequences(graph: StepGraph) -> FusedPlan | LoopPlan:
    survey = Survey(graph)
    fused = fuse_lstm_cells(graph, survey)
    return LoopPlan(prepared(graph), survey) if fused is None else FusedPlan(prepared(fused))


class FusedPlan:
    """Everything runs once, with an LSTM over sequences in each cell's place."""

    def __init__(self, fused: StepGraph) -> None:
        self._state_count = len(fused.initial_state)
        self._program = Program(fused.nodes, fused.constants, fused.outputs)
        self.constants: Mapping[str, Array] = fused.constants
        self.reads = self._program.reads

    def run(self, given: Mapping[str, Tensor], device: torch.device) -> dict[str, Tensor]:
        first = {first_state(index): given[state_in(index)] for index in range(self._state_count)}
        return self._program.run({**_for_every_step(given, self._state_count), **first}, device)


class LoopPlan:
    """What does not depend on the state runs once before a loop over the cell, and the heads once after."""

    def __init__(self, graph: StepGraph, survey: Survey) -> None:
        nodes, first = graph.nodes, {state_in(index) for index in range(len(graph.initial_state))}
        self._state_count = len(graph.initial_state)
        states = [state_out(index) for index in range(self._state_count)]
        heads = [name for name in graph.outputs if name not in states]
        # Only rows of numbers pass between the stages. Each works out sizes and indices for itself.
        axes = {
            name: axis
            for name in survey.descendants(graph.inputs)
            if survey.values(name)[0].dtype.kind == "f" and (axis := survey.batch_axis(name)) is not None
        }
        fixed = {name for name in survey.descendants(graph.weights) if survey.is_static(name)}
        early = fixed | (axes.keys() - survey.descendants(first))
        looped = {
            name for node in needed_nodes(nodes, states, early) for name in node.outputs if name in axes
        }
        looped = looped - early | first
        self._after = Program(nodes, graph.constants, heads, early | looped)
        self._collected = {name: axes[name] for name in sorted(self._after.reads & looped)}
        self._cell = Program(nodes, graph.constants, [*states, *self._collected], early)
        self._stepped = {name: axes[name] for name in sorted(self._cell.reads & early - fixed)}
        self._before = Program(nodes, graph.constants, (self._cell.reads | self._after.reads) & early)
        self.constants: Mapping[str, Array] = graph.constants
        self.reads = self._before.reads | self._cell.reads | self._after.reads

    def run(self, given: Mapping[str, Tensor], device: torch.device) -> dict[str, Tensor]:
        indices = range(self._state_count)
        batch = len(given[state_in(0)])
        values = self._before.run(_for_every_step(given, self._state_count), device)
        by_step = {
            name: torch.unflatten(values[name], axis, (batch, -1)).unbind(axis + 1)
            for name, axis in self._stepped.items()
        }
        shared = {name: values[name] for name in self._cell.reads}
        state = [given[state_in(index)] for index in indices]
        steps = []
        for t in range(len(given[OBS]) // batch):
            shared.update({name: rows[t] for name, rows in by_step.items()})
            shared.update(zip(map(state_in, indices), state, strict=True))
            steps.append(self._cell.run(shared, device))
            state = [steps[-1][state_out(index)] for index in indices]
            steps[-1] = {name: steps[-1][name] for name in self._collected}
        for name, axis in self._collected.items():
            values[name] = torch.stack([step[name] for step in steps], axis + 1).flatten(axis, axis + 1)
        return {**self._after.run(values, device), **dict(zip(map(state_out, indices), state, strict=True))}


def _for_every_step(given: Mapping[str, Tensor], state_count: int) -> dict[str, Tensor]:
    """`given`, with stand-ins for the states: nodes outside the cell may read the batch size from one."""
    states = {name: given[name] for name in map(state_in, range(state_count))}
    return {**given, **{name: s[:1].expand(len(given[OBS]), *s.shape[1:]) for name, s in states.items()}}


class Constants(nn.Module):
    def __init__(self, arrays: Mapping[str, Array], wanted: Iterable[str]) -> None:
        super().__init__()
        self._names = sorted(arrays.keys() & set(wanted))
        for index, name in enumerate(self._names):
            self.register_buffer(str(index), as_tensor(arrays[name]), persistent=False)

    def tensors(self) -> dict[str, Tensor]:
        buffers = zip(self._names, self._buffers.values(), strict=True)
        return {name: buffer for name, buffer in buffers if buffer is not None}


class GraphRunner(nn.Module):
    """Runs any graph once. Its weights are passed in with its inputs."""

    def __init__(self, graph: Graph) -> None:
        super().__init__()
        graph = prepared(graph)
        self._outputs = tuple(graph.outputs)
        self._program = Program(graph.nodes, graph.constants, self._outputs)
        self.constants = Constants(graph.constants, self._program.reads)

    def forward(self, given: Mapping[str, Tensor]) -> dict[str, Tensor]:
        device = next(iter(given.values())).device
        values = self._program.run({**self.constants.tensors(), **given}, device)
        return {name: values[name].to(device) for name in self._outputs}


class StepGraphRunner(nn.Module):
    """Runs a step graph over B sequences of T steps: inputs are [B * T, ...] and states [B, ...]."""

    def __init__(self, graph: StepGraph) -> None:
        super().__init__()
        simpler = simplified(graph)
        # A weight that a mask hides must still get its gradient of zero.
        graph = simpler if simpler.weights.keys() == graph.weights.keys() else graph
        self.plan = plan_sequences(graph) if graph.initial_state else None
        graph = prepared(graph)
        self._outputs = tuple(graph.outputs)
        self._step = Program(graph.nodes, graph.constants, self._outputs)
        self._action_step = Program(graph.nodes, graph.constants, set(self._outputs) - {VALUE})
        constants, reads = dict(graph.constants), self._step.reads | self._action_step.reads
        if self.plan is not None:
            constants, reads = {**constants, **self.plan.constants}, reads | self.plan.reads
        self.constants = Constants(constants, reads)
        initial = {state_in(index): state for index, state in enumerate(graph.initial_state)}
        self.initial = Constants(initial, initial)
        # One trial, since an operator tells of a setting that it lacks only when it runs.
        rows = {name: np.zeros((1, *port.shape), np.float32) for name, port in graph.inputs.items()}
        self({name: as_tensor(array) for name, array in {**graph.weights, **rows}.items()})

    def initial_state(self) -> list[Tensor]:
        states = self.initial.tensors()
        return [states[state_in(index)] for index in range(len(states))]

    def forward(self, given: Mapping[str, Tensor], with_value: bool = True) -> dict[str, Tensor]:
        plan = self.plan if self.plan and len(given[OBS]) != len(given[state_in(0)]) else None
        runner = plan or (self._step if with_value else self._action_step)
        values = runner.run({**self.constants.tensors(), **given}, given[OBS].device)
        return {name: values[name] for name in self._outputs if with_value or name != VALUE}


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
