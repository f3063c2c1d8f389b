"""Simplifying keeps a graph's function."""

import numpy as np

from rayvive.graph.builder import GraphBuilder, int64s
from rayvive.graph.simplify import run_on_inputs, simplified


def test_a_piece_of_a_split_and_a_slice_to_the_end_become_slices_of_one_axis():
    builder = GraphBuilder()
    pieces = builder.op("SplitToSequence", builder.input("x", [6]), np.int64(3), axis=1)
    second = builder.op("SequenceAt", pieces, np.int64(1))
    bounds = ([0, 10**9], [10**9, -(10**9)], [0, 1], [1, -1])
    builder.output("y", builder.op("Slice", second, *map(int64s, bounds)), [3])
    graph = simplified(builder.graph())
    assert [graph.constants[node.inputs[3]].tolist() for node in graph.nodes if node.op == "Slice"] == [
        [1],
        [1],
    ]
    assert run_on_inputs(graph, [{"x": np.float32([range(6)])}])[0]["y"].tolist() == [[5, 4, 3]]
