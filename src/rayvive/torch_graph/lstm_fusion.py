"""Rewrites a step graph whose whole state is standard LSTM cells into a graph over sequences."""

from __future__ import annotations

import graphlib
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from rayvive.graph.builder import GraphBuilder, int64s
from rayvive.graph.model import Node, StepGraph, needed_nodes, state_in, state_out
from rayvive.graph.survey import SHAPE_READERS, Survey
from rayvive.torch_graph.lstm_pattern import Cell, CellFinder, NoMatch, Term
from rayvive.torch_graph.operators.recurrent import SEQUENCE_LSTM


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
    inputs = [
        add.op("Reshape", term.source, int64s([-1, finder.width(term.source)]))
        for term in products[0]
        if term.source
    ]
    place = sources[0].index(recurrent)
    recurrent_weight, _ = weights.pop(place), inputs.pop(place)
    zeros = np.zeros(cell.size, np.float32)
    biases = [add.op("Sum", zeros, *(_rows(t, add) for t in gate if not t.source)) for gate in cell.gates]
    indices = (cell.h_index, cell.c_index)
    first = [add.op("Reshape", first_state(index), int64s([-1, cell.size])) for index in indices]
    parameters = (add.concat(weights, 1), recurrent_weight, add.concat(biases, 0))
    steps, *last = add.multi_op(
        SEQUENCE_LSTM, 3, add.concat(inputs, 1), *first, *parameters, hard_gates=cell.hard_gates
    )
    results = {cell.output: steps, **dict(zip(map(state_out, indices), last, strict=True))}
    shaped = {name: add.op("Reshape", value, int64s(survey.shape(name))) for name, value in results.items()}
    return [Node("Identity", (value,), (name,)) for name, value in shaped.items()]


def _stacked(terms: Sequence[Term], add: GraphBuilder) -> str:
    """One source's weights for all four gates. Four slices would each cost a whole matrix of gradient."""
    size = terms[0].stop - terms[0].start
    places = [term.start / size for term in terms]
    is_one_matrix = len({term.weight for term in terms}) == 1 and terms[0].length == 4 * size
    if not is_one_matrix or sorted(places) != [0, 1, 2, 3]:
        return add.concat([_rows(term, add) for term in terms], 0)
    if places == sorted(places):
        return terms[0].weight
    quarters = add.split(terms[0].weight, [size] * 4, 0)
    return add.concat([quarters[int(place)] for place in places], 0)


def _rows(term: Term, add: GraphBuilder) -> str:
    if term.stop - term.start == term.length:
        return term.weight
    return add.op("Slice", term.weight, int64s([term.start]), int64s([term.stop]))


def _in_running_order(nodes: Sequence[Node]) -> list[Node]:
    makers = {name: index for index, node in enumerate(nodes) for name in node.outputs if name}
    earlier = {index: [makers[n] for n in node.inputs if n in makers] for index, node in enumerate(nodes)}
    return [nodes[index] for index in graphlib.TopologicalSorter(earlier).static_order()]
