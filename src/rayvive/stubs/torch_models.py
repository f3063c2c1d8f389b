"""The old API's base classes, layers and action distributions in torch."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor, distributions, nn

from rayvive.stubs import active_release
from rayvive.stubs.frameworks import get_activation_fn
from rayvive.stubs.modelv2 import (
    SMALL_NUMBER,
    ActionDistribution,
    ModelV2,
    OneLogitPerCategory,
    OneLogitPerDimension,
    TwoLogitsPerDimension,
    add_time_dimension,
)
from rayvive.stubs.preprocessors import categories, flatten_inputs, kind_of


class TorchModelV2(ModelV2):
    """The base of torch models. A subclass also derives from `nn.Module`, and calls both constructors."""

    def __init__(
        self, obs_space: Any, action_space: Any, num_outputs: Any, model_config: dict[str, Any], name: str
    ) -> None:
        ModelV2.__init__(self, obs_space, action_space, num_outputs, model_config, name, "torch")
        self.tower_stats: dict[str, Any] = {}

    def variables(self: Any, as_dict: bool = False) -> Any:
        return self.state_dict() if as_dict else list(self.parameters())

    def trainable_variables(self: Any, as_dict: bool = False) -> Any:
        found = {name: weight for name, weight in self.named_parameters() if weight.requires_grad}
        return found if as_dict else list(found.values())


class TorchNetwork(TorchModelV2, nn.Module):
    """A `TorchModelV2` that is already an `nn.Module`, as the built-in networks are."""

    def __init__(
        self, obs_space: Any, action_space: Any, num_outputs: Any, model_config: dict[str, Any], name: str
    ) -> None:
        nn.Module.__init__(self)
        TorchModelV2.__init__(self, obs_space, action_space, num_outputs, model_config, name)


class RecurrentNetwork(TorchModelV2):
    """The base of models that define `forward_rnn`."""

    def forward(self, input_dict: dict[str, Any], state: list[Tensor], seq_lens: Any) -> tuple[Any, Any]:
        time_major = bool(self.model_config.get("_time_major"))
        inputs = add_time_dimension(input_dict["obs_flat"].float(), seq_lens, "torch", time_major)
        outputs, next_state = self.forward_rnn(inputs, state, seq_lens)
        return outputs.reshape(-1, self.num_outputs), next_state

    def forward_rnn(self, inputs: Tensor, state: list[Tensor], seq_lens: Any) -> tuple[Any, Any]:
        raise NotImplementedError(f"{type(self).__name__} does not define forward_rnn")


class RecurrentTorchModel(RecurrentNetwork, TorchNetwork):
    """The recurrent base class of Ray 0.8.5, which was already an `nn.Module`."""


class DQNTorchModel(TorchNetwork):
    """The base of DQN's models, without the Q heads, which rayvive adds itself."""

    def __init__(
        self,
        obs_space: Any,
        action_space: Any,
        num_outputs: Any,
        model_config: dict[str, Any],
        name: str,
        **head_settings: Any,
    ) -> None:
        super().__init__(obs_space, action_space, num_outputs, model_config, name)


def normc_initializer(std: float = 1.0) -> Any:
    """Return an initializer that gives each row the norm `std`."""

    def initializer(tensor: Tensor) -> None:
        tensor.data.copy_(std * nn.functional.normalize(torch.randn_like(tensor), dim=1))

    return initializer


def _pair(value: Any) -> tuple[Any, ...]:
    return tuple(value) if isinstance(value, list | tuple) else (value, value)


