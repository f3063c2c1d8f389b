"""Temporary changes to torch that let old model code be traced.

Recurrent layers, batch norm and masked writes become plain operators. The GPU becomes the CPU, and a model's
own assertions are left out.
"""

from __future__ import annotations

import ast
import re
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass
from functools import cache
from types import CodeType
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor, nn
from torch.nn.utils import rnn
from torch.overrides import TorchFunctionMode

from rayvive.errors import RayviveWarning
from rayvive.tracing.failures import TracingError
from rayvive.tracing.source import parse_python
from rayvive.tracing.user_code import Namespace, is_users, swap_globals

_EXTREMES = {torch.max, torch.min, Tensor.max, Tensor.min}
_COPIES = {Tensor.cpu, Tensor.detach, Tensor.int, Tensor.long}
_CELLS: dict[str, Any] = {
    "LSTM": torch.lstm_cell,
    "GRU": torch.gru_cell,
    "RNN_TANH": torch.rnn_tanh_cell,
    "RNN_RELU": torch.rnn_relu_cell,
}


@contextmanager
def unrolled(namespaces: list[Namespace]) -> Iterator[None]:
    """Replace recurrent layers, batch norm and masked writes by plain operators."""
    packing = {"pack_padded_sequence": _pack, "pad_packed_sequence": _unpack}
    swaps = {id(getattr(rnn, name)): function for name, function in packing.items()}
    with ExitStack() as stack:
        stack.enter_context(swap_globals(namespaces, swaps, added={"len": _len, "max": _max}))
        for name, function in packing.items():
            stack.enter_context(patch.object(rnn, name, function))
        for layer in (nn.LSTM, nn.GRU, nn.RNN):
            stack.enter_context(patch.object(layer, "forward", _recurrent_forward))
        for norm in (nn.BatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d):
            stack.enter_context(patch.object(norm, "forward", _batch_norm_forward))
        stack.enter_context(_MaskedAssignments())
        yield


class _MaskedAssignments(TorchFunctionMode):
    """Rewrites `logits[mask == 0] = number`, which would export as a list of indices of varying length."""

    def __torch_function__(
        self, func: Callable[..., Any], types: object, args: Any = (), kwargs: Any = None
    ) -> Any:
        if func is Tensor.__setitem__:
            target, index, value = args
            is_mask = isinstance(index, Tensor) and index.dtype == torch.bool
            if is_mask and not getattr(value, "shape", ()):
                target.masked_fill_(index[(..., *[None] * (target.dim() - index.dim()))], value)
                return None
        return func(*args, **(kwargs or {}))


@dataclass
class _Packed:
    """Sequences of one step each, time first."""

    data: Tensor


def _pack(input: Tensor, lengths: Any, batch_first: bool = False, enforce_sorted: bool = True) -> _Packed:
    data = input.transpose(0, 1) if batch_first else input
    if data.shape[0] != 1:
        raise TracingError("it packs sequences whose lengths depend on the data, which cannot be traced")
    return _Packed(data)


def _unpack(sequence: _Packed, batch_first: bool = False, *args: Any, **kwargs: Any) -> tuple[Tensor, Tensor]:
    data = sequence.data
    return data.transpose(0, 1) if batch_first else data, torch.ones(data.shape[1], dtype=torch.int64)


def _recurrent_forward(self: Any, input: Any, hx: Any = None) -> tuple[Any, Any]:
    is_packed, is_lstm = isinstance(input, _Packed), self.mode == "LSTM"
    sequence = input.data if is_packed else input.transpose(0, 1) if self.batch_first else input
    steps, directions = list(sequence.unbind(0)), ("", "_reverse")[: 1 + self.bidirectional]
    if hx is None:
        zeros = sequence.new_zeros(self.num_layers * len(directions), sequence.shape[1], self.hidden_size)
        hx = (zeros, zeros) if is_lstm else zeros
    finals: list[Any] = []
    for layer in range(self.num_layers):
        passes = []
        for suffix in directions:
            kinds = ("weight_ih", "weight_hh", "bias_ih", "bias_hh")
            weights = [getattr(self, f"{kind}_l{layer}{suffix}", None) for kind in kinds]
            state = tuple(part[len(finals)] for part in hx) if is_lstm else hx[len(finals)]
            order, outputs = -1 if suffix else 1, []
            for step in steps[::order]:
                state = _CELLS[self.mode](step, state, *weights)
                outputs.append(state[0] if is_lstm else state)
            passes.append(outputs[::order])
            finals.append(state)
        steps = [torch.cat(parts, dim=1) for parts in zip(*passes, strict=True)]
    output = _Packed(torch.stack(steps)) if is_packed else torch.stack(steps, dim=int(self.batch_first))
    return output, tuple(map(torch.stack, zip(*finals, strict=True))) if is_lstm else torch.stack(finals)


def _batch_norm_forward(self: Any, input: Tensor) -> Tensor:
    """Apply batch norm without updating its statistics, in either mode."""
    shape, axes = (-1, *[1] * (input.dim() - 2)), (0, *range(2, input.dim()))
    if self.training or self.running_mean is None:
        mean = input.mean(axes, keepdim=True)
        variance = (input - mean).square().mean(axes, keepdim=True)
    else:
        mean, variance = self.running_mean.reshape(shape), self.running_var.reshape(shape)
    normal: Tensor = (input - mean) / torch.sqrt(variance + self.eps)
    return normal * self.weight.reshape(shape) + self.bias.reshape(shape) if self.affine else normal


