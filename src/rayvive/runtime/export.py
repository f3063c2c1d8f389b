"""One ONNX file from raw observation to action, for other runtimes.

An action rule as nodes of a graph: what `runtime.distributions` does in NumPy.
"""

from __future__ import annotations

import json
import re
import warnings
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import asdict

import numpy as np

from rayvive import spaces
from rayvive.errors import RayviveError, RayviveWarning
from rayvive.graph.actions import ActionHead, action_heads
from rayvive.graph.builder import GraphBuilder
from rayvive.graph.model import LOGITS, OBS, PREV_ACTION, Array, Graph
from rayvive.graph.onnx_io import write_onnx
from rayvive.graph.policy_spec import ActionRule, PolicySpec
from rayvive.graph.preprocessing import add_network_input, raw_vector_dtype
from rayvive.outputs import PathLike, signed, staged, user_path
from rayvive.runtime.distributions import BETA_INPUT_LIMIT, raw_bounds
from rayvive.runtime.inputs import depends_on_dict_type
from rayvive.runtime.manifest import EXPORT_SIGNATURE
from rayvive.spaces import Box, Space, leaves
from rayvive.spaces.kinds import leaf_name

# Gives that many more random numbers for each row, each uniform between 0 and 1, both left out.
Draw = Callable[[int], str]

_GAMMA_TRIES = 6  # each fails at most one time in twenty


def action_dtype(head: ActionHead) -> str:
    return "int64" if head.categories else "float32"


def add_raw_action(
    builder: GraphBuilder, logits: str, head: ActionHead, rule: ActionRule, draw: Draw | None
) -> str:
    """Flat, and greedy where `draw` is None."""
    op, size = builder.op, head.leaf.size
    if head.kind == "traced":
        return builder.cast(logits, action_dtype(head))
    if head.categories:
        groups = list(builder.split(logits, head.categories))
        if draw:
            pairs = zip(groups, head.categories, strict=True)
            groups = [_perturbed(builder, group, draw, count, head, rule) for group, count in pairs]
        return builder.concat([op("ArgMax", group, axis=1, keepdims=1) for group in groups])
    if head.kind == "beta":
        weights = op("Add", op("Softplus", op("Clip", logits, -BETA_INPUT_LIMIT, BETA_INPUT_LIMIT)), 1.0)
        alpha, beta = builder.split(_gamma(builder, weights, draw, 2 * size) if draw else weights, [size] * 2)
        return op("Div", alpha, op("Add", alpha, beta))
    action = builder.slice(logits, 0, size)
    if draw and head.kind == "deterministic":
        action = op("Add", action, op("Mul", _normal(builder, draw, size), rule.noise_stddev))
        action = _add_clip(builder, action, *(bound.astype(np.float32) for bound in raw_bounds(head)))
    elif draw:
        log_std = builder.slice(logits, size)
        if head.kind == "squashed_gaussian":
            log_std = op("Clip", log_std, *rule.log_std_range)
        action = op("Add", action, op("Mul", _normal(builder, draw, size), op("Exp", log_std)))
    is_squashed = head.kind == "squashed_gaussian" and (draw or rule.squashes_greedy)
    return op("Tanh", action) if is_squashed else action


def _perturbed(
    builder: GraphBuilder, logits: str, draw: Draw, count: int, head: ActionHead, rule: ActionRule
) -> str:
    """Scores whose argmax is a sample."""
    op = builder.op
    if head.kind == "q_values":
        is_allowed = op("Greater", logits, float(np.finfo(np.float32).min))
        is_random = op("And", op("Less", draw(1), rule.epsilon), is_allowed)
        return op("Where", is_random, draw(count), logits)
    # Shifted first: beside a mask's -3.4e38 on every action, the noise would be lost.
    best = op("GatherElements", logits, op("ArgMax", logits, axis=1, keepdims=1), axis=1)
    return op("Sub", op("Sub", logits, best), op("Log", op("Neg", op("Log", draw(count)))))


def _normal(builder: GraphBuilder, draw: Draw, size: int) -> str:
    """By Box and Muller's transform."""
    op = builder.op
    radius = op("Sqrt", op("Mul", op("Log", draw(size)), -2.0))
    return op("Mul", radius, op("Cos", op("Mul", draw(size), 2 * np.pi)))


def _gamma(builder: GraphBuilder, shape: str, draw: Draw, size: int) -> str:
    """By Marsaglia and Tsang's rejection method, for shapes from 1 up, with its loop written out."""
    op = builder.op
    sample = scale = op("Sub", shape, 1 / 3)
    spread = op("Reciprocal", op("Sqrt", op("Mul", scale, 9.0)))
    for _ in range(_GAMMA_TRIES):
        normal = _normal(builder, draw, size)
        cube = op("Pow", op("Max", op("Add", op("Mul", normal, spread), 1.0), 0.0), 3.0)
        slack = op("Mul", scale, op("Add", op("Sub", 1.0, cube), op("Log", cube)))
        bound = op("Add", op("Mul", op("Mul", normal, normal), 0.5), slack)
        sample = op("Where", op("Less", op("Log", draw(size)), bound), op("Mul", scale, cube), sample)
    return sample


def add_scaling(builder: GraphBuilder, action: str, head: ActionHead, rule: ActionRule) -> str:
    if head.scaling == "none" or not isinstance(head.leaf, Box):
        return action
    low, high = (bound.ravel().astype(action_dtype(head)) for bound in head.leaf.bounds())
    if head.scaling == "unsquash":
        if head.categories:
            return builder.op("Add", action, low)
        if rule.clips_first:
            action = _add_clip(builder, action, low, high)
        stretched = builder.op("Mul", builder.op("Add", action, 1.0), (high - low) / np.float32(2))
        action = builder.op("Add", stretched, low)
    return _add_clip(builder, action, low, high)


