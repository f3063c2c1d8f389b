"""Recognises the standard LSTM cell in a step graph, however it was written out."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from rayvive.graph.builder import GraphBuilder, int64s
from rayvive.graph.model import Node, StepGraph, state_in, state_out
from rayvive.graph.survey import Survey


class NoMatch(Exception):
    """The graph computes something else here."""


@dataclass(frozen=True)
class Term:
    """`source @ weight[start:stop].T`, or with no source `weight[start:stop]`. `weight` has `length` rows."""

    source: str | None
    weight: str
    length: int
    start: int
    stop: int


Sum = list[Term]


@dataclass(frozen=True)
class Cell:
    """`gates` are what the input, forget, candidate and output activations read: torch's order."""

    h_index: int
    c_index: int
    size: int
    gates: tuple[Sum, ...]
    outputs: tuple[str, ...]


class CellFinder:
    def __init__(self, graph: StepGraph, survey: Survey, additions: GraphBuilder) -> None:
        self._shapes = [state.shape for state in graph.initial_state]
        self._from_state = survey.descendants(map(state_in, range(len(self._shapes))))
        self._survey, self._add = survey, additions
        self._sums: dict[str, Sum] = {}

    def cells(self) -> Iterator[Cell]:
        shapes = self._shapes
        for h, c in itertools.permutations(range(len(shapes)), 2):
            for match in (self._written_out, self._onnx_layer) if shapes[h] == shapes[c] else ():
                with contextlib.suppress(NoMatch):
                    yield match(h, c, int(np.prod(shapes[h])))

    def _written_out(self, h: int, c: int, size: int) -> Cell:
        origin = self._survey.origin
        emit, squashed = self._gated(state_out(h))
        if self._operands(squashed, "Tanh") != [origin(state_out(c))]:
            raise NoMatch
        terms = [self._gated(term) for term in self._operands(state_out(c), "Add")]
        for (keep, old), (admit, candidate) in itertools.permutations(terms):
            if old == state_in(c):
                gates = (admit, keep, self._activated(candidate, "Tanh"), emit)
                return Cell(h, c, size, gates, (origin(state_out(h)),))
        raise NoMatch

    def _onnx_layer(self, h: int, c: int, size: int) -> Cell:
        survey, add = self._survey, self._add
        node = self._producer(state_out(c), "LSTM")
        if len(node.inputs) != 7 or len(node.outputs) != 3 or not all(node.inputs[5:]):
            raise NoMatch
        x, w, r, bias, lengths, first_h, first_c = node.inputs
        if not (
            (survey.origin(first_h), survey.origin(first_c)) == (state_in(h), state_in(c))
            and survey.origin(state_out(h)) in node.outputs[:2]
            and survey.origin(state_out(c)) == node.outputs[2]
            and survey.shape(x)[:2] == (1, -1)
            and survey.shape(r) == (1, 4 * size, size)
            and all(map(survey.is_static, (w, r, bias)))
            and (not lengths or survey.is_always(lengths, 1))
            and list(node.attributes.get("activations", ())) in ([], ["Sigmoid", "Tanh", "Tanh"])
        ):
            raise NoMatch
        parts: list[tuple[str | None, str]] = [
            (source, add.op("Squeeze", weight, int64s([0]))) for source, weight in ((x, w), (first_h, r))
        ]
        if bias:
            halves = add.split(add.op("Squeeze", bias, int64s([0])), [4 * size] * 2, axis=0)
            parts += [(None, half) for half in halves]
        total = [Term(source, weight, 4 * size, 0, 4 * size) for source, weight in parts]
        gates = tuple(_columns(total, place * size, (place + 1) * size) for place in (0, 2, 3, 1))
        return Cell(h, c, size, gates, tuple(filter(None, node.outputs[:2])))

    def _producer(self, name: str, *kinds: str) -> Node:
        node = self._survey.producers.get(self._survey.origin(name))
        if node is None or node.op not in kinds:
            raise NoMatch
        return node

    def _operands(self, name: str, kind: str) -> list[str]:
        """The inputs of an elementwise operator that does not broadcast."""
        node = self._producer(name, kind)
        if len({self._survey.shape(value) for value in (*node.inputs, *node.outputs)}) != 1:
            raise NoMatch
        return [self._survey.origin(value) for value in node.inputs]

    def _gated(self, name: str) -> tuple[Sum, str]:
        """`z` and `y`, where `name` is `sigmoid(z) * y`."""
        for gate, other in itertools.permutations(self._operands(name, "Mul")):
            with contextlib.suppress(NoMatch):
                return self._activated(gate, "Sigmoid"), other
        raise NoMatch

    def _activated(self, name: str, activation: str) -> Sum:
        """`z`, where `name` is `activation(z)`. Columns may be picked before or after it."""
        name, node = self._survey.origin(name), self._producer(name, activation, "Split", "Slice")
        if node.op == activation:
            return self._sum(node.inputs[0])
        start = self._first_column(node, name)
        return _columns(self._activated(node.inputs[0], activation), start, start + self.width(name))

    def width(self, name: str) -> int:
        """The length of a value's rows, which must lie along its last axis."""
        *leading, width = self._survey.shape(name) or (0,)
        if [size for size in leading if size != 1] != [-1] or self._survey.batch_axis(name) is None:
            raise NoMatch
        return width

    def _sum(self, name: str) -> Sum:
        name = self._survey.origin(name)
        if name not in self._sums:
            self._sums[name] = self._new_sum(name)
        return self._sums[name]

    def _new_sum(self, name: str) -> Sum:
        node, width = self._producer(name, "Add", "Sum", "MatMul", "Gemm", "Split", "Slice"), self.width(name)
        if node.op in ("Add", "Sum"):
            return [term for operand in node.inputs for term in self._addend(operand, width)]
        if node.op in ("Split", "Slice"):
            start = self._first_column(node, name)
            return _columns(self._sum(node.inputs[0]), start, start + width)
        x, kernel, *offset = node.inputs
        settings = [node.attributes.get(key, 1) for key in ("alpha", "beta")]
        is_matrix = self._survey.is_static(kernel) and len(self._survey.shape(kernel)) == 2
        if not is_matrix or settings != [1, 1] or node.attributes.get("transA"):
            raise NoMatch
        weight = kernel if node.attributes.get("transB") else self._add.op("Transpose", kernel)
        sources = self._parts(x)
        weights = self._add.split(weight, list(map(self.width, sources)), 1)
        products = [Term(*pair, width, 0, width) for pair in zip(sources, weights, strict=True)]
        return products + [term for operand in offset for term in self._addend(operand, width)]

    def _addend(self, name: str, width: int) -> Sum:
        if not self._survey.is_static(name):
            if self.width(name) != width:
                raise NoMatch
            return self._sum(name)
        row = self._add.op("Expand", self._add.op("Reshape", name, int64s([-1])), int64s([width]))
        return [Term(None, row, width, 0, width)]

    def _parts(self, name: str) -> list[str]:
        """The values that were joined into `name`, where one of them is state."""
        self.width(name)
        node = self._survey.producers.get(self._survey.origin(name))
        if node is None or node.op != "Concat" or name not in self._from_state:
            return [name]
        if sum(map(self.width, node.inputs)) != self.width(name):
            raise NoMatch
        return [part for operand in node.inputs for part in self._parts(operand)]

    def _first_column(self, node: Node, output: str) -> int:
        whole, constants = self.width(node.inputs[0]), self._survey.graph.constants
        if whole != self.width(self._survey.origin(node.inputs[0])):
            raise NoMatch
        if node.op == "Split":
            return sum(map(self.width, node.outputs[: node.outputs.index(output)]))
        _, starts, _, axes, steps = (*node.inputs, "", "")[:5]
        if not {starts, axes} <= {"", *constants} or (steps and not self._survey.is_always(steps, 1)):
            raise NoMatch
        rank = len(self._survey.shape(output))
        sliced = (constants[axes] % rank).tolist() if axes else range(len(constants[starts]))
        start = dict(zip(sliced, constants[starts].tolist(), strict=True)).get(rank - 1, 0)
        return range(whole)[start:].start


def _columns(total: Sum, start: int, stop: int) -> Sum:
    return [replace(term, start=term.start + start, stop=term.start + stop) for term in total]
