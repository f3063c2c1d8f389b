"""Running a graph on onnxruntime."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from rayvive.errors import RayviveError
from rayvive.graph.model import Array, Graph
from rayvive.graph.onnx_io import to_onnx
from rayvive.runtime.tuning import tuned

# Arrays above this size are handed over directly: inside the model's bytes they would be copied thrice.
_EMBEDDED_BYTES = 4096
_FATAL_MESSAGES_ONLY = 4


def run_failure(error: Exception) -> RayviveError:
    """onnxruntime's exceptions share no base class below `Exception`."""
    return RayviveError(
        f"onnxruntime cannot run this policy's network: {error}\n"
        "Check the spaces that you passed; if the agent was converted, convert it again."
    )


class Session:
    """One thread for each call, so that results and latency do not depend on the machine's cores."""

    def __init__(self, graph: Graph, batch: int | None = None) -> None:
        import onnxruntime

        self.inputs, self.outputs = graph.inputs, graph.outputs
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = options.inter_op_num_threads = 1
        options.log_severity_level = _FATAL_MESSAGES_ONLY
        try:
            graph = tuned(graph, batch)
            # onnxruntime borrows these arrays, so they must live as long as the session.
            self._supplied = {
                name: onnxruntime.OrtValue.ortvalue_from_numpy(np.ascontiguousarray(array))
                for name, array in {**graph.weights, **graph.constants}.items()
                if array.nbytes > _EMBEDDED_BYTES and array.dtype.kind == "f"
            }
            if self._supplied:
                options.add_external_initializers(list(self._supplied), list(self._supplied.values()))
            model = to_onnx(graph, batch=batch, left_out=self._supplied)
            self.onnxruntime = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
        except Exception as error:
            raise run_failure(error) from error

    def run(self, feeds: Mapping[str, Array]) -> dict[str, Array]:
        try:
            return dict(zip(self.outputs, self.onnxruntime.run(None, feeds), strict=True))
        except Exception as error:
            raise run_failure(error) from error


class BoundBuffers:
    """Fixed arrays for one row of input and output. The outputs share `results`, so one copy keeps all."""

    def __init__(self, session: Session) -> None:
        self.binding = session.onnxruntime.io_binding()
        self.inputs: dict[str, Array] = {}
        for name, port in session.inputs.items():
            self.inputs[name] = row = np.zeros(port.shape, port.dtype)
            self.binding.bind_input(name, *_describe(row, port.shape))

        self.places: dict[str, slice] = {}
        end = 0
        for name, port in session.outputs.items():
            self.places[name] = slice(end, end := end + math.prod(port.shape))
        self.results = np.zeros(end, np.float32)
        for name, port in session.outputs.items():
            self.binding.bind_output(name, *_describe(self.results[self.places[name]], port.shape))


def _describe(row: Array, shape: tuple[int, ...]) -> tuple[Any, ...]:
    return "cpu", 0, row.dtype.type, (1, *shape), row.__array_interface__["data"][0]
