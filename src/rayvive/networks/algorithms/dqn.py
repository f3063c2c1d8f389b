"""DQN, Ape-X and R2D2: Q-values from an advantage stream and, if dueling, a state-value stream."""

from __future__ import annotations

import math
import re
from dataclasses import dataclass

import numpy as np

from rayvive.checkpoint.saved import FLAT_VECTOR
from rayvive.graph.builder import int64s
from rayvive.graph.model import Array
from rayvive.networks import custom
from rayvive.networks.algorithms.exploration import apply_temperature, has_parameter_noise, q_value_rule
from rayvive.networks.algorithms.shared import (
    ENCODER_SIZE,
    ignore_target_network,
    model_v1,
)
from rayvive.networks.catalog import build_model
from rayvive.networks.context import Context, Model, Network
from rayvive.networks.layers import KERAS_NORM_EPSILON, TORCH_NORM_EPSILON, Tensor
from rayvive.networks.settings import Settings
from rayvive.spaces import Discrete

Streams = tuple[Tensor, Tensor | None]


@dataclass(frozen=True)
class Heads:
    """The settings of DQN's two streams, as this release applied them."""

    actions: int
    hiddens: list[int]
    atoms: int
    is_dueling: bool
    is_noisy: bool
    is_normalized: bool

    @classmethod
    def of(cls, context: Context, config: Settings, actions: int) -> Heads:
        """Read the settings from the config, and refuse noisy layers whose weights were not saved."""
        is_noisy = config.flag("noisy")
        if is_noisy:
            release = context.release
            fate = release.torch_noisy_layers if context.framework == "torch" else release.tf_noisy_layers
            if fate == "not saved":
                raise context.refuse(
                    "noisy layers in a release that left their weights out of the checkpoint"
                )
            is_noisy = fate == "saved"
        is_normalized = has_parameter_noise(context) and not is_noisy
        sizes = config.sizes("hiddens")
        return cls(
            actions, sizes, config.integer("num_atoms"), config.flag("dueling"), is_noisy, is_normalized
        )

    def features(self) -> list[str]:
        """Name the variants in use, for the network's description."""
        present = {"dueling": self.is_dueling, "distributional": self.atoms > 1, "noisy": self.is_noisy}
        return [name for name, is_present in present.items() if is_present]


def build_q_streams(context: Context, heads: Heads, output: Tensor, features: Tensor) -> Streams:
    """Write the advantage stream and, if dueling, the state-value stream.

    Without hidden layers the advantages are the model's `output`. Everything else reads `features`.
    """
    if context.framework == "tf":
        return _tensorflow(context, heads, output, features)
    if context.release.torch_dqn_heads == "full":
        return _torch(context, heads, output)
    return _early_torch(context, heads, output)


def _noisy(context: Context, x: Tensor, names: list[str], size: int, activation: str | None) -> Tensor:
    """Write a noisy layer without its noise.

    `names` are the kernel's and bias's sigmas, then their means.
    """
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
    """Write one layer of a stream.

    Names changed in most releases, so take the next unused one of its kind.
    """

    def next_free(kind: str, part: str) -> str:
        found = context.weights.first_unused(rf"(.*q_func/{stream}/)?{kind}{re.escape(part)}")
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
    return context.layers.layer_norm(x, name, KERAS_NORM_EPSILON)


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
            x = context.layers.layer_norm(x, f"{module}.LayerNorm_{letter}_{index}", TORCH_NORM_EPSILON)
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
    """Write the streams of Ray 0.8.5 and 0.8.6, which had hidden layers only if dueling."""
    if heads.is_dueling:
        advantages = _torch_hiddens(context, heads, output, "advantage_module", "A")
        value = _torch_hiddens(context, heads, output, "value_module", "V")
        dense = context.layers.dense
        return dense(advantages, "advantage_module.A", heads.actions), dense(value, "value_module.V", 1)
    if context.release.torch_dqn_heads == "dueling, or one layer":
        return context.layers.dense(output, "advantage_module.Q", heads.actions), None
    return output, None


# By chance alone, a correlation of n pairs strays by about 1 / sqrt(n).
_CONVINCING_DEVIATIONS = 4


def declare_target(context: Context, encoder: list[str], heads_size: int) -> None:
    """Declare where the target network lies in the flat vector of Ray 0.7, after the encoder and heads.

    Most releases saved encoder, heads, target encoder, target heads. One saved heads, target heads, encoder,
    target encoder. The lengths are equal, but a target network is a recent copy of the one that acts, so only
    the right order pairs like numbers. If neither does, both readings stand and the release is asked for.
    """
    weights, vector = context.weights, context.saved.weights[FLAT_VECTOR]
    half = vector.size // 2
    if vector.size % 2 or half <= heads_size:
        raise weights.mismatch(f"its {vector.size:,} weights are not one network and its target network")
    heads, encoders = np.split(vector, [2 * heads_size])
    heads_first = _correlation(np.hstack([heads.reshape(2, -1), encoders.reshape(2, -1)]))
    lead = (heads_first - _correlation(vector.reshape(2, -1))) * math.sqrt(half)
    if context.release.dqn_heads_precede_encoders:
        weights.unused("target heads", (heads_size,))
        weights.arrange(encoder)
        weights.unused("target encoder", (half - heads_size,), lambda _: lead > -_CONVINCING_DEVIATIONS)
        return
    weights.unused("target network", (half,), lambda _: lead < _CONVINCING_DEVIATIONS)


