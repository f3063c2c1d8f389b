"""One file from raw observation to action, for other runtimes: ONNX or TorchScript."""

from __future__ import annotations

import json
import re
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path

from rayvive import spaces
from rayvive.errors import RayviveError, import_extra
from rayvive.graph.actions import action_dtype, action_heads, add_raw_action, add_scaling
from rayvive.graph.builder import GraphBuilder
from rayvive.graph.folding import drop_identities
from rayvive.graph.lowering import in_float32, in_opset
from rayvive.graph.model import LOGITS, OBS, PREV_ACTION, Arrays, Graph
from rayvive.graph.onnx_io import PRODUCER, write_onnx
from rayvive.graph.policy_spec import PolicySpec, with_dict_order
from rayvive.graph.preprocessing import add_network_input, raw_vector_dtype
from rayvive.graph.session import make_session
from rayvive.graph.simplify import simplified
from rayvive.outputs import PathLike, Replaces, signed, staged, user_path
from rayvive.runtime.export_check import RANDOM, Run, binary_inputs, check_against_graph, check_against_policy
from rayvive.runtime.manifest import EXPORT_SIGNATURE
from rayvive.spaces import Space, leaves
from rayvive.spaces.kinds import leaf_name

_OPEN_INTERVAL = (2.0**-25, 1 - 2.0**-24)
_TORCHSCRIPT_SIGNATURE = b"/extra/observation_space"  # in the archive's list of files


def export_policy(
    spec: PolicySpec,
    path: PathLike,
    sample: bool = False,
    *,
    opset: int | None = None,
    float32: bool = False,
    is_capped: bool = False,
) -> Graph:
    """Write a policy as one file, after running that file and comparing it with the policy.

    Args:
        spec: The policy.
        path: A name that ends in .onnx, or in .pt for TorchScript.
        sample: Sample actions from an input of random numbers, instead of taking the likeliest.
        opset: The ONNX opset, from 13 up. By default that of the network, 17.
        float32: Leave no float64 in the file.
        is_capped: Whether the policy runs under the memory limit.

    Returns:
        The graph that was written, which has the ports.

    Raises:
        RayviveError: The file would not act as the policy does. Nothing is written then.
    """
    path = user_path(path)
    if (suffix := path.suffix.lower()) not in (".onnx", ".pt"):
        raise RayviveError(f"{path}: give a file name that ends in .onnx, or in .pt for TorchScript.")
    if suffix == ".pt":
        if opset is not None:
            raise RayviveError(f"{path}: TorchScript has no opset. Leave out --opset, or write a .onnx file.")
        import_extra("torch", "torch", "A TorchScript export")
    spec = with_dict_order(spec)
    exported = exported_graph(spec, sample)
    graph = _lean(in_float32(exported) if float32 else exported, opset)
    facts = {
        "observation_space": spaces.to_json(spec.observation_space),
        "action_space": spaces.to_json(spec.action_space),
        "initial_state": [state.tolist() for state in spec.graph.initial_state],
        "origin": asdict(spec.origin),  # last, where `EXPORT_SIGNATURE` is looked for
    }
    metadata = {key: json.dumps(value) for key, value in facts.items()}
    signature = _TORCHSCRIPT_SIGNATURE if suffix == ".pt" else EXPORT_SIGNATURE
    remedies = {
        "Leave out --float32.": float32,
        "Try a lower --opset.": graph.opset > exported.opset,
        "Write a .onnx file.": suffix == ".pt",
    }
    advice = " ".join(text for text, applies in remedies.items() if applies)
    with staged(path, replaces=signed(signature)) as scratch, _refusing(path, advice):
        if suffix == ".pt":
            from rayvive.torch_graph.script import save_graph

            run = save_graph(graph, binary_inputs(graph, rows=3), scratch, metadata)
        else:
            run = _save_onnx(graph, scratch, metadata, is_capped)

        def run_in_own_types(inputs: Arrays) -> Arrays:
            return run({name: inputs[name].astype(port.dtype) for name, port in graph.inputs.items()})

        check_against_policy(run_in_own_types, exported, spec, is_capped)
    return graph


def write_checked(
    graph: Graph, path: PathLike, opset: int | None = None, replaces: Replaces | None = None
) -> None:
    """Write any graph as ONNX, after running that file and comparing it with the graph.

    Args:
        graph: The graph, whose ports are kept.
        path: The file.
        opset: As for `export_policy`.
        replaces: Which existing file may be replaced. By default, an ONNX file that rayvive wrote.
    """
    lean = _lean(graph, opset)
    with staged(path, replaces or signed(PRODUCER.encode())) as scratch, _refusing(path, ""):
        check_against_graph(_save_onnx(lean, scratch, {}), graph)


def _lean(graph: Graph, opset: int | None) -> Graph:
    """Without the casts and identities that change nothing, some of which narrow runtimes cannot take."""
    graph = simplified(graph)
    return drop_identities(graph if opset is None else in_opset(graph, opset)).pruned()


def _save_onnx(graph: Graph, path: Path, metadata: Mapping[str, str], is_capped: bool = False) -> Run:
    """Returns a function that runs the saved file."""
    with path.open("wb") as file:
        write_onnx(graph, file, metadata, node_names(graph))

    with _onnxruntime_errors():
        session = make_session(path.read_bytes(), is_capped=is_capped, runs_often=False)

    def run(inputs: Arrays) -> Arrays:
        with _onnxruntime_errors():
            return dict(zip(graph.outputs, session.run(list(graph.outputs), inputs), strict=True))

    return run


@contextmanager
def _onnxruntime_errors() -> Iterator[None]:
    try:
        yield
    except Exception as error:  # they share no other base
        raise RayviveError(f"onnxruntime cannot run it ({' '.join(str(error).split())[:300]})") from error


@contextmanager
def _refusing(path: PathLike, advice: str) -> Iterator[None]:
    try:
        yield
    except RayviveError as error:
        raise RayviveError(
            f"{path} was not written, because it would not act as the policy does: {error}. {advice}".strip()
        ) from error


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
    """Return preprocessing, filter, network and action rule as one graph, with a port for each leaf."""
    if sample:
        spec.action_rule.check_can_sample()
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
