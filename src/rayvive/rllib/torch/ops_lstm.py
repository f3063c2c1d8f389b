"""An operator that runs an LSTM over whole sequences, with sigmoid or hard-sigmoid gates."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rayvive.rllib.torch.registry import operator

SEQUENCE_LSTM = "rayvive.SequenceLSTM"
# The most numbers in a batch of states for which calls, and not arithmetic, take the time.
_LARGEST_FOR_NUMPY = 1024


@operator(SEQUENCE_LSTM)
def sequence_lstm(
    x: Tensor, h: Tensor, c: Tensor, w: Tensor, r: Tensor, bias: Tensor, *, hard_gates: Sequence[float] = ()
) -> tuple[Tensor, ...]:
    """`x` and the first result have the rows of each sequence together. The weights are in torch's layout.

    `hard_gates` are the slope and offset of a hard sigmoid, where that takes the sigmoid's place.
    """
    sequences = torch.unflatten(x, 0, (len(h), -1))
    if hard_gates:
        # With these in the weights, a gate is only a clamp.
        slope, offset = (_per_gate(x, h.shape[1], *pair) for pair in zip(hard_gates, (1, 0), strict=True))
        sums = torch.nn.functional.linear(
            sequences.transpose(0, 1), w * slope[:, None], bias * slope + offset
        )
        y, c = _ClampedLSTM.apply(sums, h, c, r * slope[:, None])  # type: ignore[no-untyped-call]
        return y.transpose(0, 1).flatten(0, 1), y[-1], c
    weights = [w.contiguous(), r.contiguous(), bias.contiguous(), torch.zeros_like(bias)]
    state = [h[None].contiguous(), c[None].contiguous()]
    y, h, c = torch.lstm(sequences, state, weights, True, 1, 0.0, torch.is_grad_enabled(), False, True)
    return y.flatten(0, 1), h[0], c[0]


def _per_gate(like: Tensor, size: int, for_gates: float, for_candidate: float) -> Tensor:
    return like.new_tensor([for_gates, for_gates, for_candidate, for_gates]).repeat_interleave(size)


def _for_loop(like: Tensor) -> tuple[Any, Callable[[Tensor], Any]]:
    """The library that runs a loop's steps, and how to view a tensor in it. NumPy's calls cost a third."""
    if like.device.type == "cpu" and like.numel() <= _LARGEST_FOR_NUMPY:
        return np, lambda tensor: tensor.detach().numpy()
    return torch, lambda tensor: tensor


class _ClampedLSTM(torch.autograd.Function):
    """An LSTM whose gates clamp to [0, 1]. Time comes first.

    A small layer costs what its calls cost, and autograd would make about 50 of them for each step.
    """

    @staticmethod
    def forward(ctx: Any, sums: Tensor, h: Tensor, c: Tensor, r: Tensor) -> tuple[Tensor, Tensor]:
        size, gates = h.shape[1], sums.clone(memory_format=torch.contiguous_format)
        hs, cs, squashed = h.new_empty(3, len(sums) + 1, *h.shape)
        hs[0], cs[0] = h, c
        xp, view = _for_loop(h)
        low, high = view(_per_gate(h, size, 0, -torch.inf)), view(_per_gate(h, size, 1, torch.inf))
        r_t, last_h, last_c = view(r.T.contiguous()), view(hs[0]), view(cs[0])
        steps = map(view, (gates, *gates.chunk(4, 2), hs[1:], cs[1:], squashed[1:]))
        for z, admit, keep, candidate, emit, new_h, new_c, tanh_c in zip(*steps, strict=True):
            z += last_h @ r_t
            xp.minimum(xp.maximum(z, low, out=z), high, out=z)
            last_c = xp.add(keep * last_c, admit * xp.tanh(candidate, out=candidate), out=new_c)
            last_h = xp.multiply(emit, xp.tanh(last_c, out=tanh_c), out=new_h)
        ctx.save_for_backward(gates, hs, cs, squashed[1:], r)
        return hs[1:].clone(), cs[-1].clone()

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, dy: Tensor, dc: Tensor) -> tuple[Tensor, ...]:
        gates, hs, cs, squashed, r = ctx.saved_tensors
        admit, keep, candidate, emit = gates.chunk(4, 2)
        # Each sum's own factor, for all steps at once. The loop multiplies in what comes from later steps.
        dz = torch.stack([candidate, cs[:-1], admit, squashed], 2)
        slopes = (gates - gates * gates).sign_().view_as(dz)  # 0 where a gate is clamped, and else 1
        slopes[:, :, 2] = 1 - candidate * candidate
        dz *= slopes
        flat, through_h, dc = dz.flatten(2), emit * (1 - squashed * squashed), dc.clone()
        _, view = _for_loop(dc)
        later, weights, carried, spread = map(view, (torch.zeros_like(flat[0]), r, dc, dc[:, None]))
        steps = map(view, (dy, through_h, keep, dz[:, :, :3], dz[:, :, 3], flat))
        for d_output, to_c, kept, of_c, of_h, row in reversed(list(zip(*steps, strict=True))):
            dh = later @ weights + d_output
            carried += dh * to_c
            of_c *= spread
            of_h *= dh
            carried *= kept
            later = row
        return flat, flat[0] @ r, dc, flat.flatten(0, 1).T @ hs[:-1].flatten(0, 1)