def _add_clip(builder: GraphBuilder, action: str, low: Array, high: Array) -> str:
    return builder.op("Min", builder.op("Max", action, low), high)


RANDOM = "random"
_OPEN_INTERVAL = (2.0**-25, 1 - 2.0**-24)


def export_policy(spec: PolicySpec, path: PathLike, sample: bool = False) -> Graph:
    """Write the file, and return its graph so that its ports can be shown."""
    path = user_path(path)
    if path.suffix.lower() != ".onnx":
        raise RayviveError(f"{path}: an export is one ONNX file. Give a file name that ends in .onnx.")
    if depends_on_dict_type(spec.observation_space, spec.preprocessing.dict_order):
        note = (
            f"{path} reads its inputs as RLlib read an OrderedDict in the space's order. If the environment "
            "gave a plain dict, RLlib sorted it: then pass --observation-space with sorted keys."
        )
        warnings.warn(RayviveWarning(note), stacklevel=2)
    graph = exported_graph(spec, sample)
    metadata = {
        "observation_space": spaces.to_json(spec.observation_space),
        "action_space": spaces.to_json(spec.action_space),
        "initial_state": [state.tolist() for state in spec.graph.initial_state],
        "origin": asdict(spec.origin),  # last, where `EXPORT_SIGNATURE` is looked for
    }
    with staged(path, replaces=signed(EXPORT_SIGNATURE)) as scratch, scratch.open("wb") as file:
        write_onnx(
            graph, file, {key: json.dumps(value) for key, value in metadata.items()}, node_names(graph)
        )
    return graph


def node_names(graph: Graph) -> Iterator[str]:
    """Each node goes by the old layer whose weights it reads, or else by the latest layer that feeds it."""
    layer_of = {name: re.sub(r"[./][^./]*$", "", name) for name in graph.weights}
    from_weights_alone = {*graph.weights, *graph.constants, ""}
    made_at: dict[str, int] = {}
    counts: Counter[str] = Counter()
    for index, node in enumerate(graph.nodes):
        sources = [name for name in node.inputs if name in layer_of]
        source = max(sources, key=lambda name: (name in from_weights_alone, made_at.get(name, 0)), default="")
        if source:
            layer_of.update(dict.fromkeys(node.outputs, layer_of[source]))
        made_at.update(dict.fromkeys(node.outputs, index))
        if from_weights_alone.issuperset(node.inputs):
            from_weights_alone.update(node.outputs)
        if LOGITS in node.outputs:
            layer_of[LOGITS] = "action_rule"
        counts[name := f"{layer_of.get(source, 'preprocessing')}/{node.op}"] += 1
        yield name if counts[name] == 1 else f"{name}_{counts[name]}"


def exported_graph(spec: PolicySpec, sample: bool = False) -> Graph:
    builder = GraphBuilder()
    observation_dtypes = [leaf.dtype.name for _, leaf in leaves(spec.observation_space)]
    raw_vector = _add_inputs(builder, OBS, spec.observation_space, observation_dtypes, raw_vector_dtype(spec))
    inputs = {OBS: add_network_input(builder, raw_vector, spec)}
    heads = action_heads(spec.action_space, spec.action_rule)
    for name, port in spec.graph.inputs.items():
        if name == PREV_ACTION:
            dtypes = [action_dtype(head) for head in heads]
            inputs[name] = _add_inputs(builder, name, spec.action_space, dtypes, "float32")
        elif name != OBS:
            inputs[name] = builder.input(name, port.shape)
    results = builder.inline(spec.graph, inputs)

    for name, value in results.items():
        builder.output(name, value, spec.graph.outputs[name].shape)

    drawn = 0

    def draw(count: int) -> str:
        nonlocal drawn
        start, drawn = drawn, drawn + count
        builder.input(RANDOM, (drawn,))
        return builder.op("Clip", builder.slice(RANDOM, start, drawn), *_OPEN_INTERVAL)

    source = LOGITS
    if traced := spec.action_rule.traced:
        source = traced.add_action(builder, LOGITS, draw(traced.noise_size()) if sample else None)
    for head in heads:
        logits = builder.slice(source, head.start, head.stop) if len(heads) > 1 else source
        flat = add_raw_action(builder, logits, head, spec.action_rule, draw if sample else None)
        scaled = add_scaling(builder, flat, head, spec.action_rule)
        for name, value in (("action", scaled), ("raw_action", flat)):
            dtype, shape = action_dtype(head), head.leaf.shape
            shaped = builder.reshape(builder.cast(value, dtype), [-1, *shape])
            builder.output(leaf_name(name, head.path), shaped, shape, dtype)
    graph = builder.graph()
    # Actions come first, for the programs that take outputs by position.
    return graph.pruned(sorted(graph.outputs, key=results.__contains__))


def _add_inputs(builder: GraphBuilder, name: str, space: Space, dtypes: list[str], vector_dtype: str) -> str:
    """One input for each leaf that holds anything, joined into the raw vector."""
    parts = []
    for (path, leaf), dtype in zip(leaves(space), dtypes, strict=True):
        if leaf.size:
            value = builder.input(leaf_name(name, path), leaf.shape, dtype)
            parts.append(builder.reshape(builder.cast(value, vector_dtype), [-1, leaf.size]))
    return builder.concat(parts)
