"""Faster kernels for large layers on a CPU, in the same float32.

On an AMD processor, the MKL behind torch takes twice as long as oneDNN for a matrix product, and ten times as
long as NumPy for tanh.
"""

from __future__ import annotations

from typing import Any

import numpy as np
import torch
from torch import Tensor

# Below these sizes, a call costs more than its kernel saves. Autograd's calls back into Python cost the most.
_FEWEST_FOR_TANH = 2**14
_FEWEST_FOR_AFFINE = 2**22
FEWEST_FOR_PRODUCT = 3 * 2**19
_HAS_ONEDNN = torch.backends.cpu.get_cpu_capability() == "AVX512" and hasattr(
    torch.ops.mkldnn, "_linear_pointwise"
)


def tanh(x: Tensor) -> Tensor:
    if _are_plain(x) and x.numel() >= _FEWEST_FOR_TANH:
        return _Tanh.apply(x)  # type: ignore[no-untyped-call,no-any-return]
    return x.tanh()


def affine(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """Return `x @ weight + bias`, for two matrices."""
    if _suits_onednn(_FEWEST_FOR_AFFINE, x, weight, bias) and bias.shape == weight.shape[1:]:
        return _Affine.apply(x, weight, bias)  # type: ignore[no-untyped-call,no-any-return]
    return torch.addmm(bias, x, weight)


def product(a: Tensor, b: Tensor) -> Tensor:
    """Return `a @ b`, for two matrices."""
    if torch.is_grad_enabled() or not _suits_onednn(FEWEST_FOR_PRODUCT, a, b):
        return a @ b
    return torch.ops.mkldnn._linear_pointwise.default(a, b.T, None, "none", [], "")  # type: ignore[no-any-return]


def _suits_onednn(fewest: int, a: Tensor, b: Tensor, *others: Tensor) -> bool:
    if not _HAS_ONEDNN or torch.jit.is_tracing() or len(a) * b.numel() < fewest:  # type: ignore[attr-defined,no-untyped-call]
        return False
    return bool(torch.backends.mkldnn.enabled) and _are_plain(a, b, *others)


def _are_plain(*tensors: Tensor) -> bool:
    """TorchScript, `torch.compile` and `torch.func` must see torch's own operators."""
    if torch.jit.is_tracing() or torch.compiler.is_compiling():  # type: ignore[attr-defined,no-untyped-call]
        return False
    return all(x.is_cpu and x.dtype == torch.float32 and torch.func.debug_unwrap(x) is x for x in tensors)


class _Tanh(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor) -> Tensor:
        y = torch.from_numpy(np.tanh(x.numpy(force=True)))
        ctx.save_for_backward(y)
        return y

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> Any:
        return torch.ops.aten.tanh_backward.default(dy, *ctx.saved_tensors)


class _Affine(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        ctx.save_for_backward(x, weight)
        return product(x, weight).add_(bias)

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> tuple[Tensor | None, ...]:
        x, weight = ctx.saved_tensors
        return product(dy, weight.T) if ctx.needs_input_grad[0] else None, product(x.T, dy), dy.sum(0)
