"""DDPG, TD3 and Ape-X DDPG: the actor's output is the action."""

from __future__ import annotations

import numpy as np

from rayvive.graph.model import Array
from rayvive.networks.algorithms.exploration import has_parameter_noise, with_action_noise
from rayvive.networks.algorithms.identify import candidate_algorithms
from rayvive.networks.algorithms.shared import (
    ENCODER_SIZE,
    action_rule,
    action_vector,
    bounds_of,
    declare_critics,
    feed_forward,
    ignore_target_network,
    model_v1,
    slim_dense,
    squash_to_bounds,
    uses_state_preprocessor,
)
from rayvive.networks.catalog import build_model
from rayvive.networks.context import Context, Model, Network
from rayvive.networks.layers import KERAS_NORM_EPSILON, TENSORFLOW_ACTIVATIONS, TORCH_NORM_EPSILON, Tensor
from rayvive.networks.settings import Settings
from rayvive.releases.algorithms import family_of
from rayvive.spaces import Box

_ACTIVATION = "actor_hidden_activation"
_SAVED_BOUNDS = r"(policy_model\.action_out_squashed\.)?(low_action|action_range)"
_CRITICS = r"(twin_)?q_model\..*|(.*/)?(twin_)?q_(hidden_\d+|out)(_\d+)?/.*"
_SCOPES_BESIDE_ACTOR = r"(target_policy|(twin_)?(target_)?critic)/.*"


def build(context: Context) -> Network:
    """Write the actor, whose output is squashed into the action bounds."""
    box, config = action_vector(context), context.config
    if context.release.ddpg_actor == "first form":
        is_likely = family_of(candidate_algorithms(context.saved)[0]) == "ddpg"
        raise (context.refuse if is_likely else context.weights.mismatch)("the DDPG of Ray 0.6")
    if context.framework == "tf" and context.release.ddpg_actor == "scopes":
        encoder, output = _scoped_actor(context, config, box)
    else:
        encoder, output = _model_actor(context, config, box)
    low, width = _bounds(context, box)
    if np.isfinite(width).any() or not context.release.ddpg_allows_unbounded:
        output = squash_to_bounds(context, output, low, width)
    rule = with_action_noise(context, action_rule(context, "deterministic"), box)
    return Network(output, None, rule, f"{encoder.description} with actor" if encoder else "actor")


def _scoped_actor(context: Context, config: Settings, box: Box) -> tuple[Model | None, Tensor]:
    """Write the actor of Ray 0.8.4 and earlier, which had its own variable scope and encoder."""
    weights, settings = context.weights, context.model_settings()
    if weights.layout != "named":
        raise weights.mismatch(f"the DDPG of Ray {context.release} saved its weights by name")
    weights.ignore(_SCOPES_BESIDE_ACTOR)
    weights.ignore(r"(.*/)?(Adam|beta[12]_power)(_\d+)?|action/ornstein_uhlenbeck")
    encoder = model_v1(context, settings, 1, "policy") if uses_state_preprocessor(context, settings) else None
    x = encoder.last_layer if encoder and encoder.last_layer else context.obs
    activation, is_normalized = (
        context.layers.activation(config, _ACTIVATION),
        has_parameter_noise(context),
    )
    sizes = config.sizes("actor_hiddens")
    for index, size in enumerate([*sizes, box.size]):
        is_hidden = index < len(sizes)
        function = activation if is_hidden else None
        if (is_hidden and is_normalized) or weights.find("policy/fully_connected/biases"):
            name = weights.unique("policy/fully_connected")
            x = slim_dense(context, x, name, size, function, is_hidden and is_normalized)
        else:
            x = context.layers.dense(x, weights.unique("policy/dense"), size, function)
    return encoder, x


def _model_actor(context: Context, config: Settings, box: Box) -> tuple[Model | None, Tensor]:
    weights, settings = context.weights, context.model_settings()
    ignore_target_network(context)
    weights.ignore(_CRITICS)
    encoder = None
    if uses_state_preprocessor(context, settings):
        if weights.layout == "flat":
            raise context.refuse("use_state_preprocessor under the DDPG of Ray 0.7.3")
        settings = settings.replaced(no_final_linear=True)
        encoder = feed_forward(context, build_model(context, settings, ENCODER_SIZE, role="encoder"))
    features = encoder.output if encoder else context.obs
    output = (_torch_actor if context.framework == "torch" else _keras_actor)(
        context, config, features, box.size
    )
    if output.size != box.size:
        raise weights.mismatch(f"its actor has {output.size} outputs for actions in {box}")
    if weights.layout != "named":
        is_twin = config.flag("twin_q", context.algorithm == "TD3")
        critics = features.size + box.size, config.sizes("critic_hiddens"), 1, is_twin
        declare_critics(context, *critics)
        if weights.layout == "flat":  # of the target network, the loss read only the critics
            declare_critics(context, *critics, prefix="target_")
    return encoder, output


def _torch_actor(context: Context, config: Settings, x: Tensor, size: int) -> Tensor:
    layers = context.layers
    activation = layers.activation(config, _ACTIVATION)
    for index, hidden in enumerate(config.sizes("actor_hiddens")):
        x = layers.slim_dense(x, f"policy_model.action_{index}", hidden, activation)
        if has_parameter_noise(context):
            x = layers.layer_norm(x, f"policy_model.LayerNorm_A_{index}", TORCH_NORM_EPSILON)
    return layers.slim_dense(x, "policy_model.action_out", size)


def _keras_actor(context: Context, config: Settings, x: Tensor, size: int) -> Tensor:
    layers, sizes, name = context.layers, config.sizes("actor_hiddens"), config.get(_ACTIVATION)
    is_early = context.release.ddpg_actor != "Keras"
    if is_early and (has_parameter_noise(context) or context.weights.layout != "flat"):
        raise context.weights.mismatch("the DDPG of Ray 0.7.3 saved one vector, without layer normalization")
    # A name that `tf.nn` lacks, such as "linear" or "Tanh", silently became a ReLU.
    is_foreign = isinstance(name, str) and (name == "linear" or not name.islower())
    activation = TENSORFLOW_ACTIVATIONS["relu"] if is_foreign else layers.activation(config, _ACTIVATION)
    for index, hidden in enumerate(sizes):
        x = layers.dense(x, f"actor_hidden_{index}", hidden, activation)
        if has_parameter_noise(context):
            x = layers.layer_norm(x, f"LayerNorm_{index}", KERAS_NORM_EPSILON)
    return layers.dense(x, "actor_out", size) if sizes or is_early else x


def _bounds(context: Context, box: Box) -> tuple[Array, Array]:
    """Return the lower bound and width of the actions, preferring those that torch saved from Ray 1.0.1."""
    context.weights.ignore(_SAVED_BOUNDS)
    saved = {
        name.rpartition(".")[2]: context.saved.weights[name] for name in context.weights.find(_SAVED_BOUNDS)
    }
    if not saved:
        return bounds_of(context, box)
    if [array.shape for array in saved.values()] != [box.shape] * 2 or len(saved) != 2:
        raise context.weights.mismatch(f"its saved low_action and action_range do not fit {box}")
    return saved["low_action"].astype(np.float32), saved["action_range"].astype(np.float32)
