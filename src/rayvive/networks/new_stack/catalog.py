"""The encoders and heads that RLlib's catalog built from a model config."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from rayvive.networks import cells
from rayvive.networks.activations import TORCH, Activation
from rayvive.networks.context import Context
from rayvive.networks.layers import Tensor
from rayvive.networks.settings import Settings
from rayvive.releases.behaviour import DEFAULT_FILTERS
from rayvive.releases.new_stack import SLIM_FILTERS

_LAYER_NORM_EPSILON = 1e-3
_FILTERS = "a list of [filters, kernel, stride] or [filters, kernel, stride, padding]"


@dataclass
class Catalog:
    """Each method takes the name of a submodule. Recurrent encoders add to `next_state`."""

    context: Context
    model: Settings
    next_state: list[str] = field(default_factory=list)

    def has(self, name: str) -> bool:
        return bool(self.context.weights.find(name.replace(".", r"\.") + r"\..*"))

    def describe(self, obs: Tensor) -> str:
        body = "convolutional" if len(obs.shape) == 3 else "fully connected"
        return f"{body} with LSTM" if self.next_state else body

    def encoder(self, obs: Tensor, name: str) -> Tensor:
        if not self.model.flag("use_lstm"):
            return self._feed_forward(obs, name)
        tokens = self._feed_forward(obs, f"{name}.tokenizer")
        step = cells.torch_lstm(
            self.context, tokens, f"{name}.lstm", self.model.integer("lstm_cell_size", 256)
        )
        self.next_state += step.next_state
        return step.output

    def head(self, x: Tensor, name: str, size: int) -> Tensor:
        hiddens = self.model.sizes(f"{self._head}_hiddens")
        return self._mlp(x, name, hiddens, self._head_activation(), size, None)

    def policy_head(self, x: Tensor, name: str, size: int, is_gaussian: bool) -> Tensor:
        """`is_gaussian` is for the plain Gaussian of a single Box."""
        context = self.context
        if self.model.flag("free_log_std"):
            logits = context.layers.append_log_std(self.head(x, name, size // 2), f"{name}.log_std")
        else:
            logits = self.head(x, name, size)
        if not (is_gaussian and context.release.clips_log_std):
            return logits
        limit = self.model.number("log_std_clip_param", 20.0)
        means, log_stds = context.builder.split(logits.name, [size // 2] * 2)
        return Tensor(
            context.builder.concat([means, context.builder.op("Clip", log_stds, -limit, limit)]), (size,)
        )

    @property
    def _head(self) -> str:
        return "head_fcnet" if self.context.release.has_default_model_config else "post_fcnet"

    def _head_activation(self) -> Activation | None:
        return self._activation(f"{self._head}_activation", "relu")

    def _activation(self, key: str, default: str) -> Activation | None:
        """None where RLlib added no layer, which shifts the numbers of the later ones."""
        value = self.model.get(key, default)
        if getattr(value, "module", "").startswith("torch.nn."):  # the class itself
            value = value.name
        if value is None or (isinstance(value, str) and value.lower() == "linear"):
            return None
        if not isinstance(value, str) or value.lower() not in TORCH:
            raise self.model.invalid(key, f"one of the activations that we reproduce ({', '.join(TORCH)})")
        return TORCH[value.lower()]

    def _feed_forward(self, obs: Tensor, name: str) -> Tensor:
        if len(obs.shape) == 3:
            return self._convolutions(obs, f"{name}.net.0.cnn")
        sizes = self.model.sizes("fcnet_hiddens", [256, 256])
        if not self.context.release.has_default_model_config and self.model.get("encoder_latent_dim"):
            sizes.append(self.model.integer("encoder_latent_dim"))
        if not sizes:
            raise self.model.invalid("fcnet_hiddens", "a list of at least one size")
        activation = last = self._activation("fcnet_activation", "tanh")
        if self._is_noisy(f"{name}.net.mlp.0"):
            last = self._head_activation()
        return self._mlp(obs, name, sizes[:-1], activation, sizes[-1], last)

    def _is_noisy(self, layer: str) -> bool:
        return self.context.weights.shape_of(f"{layer}.weight_mu") is not None

    def _mlp(
        self,
        x: Tensor,
        name: str,
        hiddens: list[int],
        activation: Activation | None,
        size: int,
        last_activation: Activation | None,
    ) -> Tensor:
        weights, layers, index = self.context.weights, self.context.layers, 0
        for width, function in [*((each, activation) for each in hiddens), (size, last_activation)]:
            layer = f"{name}.net.mlp.{index}"
            mean = "_mu" if self._is_noisy(layer) else ""  # greedy acting leaves the noise out
            kernel = weights.take(f"{layer}.weight{mean}", (width, x.size))
            x = layers.affine(x, kernel, weights.take(f"{layer}.bias{mean}", (width,)), width)
            index += 1
            # The weights tell, since releases that had no such setting let it pass.
            if weights.shape_of(f"{name}.net.mlp.{index}.weight") == (width,):
                x = layers.layer_norm(x, f"{name}.net.mlp.{index}", _LAYER_NORM_EPSILON)
                index += 1
            x = layers.activate(x, function)
            index += function is not None
        return x

    def _convolutions(self, obs: Tensor, name: str) -> Tensor:
        layers, activation = self.context.layers, self._activation("conv_activation", "relu")
        x, index = layers.image(obs, obs.shape), 0
        for entry in self._filters(obs.shape):
            count, kernel, stride, padding = (*entry, "same")[:4]
            is_same = padding == "same"
            index += is_same
            sizes = self.model.as_size("conv_filters", count), self._pair(kernel), self._pair(stride)
            x = layers.conv(x, f"{name}.{index}", *sizes, "same" if is_same else "valid", activation)
            index += 1 + (activation is not None)
        channels_last = self.context.builder.op("Transpose", x.name, perm=[0, 2, 3, 1])
        return Tensor(self.context.builder.reshape(channels_last, [-1, x.size]), (x.size,))

    def _filters(self, shape: tuple[int, ...]) -> list[list[Any]]:
        key = "conv_filters"
        entries: Any = self.model.as_list(key, self.model.get(key))
        if not entries:
            sides = shape[:2] if shape[:2] in DEFAULT_FILTERS else shape[1:]
            is_slim = sides == (64, 64) and self.context.release.slim_default_filters
            entries = SLIM_FILTERS if is_slim else DEFAULT_FILTERS.get(sides)
        rows = [self.model.as_list(key, entry) for entry in entries or ()]
        if not rows or not all(len(row) == 3 or (len(row) == 4 and isinstance(row[3], str)) for row in rows):
            raise self.model.invalid(key, _FILTERS)
        return rows

    def _pair(self, value: Any) -> tuple[int, int]:
        sides = list(value[:3]) if isinstance(value, list | tuple) else [value]
        if len(sides) not in (1, 2):
            raise self.model.invalid("conv_filters", _FILTERS)
        return self.model.as_size("conv_filters", sides[0]), self.model.as_size("conv_filters", sides[-1])
