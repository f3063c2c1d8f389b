"""Keeping the batch size a symbol, and the sequence length a number, while a model is traced."""

from __future__ import annotations

from contextlib import AbstractContextManager
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from rayvive.capture.user_code import Namespace, rebound

_EXTREMES = {torch.max, torch.min, Tensor.max, Tensor.min}
_COPIES = {Tensor.cpu, Tensor.detach, Tensor.int, Tensor.long}


class longest_sequence_known(TorchFunctionMode):
    """Acting is one step, so `seq_lens.max()` is 1 and need not be read from the data."""

    def __init__(self, seq_lens: Tensor) -> None:
        super().__init__()
        self._lengths = [seq_lens]

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        is_on_lengths = len(args) == 1 and not kwargs and any(args[0] is known for known in self._lengths)
        if is_on_lengths and func in _EXTREMES:
            return torch.tensor(1, dtype=args[0].dtype)
        result = func(*args, **(kwargs or {}))
        if is_on_lengths and func in _COPIES:
            self._lengths.append(result)
        return result


def symbolic_built_ins(namespaces: list[Namespace]) -> AbstractContextManager[None]:
    """Python's own `len` and `max` would count the rows of a tensor, and so fix the batch size."""
    return rebound(namespaces, {}, added={"len": _len, "max": _max})


def symbolic_int(namespaces: list[Namespace]) -> AbstractContextManager[None]:
    """A last resort, since `int` then no longer serves as a type."""
    return rebound(namespaces, {}, added={"int": _int})


def _len(value: Any) -> Any:
    return value.shape[0] if isinstance(value, Tensor) else len(value)


def _max(*values: Any, **options: Any) -> Any:
    is_vector = len(values) == 1 and isinstance(values[0], Tensor) and values[0].dim() == 1
    return values[0].max() if is_vector and not options else max(*values, **options)


def _int(value: Any, *base: int) -> Any:
    return value if isinstance(value, torch.SymInt) else int(value, *base)
