"""Create onnxruntime sessions. Every session in rayvive is made here."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from typing import Any

import numpy as np

from rayvive.graph.model import Array, Graph

MAX_STEP_BYTES = 2**30
_FATAL_MESSAGES_ONLY = 4
_EMBEDDED_BYTES = 4096


def large_arrays(graph: Graph) -> dict[str, Array]:
    """Return the arrays to supply directly: inside a model's bytes they would be copied thrice."""
    read = {name for node in graph.nodes for name in node.inputs}
    return {
        name: array
        for name, array in (*graph.weights.items(), *graph.constants.items())
        if name in read and array.nbytes > _EMBEDDED_BYTES and array.dtype.kind == "f"
    }


def make_session(
    model: bytes,
    *,
    threads: int = 1,
    optimizes: bool = True,
    is_capped: bool = False,
    runs_often: bool = True,
    supplied: Mapping[str, Array] | None = None,
) -> Any:
    """Return a silent `InferenceSession` on the CPU. onnxruntime's own exceptions pass through.

    Args:
        model: The bytes of an ONNX file.
        threads: One by default, so that latency does not depend on the machine's cores.
        optimizes: Whether onnxruntime may rewrite the graph.
        is_capped: Whether a call fails instead of taking more than `MAX_STEP_BYTES`.
        runs_often: Whether it pays to repack the weights, which copies them.
        supplied: Arrays that the model declares and leaves out.
    """
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.inter_op_num_threads = threads, 1
    options.log_severity_level = _FATAL_MESSAGES_ONLY
    if not optimizes:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    if not runs_often:
        options.add_session_config_entry("session.disable_prepacking", "1")
    if is_capped:
        _register_capped_memory()
        options.add_session_config_entry("session.use_env_allocators", "1")
        options.add_session_config_entry("session.use_device_allocator_for_initializers", "1")
    arrays = [np.ascontiguousarray(array) for array in (supplied or {}).values()]
    values = [onnxruntime.OrtValue.ortvalue_from_numpy(array) for array in arrays]
    if supplied:
        options.add_external_initializers(list(supplied), values)
    disabled = {"ConstantFolding"} if is_capped else set()  # it ignores the cap
    session = onnxruntime.InferenceSession(
        model, options, ["CPUExecutionProvider"], disabled_optimizers=disabled
    )
    session.borrowed_arrays = values  # they must live as long as the session
    return session


@functools.cache
def _register_capped_memory() -> None:
    """Register an allocator with a memory limit, for the sessions that opt in to it."""
    import onnxruntime

    kind, place = onnxruntime.OrtAllocatorType.ORT_ARENA_ALLOCATOR, onnxruntime.OrtMemType.DEFAULT
    arena = onnxruntime.OrtArenaCfg({"max_mem": MAX_STEP_BYTES})
    onnxruntime.create_and_register_allocator(onnxruntime.OrtMemoryInfo("Cpu", kind, 0, place), arena)
