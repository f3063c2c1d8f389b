"""One step of an LSTM, in each layout that RLlib saved."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from rayvive.networks import activations
from rayvive.networks.activations import Activation
from rayvive.networks.context import Context
from rayvive.networks.layers import Tensor

_SIGMOID = activations.TENSORFLOW["sigmoid"]


class CellStep(NamedTuple):
    output: Tensor
    next_state: tuple[str, ...]


def keras_lstm(context: Context, x: Tensor, name: str, size: int, gate: Activation = _SIGMOID) -> CellStep:
    """State (h, c)."""
    take, affine = context.weights.take, context.layers.affine
    kernel = take(f"{name}/kernel", (x.size, 4 * size))
    recurrent = take(f"{name}/recurrent_kernel", (size, 4 * size))
    from_input = affine(x, kernel, take(f"{name}/bias", (4 * size,)), 4 * size)
    h, c = _states(context, size)
    h, c = _advance(context, affine(h, recurrent, from_input.name, 4 * size), c, "ifgo", gate)
    return CellStep(h, (h.name, c.name))


def torch_lstm(context: Context, x: Tensor, name: str, size: int) -> CellStep:
    """State (h, c)."""
    take, affine = context.weights.take, context.layers.affine
    kernel = take(f"{name}.weight_ih_l0", (4 * size, x.size))
    recurrent = take(f"{name}.weight_hh_l0", (4 * size, size))
    bias = context.builder.op("Add", *(take(f"{name}.bias_{part}_l0", (4 * size,)) for part in ("ih", "hh")))
    h, c = _states(context, size)
    sums = affine(h, recurrent, affine(x, kernel, bias, 4 * size).name, 4 * size)
    h, c = _advance(context, sums, c, "ifgo", _SIGMOID)
    return CellStep(h, (h.name, c.name))


def v1_lstm(context: Context, x: Tensor, name: str, size: int) -> CellStep:
    """TensorFlow 1's `LSTMCell`: state (c, h), one kernel, and a forget bias of 1 that is not saved."""
    take = context.weights.take
    kernel, saved_bias = take(f"{name}/kernel", (x.size + size, 4 * size)), take(f"{name}/bias", (4 * size,))
    c, h = _states(context, size)
    bias = context.builder.op("Add", saved_bias, np.repeat(np.array([0, 0, 1, 0], np.float32), size))
    sums = context.layers.affine(context.layers.concat([x, h]), kernel, bias, 4 * size)
    h, c = _advance(context, sums, c, "igfo", _SIGMOID)
    return CellStep(h, (c.name, h.name))


def _states(context: Context, size: int) -> tuple[Tensor, Tensor]:
    context.weights.require_room(size * size, f"an LSTM of {size} units")
    first, second = (Tensor(context.builder.state(np.zeros(size, np.float32)), (size,)) for _ in range(2))
    return first, second


def _advance(
    context: Context, sums: Tensor, c: Tensor, order: str, gate: Activation
) -> tuple[Tensor, Tensor]:
    """`order` spells the input gate, forget gate, candidate (g) and output gate as the weights hold them."""
    builder, size = context.builder, c.size
    gates = dict(zip(order, builder.split(gate(builder, sums.name), [size] * 4), strict=True))
    start = order.index("g") * size
    candidate = builder.op("Tanh", builder.slice(sums.name, start, start + size))
    cell = builder.op("Add", builder.op("Mul", gates["f"], c.name), builder.op("Mul", gates["i"], candidate))
    return Tensor(builder.op("Mul", gates["o"], builder.op("Tanh", cell)), c.shape), Tensor(cell, c.shape)
