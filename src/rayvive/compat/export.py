"""`export_model`: the bare network as ONNX, under the file and port names that RLlib's export had."""

from __future__ import annotations

import math
import os
from pathlib import Path

from rayvive.compat.network import Network, note
from rayvive.graph.builder import GraphBuilder
from rayvive.graph.model import LOGITS, OBS
from rayvive.graph.onnx_io import PRODUCER, to_onnx
from rayvive.graph.preprocessing import input_shape
from rayvive.outputs import signed, write_whole


class ExportFormat:
    CHECKPOINT, MODEL, ONNX, H5 = "checkpoint", "model", "onnx", "h5"


def export_network(network: Network, folder: str | os.PathLike[str], opset: int | None) -> None:
    spec, builder = network.spec, GraphBuilder(network.spec.graph.opset)
    is_torch = spec.origin.framework == "torch"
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
        builder.output("state_outs", builder.input("state_ins", (), "float64"), (), "float64")
    for name in [name for name in results if name != LOGITS and not (is_torch and name == "value")]:
        builder.output(name, results[name], spec.graph.outputs[name].shape)

    has_own_name = not is_torch and network.release.exports_saved_model_onnx
    path = Path(folder, "saved_model.onnx" if has_own_name else "model.onnx")
    write_whole(path, to_onnx(builder.graph()), replaces=signed(PRODUCER.encode()))
    if not opset:
        old_form = "a torch module" if is_torch else "a SavedModel"
        note(f"{path} is ONNX, where Ray wrote {old_form}. docs/old-scripts.md names its ports.")
