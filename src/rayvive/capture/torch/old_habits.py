"""What old model code took for granted: a GPU, masks of bytes, and distributions that checked nothing."""

from __future__ import annotations

import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from rayvive.errors import RayviveWarning

_POSITION_OF_MASK = {Tensor.masked_fill: 1, Tensor.masked_fill_: 1, torch.masked_fill: 1, torch.where: 0}


@contextmanager
def acting_on_cpu() -> Iterator[None]:
    """Before Ray 1.2 a model acted in training mode, so its dropout was live."""
    with ExitStack() as stack:
        for name in ("dropout", "dropout1d", "dropout2d", "dropout3d"):
            stack.enter_context(patch.object(nn.functional, name, _no_dropout))
        stack.enter_context(patch.object(torch.distributions.Distribution, "_validate_args", False))
        stack.enter_context(_OldArguments())
        stack.enter_context(torch.no_grad())
        yield


class _OldArguments(TorchFunctionMode):
    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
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
    message = "This model's dropout was still on when it acted, which made its outputs random. It is now off."
    warnings.warn(RayviveWarning(message), stacklevel=2)
