"""An operator that runs an LSTM over whole sequences, with sigmoid or hard-sigmoid gates."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rayvive.torch_graph.cpu_kernels import FEWEST_FOR_PRODUCT, product
from rayvive.torch_graph.registry import operator

SEQUENCE_LSTM = "rayvive.SequenceLSTM"
TAKE_ROWS = "rayvive.TakeRows"
# NumPy's calls are cheaper than torch's, so it runs the steps where it can.
_NUMPY_DTYPES = (torch.float32, torch.float64)


@operator(TAKE_ROWS)
def take_rows(weight: Tensor, rows: Tensor) -> Tensor:
    """Puts gates in torch's order. `Gather` would first look for negative indices."""
    return weight.index_select(0, rows)


@operator(SEQUENCE_LSTM)
def sequence_lstm(
    x: Tensor, h: Tensor, c: Tensor, w: Tensor, r: Tensor, bias: Tensor, *, hard_gates: Sequence[float] = ()
) -> tuple[Tensor, ...]:
    """`x` and the first result have the rows of each sequence together. The weights are in torch's layout.

    `hard_gates` are the slope and offset of a hard sigmoid, where that takes the sigmoid's place.
    """
    if hard_gates:
        lines = _gate_lines(*hard_gates, h.shape[1], x.dtype, x.device)
        return _HardGatedLSTM.apply(x, h, c, w, r, bias, lines)  # type: ignore[no-untyped-call,no-any-return]
    sequences = torch.unflatten(x, 0, (len(h), -1))
    weights = [w.contiguous(), r.contiguous(), bias.contiguous(), torch.zeros_like(bias)]
    state = [h[None].contiguous(), c[None].contiguous()]
    y, h, c = torch.lstm(sequences, state, weights, True, 1, 0.0, torch.is_grad_enabled(), False, True)
    return y.flatten(0, 1), h[0], c[0]


@functools.lru_cache(maxsize=16)
@torch.inference_mode(False)
def _gate_lines(slope: float, offset: float, size: int, dtype: torch.dtype, device: torch.device) -> Tensor:
    """Columns of slopes, offsets and lower bounds, which leave the candidate's rows as they are."""
    lines = [[slope, slope, 1, slope], [offset, offset, 0, offset], [0, 0, -1, 0]]
    return torch.tensor(lines, dtype=dtype, device=device).repeat_interleave(size, 1)[..., None]


class _HardGatedLSTM(torch.autograd.Function):
    """The backward pass is written out, since autograd would make about 50 calls for each step."""

    @staticmethod
    def forward(ctx: Any, *arguments: Tensor) -> tuple[Tensor, ...]:
        *_, w, r, _, lines = arguments
        y, h, c, *kept = _forward(*arguments)
        ctx.save_for_backward(w, r, lines, *kept)
        return y, h, c

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        return *_backward(*gradients, *ctx.saved_tensors), None


def _on_arrays(function: Callable[..., tuple[Any, ...]]) -> Callable[..., tuple[Tensor, ...]]:
    """Hand a function the library that runs it, and then its tensors as that library's arrays."""

    def on_tensors(*tensors: Tensor) -> tuple[Tensor, ...]:
        if not (tensors[0].is_cpu and tensors[0].dtype in _NUMPY_DTYPES):
            return function(torch, *tensors)
        return tuple(map(torch.from_numpy, function(np, *(tensor.numpy(force=True) for tensor in tensors))))

    return on_tensors


def _product(a: Any, b: Any) -> Any:
    if isinstance(a, Tensor):
        return a @ b
    if len(a) * b.size < FEWEST_FOR_PRODUCT:
        return a.dot(b)
    return product(torch.from_numpy(a), torch.from_numpy(b)).numpy()


def _transposed(matrix: Any) -> Any:
    """A contiguous copy."""
    return (
        matrix.T.clone(memory_format=torch.contiguous_format)
        if isinstance(matrix, Tensor)
        else matrix.T.copy()
    )


