"""ONNX's recurrent layers, and one of our own that runs an LSTM over whole sequences."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Sequence

import torch
from torch import Tensor
from torch.nn import functional

from rayvive.torch_graph.operators.registry import OPERATORS, operator

SEQUENCE_LSTM = "rayvive.SequenceLSTM"

Activation = Callable[[Tensor], Tensor]
State = tuple[Tensor, ...]

_DEFAULT_ACTIVATIONS = {"RNN": ("Tanh",), "GRU": ("Sigmoid", "Tanh"), "LSTM": ("Sigmoid", "Tanh", "Tanh")}


@operator(SEQUENCE_LSTM)
def sequence_lstm(x: Tensor, h: Tensor, c: Tensor, w: Tensor, r: Tensor, bias: Tensor) -> State:
    """`x` and the first result have the rows of each sequence together. The weights are in torch's layout."""
    weights = [w.contiguous(), r.contiguous(), bias.contiguous(), torch.zeros_like(bias)]
    sequences, state = torch.unflatten(x, 0, (len(h), -1)), [h[None].contiguous(), c[None].contiguous()]
    y, h, c = torch.lstm(sequences, state, weights, True, 1, 0.0, torch.is_grad_enabled(), False, True)
    return y.flatten(0, 1), h[0], c[0]


def _rnn_cell(x: Tensor, state: State, r: Tensor, bias: Tensor, functions: Sequence[Activation]) -> State:
    return (functions[0](x + functional.linear(state[0], r, bias)),)


def _gru_cell(
    x: Tensor, state: State, r: Tensor, bias: Tensor, functions: Sequence[Activation], reset_after: bool
) -> State:
    (h,), (gate, squash), size = state, functions, 2 * r.shape[1]
    update, reset = gate(x[:, :size] + functional.linear(h, r[:size], bias[:size])).chunk(2, 1)
    recalled = functional.linear(h if reset_after else reset * h, r[size:], bias[size:])
    candidate = squash(x[:, size:] + (reset * recalled if reset_after else recalled))
    return (torch.lerp(candidate, h, update),)


def _lstm_cell(x: Tensor, state: State, r: Tensor, bias: Tensor, functions: Sequence[Activation]) -> State:
    (h, c), (gate, squash, squash_output), size = state, functions, r.shape[1]
    gates, candidate = torch.split(x + functional.linear(h, r, bias), [3 * size, size], 1)
    admit, emit, keep = gate(gates).chunk(3, 1)
    c = keep * c + admit * squash(candidate)
    return emit * squash_output(c), c


@functools.cache
def _activations(
    names: tuple[str, ...], alphas: tuple[float, ...], betas: tuple[float, ...]
) -> tuple[Activation, ...]:
    """Each function takes the next alpha and beta, if it has such a parameter."""
    remaining = {"alpha": list(alphas), "beta": list(betas)}
    known = {name.lower(): entry.function for name, entry in OPERATORS.items()}
    functions = []
    for name in names:
        if name.lower() not in known:
            raise NotImplementedError(f"the activation {name}")
        taken = inspect.signature(known[name.lower()]).parameters
        given = {key: values.pop(0) for key, values in remaining.items() if key in taken and values}
        functions.append(functools.partial(known[name.lower()], **given))
    return tuple(functions)


def _layer(
    kind: str,
    x: Tensor,
    w: Tensor,
    r: Tensor,
    bias: Tensor | None = None,
    lengths: Tensor | None = None,
    h: Tensor | None = None,
    c: Tensor | None = None,
    *,
    hidden_size: int = 0,
    direction: str = "forward",
    layout: int = 0,
    activations: Sequence[str] = (),
    activation_alpha: Sequence[float] = (),
    activation_beta: Sequence[float] = (),
    linear_before_reset: int = 0,
    input_forget: int = 0,
) -> State:
    if input_forget or layout:
        raise NotImplementedError("input_forget" if input_forget else "layout 1")
    cells: dict[str, Callable[..., State]] = {
        "RNN": _rnn_cell,
        "GRU": functools.partial(_gru_cell, reset_after=bool(linear_before_reset)),
        "LSTM": _lstm_cell,
    }
    count = len(_DEFAULT_ACTIVATIONS[kind])
    names = tuple(activations) or _DEFAULT_ACTIVATIONS[kind] * len(w)
    functions = _activations(names, tuple(activation_alpha), tuple(activation_beta))
    bias = w.new_zeros(len(w), 2 * w.shape[1]) if bias is None else bias
    shape = (len(w), x.shape[1], r.shape[2])
    first = [x.new_zeros(shape) if s is None else s for s in ((h, c) if kind == "LSTM" else (h,))]
    results = []
    for side in range(len(w)):
        input_bias, state_bias = bias[side].chunk(2)
        projected = functional.linear(x, w[side], input_bias).unbind()
        state, outputs = tuple(s[side] for s in first), {}
        for t in range(len(x))[:: -1 if side or direction == "reverse" else 1]:
            new = cells[kind](projected[t], state, r[side], state_bias, functions[side * count :][:count])
            outputs[t] = new[0]
            if lengths is not None:
                is_live = (t < lengths)[:, None]
                outputs[t] = new[0] * is_live
                new = tuple(torch.where(is_live, *pair) for pair in zip(new, state, strict=True))
            state = new
        results.append((torch.stack([outputs[t] for t in range(len(x))]), *state))
    sequences, *last = zip(*results, strict=True)
    return torch.stack(sequences, 1), *map(torch.stack, last)


for _kind in _DEFAULT_ACTIVATIONS:
    operator(_kind)(functools.partial(_layer, _kind))