def _correlation(rows: Array) -> float:
    with np.errstate(all="ignore"):
        return float(np.nan_to_num(np.corrcoef(rows)[0, 1])) if rows.shape[1] > 1 else 0.0


SCOPE = "q_func"


def build(context: Context) -> Network:
    """Write the encoder and the streams, and combine them into Q-values."""
    space = context.action_space
    if not isinstance(space, Discrete):
        raise context.weights.mismatch(f"{context.algorithm} cannot have acted in {space}")
    config = context.config
    heads = Heads.of(context, config, space.n)
    ignore_target_network(context)
    model, features = _encoder(context, heads)
    encoder, encoder_size = list(context.weights.declared()), context.weights.declared_size()
    advantages, state_value = build_q_streams(context, heads, model.output, features)
    if advantages.size != heads.actions * heads.atoms:
        raise context.weights.mismatch(f"it has {advantages.size} outputs for {heads.actions} actions")
    if context.weights.layout == "flat":
        declare_target(context, encoder, context.weights.declared_size() - encoder_size)

    if heads.atoms > 1:
        q_values = _expected_returns(context, config, heads, advantages, state_value)
    elif state_value is not None:
        q_values = _dueling(context, advantages, state_value, may_be_masked=advantages is model.output)
    else:
        q_values = advantages
    q_values = apply_temperature(context, q_values)
    if heads.is_noisy:
        context.notes.append(
            f"{context.where} has noisy layers. Ray drew fresh noise for them at every step, even with "
            "explore=False; here they use their mean weights."
        )
    description = ", ".join([model.description, *heads.features()])
    return Network(q_values, None, q_value_rule(context), description, model.next_state)


def _encoder(context: Context, heads: Heads) -> tuple[Model, Tensor]:
    """Return the catalog's model, and what the streams' hidden layers read of it."""
    settings = context.model_settings()
    if context.weights.layout == "flat" and custom.model_name(settings):
        raise context.refuse("a custom model under DQN, in the flat vector of Ray 0.7")
    if context.framework == "tf" and context.release.dqn_reads_last_layer:
        model = model_v1(context, settings, heads.actions, SCOPE)
        assert model.last_layer is not None
        return model, model.last_layer
    size = heads.actions
    if heads.hiddens:
        size = [ENCODER_SIZE, *settings.sizes("fcnet_hiddens")][-1]
        settings = settings.replaced(no_final_linear=True)
    model = build_model(context, settings, size, name=SCOPE, role="encoder")
    if model.next_state and not context.release.has_r2d2:
        raise context.refuse("a recurrent model under DQN")
    return model, model.output


def _dueling(context: Context, advantages: Tensor, state_value: Tensor, may_be_masked: bool) -> Tensor:
    op, axis = context.builder.op, int64s([1])
    if may_be_masked:  # a model's own outputs may mask actions, and the mean left those out
        mask = -np.inf if context.framework == "torch" else float(np.finfo(np.float32).min)
        is_masked = op("Equal", advantages.name, mask)
        total = op("ReduceSum", op("Where", is_masked, 0.0, advantages.name), axis)
        mean = op("Div", total, op("ReduceSum", op("Where", is_masked, 0.0, 1.0), axis))
    else:
        mean = op("Div", op("ReduceSum", advantages.name, axis), float(advantages.size))
    return Tensor(op("Add", state_value.name, op("Sub", advantages.name, mean)), advantages.shape)


def _expected_returns(
    context: Context, config: Settings, heads: Heads, advantages: Tensor, state_value: Tensor | None
) -> Tensor:
    """Return the mean of each action's distribution over evenly spaced returns."""
    if context.framework == "torch":
        faulty = context.release.torch_softmax_spans_batch
        if faulty == "always" or (faulty == "if dueling" and state_value is not None):
            raise context.refuse(
                "num_atoms > 1 in a torch release that took the softmax across the batch, which made all "
                "of one observation's Q-values equal"
            )
    builder, op = context.builder, context.builder.op
    context.weights.check_layer_size(heads.atoms, "its atoms")
    scores = builder.reshape(advantages.name, [-1, heads.actions, heads.atoms])
    if state_value is not None:
        mean = op("Div", op("ReduceSum", scores, int64s([1])), float(heads.actions))
        scores = op(
            "Add", builder.reshape(state_value.name, [-1, 1, state_value.size]), op("Sub", scores, mean)
        )
    with np.errstate(over="ignore"):
        returns = np.linspace(config.number("v_min"), config.number("v_max"), heads.atoms).astype(np.float32)
    weighted = op("Mul", op("Softmax", scores, axis=-1), returns)
    return Tensor(op("ReduceSum", weighted, int64s([2]), keepdims=0), (heads.actions,))