def _swapped(rows: Any, count: int) -> Any:
    """From rows in `count` runs, to runs of `count` rows."""
    return rows.reshape(count, -1, rows.shape[-1]).swapaxes(0, 1).reshape(rows.shape)


@_on_arrays
def _forward(xp: Any, x: Any, h: Any, c: Any, w: Any, r: Any, bias: Any, lines: Any) -> tuple[Any, ...]:
    """`cells` is [time, 6, unit, sequence]: the cell's state, the four gates, and tanh of the next state."""
    (batch, size), steps, (slopes, offsets, lows) = h.shape, len(x) // len(h), lines
    empty = x.new_empty if xp is torch else functools.partial(np.empty, dtype=x.dtype)
    cells, hs = empty((steps + 1, 6, size, batch)), empty((steps + 1, size, batch))
    sums = cells.reshape(steps + 1, -1, batch)[:-1, size : 5 * size]
    # With the line in the weights, a gate is only a clamp.
    x, r = _swapped(x, batch), r * slopes
    from_x = _product(w * slopes, x.T)
    from_x += bias[:, None] * slopes + offsets
    sums[...] = from_x.reshape(-1, steps, batch).swapaxes(0, 1)
    hs[0], cells[0, 0] = h.T, c.T
    highs = xp.ones_like(sums[0])
    lows, now = lows * highs, cells[:-1]
    rows = zip(
        sums, now[:, :2], now[:, 2:4], now[:, 3], now[:, 4], now[:, 5], cells[1:, 0], hs[1:], strict=True
    )
    h = hs[0]
    for z, c_and_i, f_and_g, g, o, squashed, next_c, next_h in rows:
        z += _product(r, h)
        xp.tanh(g, out=g)
        xp.minimum(xp.maximum(z, lows, out=z), highs, out=z)
        terms = c_and_i * f_and_g
        xp.tanh(xp.add(terms[0], terms[1], out=next_c), out=squashed)
        h = xp.multiply(o, squashed, out=next_h)
    y = _transposed(hs[1:].reshape(-1, batch)).reshape(-1, size)
    return y, _transposed(h), _transposed(cells[-1, 0]), x, hs[:-1].swapaxes(1, 2).reshape(-1, size), now


@_on_arrays
def _backward(
    xp: Any, dy: Any, dh: Any, dc: Any, w: Any, r: Any, lines: Any, x: Any, hs: Any, cells: Any
) -> tuple[Any, ...]:
    (steps, _, size, batch), gates = cells.shape, cells[:, 1:5]
    c, i, f, g, o, squashed = cells.swapaxes(0, 1)
    # Each factor that is known for all steps at once: of the state, of the four sums, and from h to the next
    # state. The loop multiplies in what comes from later steps.
    factors = xp.empty_like(cells)
    xp.multiply((gates > 0) & (gates < 1), lines[0, 0, 0], out=factors[:, 1:5])
    factors[:, 0], factors[:, 3], factors[:, 5] = f, 1 - g * g, 1 - squashed * squashed
    for own, other in zip(factors.swapaxes(0, 1)[1:], (g, c, i, squashed, o), strict=True):
        own *= other
    sums = factors.reshape(steps, -1, batch)[:, size : 5 * size]
    d_outputs = _transposed(dy.reshape(batch, -1)).reshape(steps, size, batch)
    dh, dc, r = map(_transposed, (dh, dc, r))
    rows = zip(d_outputs, factors[:, 4:], factors[:, 5], factors[:, :4], factors[:, 0], sums, strict=True)
    for d_output, times_dh, through_h, times_dc, earlier_dc, d_sums in reversed(list(rows)):
        dh += d_output
        times_dh *= dh
        through_h += dc
        times_dc *= through_h
        dh, dc = _product(r, d_sums), earlier_dc
    by_unit = sums.swapaxes(0, 1).reshape(4 * size, -1)
    dx = _swapped(_product(by_unit.T, w), steps)
    return dx, dh.T, dc.T, _product(by_unit, x), _product(by_unit, hs), by_unit.sum(1)
