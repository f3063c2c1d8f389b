"""One ONNX file from raw observation to greedy action, for other runtimes."""

from __future__ import annotations

import json
from dataclasses import asdict
from pathlib import Path

import numpy as np

from rayvive import spaces
from rayvive.errors import RayviveError
from rayvive.graph.actions import ActionHead, action_heads
from rayvive.graph.builder import GraphBuilder
from rayvive.graph.compose import add_network_input, raw_vector_dtype
from rayvive.graph.model import LOGITS, OBS, PREV_ACTION, Array, Graph
from rayvive.graph.onnx_io import to_onnx
from rayvive.graph.policy_spec import PolicySpec
from rayvive.outputs import write_whole
from rayvive.runtime.distributions import BETA_INPUT_LIMIT
from rayvive.spaces import Box, Space, leaves
from rayvive.spaces.kinds import leaf_name


def export_policy(spec: PolicySpec, path: Path) -> Graph:
    """Write the file, and return its graph so that its ports can be shown."""
    if path.suffix.lower() != ".onnx" or path.is_dir():
        raise RayviveError(f"{path}: an export is one ONNX file. Give a file name that ends in .onnx.")
    if path.name.startswith("policy_") and path.with_name("manifest.json").exists():
        raise RayviveError(f"{path}: this name belongs to a converted agent. Choose another.")
    graph = exported_graph(spec)
    metadata = {
        "observation_space": spaces.to_json(spec.observation_space),
        "action_space": spaces.to_json(spec.action_space),
        "initial_state": [state.tolist() for state in spec.graph.initial_state],
        "origin": asdict(spec.origin),
    }
    write_whole(path, to_onnx(graph, metadata={key: json.dumps(value) for key, value in metadata.items()}))
    return graph


def exported_graph(spec: PolicySpec) -> Graph:
    builder = GraphBuilder()
    observation_dtypes = [leaf.dtype.name for _, leaf in leaves(spec.observation_space)]
    raw_vector = _add_inputs(builder, OBS, spec.observation_space, observation_dtypes, raw_vector_dtype(spec))
    inputs = {OBS: add_network_input(builder, raw_vector, spec)}
    heads = action_heads(spec.action_space, spec.action_rule)
    for name, port in spec.graph.inputs.items():
        if name == PREV_ACTION:
            dtypes = [_action_dtype(head) for head in heads]
            inputs[name] = _add_inputs(builder, name, spec.action_space, dtypes, "float32")
        elif name != OBS:
            inputs[name] = builder.input(name, port.shape)
    results = builder.inline(spec.graph, inputs)

    for head in heads:
        flat = _add_greedy(builder, builder.slice(results[LOGITS], head.start, head.stop), head)
        scaled = _add_scaling(builder, flat, head, spec.action_rule.clips_first)
        for name, value in (("action", scaled), ("raw_action", flat)):
            dtype, shape = _action_dtype(head), head.leaf.shape
            shaped = builder.reshape(builder.cast(value, dtype), [-1, *shape])
            builder.output(leaf_name(name, head.path), shaped, shape, dtype)
    for name, value in results.items():
        builder.output(name, value, spec.graph.outputs[name].shape)
    return builder.graph()


def _action_dtype(head: ActionHead) -> str:
    return "int64" if head.categories else "float32"


def _add_inputs(builder: GraphBuilder, name: str, space: Space, dtypes: list[str], vector_dtype: str) -> str:
    """One input for each leaf, joined into the raw vector."""
    parts = []
    for (path, leaf), dtype in zip(leaves(space), dtypes, strict=True):
        value = builder.input(leaf_name(name, path), leaf.shape, dtype)
        parts.append(builder.reshape(builder.cast(value, vector_dtype), [-1, leaf.size]))
    return builder.concat(parts)


def _add_greedy(builder: GraphBuilder, logits: str, head: ActionHead) -> str:
    if head.categories:
        groups = builder.split(logits, head.categories)
        return builder.concat([builder.op("ArgMax", group, axis=1, keepdims=1) for group in groups])
    if head.kind == "beta":
        limited = builder.op("Clip", logits, -BETA_INPUT_LIMIT, BETA_INPUT_LIMIT)
        concentrations = builder.op("Add", builder.op("Softplus", limited), 1.0)
        alpha, beta = builder.split(concentrations, [head.leaf.size] * 2)
        return builder.op("Div", alpha, builder.op("Add", alpha, beta))
    mean = builder.slice(logits, 0, head.leaf.size)
    return builder.op("Tanh", mean) if head.kind == "squashed_gaussian" else mean


def _add_scaling(builder: GraphBuilder, action: str, head: ActionHead, clips_first: bool) -> str:
    if head.scaling == "none" or not isinstance(head.leaf, Box):
        return action
    low, high = (bound.ravel().astype(_action_dtype(head)) for bound in head.leaf.bounds())
    if head.scaling == "unsquash":
        if head.categories:
            return builder.op("Add", action, low)
        if clips_first:
            action = _add_clip(builder, action, low, high)
        stretched = builder.op("Mul", builder.op("Add", action, 1.0), (high - low) / np.float32(2))
        action = builder.op("Add", stretched, low)
    return _add_clip(builder, action, low, high)


def _add_clip(builder: GraphBuilder, action: str, low: Array, high: Array) -> str:
    return builder.op("Min", builder.op("Max", action, low), high)
