"""Full float32 on NVIDIA GPUs, where cuDNN by default rounds its inputs to the 10 bits of TF32.

torch's switch for that is global, and each backward kernel reads it again. So TF32 is off only while a
graph's forward or backward pass runs, and is put back after each.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor

Run = Callable[[Mapping[str, Tensor]], dict[str, Tensor]]

DEVICES_WITH_TF32 = {"cuda"}
# The parent comes first. Most of the others inherit from it, and would stop doing so once they were set.
_SWITCHES: tuple[Any, ...] = (
    torch.backends.cudnn,
    torch.backends.cudnn.conv,  # type: ignore[attr-defined]
    torch.backends.cudnn.rnn,
    torch.backends.cuda.matmul,
)
_lock = threading.Lock()
_passes = 0
_changed: list[tuple[Any, str]] = []


def in_full_precision(run: Run, inputs: Mapping[str, Tensor], device: torch.device) -> dict[str, Tensor]:
    """Return `run(inputs)`, computed without TF32. So are its gradients with respect to `inputs`."""
    if device.type not in DEVICES_WITH_TF32:
        return run(inputs)
    if not (torch.is_grad_enabled() and any(tensor.requires_grad for tensor in inputs.values())):
        with _tf32_off():
            return run(inputs)
    names: list[str] = []

    def run_flat(*tensors: Tensor) -> tuple[Tensor, ...]:
        outputs = run(dict(zip(inputs, tensors, strict=True)))
        names.extend(outputs)
        return tuple(outputs.values())

    outputs = _WithoutTF32.apply(run_flat, *inputs.values())  # type: ignore[no-untyped-call]
    return dict(zip(names, outputs, strict=True))


@contextmanager
def _tf32_off() -> Iterator[None]:
    """Passes may overlap in several threads: the first turns TF32 off, and the last restores it."""
    global _passes
    with _lock:
        _passes += 1
        for switch in _SWITCHES:
            if switch.fp32_precision != "ieee":
                _changed.append((switch, switch.fp32_precision))
                switch.fp32_precision = "ieee"
    try:
        yield
    finally:
        with _lock:
            _passes -= 1
            while _changed and not _passes:
                switch, before = _changed.pop()
                switch.fp32_precision = before


class _WithoutTF32(torch.autograd.Function):
    """Records a function in an inner autograd graph, so that its whole backward pass is one call."""

    @staticmethod
    def forward(ctx: Any, run: Callable[..., tuple[Tensor, ...]], *inputs: Tensor) -> tuple[Tensor, ...]:
        leaves = [tensor.detach().requires_grad_(tensor.requires_grad) for tensor in inputs]
        with _tf32_off(), torch.enable_grad():
            outputs = run(*leaves)
        # Saved this way, the inner graph is freed together with the outer one.
        ctx.save_for_backward(*leaves, *outputs)
        ctx.set_materialize_grads(False)
        return tuple(output.detach() for output in outputs)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, *gradients: Tensor | None) -> tuple[Tensor | None, ...]:
        leaves, outputs = ctx.saved_tensors[: -len(gradients)], ctx.saved_tensors[-len(gradients) :]
        pairs = [
            (y, dy) for y, dy in zip(outputs, gradients, strict=True) if dy is not None and y.requires_grad
        ]
        wanted = [leaf for leaf in leaves if leaf.requires_grad]
        with _tf32_off():
            found = iter(
                torch.autograd.grad(
                    [y for y, _ in pairs],
                    wanted,
                    [dy for _, dy in pairs],
                    retain_graph=True,
                    allow_unused=True,
                )
            )
        return None, *(next(found) if leaf.requires_grad else None for leaf in leaves)
