"""Running a graph on onnxruntime."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from typing import Any

import numpy as np

from rayvive.errors import RayviveError
from rayvive.graph.model import Array, Graph
from rayvive.graph.onnx_io import to_onnx
from rayvive.runtime.optimize import tuned

MAX_STEP_BYTES = 2**30
PROVIDERS = ["CPUExecutionProvider"]
# Arrays above this size are handed over directly: inside the model's bytes they would be copied thrice.
_EMBEDDED_BYTES = 4096
_FATAL_MESSAGES_ONLY = 4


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


def session_options(threads: int = 1) -> Any:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.inter_op_num_threads = threads, 1
    options.log_severity_level = _FATAL_MESSAGES_ONLY
    return options


@functools.cache
def _register_capped_memory() -> None:
    """Only the sessions that ask for it draw on this."""
    import onnxruntime

    kind, place = onnxruntime.OrtAllocatorType.ORT_ARENA_ALLOCATOR, onnxruntime.OrtMemType.DEFAULT
    arena = onnxruntime.OrtArenaCfg({"max_mem": MAX_STEP_BYTES})
    onnxruntime.create_and_register_allocator(onnxruntime.OrtMemoryInfo("Cpu", kind, 0, place), arena)


class Session:
    """One thread by default, so that latency does not depend on the machine's cores.

    With `is_capped`, a call fails instead of taking more than `MAX_STEP_BYTES`.
    """

    def __init__(
        self, graph: Graph, batch: int | None = None, threads: int = 1, is_capped: bool = False
    ) -> None:
        import onnxruntime

        self.inputs, self.outputs = graph.inputs, graph.outputs
        self._output_names = list(graph.outputs)
        options = session_options(threads)
        try:
            if is_capped:
                _register_capped_memory()
                options.add_session_config_entry("session.use_env_allocators", "1")
                options.add_session_config_entry("session.use_device_allocator_for_initializers", "1")
            graph = tuned(graph, batch)
            # onnxruntime borrows these arrays, so they must live as long as the session.
            self._supplied = {
                name: onnxruntime.OrtValue.ortvalue_from_numpy(np.ascontiguousarray(array))
                for name, array in {**graph.weights, **graph.constants}.items()
                if array.nbytes > _EMBEDDED_BYTES and array.dtype.kind == "f"
            }
            if self._supplied:
                options.add_external_initializers(list(self._supplied), list(self._supplied.values()))
            self.onnxruntime = onnxruntime.InferenceSession(
                to_onnx(graph, batch=batch, left_out=self._supplied),
                options,
                PROVIDERS,
                disabled_optimizers={"ConstantFolding"} if is_capped else set(),  # it ignores the cap
            )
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
        self.binding = session.onnxruntime.io_binding()
        self.rows = dict(given or {})
        for ports, bind in (
            (session.inputs, self.binding.bind_input),
            (session.outputs, self.binding.bind_output),
        ):
            for name, port in ports.items():
                row = self.rows.setdefault(name, np.zeros(port.shape, port.dtype))
                bind(name, "cpu", 0, row.dtype.type, (1, *row.shape), row.__array_interface__["data"][0])
