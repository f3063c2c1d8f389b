"""An operator that runs an LSTM over whole sequences, with sigmoid or hard-sigmoid gates."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from rayvive.rllib.torch.registry import operator

SEQUENCE_LSTM = "rayvive.SequenceLSTM"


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


class _ClampedLSTM(torch.autograd.Function):
    """Time comes first. Small layers cost what their calls cost: 12 a step here, and about 50 by autograd."""

    @staticmethod
    def forward(ctx: Any, sums: Tensor, h: Tensor, c: Tensor, r: Tensor) -> tuple[Tensor, Tensor]:
        size, gates, r_t = h.shape[1], sums.clone(memory_format=torch.contiguous_format), r.T
        low, high = _per_gate(h, size, 0, -torch.inf), _per_gate(h, size, 1, torch.inf)
        hs, cs, squashed = (h.new_empty(len(sums) + 1, *h.shape) for _ in range(3))
        hs[0], cs[0] = h, c
        steps = zip(gates, *gates.chunk(4, 2), hs[1:], cs[1:], squashed[1:], strict=True)
        for z, admit, keep, candidate, emit, new_h, new_c, tanh_c in steps:
            z.addmm_(h, r_t).clamp_(low, high)
            c = torch.mul(keep, c, out=new_c).addcmul_(admit, candidate.tanh_())
            h = torch.mul(emit, torch.tanh(c, out=tanh_c), out=new_h)
        ctx.save_for_backward(gates, hs, cs, squashed[1:], r)
        return hs[1:].clone(), c.clone()

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, dy: Tensor, dc: Tensor) -> tuple[Tensor, ...]:
        gates, hs, cs, squashed, r = ctx.saved_tensors
        admit, keep, candidate, emit = gates.chunk(4, 2)
        # Each sum's own factor, for all steps at once. The loop multiplies in what comes from later steps.
        dz = torch.stack([candidate, cs[:-1], admit, squashed], 2)
        slopes = ((gates > 0) & (gates < 1)).to(dz.dtype).view_as(dz)
        slopes[:, :, 2] = 1 - candidate * candidate
        dz *= slopes
        flat, through_h = dz.flatten(2), emit * (1 - squashed * squashed)
        later, dc = torch.zeros_like(flat[0]), dc.clone()
        spread = dc[:, None]
        steps = zip(dy, through_h, keep, dz[:, :, :3], dz[:, :, 3], flat, strict=True)
        for d_output, to_c, kept, of_c, of_h, row in reversed(list(steps)):
            dh = torch.addmm(d_output, later, r)
            dc.addcmul_(dh, to_c)
            of_c.mul_(spread)
            of_h.mul_(dh)
            dc.mul_(kept)
            later = row
        return flat, later @ r, dc, flat.flatten(0, 1).T @ hs[:-1].flatten(0, 1)