def same_padding(in_size: Any, filter_size: Any, stride_size: Any) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """Return the padding (left, right, top, bottom) and the output's size. Negative padding crops."""
    padding: list[int] = []
    out_size = []
    for size, window, stride in zip(in_size, _pair(filter_size), _pair(stride_size), strict=True):
        out_size.append(math.ceil(size / stride))
        total = int((out_size[-1] - 1) * stride + window - size)
        padding = [total // 2, total - total // 2, *padding]
    return tuple(padding), tuple(out_size)


def valid_padding(in_size: Any, filter_size: Any, stride_size: Any) -> Any:
    """Return the size of an unpadded output. Until Ray 0.8.7 this was the name of `same_padding`."""
    if not active_release.current().torch_vision_has_options:
        return same_padding(in_size, filter_size, stride_size)
    axes = zip(in_size, _pair(filter_size), _pair(stride_size), strict=True)
    return tuple(math.ceil((size - window + 1) / stride) for size, window, stride in axes)


class _Slim(nn.Module):
    """Layers followed by an activation. Initializers are ignored, since the checkpoint has every weight."""

    def __init__(self, layers: list[nn.Module], activation_fn: Any) -> None:
        super().__init__()
        activation = get_activation_fn(activation_fn or None, "torch")
        self._model = nn.Sequential(*layers, *([activation()] if activation else []))

    def forward(self, x: Tensor) -> Any:
        return self._model(x)


class SlimFC(_Slim):
    """A dense layer with an optional activation."""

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
    """A convolution with optional padding and activation."""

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
    """Appends a learned vector to each row, for `free_log_std`."""

    def __init__(self, num_bias_vars: int) -> None:
        super().__init__()
        self.log_std = nn.Parameter(torch.zeros(num_bias_vars))

    def forward(self, x: Tensor) -> Tensor:
        return torch.cat([x, self.log_std.expand(x.shape[0], -1)], dim=1)


class Reshape(nn.Module):
    """A layer that reshapes its input."""

    def __init__(self, shape: Any) -> None:
        super().__init__()
        self.shape = shape

    def forward(self, x: Tensor) -> Tensor:
        return x.reshape(*self.shape)


def one_hot(x: Tensor, space: Any) -> Tensor:
    """One-hot encode a batch of Discrete or MultiDiscrete values."""
    columns = [x] if kind_of(space) == "Discrete" else x.unbind(1)
    pairs = zip(columns, categories(space), strict=True)
    return torch.cat([nn.functional.one_hot(column.long(), n) for column, n in pairs], dim=-1)


def sequence_mask(lengths: Tensor, maxlen: Any = None, dtype: Any = None, time_major: bool = False) -> Tensor:
    """Return a mask that is true for the first `lengths[i]` steps of each sequence."""
    mask = torch.arange(int(lengths.max()) if maxlen is None else maxlen) < lengths.unsqueeze(1)
    return mask.t() if time_major else mask


def flatten_inputs_to_1d_tensor(inputs: Any, spaces_struct: Any = None, time_axis: bool = False) -> Any:
    """Flatten and concatenate nested inputs, with discrete leaves one-hot."""
    return flatten_inputs(inputs, spaces_struct, time_axis, one_hot, "torch")


def convert_to_torch_tensor(x: Any, device: Any = None) -> Any:
    """Turn each array of a nested value into a tensor on the CPU, with float64 as float32."""
    if isinstance(x, Mapping):
        return {key: convert_to_torch_tensor(member) for key, member in x.items()}
    if isinstance(x, list | tuple):
        return type(x)(map(convert_to_torch_tensor, x))
    tensor = x if isinstance(x, Tensor) else torch.from_numpy(np.array(x))
    return tensor.float() if tensor.dtype == torch.float64 and tensor is not x else tensor


class TorchDistributionWrapper(ActionDistribution):
    """The base of the action distributions that wrap one of `torch.distributions`, as `dist`."""

    dist: Any
    last_sample: Any = None

    def __init__(self, inputs: Any, model: ModelV2 | None = None) -> None:
        super().__init__(torch.as_tensor(inputs), model)

    def sample(self) -> Any:
        self.last_sample = self.dist.sample()
        return self.last_sample

    def sampled_action_logp(self) -> Any:
        return self.logp(self.last_sample)

    def logp(self, actions: Tensor) -> Any:
        return self.dist.log_prob(actions)

    def entropy(self) -> Any:
        return self.dist.entropy()

    def kl(self, other: Any) -> Any:
        return distributions.kl_divergence(self.dist, other.dist)


class TorchCategorical(OneLogitPerCategory, TorchDistributionWrapper):
    """A categorical distribution, for Discrete actions."""

    def __init__(self, inputs: Any, model: ModelV2 | None = None, temperature: float = 1.0) -> None:
        super().__init__(inputs / temperature, model)
        self.dist = distributions.Categorical(logits=self.inputs)

    def deterministic_sample(self) -> Any:
        self.last_sample = self.dist.probs.argmax(1)
        return self.last_sample


class TorchMultiCategorical(OneLogitPerCategory, TorchDistributionWrapper):
    """Independent categorical distributions, for MultiDiscrete actions."""

    def __init__(self, inputs: Any, model: ModelV2 | None, input_lens: Any, action_space: Any = None) -> None:
        super().__init__(inputs, model)
        groups = self.inputs.split([int(n) for n in input_lens], 1)
        self.cats: list[Any] = [distributions.Categorical(logits=logits) for logits in groups]

    def sample(self) -> Any:
        self.last_sample = torch.stack([cat.sample() for cat in self.cats], 1)
        return self.last_sample

    def deterministic_sample(self) -> Any:
        self.last_sample = torch.stack([cat.probs.argmax(1) for cat in self.cats], 1)
        return self.last_sample

    def logp(self, actions: Tensor) -> Any:
        return sum(cat.log_prob(actions[:, index]) for index, cat in enumerate(self.cats))

    def entropy(self) -> Any:
        return sum(cat.entropy() for cat in self.cats)


class TorchDiagGaussian(TwoLogitsPerDimension, TorchDistributionWrapper):
    """A diagonal Gaussian distribution, for Box actions."""

    def __init__(self, inputs: Any, model: ModelV2 | None = None, *, action_space: Any = None) -> None:
        super().__init__(inputs, model)
        mean, self.log_std = self.inputs.chunk(2, 1)
        self.dist = distributions.Normal(mean, self.log_std.exp())

    def deterministic_sample(self) -> Any:
        self.last_sample = self.dist.mean
        return self.last_sample

    def logp(self, actions: Tensor) -> Any:
        return super().logp(actions).sum(-1)

    def entropy(self) -> Any:
        return super().entropy().sum(-1)

    def kl(self, other: Any) -> Any:
        return super().kl(other).sum(-1)


class _Squashed(TwoLogitsPerDimension, TorchDistributionWrapper):
    low: Any
    high: Any

    def _squash(self, raw_values: Tensor) -> Any:
        return raw_values * (self.high - self.low) + self.low

    def sample(self) -> Any:
        self.last_sample = self._squash(self.dist.rsample())
        return self.last_sample

    def deterministic_sample(self) -> Any:
        self.last_sample = self._squash(self.dist.mean)
        return self.last_sample

    def logp(self, actions: Tensor) -> Any:
        return self.dist.log_prob((actions - self.low) / (self.high - self.low)).sum(-1)


class TorchSquashedGaussian(_Squashed):
    """A Gaussian distribution that tanh squashes to between `low` and `high`."""

    def __init__(self, inputs: Any, model: ModelV2 | None = None, low: Any = -1.0, high: Any = 1.0) -> None:
        super().__init__(inputs, model)
        self.mean, log_std = self.inputs.chunk(2, -1)
        self.std, self.low, self.high = (
            log_std.clamp(*active_release.current().sac_log_std_range).exp(),
            low,
            high,
        )
        self.dist = distributions.Normal(self.mean, self.std)

    def _squash(self, raw_values: Tensor) -> Any:
        return super()._squash((raw_values.tanh() + 1) / 2)

    def logp(self, actions: Tensor) -> Any:
        unit = ((actions - self.low) / (self.high - self.low) * 2 - 1).clamp(
            SMALL_NUMBER - 1, 1 - SMALL_NUMBER
        )
        density = self.dist.log_prob(unit.atanh()).clamp(-100, 100)
        return (density - torch.log(1 - unit**2 + SMALL_NUMBER)).sum(-1)


class TorchBeta(_Squashed):
    """A Beta distribution that is scaled to between `low` and `high`."""

    def __init__(self, inputs: Any, model: ModelV2 | None = None, low: Any = 0.0, high: Any = 1.0) -> None:
        limit = -math.log(SMALL_NUMBER)
        super().__init__(torch.as_tensor(inputs).clamp(-limit, limit).exp().log1p() + 1, model)
        self.low, self.high = low, high
        self.dist = distributions.Beta(*self.inputs.chunk(2, -1))


class TorchDirichlet(OneLogitPerDimension, TorchDistributionWrapper):
    """A Dirichlet distribution, for actions on a simplex."""

    def __init__(self, inputs: Any, model: ModelV2 | None = None) -> None:
        self.epsilon = torch.tensor(1e-7)
        super().__init__(torch.exp(inputs) + self.epsilon, model)
        self.dist = distributions.Dirichlet(self.inputs)

    def deterministic_sample(self) -> Any:
        self.last_sample = self.dist.concentration.softmax(1)
        return self.last_sample


class TorchDeterministic(OneLogitPerDimension, TorchDistributionWrapper):
    """A distribution whose action is its input."""

    def deterministic_sample(self) -> Any:
        return self.inputs

    def sample(self) -> Any:
        return self.deterministic_sample()
