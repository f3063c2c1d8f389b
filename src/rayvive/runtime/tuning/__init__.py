"""Rewrites of the run-time copy of a graph that make it faster. The stored graph is never touched."""

from __future__ import annotations

from rayvive.graph.model import Graph


def tuned(graph: Graph, batch: int | None) -> Graph:
    return graph.pruned()
