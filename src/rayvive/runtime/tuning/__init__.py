"""Rewrites of the run-time copy of a graph that make it faster. The stored graph is never touched."""

from __future__ import annotations

from rayvive.graph.model import Graph
from rayvive.runtime.tuning.folding import drop_time_axes, fold_constants, read_kernels_in_place


def tuned(graph: Graph, batch: int | None) -> Graph:
    """The same function, for `batch` rows, or for any number where that is None."""
    graph = drop_time_axes(fold_constants(graph))
    if any(node.op == "Conv" for node in graph.nodes):
        from rayvive.runtime.tuning.convolutions import lower_convolutions

        graph = lower_convolutions(graph, is_batched=batch != 1)
    return read_kernels_in_place(graph)
