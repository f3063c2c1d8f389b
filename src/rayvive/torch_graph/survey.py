"""What is known of each value of a step graph: what it depends on, its shape, and what it merely repeats."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace

import torch
from torch import Tensor

from rayvive.graph.model import Node, StepGraph, state_in
from rayvive.torch_graph.program import SHAPE_READERS, Program, as_tensor

# Two batch sizes tell the batch axis from the others.
_BATCHES = (2, 3)
# These keep the order of the numbers, so with as many going out as in they change nothing but the shape.
_ORDER_KEEPING = (
    "Identity",
    "Reshape",
    "Flatten",
    "Squeeze",
    "Unsqueeze",
    "Dropout",
    "Split",
    "Expand",
    "Tile",
)


class Survey:
    """`from_inputs` and `from_state` leave out values that depend only on the shapes of those."""

    def __init__(self, graph: StepGraph) -> None:
        self.graph = graph
        self.producers = {name: node for node in graph.nodes for name in node.outputs if name}
        self.from_inputs = _descendants(graph, graph.inputs)
        self.from_state = _descendants(graph, map(state_in, range(len(graph.initial_state))))
        self.from_weights = _descendants(graph, graph.weights)
        self._per_call = _descendants(graph, graph.inputs, through_shapes=True)
        self._trials = [_trial(graph, batch) for batch in _BATCHES]

    def is_static(self, name: str) -> bool:
        """Whether it comes from weights and constants alone."""
        return name not in self._per_call

    def is_float(self, name: str) -> bool:
        return self._trials[0][name].is_floating_point()

    def shape(self, name: str) -> tuple[int, ...]:
        """With -1 for a size that follows the batch."""
        small, large = (trial[name].shape for trial in self._trials)
        return tuple(a if a == b else -1 for a, b in zip(small, large, strict=False))

    def batch_axis(self, name: str) -> int | None:
        """The axis with one entry for each row of the batch, if there is just one such."""
        shape = self.shape(name)
        if shape.count(-1) != 1:
            return None
        sizes = tuple(trial[name].shape[shape.index(-1)] for trial in self._trials)
        return shape.index(-1) if sizes == _BATCHES else None

    def is_always(self, name: str, number: float) -> bool:
        """Rows are computed apart, so what depends only on shapes is the same for any batch."""
        is_fixed = name not in self.from_inputs and name not in self.from_weights
        return is_fixed and all(bool((trial[name] == number).all()) for trial in self._trials)

    def origin(self, name: str) -> str:
        """The earliest value with the same numbers in the same order."""
        while name in self.producers and self._only_reshapes(self.producers[name], name):
            name = self.producers[name].inputs[0]
        return name

    def _only_reshapes(self, node: Node, output: str) -> bool:
        source, result = self._trials[-1][node.inputs[0]], self._trials[-1][output]
        if source.numel() != result.numel() or source.dtype != result.dtype:
            return False
        if node.op == "Transpose":
            order = node.attributes.get("perm", range(source.ndim)[::-1])
            moved = [axis for axis in order if source.shape[axis] != 1]
            return moved == sorted(moved)
        if node.op == "Slice":
            return all(self.is_always(steps, 1) for steps in node.inputs[4:])
        if node.op == "Gather":
            return bool(source.shape[node.attributes.get("axis", 0)] == 1)
        return node.op in _ORDER_KEEPING or node.op in ("Cast", "Concat")


def without_idle_masks(survey: Survey) -> StepGraph:
    """Keras chooses between new and old state by a mask, which in one step of full length is all true."""
    zeros: set[str] = set()

    def passed_through(node: Node) -> str | None:
        if node.op == "Where":
            condition, chosen, other = node.inputs
            return (
                chosen
                if survey.is_always(condition, 1)
                else other
                if survey.is_always(condition, 0)
                else None
            )
        for kept, other in (node.inputs, node.inputs[::-1]) if node.op in ("Mul", "Add") else ():
            if node.op == "Mul" and survey.is_always(other, 0):
                zeros.add(node.outputs[0])
            elif survey.is_always(other, int(node.op == "Mul")) or (node.op == "Add" and other in zeros):
                return kept
        return None

    nodes = []
    for node in survey.graph.nodes:
        kept = passed_through(node)
        is_idle = kept is not None and survey.shape(kept) == survey.shape(node.outputs[0])
        nodes.append(Node("Identity", (kept,), node.outputs) if kept and is_idle else node)
    simpler = replace(survey.graph, nodes=tuple(nodes)).pruned()
    # A weight that a mask hides must still get its gradient of zero.
    return simpler if simpler.weights.keys() == survey.graph.weights.keys() else survey.graph


def _descendants(graph: StepGraph, roots: Iterable[str], through_shapes: bool = False) -> set[str]:
    found = set(roots)
    for node in graph.nodes:
        if found.intersection(node.inputs) and (through_shapes or node.op not in SHAPE_READERS):
            found.update(filter(None, node.outputs))
    return found


def _trial(graph: StepGraph, batch: int) -> dict[str, Tensor]:
    given = {name: as_tensor(array) for name, array in {**graph.weights, **graph.constants}.items()}
    given.update({name: torch.zeros(batch, *port.shape, device="cpu") for name, port in graph.inputs.items()})
    return Program(graph.nodes, graph.constants, graph.outputs).run(given, torch.device("cpu"))
