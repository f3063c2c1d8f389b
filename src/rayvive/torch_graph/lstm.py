"""Finds the standard LSTM cells in a step graph, and replaces each by one operator over sequences."""

from __future__ import annotations

import contextlib
import graphlib
import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from rayvive.graph.builder import GraphBuilder, int64s
from rayvive.graph.model import Node, StepGraph, needed_nodes, state_in, state_out
from rayvive.graph.simplify import SHAPE_READERS, Survey
from rayvive.torch_graph.ops_lstm import SEQUENCE_LSTM, TAKE_ROWS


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
GateKind = tuple[str, tuple[float, ...]]  # an operator, and a hard sigmoid's slope and offset

_GATES = ("Sigmoid", "HardSigmoid")


@dataclass(frozen=True)
class Cell:
    """`gates` are what the input, forget, candidate and output activations read: torch's order."""

    h_index: int
    c_index: int
    size: int
    gates: tuple[Sum, ...]
    output: str
    hard_gates: tuple[float, ...]


class CellFinder:
    def __init__(self, graph: StepGraph, survey: Survey, additions: GraphBuilder) -> None:
        self._shapes = [state.shape for state in graph.initial_state]
        self._from_state = survey.descendants(map(state_in, range(len(self._shapes))))
        self._survey, self._add = survey, additions
        self._sums: dict[str, Sum] = {}

    def cells(self) -> Iterator[Cell]:
        kinds = {_gate_kind(node) for node in self._survey.producers.values() if node.op in _GATES}
        for (h, c), kind in itertools.product(itertools.permutations(range(len(self._shapes)), 2), kinds):
            with contextlib.suppress(NoMatch):
                yield self._cell(h, c, kind)

    def _cell(self, h: int, c: int, kind: GateKind) -> Cell:
        origin = self._survey.origin
        emit, squashed = self._gated(state_out(h), kind)
        if self._shapes[h] != self._shapes[c] or self._operands(squashed, "Tanh") != [origin(state_out(c))]:
            raise NoMatch
        terms = [self._gated(term, kind) for term in self._operands(state_out(c), "Add")]
        for (keep, old), (admit, candidate) in itertools.permutations(terms):
            if old == state_in(c):
                gates = (admit, keep, self._activated(candidate, ("Tanh", ())), emit)
                return Cell(h, c, math.prod(self._shapes[h]), gates, origin(state_out(h)), kind[1])
        raise NoMatch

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

    def _gated(self, name: str, kind: GateKind) -> tuple[Sum, str]:
        """`z` and `y`, where `name` is `gate(z) * y`."""
        for gate, other in itertools.permutations(self._operands(name, "Mul")):
            with contextlib.suppress(NoMatch):
                return self._activated(gate, kind), other
        raise NoMatch

    def _activated(self, name: str, activation: GateKind) -> Sum:
        """`z`, where `name` is `activation(z)`. Columns may be picked before or after it."""
        name, node = self._survey.origin(name), self._producer(name, activation[0], "Split", "Slice")
        if node.op == activation[0]:
            if _gate_kind(node) != activation:
                raise NoMatch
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
        row = name
        if self._survey.shape(name) != (width,):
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


def _gate_kind(node: Node) -> GateKind:
    line = node.attributes.get("alpha", 0.2), node.attributes.get("beta", 0.5)
    return node.op, line if node.op == "HardSigmoid" else ()


def first_state(index: int) -> str:
    return f"first_state_{index}"


def fuse_lstm_cells(graph: StepGraph, survey: Survey) -> StepGraph | None:
    """None unless the graph's form proves that an LSTM computes the same.

    In the result, `first_state` and `state_out` have a row for each sequence, and all else one for each step.
    """
    add = GraphBuilder(prefix="fused:")
    finder = CellFinder(graph, survey, add)
    cells = list(finder.cells())
    states = range(len(graph.initial_state))
    if sorted(index for cell in cells for index in (cell.h_index, cell.c_index)) != list(states):
        return None
    try:
        replacements = [node for cell in cells for node in _fused(cell, survey, finder, add)]
    except NoMatch:
        return None
    replaced = {name for node in replacements for name in node.outputs}
    kept = [
        Node(node.op, node.inputs, tuple("" if n in replaced else n for n in node.outputs), node.attributes)
        for node in graph.nodes
    ]
    # What read a cell's next state read it at each step, and `state_out` is now only the last.
    if any(state_out(index) in node.inputs for node in kept for index in states):
        return None
    nodes = needed_nodes(_in_running_order([*kept, *add.nodes, *replacements]), graph.outputs)
    previous = {state_in(index) for index in states}
    for node in nodes:
        if previous.intersection(node.inputs) and node.op not in SHAPE_READERS:
            return None
    return replace(graph, nodes=tuple(nodes), constants={**graph.constants, **add.constants})


