"""An operator that runs an LSTM over whole sequences, with sigmoid or hard-sigmoid gates."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rayvive.torch_graph.registry import operator

SEQUENCE_LSTM = "rayvive.SequenceLSTM"
# Up to this many numbers in a batch of states, calls take the time and not arithmetic.
_LARGEST_FOR_NUMPY = 1024


@operator(SEQUENCE_LSTM)
def sequence_lstm(
    x: Tensor, h: Tensor, c: Tensor, w: Tensor, r: Tensor, bias: Tensor, *, hard_gates: Sequence[float] = ()
) -> tuple[Tensor, ...]:
    """`x` and the first result have the rows of each sequence together. The weights are in torch's layout.

    `hard_gates` are the slope and offset of a hard sigmoid, where that takes the sigmoid's place.
    """
    if hard_gates:
        return _HardGatedLSTM.apply(x, h, c, w, r, bias, *hard_gates)  # type: ignore[no-untyped-call,no-any-return]
    sequences = torch.unflatten(x, 0, (len(h), -1))
    weights = [w.contiguous(), r.contiguous(), bias.contiguous(), torch.zeros_like(bias)]
    state = [h[None].contiguous(), c[None].contiguous()]
    y, h, c = torch.lstm(sequences, state, weights, True, 1, 0.0, torch.is_grad_enabled(), False, True)
    return y.flatten(0, 1), h[0], c[0]


@functools.lru_cache(maxsize=16)
def _gate_lines(slope: float, offset: float, size: int, dtype: torch.dtype, device: torch.device) -> Tensor:
    """A column of slopes and one of offsets, which leave the candidate's rows as they are."""
    lines = [[slope, slope, 1, slope], [offset, offset, 0, offset]]
    return torch.tensor(lines, dtype=dtype, device=device).repeat_interleave(size, 1)[..., None]


def _library_for(state: Tensor) -> tuple[Any, Callable[[Tensor], Any]]:
    """The library that runs the steps, and how to view a tensor in it. NumPy's calls are the cheaper."""
    if state.device.type == "cpu" and state.numel() <= _LARGEST_FOR_NUMPY:
        return np, lambda tensor: tensor.numpy(force=True)
    return torch, lambda tensor: tensor


class _HardGatedLSTM(torch.autograd.Function):
    """The backward pass is written out, since autograd would make about 50 calls for each step.

    Arrays are [time, gate, unit, sequence], so that each gate of a step is contiguous.
    """

    @staticmethod
    def forward(
        ctx: Any,
        x: Tensor,
        h: Tensor,
        c: Tensor,
        w: Tensor,
        r: Tensor,
        bias: Tensor,
        slope: float,
        offset: float,
    ) -> tuple[Tensor, ...]:
        (batch, size), steps = h.shape, len(x) // len(h)
        # With these in the weights, a gate is only a clamp.
        slopes, offsets = _gate_lines(slope, offset, size, x.dtype, x.device)
        inputs = x.reshape(batch, steps, -1).permute(1, 2, 0)
        sums = torch.baddbmm(bias[:, None] * slopes + offsets, (w * slopes).expand(steps, -1, -1), inputs)
        states = x.new_empty(4, steps + 1, size, batch)
        states[0, 0], states[1, 0] = h.T, c.T
        xp, view = _library_for(h)
        weights, (hs, cs, candidates, squashed) = view(r * slopes), view(states)
        zero, one = view(x.new_zeros(())), view(x.new_ones(()))
        for t, (z, gates) in enumerate(zip(view(sums), view(sums.view(steps, 4, size, batch)), strict=True)):
            z += weights @ hs[t]
            candidate = xp.tanh(gates[2], out=candidates[t])
            xp.minimum(xp.maximum(z, zero, out=z), one, out=z)
            xp.tanh(xp.add(gates[1] * cs[t], gates[0] * candidate, out=cs[t + 1]), out=squashed[t])
            xp.multiply(gates[3], squashed[t], out=hs[t + 1])
        ctx.save_for_backward(x, w, r, sums.view(steps, 4, size, batch), states)
        ctx.slope = slope
        y = states[0, 1:].permute(2, 0, 1).flatten(0, 1)
        return y.clone(), states[0, -1].T.clone(), states[1, -1].T.clone()

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, dy: Tensor, dh: Tensor, dc: Tensor) -> tuple[Tensor | None, ...]:
        x, w, r, gates, states = ctx.saved_tensors
        (steps, _, size, batch), (hs, cs, candidates, squashed) = gates.shape, states[:, :-1]
        # Each sum's own factor, for all steps at once. The loop multiplies in what comes from later steps.
        dz = torch.addcmul(gates, gates, gates, value=-1).sign_().mul_(ctx.slope)  # 0 where a gate is clamped
        dz[:, 2] = 1 - candidates * candidates
        dz *= torch.stack([candidates, cs, gates[:, 0], squashed], 1)
        flat, through_h = dz.flatten(1, 2), gates[:, 3] * (1 - squashed * squashed)
        dy = dy.reshape(batch, steps, size).permute(1, 2, 0).contiguous()
        last = torch.stack([dh.T, dc.T])
        _, view = _library_for(dh)
        weights, (d_h, d_c) = view(r.T.contiguous()), view(last)
        rows = zip(*map(view, (dy, through_h, gates[:, 1], dz[:, :3], dz[:, 3], flat)), strict=True)
        for d_output, to_c, kept, of_c, of_h, d_sums in reversed(list(rows)):
            d_h += d_output
            d_c += d_h * to_c
            of_c *= d_c
            of_h *= d_h
            d_c *= kept
            d_h = weights @ d_sums
        by_row = flat.permute(2, 0, 1).flatten(0, 1)
        d_r = by_row.T @ hs.permute(2, 0, 1).flatten(0, 1)
        return by_row @ w, flat[0].T @ r, last[1].T, by_row.T @ x, d_r, by_row.sum(0), None, None
