"""A policy's entry in the manifest: all of it but the graph's nodes and arrays."""

from __future__ import annotations

from dataclasses import asdict, fields
from typing import Any, get_args

import numpy as np

from rayvive import spaces
from rayvive.graph.model import Array, Graph, StepGraph, state_in
from rayvive.graph.policy_spec import (
    ActionRule,
    Distribution,
    ObservationFilter,
    Origin,
    PixelPreprocessing,
    PolicySpec,
    Preprocessing,
    Scaling,
)
from rayvive.graph.traced import Traced


def to_entry(spec: PolicySpec) -> dict[str, Any]:
    rule = spec.filter
    return {
        "origin": asdict(spec.origin),
        "observation_space": spaces.to_json(spec.observation_space),
        "action_space": spaces.to_json(spec.action_space),
        "preprocessing": _settings(spec.preprocessing),
        "filter": rule
        and {"mean": _numbers(rule.mean), "divisor": _numbers(rule.divisor), "clip": rule.clip},
        "action_rule": _settings(spec.action_rule),
        "initial_state": [_numbers(state) if state.any() else 0 for state in spec.graph.initial_state],
        "memory_states": list(spec.graph.memory_states),
        "weights": list(spec.graph.weights),
    }


def _settings(rule: Preprocessing | ActionRule) -> dict[str, Any]:
    return {**asdict(rule), "traced": rule.traced and rule.traced.to_json()}


def _numbers(array: Array) -> list[float]:
    numbers: list[float] = array.ravel().tolist()
    return numbers


def from_entry(entry: dict[str, Any], graph: Graph) -> PolicySpec:
    """Raises the built-in errors of a lookup or a conversion where `entry` is malformed."""
    step_graph = StepGraph(
        **{field.name: getattr(graph, field.name) for field in fields(Graph)},
        initial_state=tuple(
            _read_state(numbers, graph.inputs[state_in(index)].shape)
            for index, numbers in enumerate(entry["initial_state"])
        ),
        memory_states=tuple(int(index) for index in entry["memory_states"]),
    )
    return PolicySpec(
        spaces.from_json(entry["observation_space"]),
        spaces.from_json(entry["action_space"]),
        step_graph,
        _read_preprocessing(**entry["preprocessing"]),
        None if entry["filter"] is None else _read_filter(**entry["filter"]),
        _read_action_rule(**entry["action_rule"]),
        Origin(**{key: None if text is None else str(text) for key, text in entry["origin"].items()}),
    )


def _read_state(numbers: list[float] | int, shape: tuple[int, ...]) -> Array:
    spaces.Box(shape)  # the same limit on size as a space has
    return np.zeros(shape, np.float32) if numbers == 0 else np.array(numbers, np.float32).reshape(shape)


def _read_preprocessing(
    one_hot_multi_discrete: bool,
    ram_scaling: Any,
    pixels: Any,
    ram_wraps: bool,
    traced: Any = None,
    dict_order: Any = "unknown",
) -> Preprocessing:
    """The defaults, here and in `ActionRule`, are what format version 1 meant by leaving those keys out."""
    if dict_order not in ("unknown", "by_position", "by_name"):
        raise ValueError(f"unknown dict_order {dict_order}")
    if ram_scaling is not None:
        offset, divisor = ram_scaling
        ram_scaling = (float(offset), float(divisor))
    if pixels is not None:
        pixels = PixelPreprocessing(**{**pixels, "dim": int(pixels["dim"])})
    return Preprocessing(
        bool(one_hot_multi_discrete),
        ram_scaling,
        pixels,
        bool(ram_wraps),
        traced and Traced.from_json(**traced),
        dict_order,
    )


def _read_filter(mean: list[float], divisor: list[float], clip: float | None) -> ObservationFilter:
    limit = None if clip is None else float(clip)
    return ObservationFilter(np.array(mean, np.float64), np.array(divisor, np.float64), limit)


def _read_action_rule(
    epsilon: float, noise_stddev: float, log_std_range: list[float], traced: Any = None, **rest: Any
) -> ActionRule:
    lowest, highest = log_std_range
    rule = ActionRule(
        epsilon=float(epsilon),
        noise_stddev=float(noise_stddev),
        log_std_range=(float(lowest), float(highest)),
        traced=traced and Traced.from_json(**traced),
        **rest,
    )
    if rule.distribution not in get_args(Distribution) or rule.scaling not in get_args(Scaling):
        raise ValueError(f"unknown action rule {rule.distribution}, {rule.scaling}")
    if (rule.distribution == "traced") != (rule.traced is not None):
        raise ValueError("a traced distribution lacks its graph")
    return rule
