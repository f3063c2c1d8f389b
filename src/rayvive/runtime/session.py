"""Running a graph on onnxruntime."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from rayvive.errors import RayviveError
from rayvive.graph.model import Array, Graph
from rayvive.graph.onnx_io import to_onnx
from rayvive.graph.session import MAX_STEP_BYTES, large_arrays, make_session
from rayvive.runtime.optimize import optimized


def past_memory_limit() -> RayviveError:
    return RayviveError(
        f"One step of this network takes more than the limit of {MAX_STEP_BYTES >> 20:,} MiB."
    )


def run_failure(error: Exception) -> RayviveError:
    """onnxruntime's exceptions share no base class below `Exception`."""
    if "is smaller than requested bytes" in str(error):
        return past_memory_limit()
    return RayviveError(
        f"onnxruntime cannot run this policy's network: {error}\n"
        "Check the spaces that you passed; if the agent was converted, convert it again."
    )


class Session:
    """Runs an optimized copy of a graph.

    Args:
        graph: The graph.
        batch: The number of rows, or None for any.
        threads, is_capped: As for `make_session`.
    """

    def __init__(
        self, graph: Graph, batch: int | None = None, threads: int = 1, is_capped: bool = False
    ) -> None:
        self.inputs, self.outputs = graph.inputs, graph.outputs
        self._output_names = list(graph.outputs)
        try:
            graph = optimized(graph, batch)
            supplied = large_arrays(graph)
            model = to_onnx(graph, batch=batch, left_out=supplied)
            self.onnxruntime = make_session(model, threads=threads, is_capped=is_capped, supplied=supplied)
        except Exception as error:
            raise run_failure(error) from error

    def run(self, feeds: Mapping[str, Array]) -> dict[str, Array]:
        try:
            return dict(zip(self.outputs, self.onnxruntime.run(self._output_names, feeds), strict=True))
        except Exception as error:
            raise run_failure(error) from error


class BoundBuffers:
    """Fixed arrays for one row of each input and output. `given` are those that exist already."""

    def __init__(self, session: Session, given: Mapping[str, Array] | None = None) -> None:
        self._session = session
        self.binding = session.onnxruntime.io_binding()
        self.rows = dict(given or {})
        for ports, bind in (
            (session.inputs, self.binding.bind_input),
            (session.outputs, self.binding.bind_output),
        ):
            for name, port in ports.items():
                row = self.rows.setdefault(name, np.zeros(port.shape, port.dtype))
                bind(name, "cpu", 0, row.dtype.type, (1, *row.shape), row.__array_interface__["data"][0])

    def run(self) -> None:
        try:
            self._session.onnxruntime.run_with_iobinding(self.binding)
        except Exception as error:
            raise run_failure(error) from error
