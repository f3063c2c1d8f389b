"""One ONNX file from raw observation to action, for other runtimes."""

from __future__ import annotations

import json
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import asdict

from rayvive import spaces
from rayvive.errors import RayviveError
from rayvive.graph.actions import action_dtype, action_heads, add_raw_action, add_scaling
from rayvive.graph.builder import GraphBuilder
from rayvive.graph.model import LOGITS, OBS, PREV_ACTION, Graph
from rayvive.graph.onnx_io import write_onnx
from rayvive.graph.policy_spec import PolicySpec, with_dict_order
from rayvive.graph.preprocessing import add_network_input, raw_vector_dtype
from rayvive.outputs import PathLike, signed, staged, user_path
from rayvive.runtime.manifest import EXPORT_SIGNATURE
from rayvive.spaces import Space, leaves
from rayvive.spaces.kinds import leaf_name

RANDOM = "random"
_OPEN_INTERVAL = (2.0**-25, 1 - 2.0**-24)


def export_policy(spec: PolicySpec, path: PathLike, sample: bool = False) -> Graph:
    """Write the file, and return its graph so that its ports can be shown."""
    path = user_path(path)
    if path.suffix.lower() != ".onnx":
        raise RayviveError(f"{path}: an export is one ONNX file. Give a file name that ends in .onnx.")
    spec = with_dict_order(spec)
    if sample:
        spec.action_rule.check_can_sample()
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
