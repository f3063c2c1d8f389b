"""`SlimFC`, `SlimConv2d` and other small torch helpers. Attribute names are those of the saved weights."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from rayvive.releases import chosen
from rayvive.standins.frameworks import get_activation_fn
from rayvive.standins.preprocessors import categories, joined_inputs, kind_of


def normc_initializer(std: float = 1.0) -> Any:
    def initializer(tensor: Tensor) -> None:
        tensor.data.copy_(std * nn.functional.normalize(torch.randn_like(tensor), dim=1))

    return initializer


def _pair(value: Any) -> tuple[Any, ...]:
    return tuple(value) if isinstance(value, list | tuple) else (value, value)


def same_padding(in_size: Any, filter_size: Any, stride_size: Any) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """(left, right, top, bottom) and the output's size. The padding can be negative, which crops."""
    padding: list[int] = []
    out_size = []
    for size, window, stride in zip(in_size, _pair(filter_size), _pair(stride_size), strict=True):
        out_size.append(math.ceil(size / stride))
        total = int((out_size[-1] - 1) * stride + window - size)
        padding = [total // 2, total - total // 2, *padding]
    return tuple(padding), tuple(out_size)


def valid_padding(in_size: Any, filter_size: Any, stride_size: Any) -> Any:
    """Until Ray 0.8.7 the name of `same_padding`. It came back in 2.6, as an unpadded output's size."""
    if not chosen.current().torch_vision_has_options:
        return same_padding(in_size, filter_size, stride_size)
    axes = zip(in_size, _pair(filter_size), _pair(stride_size), strict=True)
    return tuple(math.ceil((size - window + 1) / stride) for size, window, stride in axes)


class _Slim(nn.Module):
    """Takes no notice of initializers: the checkpoint supplies every weight."""

    def __init__(self, layers: list[nn.Module], activation_fn: Any) -> None:
        super().__init__()
        activation = get_activation_fn(activation_fn or None, "torch")
        self._model = nn.Sequential(*layers, *([activation()] if activation else []))

    def forward(self, x: Tensor) -> Any:
        return self._model(x)


class SlimFC(_Slim):
    def __init__(
        self,
        in_size: int,
        out_size: int,
        initializer: Any = None,
        activation_fn: Any = None,
        use_bias: Any = True,
        bias_init: float = 0.0,
    ) -> None:
        has_bias = use_bias is not False  # before Ray 0.8.7, the fifth argument was bias_init
        super().__init__([nn.Linear(int(in_size), int(out_size), bias=has_bias)], activation_fn)


class SlimConv2d(_Slim):
    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel: Any,
        stride: Any,
        padding: Any,
        initializer: Any = "default",
        activation_fn: Any = "default",
        bias_init: float = 0,
    ) -> None:
        conv = nn.Conv2d(int(in_channels), int(out_channels), kernel, stride)
        layers: list[nn.Module] = [nn.ZeroPad2d(padding), conv] if padding else [conv]
        super().__init__(layers, "relu" if activation_fn == "default" else activation_fn)


class AppendBiasLayer(nn.Module):
    def __init__(self, num_bias_vars: int) -> None:
        super().__init__()
        self.log_std = nn.Parameter(torch.zeros(num_bias_vars))

    def forward(self, x: Tensor) -> Tensor:
        return torch.cat([x, self.log_std.expand(x.shape[0], -1)], dim=1)


class Reshape(nn.Module):
    def __init__(self, shape: Any) -> None:
        super().__init__()
        self.shape = shape

    def forward(self, x: Tensor) -> Tensor:
        return x.reshape(*self.shape)


def one_hot(x: Tensor, space: Any) -> Tensor:
    columns = [x] if kind_of(space) == "Discrete" else x.unbind(1)
    pairs = zip(columns, categories(space), strict=True)
    return torch.cat([nn.functional.one_hot(column.long(), n) for column, n in pairs], dim=-1)


def sequence_mask(lengths: Tensor, maxlen: Any = None, dtype: Any = None, time_major: bool = False) -> Tensor:
    mask = torch.arange(int(lengths.max()) if maxlen is None else maxlen) < lengths.unsqueeze(1)
    return mask.t() if time_major else mask


def flatten_inputs_to_1d_tensor(inputs: Any, spaces_struct: Any = None, time_axis: bool = False) -> Any:
    return joined_inputs(inputs, spaces_struct, time_axis, one_hot, "torch")


def convert_to_torch_tensor(x: Any, device: Any = None) -> Any:
    if isinstance(x, Mapping):
        return {key: convert_to_torch_tensor(member) for key, member in x.items()}
    if isinstance(x, list | tuple):
        return type(x)(map(convert_to_torch_tensor, x))
    tensor = x if isinstance(x, Tensor) else torch.from_numpy(np.array(x))
    return tensor.float() if tensor.dtype == torch.float64 and tensor is not x else tensor
