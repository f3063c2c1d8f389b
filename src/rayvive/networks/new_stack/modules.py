"""RLlib's default RLModule for each algorithm, and the encoders and heads that its catalog built."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from rayvive.graph.actions import logits_size
from rayvive.graph.policy_spec import ActionRule
from rayvive.networks.context import Context, Network
from rayvive.networks.layers import TORCH_ACTIVATIONS, Activation, Tensor
from rayvive.networks.recurrent import torch_lstm
from rayvive.networks.settings import Settings
from rayvive.releases.behaviour import DEFAULT_FILTERS
from rayvive.releases.defaults import Kind
from rayvive.spaces import Box, Discrete

_LAYER_NORM_EPSILON = 1e-3
_FILTERS = "a list of [filters, kernel, stride] or [filters, kernel, stride, padding]"


@dataclass
class Catalog:
    """Writes encoders and heads, each under its submodule's name. Recurrent ones add to `next_state`."""

    context: Context
    model: Settings
    next_state: list[str] = field(default_factory=list)

    def has(self, name: str) -> bool:
        """Return whether the checkpoint has weights for the submodule `name`."""
        return bool(self.context.weights.find(name.replace(".", r"\.") + r"\..*"))

    def describe(self, obs: Tensor) -> str:
        """Name the kind of encoder, for the network's description."""
        body = "convolutional" if len(obs.shape) == 3 else "fully connected"
        return f"{body} with LSTM" if self.next_state else body

    def encoder(self, obs: Tensor, name: str) -> Tensor:
        """Write a dense or convolutional encoder, with an LSTM if the config asks for one."""
        if not self.model.flag("use_lstm"):
            return self._feed_forward(obs, name)
        tokens = self._feed_forward(obs, f"{name}.tokenizer")
        step = torch_lstm(self.context, tokens, f"{name}.lstm", self.model.integer("lstm_cell_size", 256))
        self.next_state += step.next_state
        return step.output

    def head(self, x: Tensor, name: str, size: int) -> Tensor:
        """Write a head with `size` outputs."""
        hiddens = self.model.sizes(f"{self._head}_hiddens")
        return self._mlp(x, name, hiddens, self._head_activation(), size, None)

    def policy_head(self, x: Tensor, name: str, size: int, is_gaussian: bool) -> Tensor:
        """Write the head that gives the logits. `is_gaussian` means the plain Gaussian of a single Box."""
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
        """Return an activation, or None where RLlib added no layer, which shifts later layers' numbers."""
        value = self.model.get(key, default)
        if getattr(value, "module", "").startswith("torch.nn."):  # the class itself
            value = value.name
        if value is None or (isinstance(value, str) and value.lower() == "linear"):
            return None
        if not isinstance(value, str) or value.lower() not in TORCH_ACTIVATIONS:
            raise self.model.invalid(
                key, f"one of the activations that we reproduce ({', '.join(TORCH_ACTIVATIONS)})"
            )
        return TORCH_ACTIVATIONS[value.lower()]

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
            entries = self.context.release.default_filters(sides)
        rows = [self.model.as_list(key, entry) for entry in entries or ()]
        if not rows or not all(len(row) == 3 or (len(row) == 4 and isinstance(row[3], str)) for row in rows):
            raise self.model.invalid(key, _FILTERS)
        return rows

    def _pair(self, value: Any) -> tuple[int, int]:
        sides = list(value[:3]) if isinstance(value, list | tuple) else [value]
        if len(sides) not in (1, 2):
            raise self.model.invalid("conv_filters", _FILTERS)
        return self.model.as_size("conv_filters", sides[0]), self.model.as_size("conv_filters", sides[-1])


def _actor_critic(catalog: Catalog, obs: Tensor) -> Network:
    """Write the module of PPO and its kin. One that was saved for inference only has no critic."""
    is_shared = catalog.has("encoder.encoder")
    features = catalog.encoder(obs, "encoder.encoder" if is_shared else "encoder.actor_encoder")
    logits, value = _logits(catalog, features, "pi"), None
    if catalog.has("encoder.critic_encoder"):
        features = catalog.encoder(obs, "encoder.critic_encoder")
    if catalog.has("vf") and (is_shared or catalog.has("encoder.critic_encoder")):
        value = catalog.head(features, "vf", 1)
    return _network(catalog, obs, logits, ActionRule(), value)


def _behaviour_cloning(catalog: Catalog, obs: Tensor) -> Network:
    encoder, head = ("_encoder", "_pi_head") if catalog.has("_encoder") else ("encoder", "pi")
    return _network(catalog, obs, _logits(catalog, catalog.encoder(obs, encoder), head), ActionRule())


def _soft_actor(catalog: Catalog, obs: Tensor) -> Network:
    space = catalog.context.action_space
    rule = ActionRule()
    if isinstance(space, Box):
        rule = ActionRule("squashed_gaussian", log_std_range=(-5.0, 2.0), squashes_greedy=False)
    features = catalog.encoder(obs, "pi_encoder")
    return _network(catalog, obs, catalog.policy_head(features, "pi", logits_size(space, rule), False), rule)


def _q_learning(catalog: Catalog, obs: Tensor) -> Network:
    context, model, op = catalog.context, catalog.model, catalog.context.builder.op
    if not isinstance(context.action_space, Discrete):
        raise context.weights.mismatch("DQN needs Discrete actions")
    actions, atoms = context.action_space.n, model.integer("num_atoms", 1)
    features = catalog.encoder(obs, "encoder")
    scores = catalog.head(features, "af", actions * atoms).name
    if atoms > 1:
        context.weights.check_layer_size(actions * atoms, f"{atoms} atoms")
        scores = context.builder.reshape(scores, [-1, actions, atoms])
    if catalog.has("vf"):
        value = catalog.head(features, "vf", 1).name
        if atoms == 1:
            scores = op("Add", op("Sub", scores, op("ReduceMean", scores, axes=[1])), value)
        elif context.release.centres_atoms_over_actions:  # what else is added, the softmax cancels
            scores = op("Sub", scores, op("ReduceMean", scores, axes=[1]))
    if atoms > 1:
        support = np.linspace(model.number("v_min"), model.number("v_max"), atoms, dtype=np.float32)
        expected = op("MatMul", op("Softmax", scores, axis=-1), support[:, None])
        scores = context.builder.reshape(expected, [-1, actions])
    return _network(
        catalog, obs, Tensor(scores, (actions,)), ActionRule("q_values", epsilon=_epsilon(catalog))
    )


def _epsilon(catalog: Catalog) -> float:
    """Return the epsilon at the end of the exploration schedule."""
    match catalog.model.get("epsilon"):
        case [*_, [_, int() | float() as last]] | (int() | float() as last) if 0 <= last <= 1:
            return float(last)
    return 0.0


def _logits(catalog: Catalog, features: Tensor, name: str) -> Tensor:
    space = catalog.context.action_space
    return catalog.policy_head(features, name, logits_size(space, ActionRule()), isinstance(space, Box))


def _network(
    catalog: Catalog, obs: Tensor, logits: Tensor, rule: ActionRule, value: Tensor | None = None
) -> Network:
    return Network(logits, value, rule, catalog.describe(obs), tuple(catalog.next_state))


BUILDERS: dict[Kind, Callable[[Catalog, Tensor], Network]] = {
    "actor_critic": _actor_critic,
    "cloning": _behaviour_cloning,
    "q_learning": _q_learning,
    "soft_actor": _soft_actor,
}
