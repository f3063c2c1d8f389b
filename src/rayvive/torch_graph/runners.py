"""torch modules that run graphs. Weights are passed in with the inputs."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

import numpy as np
from torch import Tensor, nn

from rayvive.graph.model import (
    OBS,
    VALUE,
    Array,
    Graph,
    StepGraph,
    state_in,
)
from rayvive.graph.simplify import simplified
from rayvive.torch_graph.precision import in_full_precision
from rayvive.torch_graph.program import Program, as_tensor, prepared
from rayvive.torch_graph.sequences import plan_sequences


class Constants(nn.Module):
    """A graph's constants as buffers, which move with the module and are not saved."""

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

        def run(inputs: Mapping[str, Tensor]) -> dict[str, Tensor]:
            values = self._program.run({**self.constants.tensors(), **inputs}, device)
            return {name: values[name].to(device) for name in self._outputs}

        return in_full_precision(run, given, device)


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
        device = given[OBS].device

        def run(inputs: Mapping[str, Tensor]) -> dict[str, Tensor]:
            values = runner.run({**self.constants.tensors(), **inputs}, device)
            return {name: values[name] for name in self._outputs if with_value or name != VALUE}

        return in_full_precision(run, given, device)
