"""Playing a recording through an exported file, in each runtime that takes one."""

import sys
import warnings

import numpy as np

from rayvive.real_ray.verify import relative_error


def onnxruntime(path, graph):
    import onnxruntime

    session = onnxruntime.InferenceSession(path)
    return lambda feeds: session.run(list(graph.outputs), feeds)


def openvino(path, graph):
    sys.modules.setdefault("openvino_telemetry", None)  # importing OpenVINO would report its use
    import openvino

    settings = {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": 1}
    model = openvino.Core().compile_model(path, "CPU", settings)
    return lambda feeds: [results[name] for results in [model(feeds)] for name in graph.outputs]


def tract(path, graph):
    import tract

    model = tract.onnx().load(path).into_model().into_runnable()
    return lambda feeds: [result.to_numpy() for result in model.run([feeds[name] for name in graph.inputs])]


def torch(path, graph):
    import torch

    with warnings.catch_warnings(action="ignore"):
        module = torch.jit.load(path)

    def run(feeds):
        results = module({name: torch.from_numpy(array) for name, array in feeds.items()})
        return [results[name].numpy() for name in graph.outputs]

    return run


def largest_error(runtime, path, graph, spec, recorded):
    """Over the actions, logits and values of one recording, with the state carried by the file."""
    run, errors = runtime(path, graph), []
    state = {f"state_in_{index}": row[None] for index, row in enumerate(spec.graph.initial_state)}
    scaled = "env_action" if any(name.startswith("env_action") for name in recorded) else "action"
    for t in range(len(recorded["prev_reward"])):
        feeds = {
            name: np.array(recorded[name][t], port.dtype).reshape(1, *port.shape)
            for name, port in graph.inputs.items()
            if name not in state
        }
        results = dict(zip(graph.outputs, run(feeds | state), strict=True))
        state = {name: results[name.replace("_in_", "_out_")] for name in state}
        for name, result in results.items():
            if name.startswith("action") or (name in ("logits", "value") and name in recorded):
                errors.append(relative_error(result, recorded[name.replace("action", scaled, 1)][t]))
    return max(errors)
