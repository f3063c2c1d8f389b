"""`export_model`: the bare network, under the file and port names that RLlib's export had."""

from __future__ import annotations

import math
from pathlib import Path

from rayvive.compat.network import Network, note
from rayvive.errors import import_extra
from rayvive.graph.builder import GraphBuilder
from rayvive.graph.lowering import OLDEST_OPSET
from rayvive.graph.model import LOGITS, OBS, VALUE, Graph
from rayvive.graph.onnx_io import PRODUCER
from rayvive.graph.preprocessing import input_shape
from rayvive.graph.session import make_session
from rayvive.outputs import PathLike, signed, write_whole
from rayvive.runtime.export import write_checked
from rayvive.runtime.export_check import check_against_graph


class ExportFormat:
    CHECKPOINT, MODEL, ONNX, H5 = "checkpoint", "model", "onnx", "h5"


def export_network(network: Network, folder: PathLike, opset: int | None) -> None:
    """Write ONNX of `opset`, or without one what that Ray wrote by default, as far as we can."""
    is_torch = network.spec.origin.framework == "torch"
    if is_torch and not opset:
        import_extra("torch", "torch", "Writing model.pt")
        from rayvive.compat.torchscript import write_torchscript

        write_torchscript(network.spec.graph, path := Path(folder, "model.pt"))
        if not network.release.exports_torchscript:
            note(f"{path} is TorchScript, where Ray pickled the model. Open it with torch.jit.load.")
        return
    has_own_name = not is_torch and network.release.exports_saved_model_onnx
    path = Path(folder, "saved_model.onnx" if has_own_name else "model.onnx")
    graph = _with_old_ports(network, is_torch)
    opset = None if isinstance(opset, bool) else opset
    write_checked(graph, path, opset and max(opset, OLDEST_OPSET))
    if opset and opset < OLDEST_OPSET:
        _lower_opset(graph, path, opset)
    elif opset is None and not is_torch:
        note(f"{path} is ONNX, where Ray wrote a SavedModel. docs/old-scripts.md names its ports.")


def _with_old_ports(network: Network, is_torch: bool) -> Graph:
    spec, builder = network.spec, GraphBuilder(network.spec.graph.opset)
    scope = "" if is_torch or not network.saved else f"{network.saved.policy_id}/"
    shape = input_shape(spec.observation_space, spec.preprocessing)
    observations = builder.input(OBS if is_torch else f"{scope}obs:0", shape)
    inputs = {
        name: builder.input(name, port.shape) for name, port in spec.graph.inputs.items() if name != OBS
    }
    results = builder.inline(
        spec.graph, {**inputs, OBS: builder.reshape(observations, [-1, math.prod(shape)])}
    )
    logits_name = "output" if is_torch else f"{scope}model/fc_out/BiasAdd:0"
    builder.output(logits_name, results[LOGITS], spec.graph.outputs[LOGITS].shape)
    if is_torch and not spec.graph.initial_state:  # RLlib passed a dummy through, which callers must feed
        builder.output("state_outs", builder.input("state_ins", ()), ())
    for name in [name for name in results if name != LOGITS and not (is_torch and name == VALUE)]:
        builder.output(name, results[name], spec.graph.outputs[name].shape)
    return builder.graph()


def _lower_opset(graph: Graph, path: Path, opset: int) -> None:
    """RLlib's examples ask for 11, which is older than the runtime writes. ONNX can convert most networks."""
    import onnx

    try:
        content = onnx.version_converter.convert_version(onnx.load(path), opset).SerializeToString()
        session, names = make_session(content), list(graph.outputs)
        check_against_graph(lambda inputs: dict(zip(names, session.run(names, inputs), strict=True)), graph)
    except Exception:  # the converter and onnxruntime share no class of error
        note(f"{path} has opset {OLDEST_OPSET}: this network cannot be written in opset {opset}.")
    else:
        write_whole(path, content, replaces=signed(PRODUCER.encode()))
