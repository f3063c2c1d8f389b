"""Runs a recurrent step graph over whole sequences.

Inputs and outputs have the rows of each sequence together, as [B * T, ...]; states are [B, ...].
"""

from __future__ import annotations

from collections.abc import Mapping

import torch
from torch import Tensor

from rayvive.graph.model import (
    OBS,
    Array,
    StepGraph,
    needed_nodes,
    state_in,
    state_out,
)
from rayvive.graph.simplify import Survey
from rayvive.torch_graph.lstm import first_state, fuse_lstm_cells
from rayvive.torch_graph.program import Program, prepared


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
    """`given`, with placeholders for the states: nodes outside the cell may read the batch size from one."""
    states = {name: given[name] for name in map(state_in, range(state_count))}
    return {**given, **{name: s[:1].expand(len(given[OBS]), *s.shape[1:]) for name, s in states.items()}}
