"""Replays a function of many small kernels as one CUDA graph, since launching them takes most of its time."""

from __future__ import annotations

import functools
import threading
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

Function = Callable[..., tuple[Tensor, ...]]

# A recording takes as long as several calls, and keeps its memory. Minibatches repeat their shapes, and
# whole batches seldom do.
_CALLS_BEFORE_RECORDING = 3
_MOST_RECORDINGS = 16
# With more numbers in its arguments, a function's kernels outlast their launches.
_MOST_NUMBERS = 2**23
_lock = threading.Lock()


def replayed(function: Function, *tensors: Tensor) -> tuple[Tensor, ...]:
    """Return `function(*tensors)`, with no autograd. It must read nothing else, and change none of them."""
    device = tensors[0].device
    if (
        device.type != "cuda"
        or sum(map(Tensor.numel, tensors)) > _MOST_NUMBERS
        or torch.cuda.is_current_stream_capturing()
        or torch.compiler.is_compiling()
        or torch.is_inference_mode_enabled()
        or torch.is_autocast_enabled("cuda")
    ):
        return function(*tensors)
    with _lock, torch.cuda.device(device):
        layout = tuple((tensor.shape, tensor.dtype) for tensor in tensors)
        return _replay_for(function, layout, torch.cuda.current_stream())(tensors)


class _Replay:
    def __init__(self, function: Function, *key: Any) -> None:
        self._function, self._calls = function, 0
        self._graph: torch.cuda.CUDAGraph | None = None

    def __call__(self, tensors: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
        self._calls += 1
        if self._calls <= _CALLS_BEFORE_RECORDING:
            return self._function(*tensors)
        if self._graph is None:
            self._inputs, graph = [tensor.detach().clone() for tensor in tensors], torch.cuda.CUDAGraph()
            with torch.cuda.graph(
                graph, stream=_side_stream(tensors[0].device), capture_error_mode="thread_local"
            ):
                self._outputs = self._function(*self._inputs)
            self._graph = graph
        for recorded, tensor in zip(self._inputs, tensors, strict=True):
            recorded.copy_(tensor)
        self._graph.replay()
        return tuple(output.clone() for output in self._outputs)


_replay_for = functools.lru_cache(_MOST_RECORDINGS)(_Replay)
# torch's default stream for recording belongs to the device that first asked for it.
_side_stream = functools.cache(torch.cuda.Stream)
