"""Tell whether two ways of building one policy compute the same."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import replace

import numpy as np

from rayvive.graph.model import VALUE, Array, StepGraph
from rayvive.graph.policy_spec import PolicySpec


def compute_the_same(first: PolicySpec, second: PolicySpec) -> bool:
    """A value function that only one of them has is no difference; nor is what only the old API showed."""
    rules = [replace(spec.action_rule, scaled_by_environment=False) for spec in (first, second)]
    if rules[0] != rules[1] or first.preprocessing != second.preprocessing:
        return False
    expressions: dict[Hashable, int] = {}
    ours, theirs = (_number_outputs(spec.graph, expressions) for spec in (first, second))
    if (VALUE in ours) != (VALUE in theirs):
        ours, theirs = (
            {name: n for name, n in outputs.items() if name != VALUE} for outputs in (ours, theirs)
        )
    return ours == theirs


def _number_outputs(graph: StepGraph, expressions: dict[Hashable, int]) -> dict[str, int]:
    """Equal expressions of the inputs and weights get equal numbers, whatever their parts are called."""

    def number(expression: Hashable) -> int:
        return expressions.setdefault(expression, len(expressions))

    numbers = {name: number(name) for name in ("", *graph.inputs)}
    numbers.update(
        {name: number(_content(array)) for name, array in {**graph.weights, **graph.constants}.items()}
    )
    for node in graph.nodes:
        attributes = tuple(
            (key, _content(np.asarray(value))) for key, value in sorted(node.attributes.items())
        )
        call = (node.op, tuple(numbers[name] for name in node.inputs), attributes)
        numbers.update({name: number((call, index)) for index, name in enumerate(node.outputs) if name})
    return {name: numbers[name] for name in graph.outputs}


def _content(array: Array) -> Hashable:
    return array.shape, array.dtype.str, hash(array.tobytes())