class ConstantMaxSeqLen(TorchFunctionMode):
    """Makes `seq_lens.max()` the constant 1, since acting is always one step."""

    def __init__(self, seq_lens: Tensor) -> None:
        super().__init__()
        self._lengths = [seq_lens]

    def __torch_function__(
        self, func: Callable[..., Any], types: object, args: Any = (), kwargs: Any = None
    ) -> Any:
        is_on_lengths = len(args) == 1 and not kwargs and any(args[0] is known for known in self._lengths)
        if is_on_lengths and func in _EXTREMES:
            return torch.tensor(1, dtype=args[0].dtype)
        result = func(*args, **(kwargs or {}))
        if is_on_lengths and func in _COPIES:
            self._lengths.append(result)
        return result


def symbolic_int(namespaces: list[Namespace]) -> AbstractContextManager[None]:
    """Make `int` pass a symbolic size through. A last resort, since `int` is then no longer a type."""
    return swap_globals(namespaces, {}, added={"int": _int})


def _len(value: Any) -> Any:
    """Return a length without fixing a tensor's batch size, as Python's `len` would."""
    return value.shape[0] if isinstance(value, Tensor) else len(value)


def _max(*values: Any, **options: Any) -> Any:
    is_vector = len(values) == 1 and isinstance(values[0], Tensor) and values[0].dim() == 1
    return values[0].max() if is_vector and not options else max(*values, **options)


def _int(value: Any, *base: int) -> Any:
    return value if isinstance(value, torch.SymInt) else int(value, *base)


_POSITION_OF_MASK = {Tensor.masked_fill: 1, Tensor.masked_fill_: 1, torch.masked_fill: 1, torch.where: 0}


@contextmanager
def acting_on_cpu() -> Iterator[None]:
    """Run old model code on the CPU, with no gradients, no dropout and no checks of distributions."""
    with ExitStack() as stack:
        for name in ("dropout", "dropout1d", "dropout2d", "dropout3d"):
            stack.enter_context(patch.object(nn.functional, name, _no_dropout))
        stack.enter_context(patch.object(torch.distributions.Distribution, "_validate_args", False))
        stack.enter_context(_OldArguments())
        stack.enter_context(torch.no_grad())
        yield


class _OldArguments(TorchFunctionMode):
    def __torch_function__(
        self, func: Callable[..., Any], types: object, args: Any = (), kwargs: Any = None
    ) -> Any:
        if func is Tensor.cuda:
            return args[0]
        args, kwargs = list(args), dict(kwargs or {})
        if func is Tensor.to:
            args = [_on_cpu(argument) for argument in args]
        if "device" in kwargs:
            kwargs["device"] = _on_cpu(kwargs["device"])
        position = _POSITION_OF_MASK.get(func, len(args))
        if position < len(args) and args[position].dtype == torch.uint8:
            args[position] = args[position].bool()
        return func(*args, **kwargs)


def _on_cpu(value: Any) -> Any:
    is_gpu = isinstance(value, str | torch.device) and str(value).startswith("cuda")
    return torch.device("cpu") if is_gpu else value


def _no_dropout(input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    if training and p:
        warn_of_dropout()
    return input


def warn_of_dropout() -> None:
    """Warn that dropout, which was on when the model acted, has been turned off."""
    message = "This model's dropout was still on when it acted, which made its outputs random. It is now off."
    warnings.warn(RayviveWarning(message), stacklevel=2)


_REPORTS = re.compile(r"print|breakpoint|.*\.(debug|info|warn|warning|error|critical|exit|set_trace)|exit")


class SanityChecks:
    """Lets a trace past a model's own checks, such as `assert not torch.isnan(x).any()`.

    They branch on data but cannot change an output, so the trace goes the way that an ordinary run went.
    """

    def __init__(self) -> None:
        self._outcomes: dict[tuple[CodeType, int], bool] = {}

    @contextmanager
    def remembered(self) -> Iterator[None]:
        """Make each check in the block go the way that it went the first time."""
        decide = Tensor.__bool__

        def decide_once(tensor: Tensor) -> bool:
            frame = sys._getframe(1)
            if frame.f_lineno not in _lines_of_checks(frame.f_code):
                return decide(tensor)
            place = frame.f_code, frame.f_lasti
            if place not in self._outcomes:
                self._outcomes[place] = decide(tensor)
            return self._outcomes[place]

        with patch.object(Tensor, "__bool__", decide_once):
            yield


@cache
def _lines_of_checks(code: CodeType) -> frozenset[int]:
    if not is_users(code.co_filename):
        return frozenset()
    lines: set[int] = set()
    for node in ast.walk(parse_python(code.co_filename)):
        only_reports = isinstance(node, ast.If) and all(map(_is_report, node.body + node.orelse))
        if isinstance(node, ast.Assert | ast.If) and (only_reports or isinstance(node, ast.Assert)):
            lines.update(range(node.lineno, (node.test.end_lineno or node.lineno) + 1))
    return frozenset(lines)


def _is_report(statement: ast.stmt) -> bool:
    match statement:
        case ast.Expr(ast.Call(function)):
            return bool(_REPORTS.fullmatch(ast.unparse(function)))
    return isinstance(statement, ast.Raise | ast.Import | ast.Pass)
