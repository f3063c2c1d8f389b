"""The layers of DQN's advantage and state-value streams, as each framework and release named them."""

from __future__ import annotations

import re
from dataclasses import dataclass

from rayvive.networks.algorithms import exploration, parts
from rayvive.networks.context import Context
from rayvive.networks.layers import Tensor
from rayvive.networks.settings import Settings

Streams = tuple[Tensor, Tensor | None]


@dataclass(frozen=True)
class Heads:
    actions: int
    hiddens: list[int]
    atoms: int
    is_dueling: bool
    is_noisy: bool
    is_normalized: bool

    @classmethod
    def of(cls, context: Context, config: Settings, actions: int) -> Heads:
        is_noisy = config.flag("noisy")
        if is_noisy:
            release = context.release
            fate = release.torch_noisy_layers if context.framework == "torch" else release.tf_noisy_layers
            if fate == "not saved":
                raise context.refuse(
                    "noisy layers in a release that left their weights out of the checkpoint"
                )
            is_noisy = fate == "saved"
        is_normalized = exploration.has_parameter_noise(context) and not is_noisy
        sizes = config.sizes("hiddens")
        return cls(
            actions, sizes, config.integer("num_atoms"), config.flag("dueling"), is_noisy, is_normalized
        )

    def features(self) -> list[str]:
        present = {"dueling": self.is_dueling, "distributional": self.atoms > 1, "noisy": self.is_noisy}
        return [name for name, is_present in present.items() if is_present]


def build(context: Context, heads: Heads, output: Tensor, features: Tensor) -> Streams:
    """Without hidden layers the advantages are made of the model's `output`; all else reads `features`."""
    if context.framework == "tf":
        return _tensorflow(context, heads, output, features)
    if context.release.torch_dqn_heads == "full":
        return _torch(context, heads, output)
    return _early_torch(context, heads, output)


def _noisy(context: Context, x: Tensor, names: list[str], size: int, activation: str | None) -> Tensor:
    """`names` are those of the kernel's and the bias's deviations, and then of their means."""
    weights = context.weights
    weights.unused(names[0], (x.size, size))
    weights.unused(names[1], (size,))
    kernel = weights.take(names[2], (x.size, size))  # not transposed, even in torch
    mean = context.builder.op("Gemm", x.name, kernel, weights.take(names[3], (size,)))
    return context.layers.activate(Tensor(mean, (size,)), activation)


def _tensorflow(context: Context, heads: Heads, output: Tensor, features: Tensor) -> Streams:
    advantages = features if heads.hiddens else output
    for index, size in enumerate(heads.hiddens):
        advantages = _tf_layer(context, heads, advantages, "action_value", f"hidden_{index}", size, "relu")
    if heads.hiddens or heads.is_noisy:
        advantages = _tf_layer(
            context, heads, advantages, "action_value", "output", heads.actions * heads.atoms
        )
    if not heads.is_dueling:
        return advantages, None
    value = features
    for index, size in enumerate(heads.hiddens):
        value = _tf_layer(context, heads, value, "state_value", f"dueling_hidden_{index}", size, "relu")
    return advantages, _tf_layer(context, heads, value, "state_value", "dueling_output", heads.atoms)


def _tf_layer(
    context: Context,
    heads: Heads,
    x: Tensor,
    stream: str,
    role: str,
    size: int,
    activation: str | None = None,
) -> Tensor:
    """Scopes and numbering changed in almost every release, so a layer is the next free one of its kind."""

    def next_free(kind: str, part: str) -> str:
        found = context.weights.first_free(rf"(.*q_func/{stream}/)?{kind}{re.escape(part)}")
        return found.removesuffix(part) if found else f"q_func/{stream}/{role}"

    if heads.is_noisy:
        name = next_free(role, "_fc_w")
        return _noisy(
            context, x, [name + p for p in ("_sigma_w", "_sigma_b", "_fc_w", "_fc_b")], size, activation
        )
    is_normalized = heads.is_normalized and activation is not None
    if is_normalized and context.release.parameter_noise_is_slim:
        raise context.refuse("parameter_noise under the DQN of Ray 0.8.4 or earlier")
    is_named = role.startswith("hidden") and not is_normalized
    x = context.layers.dense(x, next_free(role if is_named else r"dense(_\d+)?", "/kernel"), size, activation)
    if not is_normalized:
        return x
    name = next_free(r"layer_normalization(_\d+)?", "/gamma")
    return context.layers.layer_norm(x, name, parts.KERAS_NORM_EPSILON)


def _torch_layer(
    context: Context, x: Tensor, name: str, size: int, is_noisy: bool, activation: str | None
) -> Tensor:
    if is_noisy:
        return _noisy(
            context, x, [f"{name}.{part}" for part in ("sigma_w", "sigma_b", "w", "b")], size, activation
        )
    is_slim = context.release.torch_dqn_heads == "full"
    return (context.layers.slim_dense if is_slim else context.layers.dense)(x, name, size, activation)


def _torch_hiddens(context: Context, heads: Heads, x: Tensor, module: str, letter: str) -> Tensor:
    for index, size in enumerate(heads.hiddens):
        x = _torch_layer(context, x, f"{module}.dueling_{letter}_{index}", size, heads.is_noisy, "relu")
        if heads.is_normalized:
            x = context.layers.layer_norm(x, f"{module}.LayerNorm_{letter}_{index}", parts.TORCH_NORM_EPSILON)
    return x


def _torch(context: Context, heads: Heads, output: Tensor) -> Streams:
    has_layers = bool(heads.hiddens) or heads.is_noisy
    advantages = _torch_hiddens(context, heads, output, "advantage_module", "A")
    if has_layers:
        size = heads.actions * heads.atoms
        advantages = _torch_layer(context, advantages, "advantage_module.A", size, heads.is_noisy, None)
    if not heads.is_dueling:
        return advantages, None
    value = _torch_hiddens(context, heads, output, "value_module", "V")
    is_plain = has_layers and not heads.is_noisy and heads.atoms == 1
    if is_plain or not context.release.torch_value_stream_mirrors_advantages:
        return advantages, _torch_layer(context, value, "value_module.V", 1, False, None)
    if has_layers:
        value = _torch_layer(context, value, "value_module.V", heads.atoms, heads.is_noisy, None)
    return advantages, value


def _early_torch(context: Context, heads: Heads, output: Tensor) -> Streams:
    """Ray 0.8.5 and 0.8.6 built hidden layers only for dueling."""
    if heads.is_dueling:
        advantages = _torch_hiddens(context, heads, output, "advantage_module", "A")
        value = _torch_hiddens(context, heads, output, "value_module", "V")
        dense = context.layers.dense
        return dense(advantages, "advantage_module.A", heads.actions), dense(value, "value_module.V", 1)
    if context.release.torch_dqn_heads == "dueling, or one layer":
        return context.layers.dense(output, "advantage_module.Q", heads.actions), None
    return output, None
