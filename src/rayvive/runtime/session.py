"""Running a graph on onnxruntime."""

from __future__ import annotations

from collections.abc import Callable, Mapping

import numpy as np

from rayvive.errors import RayviveError
from rayvive.graph.model import Array, Graph, Port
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
        self._output_names = list(graph.outputs)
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
            return dict(zip(self.outputs, self.onnxruntime.run(self._output_names, feeds), strict=True))
        except Exception as error:
            raise run_failure(error) from error


class BoundBuffers:
    """Fixed arrays for one row of each input and output."""

    def __init__(self, session: Session) -> None:
        self.binding = session.onnxruntime.io_binding()
        self.inputs = _bound(session.inputs, self.binding.bind_input)
        self.outputs = _bound(session.outputs, self.binding.bind_output)


def _bound(ports: Mapping[str, Port], bind: Callable[..., None]) -> dict[str, Array]:
    rows = {name: np.zeros(port.shape, port.dtype) for name, port in ports.items()}
    for name, row in rows.items():
        bind(name, "cpu", 0, row.dtype.type, (1, *row.shape), row.__array_interface__["data"][0])
    return rows
