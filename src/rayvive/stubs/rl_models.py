"""RLlib's encoders and heads, and the configs that build them. Attributes are named as the saved weights."""

from __future__ import annotations

import functools
import math
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn

from rayvive.errors import RayviveError
from rayvive.stubs import active_release
from rayvive.stubs.frameworks import get_activation_fn
from rayvive.stubs.modelv2 import Columns
from rayvive.stubs.torch_models import same_padding, valid_padding

ENCODER_OUT, ACTOR, CRITIC = "encoder_out", "actor", "critic"


def _without_initializers(cls: Any) -> Any:
    """Make a class ignore its initializer arguments, since the checkpoint supplies every weight."""
    construct = cls.__init__

    @functools.wraps(construct)
    def lenient(self: Any, *args: Any, **kwargs: Any) -> None:
        construct(self, *args, **{key: value for key, value in kwargs.items() if "initializer" not in key})

    cls.__init__ = lenient
    return cls


def _activation(name: Any) -> list[nn.Module]:
    kind = get_activation_fn(name, "torch")
    return [kind()] if kind else []


class Model:
    """The base of the new API stack's encoders and heads."""

    def __init__(self, config: Any) -> None:
        self.config = config

    def get_initial_state(self) -> Any:
        return {}


class Encoder(Model):
    """A model that turns observations into features."""


class TorchModel(nn.Module, Model):
    """A `Model` that is also a torch module."""

    framework = "torch"

    def __init__(self, config: Any) -> None:
        nn.Module.__init__(self)
        Model.__init__(self, config)

    def forward(self: Any, inputs: Any, **kwargs: Any) -> Any:
        return self._forward(inputs, **kwargs)


@dataclass
class ModelConfig:
    """The base of the configs that build encoders and heads."""

    input_dims: Any = None
    always_check_shapes: bool = False


@_without_initializers
class TorchMLP(nn.Module):
    """Dense layers, each with an optional layer norm and an activation."""

    def __init__(
        self,
        *,
        input_dim: int,
        hidden_layer_dims: Any,
        hidden_layer_activation: Any = "relu",
        hidden_layer_use_bias: bool = True,
        hidden_layer_use_layernorm: bool = False,
        output_dim: int | None = None,
        output_use_bias: bool = True,
        output_layer_use_layernorm: bool = False,
        output_activation: Any = "linear",
    ) -> None:
        super().__init__()

        def dense(m: int, n: int, bias: bool, is_normed: bool, activation: Any) -> list[nn.Module]:
            norm = [nn.LayerNorm(int(n), eps=1e-3)] if is_normed else []
            return [nn.Linear(int(m), int(n), bias), *norm, *_activation(activation)]

        sizes, hidden = [input_dim, *hidden_layer_dims], (hidden_layer_use_bias, hidden_layer_use_layernorm)
        layers = [x for m, n in pairwise(sizes) for x in dense(m, n, *hidden, hidden_layer_activation)]
        if output_dim:
            layers += dense(
                sizes[-1], output_dim, output_use_bias, output_layer_use_layernorm, output_activation
            )
        self.mlp = nn.Sequential(*layers)

    def forward(self, x: Tensor) -> Any:
        return self.mlp(x)


@_without_initializers
@dataclass
class MLPEncoderConfig(ModelConfig):
    """The config of a fully connected encoder."""

    hidden_layer_dims: Any = (256, 256)
    hidden_layer_use_bias: bool = True
    hidden_layer_activation: Any = "relu"
    hidden_layer_use_layernorm: bool = False
    output_layer_dim: int | None = None
    output_layer_use_layernorm: bool = False
    output_layer_use_bias: bool = True
    output_layer_activation: Any = "linear"
    clip_log_std: bool = False
    log_std_clip_param: float = 20.0

    @property
    def output_dims(self) -> tuple[int]:
        return (int(self.output_layer_dim or self.hidden_layer_dims[-1]),)

    def mlp(self) -> TorchMLP:
        """Build the dense layers that this config describes."""
        return TorchMLP(
            input_dim=self.input_dims[0],
            output_dim=self.output_layer_dim,
            output_use_bias=self.output_layer_use_bias,
            output_layer_use_layernorm=self.output_layer_use_layernorm,
            output_activation=self.output_layer_activation,
            **{key: value for key, value in vars(self).items() if key.startswith("hidden_layer_")},
        )

    def build(self, framework: str = "torch") -> Any:
        return _FeedForward(self, self.mlp())


