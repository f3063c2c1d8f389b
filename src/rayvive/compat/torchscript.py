"""A step graph as the `model.pt` that RLlib wrote, which is called as a ModelV2 is."""

from __future__ import annotations

import warnings
from pathlib import Path

import torch
from torch import Tensor, nn

from rayvive.graph.model import (
    LOGITS,
    OBS,
    PREV_ACTION,
    PREV_REWARD,
    Arrays,
    StepGraph,
    state_in,
    state_out,
)
from rayvive.outputs import signed, staged
from rayvive.runtime.export_check import binary_inputs, check_against_graph
from rayvive.torch_graph.script import graph_module, save_traced

_COLUMNS = {OBS: "obs", PREV_ACTION: "prev_actions", PREV_REWARD: "prev_rewards"}
_SIGNATURE = "written_by_rayvive"


class _Model(nn.Module):
    """Takes one step of each sequence. A batch with more rows than the state fails to reshape."""

    def __init__(self, graph: StepGraph) -> None:
        super().__init__()
        self.network, self._ports, self._states = (
            graph_module(graph),
            graph.inputs,
            range(len(graph.initial_state)),
        )

    def forward(
        self, input_dict: dict[str, Tensor], state: list[Tensor], seq_lens: Tensor
    ) -> tuple[Tensor, list[Tensor]]:
        given = {name: input_dict[column] for name, column in _COLUMNS.items() if name in self._ports}
        given.update((state_in(index), state[index]) for index in self._states)
        rows = given[OBS].shape[0]
        outputs = self.network(
            {name: each.float().reshape(rows, *self._ports[name].shape) for name, each in given.items()}
        )
        return outputs[LOGITS], [outputs[state_out(index)] for index in self._states] or state


def write_torchscript(graph: StepGraph, path: Path) -> None:
    """Write the file, after running it and comparing it with `graph`."""
    names = [LOGITS, *map(state_out, range(len(graph.initial_state)))]

    def arguments(inputs: Arrays) -> tuple[dict[str, Tensor], list[Tensor], Tensor]:
        columns = {column: torch.tensor(inputs[name]) for name, column in _COLUMNS.items() if name in inputs}
        state = [torch.tensor(inputs[state_in(index)]) for index in range(len(names) - 1)]
        return columns, state or [torch.ones(1)], torch.ones(len(inputs[OBS]))

    def run(inputs: Arrays) -> Arrays:
        with torch.no_grad(), torch.jit.optimized_execution(False):  # type: ignore[attr-defined]
            logits, state = loaded(*arguments(inputs))
        return {name: tensor.numpy() for name, tensor in zip(names, [logits, *state], strict=False)}

    with (
        staged(path, replaces=signed(_SIGNATURE.encode())) as scratch,
        warnings.catch_warnings(action="ignore"),
    ):
        save_traced(_Model(graph), arguments(binary_inputs(graph, rows=3)), scratch, {_SIGNATURE: ""})
        loaded = torch.jit.load(scratch)  # type: ignore[no-untyped-call]
        check_against_graph(run, graph.pruned(names))