def _fused(cell: Cell, survey: Survey, finder: CellFinder, add: GraphBuilder) -> list[Node]:
    products = [[term for term in gate if term.source] for gate in cell.gates]
    sources = [[survey.origin(term.source) for term in gate if term.source] for gate in products]
    recurrent = state_in(cell.h_index)
    if any(row != sources[0] for row in sources) or sources[0].count(recurrent) != 1 or not sources[0][1:]:
        raise NoMatch
    if any(term.stop - term.start != cell.size for gate in cell.gates for term in gate):
        raise NoMatch
    weights = [_stacked(terms, add) for terms in zip(*products, strict=True)]

    def reshaped(value: str, like: str, shape: Sequence[int]) -> str:
        """Between a matrix and the shape of `like`. Even a reshape that changes nothing costs a gradient."""
        return value if len(survey.shape(like)) == 2 else add.op("Reshape", value, int64s(shape))

    inputs = [reshaped(t.source, t.source, [-1, finder.width(t.source)]) for t in products[0] if t.source]
    place = sources[0].index(recurrent)
    recurrent_weight, _ = weights.pop(place), inputs.pop(place)
    indices = (cell.h_index, cell.c_index)
    first = [reshaped(first_state(index), state_in(index), [-1, cell.size]) for index in indices]
    parameters = (add.concat(weights, 1), recurrent_weight, _bias(cell, add))
    steps, *last = add.multi_op(
        SEQUENCE_LSTM, 3, add.concat(inputs, 1), *first, *parameters, hard_gates=cell.hard_gates
    )
    results = {cell.output: steps, **dict(zip(map(state_out, indices), last, strict=True))}
    shaped = {name: reshaped(value, name, survey.shape(name)) for name, value in results.items()}
    return [Node("Identity", (value,), (name,)) for name, value in shaped.items()]


def _bias(cell: Cell, add: GraphBuilder) -> str:
    """The sum of each gate's constant terms. Those that all four gates have are taken whole."""
    gates = [[term for term in gate if not term.source] for gate in cell.gates]
    shared = [_stacked(terms, add) for terms in zip(*gates, strict=False)]
    own = [[_rows(term, add) for term in gate[len(shared) :]] for gate in gates]
    if any(own) or not shared:
        zeros = np.zeros(cell.size, np.float32)
        shared.append(add.concat([add.op("Sum", zeros, *terms) for terms in own], 0))
    return add.op("Sum", *shared)


def _stacked(terms: Sequence[Term], add: GraphBuilder) -> str:
    """One source's weights for all four gates. Four slices would each cost a whole matrix of gradient."""
    size = terms[0].stop - terms[0].start
    places = [term.start / size for term in terms]
    is_one_matrix = len({term.weight for term in terms}) == 1 and terms[0].length == 4 * size
    if not is_one_matrix or sorted(places) != [0, 1, 2, 3]:
        return add.concat([_rows(term, add) for term in terms], 0)
    if places == sorted(places):
        return terms[0].weight
    return add.op(TAKE_ROWS, terms[0].weight, np.concatenate([np.arange(t.start, t.stop) for t in terms]))


def _rows(term: Term, add: GraphBuilder) -> str:
    if term.stop - term.start == term.length:
        return term.weight
    return add.op("Slice", term.weight, int64s([term.start]), int64s([term.stop]))


def _in_running_order(nodes: Sequence[Node]) -> list[Node]:
    makers = {name: index for index, node in enumerate(nodes) for name in node.outputs if name}
    earlier = {index: [makers[n] for n in node.inputs if n in makers] for index, node in enumerate(nodes)}
    return [nodes[index] for index in graphlib.TopologicalSorter(earlier).static_order()]