class MLPHeadConfig(MLPEncoderConfig):
    """The config of a fully connected head."""

    def build(self, framework: str = "torch") -> Any:
        return _Head(self, is_free=False)


class FreeLogStdMLPHeadConfig(MLPEncoderConfig):
    """The config of a Gaussian head whose log standard deviations do not depend on the input."""

    def build(self, framework: str = "torch") -> Any:
        return _Head(replace(self, output_layer_dim=self.output_dims[0] // 2), is_free=True)


class _FeedForward(TorchModel, Encoder):
    def __init__(self, config: Any, net: nn.Module) -> None:
        super().__init__(config)
        self.net = net

    def _forward(self, inputs: Any, **kwargs: Any) -> Any:
        return {ENCODER_OUT: self.net(inputs[Columns.OBS])}


class _Head(TorchModel):
    def __init__(self, config: MLPEncoderConfig, is_free: bool) -> None:
        super().__init__(config)
        self.net = config.mlp()
        self.log_std = nn.Parameter(torch.zeros(config.output_dims)) if is_free else None
        if active_release.current().modules_take_keywords:
            self.register_buffer("log_std_clip_param_const", torch.tensor([float(config.log_std_clip_param)]))

    def _forward(self: Any, inputs: Tensor, **kwargs: Any) -> Any:
        outputs = self.net(inputs)
        if self.log_std is not None:
            outputs = torch.cat([outputs, self.log_std.expand_as(outputs)], -1)
        if not self.config.clip_log_std:
            return outputs
        (mean, log_std), limit = outputs.chunk(2, -1), self.log_std_clip_param_const
        return torch.cat([mean, log_std.clamp(-limit, limit)], -1)


@_without_initializers
class TorchCNN(nn.Module):
    """Convolutional layers that take and give channels-last images."""

    def __init__(
        self,
        *,
        input_dims: Any,
        cnn_filter_specifiers: Any,
        cnn_use_bias: bool = True,
        cnn_use_layernorm: bool = False,
        cnn_activation: Any = "relu",
    ) -> None:
        super().__init__()
        if cnn_use_layernorm:
            raise RayviveError("rayvive has no stub for cnn_use_layernorm")
        *size, channels = input_dims
        layers: list[nn.Module] = []
        for width, kernel, stride, *padding in cnn_filter_specifiers:
            if padding in ([], ["same"]):
                margins, size[:] = same_padding(size, kernel, stride)
                layers.append(nn.ZeroPad2d(margins))  # type: ignore[arg-type]
            else:
                size[:] = valid_padding(size, kernel, stride)
            layers += [
                nn.Conv2d(channels, width, kernel, stride, bias=cnn_use_bias),
                *_activation(cnn_activation),
            ]
            channels = width
        self.cnn, self.output_dims = nn.Sequential(*layers), (*size, channels)

    def forward(self, inputs: Tensor) -> Any:
        return self.cnn(inputs.permute(0, 3, 1, 2)).permute(0, 2, 3, 1)


@_without_initializers
@dataclass
class CNNEncoderConfig(ModelConfig):
    """The config of a convolutional encoder."""

    cnn_filter_specifiers: Any = ((16, 4, 2), (32, 4, 2), (64, 8, 2))
    cnn_use_bias: bool = True
    cnn_activation: Any = "relu"
    cnn_use_layernorm: bool = False
    flatten_at_end: bool = True

    def _cnn(self) -> TorchCNN:
        settings = {key: value for key, value in vars(self).items() if key.startswith("cnn_")}
        return TorchCNN(input_dims=self.input_dims, **settings)

    @property
    def output_dims(self) -> Any:
        shape = self._cnn().output_dims
        return (math.prod(shape),) if self.flatten_at_end else shape

    def build(self, framework: str = "torch") -> Any:
        return _FeedForward(self, nn.Sequential(self._cnn(), *[nn.Flatten()] * self.flatten_at_end))


@_without_initializers
@dataclass
class RecurrentEncoderConfig(ModelConfig):
    """The config of an LSTM or GRU encoder."""

    recurrent_layer_type: str = "lstm"
    hidden_dim: Any = None
    num_layers: Any = None
    batch_major: bool = True
    use_bias: bool = True
    tokenizer_config: Any = None

    @property
    def output_dims(self) -> tuple[int]:
        return (self.hidden_dim,)

    def build(self, framework: str = "torch") -> Any:
        return _Recurrent(self)


class _Recurrent(TorchModel, Encoder):
    def __init__(self, config: RecurrentEncoderConfig) -> None:
        super().__init__(config)
        tokens, kind = config.tokenizer_config, config.recurrent_layer_type
        self.tokenizer = tokens and tokens.build(framework="torch")
        (width,) = tokens.output_dims if tokens else config.input_dims
        settings = (int(width), config.hidden_dim, config.num_layers, config.use_bias, config.batch_major)
        self.add_module(kind, getattr(nn, kind.upper())(*settings))
        self._keys = "hc" if kind == "lstm" else "h"

    def get_initial_state(self) -> Any:
        return {key: torch.zeros(self.config.num_layers, self.config.hidden_dim) for key in self._keys}

    def _forward(self, inputs: Any, **kwargs: Any) -> Any:
        x, layer = inputs[Columns.OBS], getattr(self, self.config.recurrent_layer_type)
        if self.tokenizer:
            x = self.tokenizer({Columns.OBS: x.flatten(0, 1)})[ENCODER_OUT].unflatten(0, x.shape[:2])
        state = tuple(inputs[Columns.STATE_IN][key].transpose(0, 1) for key in self._keys)
        x, state = layer(x.float(), state if state[1:] else state[0])
        parts = zip(self._keys, state if isinstance(state, tuple) else [state], strict=True)
        return {ENCODER_OUT: x, Columns.STATE_OUT: {key: part.transpose(0, 1) for key, part in parts}}


@dataclass
class ActorCriticEncoderConfig(ModelConfig):
    """The config of the actor's and the critic's encoders, which may be shared."""

    base_encoder_config: Any = None
    shared: bool = True
    inference_only: bool = False

    def build(self, framework: str = "torch") -> Any:
        return TorchActorCriticEncoder(self)


class TorchActorCriticEncoder(TorchModel, Encoder):
    """Encodes an observation for both the actor and the critic."""

    def __init__(self, config: ActorCriticEncoderConfig) -> None:
        super().__init__(config)
        self._has_state = isinstance(config.base_encoder_config, RecurrentEncoderConfig)
        for name in ["encoder"] if config.shared else ["actor_encoder", "critic_encoder"]:
            self.add_module(name, config.base_encoder_config.build(framework="torch"))

    def _towers(self: Any) -> dict[str, Any]:
        """Return the encoders by role. An inference-only checkpoint lacks the critic's."""
        towers = {ACTOR: self.actor_encoder, CRITIC: self.critic_encoder}
        return {role: tower for role, tower in towers.items() if tower is not None}

    def get_initial_state(self: Any) -> Any:
        if self._has_state and not self.config.shared:
            return {role: tower.get_initial_state() for role, tower in self._towers().items()}
        return self.encoder.get_initial_state() if self._has_state else {}

    def _forward(self: Any, inputs: Any, **kwargs: Any) -> Any:
        if self.config.shared:
            outputs = self.encoder(inputs, **kwargs)
            return {**outputs, ENCODER_OUT: dict.fromkeys((ACTOR, CRITIC), outputs[ENCODER_OUT])}
        results: dict[str, Any] = {}
        for role, tower in self._towers().items():
            own = {Columns.STATE_IN: inputs[Columns.STATE_IN][role]} if self._has_state else {}
            for key, value in tower({**inputs, **own}, **kwargs).items():
                results.setdefault(key, {})[role] = value
        return results
