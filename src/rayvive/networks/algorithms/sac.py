"""SAC: an actor with a squashed Gaussian, a Beta or a categorical distribution."""

from __future__ import annotations

import re
from dataclasses import replace

from rayvive.graph.policy_spec import ActionRule, Distribution
from rayvive.networks import custom
from rayvive.networks.algorithms.exploration import latest_release, with_sampling
from rayvive.networks.algorithms.shared import (
    ENCODER_SIZE,
    action_rule,
    action_vector,
    bounds_of,
    declare_critics,
    feed_forward,
    ignore_target_network,
    squash_to_bounds,
    uses_state_preprocessor,
)
from rayvive.networks.catalog import build_model
from rayvive.networks.context import Context, Model, Network
from rayvive.networks.layers import Tensor
from rayvive.networks.settings import Settings
from rayvive.releases.history import MODEL_DEFAULTS
from rayvive.spaces import Discrete

# Of `policy_model` and `Q_model`; Ray 0.8.5 renamed the first two keys.
_SECTION_DEFAULTS = {
    "hidden_layer_sizes": [256, 256],
    "hidden_activation": "relu",
    "fcnet_hiddens": [256, 256],
    "fcnet_activation": "relu",
    "post_fcnet_activation": None,
}
_BESIDE_ACTOR = r"log_alpha|target_entropy|(twin_)?q_net\..*|(.*/)?(twin_)?q_(hidden_\d+|out)(_\d+)?/.*"


def build(context: Context) -> Network:
    """Write the actor. The critics and targets are only accounted for."""
    space, form = context.action_space, context.release.sac_actor
    if form == "none" or (isinstance(space, Discrete) and not context.release.sac_has_distributions):
        raise context.weights.mismatch(f"Ray {context.release} had no SAC for actions in {space}")
    size = space.n if isinstance(space, Discrete) else 2 * action_vector(context).size
    if form == "triangular":  # means, and then the lower triangle of a covariance's factor
        means = action_vector(context).size
        size = means * (means + 3) // 2
    ignore_target_network(context)
    context.weights.ignore(_BESIDE_ACTOR)
    actor = _catalog_actor(context, size) if form == "catalog" else _own_actor(context, size)

    normalizes = context.release.has_normalize_actions and context.config.flag("normalize_actions", True)
    if normalizes or context.release.sac_has_distributions:
        return Network(
            actor.output, None, with_sampling(context, _rule(context, normalizes)), actor.description
        )
    return _squashed_twice(context, actor)


def _rule(context: Context, normalizes: bool) -> ActionRule:
    if isinstance(context.action_space, Discrete):
        return ActionRule()
    distribution: Distribution = "squashed_gaussian" if normalizes else "default"
    if normalizes and context.config.flag("_use_beta_distribution"):
        distribution = "beta"
    rule = action_rule(context, distribution, normalize_default=True)
    return replace(rule, log_std_range=latest_release(context).sac_log_std_range)


def _squashed_twice(context: Context, actor: Model) -> Network:
    """Write the earliest SAC's action, which is the tanh of the mean put through DDPG's sigmoid."""
    box, builder = action_vector(context), context.builder
    squashed = Tensor(builder.op("Tanh", builder.slice(actor.output.name, 0, box.size)), box.shape)
    action = squash_to_bounds(context, squashed, *bounds_of(context, box))
    rule = replace(action_rule(context, "deterministic"), unsupported_exploration="the draws of an early SAC")
    return Network(action, None, rule, actor.description)


def _own_actor(context: Context, size: int) -> Model:
    """Write the actor of Ray 1.2 and earlier: dense layers on top of the catalog's model."""
    layers, weights, is_torch = context.layers, context.weights, context.framework == "torch"
    encoder = _encoder(context)
    x = features = encoder.output if encoder else context.obs
    sizes, settings, activation_key = _layer_settings(context, "policy_model")
    activation = layers.activation(settings, activation_key)
    for index, hidden in enumerate([*sizes, size]):
        is_hidden = index < len(sizes)
        if is_torch:
            name = f"action_model.action_{index if is_hidden else 'out'}._model.0"
        else:
            layer = r"action_(hidden_)?\d+" if is_hidden else "action_out"
            found = weights.first_unused(rf"(sequential/)?{layer}/kernel")
            name = (
                found.removesuffix("/kernel")
                if found
                else f"sequential/action_{index + 1 if is_hidden else 'out'}"
            )
        x = layers.dense(x, name, hidden, activation if is_hidden else None)
    if weights.layout != "named":
        space = context.action_space
        inputs, outputs = (0, space.n) if isinstance(space, Discrete) else (action_vector(context).size, 1)
        critic_sizes, is_twin = _layer_settings(context, "Q_model")[0], context.config.flag("twin_q", True)
        critics = features.size + inputs, critic_sizes, outputs, is_twin
        declare_critics(context, *critics)
        weights.unused("log_alpha")
        if weights.layout == "flat":  # of the target network, the loss read only the critics
            declare_critics(context, *critics, prefix="target_")
    has_layers = encoder is not None and encoder.output is not context.obs
    return Model(x, None, f"{encoder.description} with actor" if encoder and has_layers else "actor")


def _layer_settings(context: Context, section: str) -> tuple[list[int], Settings, str]:
    """Return the hidden sizes, and the settings with the key of the activation."""
    settings = context.config.section(section).with_defaults(_SECTION_DEFAULTS)
    if context.release.sac_has_fcnet_keys:
        return settings.sizes("fcnet_hiddens"), settings, "fcnet_activation"
    return settings.sizes("hidden_layer_sizes"), settings, "hidden_activation"


def _encoder(context: Context) -> Model | None:
    settings, size = context.model_settings(), None
    is_always_built = context.release.sac_has_fcnet_keys
    if uses_state_preprocessor(context, settings):
        if context.weights.layout == "flat":
            raise context.refuse("use_state_preprocessor under the SAC of Ray 0.7.6 or earlier")
        size = ENCODER_SIZE
        settings = settings if is_always_built else settings.replaced(no_final_linear=True)
    elif is_always_built:  # emptied of its hidden layers, it still has a value head, and any convolutions
        settings = settings.replaced(fcnet_hiddens=[])
    else:
        return None
    return feed_forward(context, build_model(context, settings, size, role="encoder"))


def _catalog_actor(context: Context, size: int) -> Model:
    """Write the actor of Ray 1.3 and later, which is one of the catalog's models."""
    settings, release, weights = _actor_settings(context), context.release, context.weights
    if custom.model_name(settings) or custom.model_name(context.model_settings()):
        raise context.refuse(f"a custom model under the SAC of Ray {release}")
    prefix = "action_model." if context.framework == "torch" else ""
    actor = feed_forward(context, build_model(context, settings, size, prefix=prefix, role="encoder"))
    if weights.layout == "named" and context.framework == "tf":
        _ignore_keras_critics(context)
    elif weights.layout != "named":
        if not any(array.ndim == 0 for array in context.saved.weights.values()):
            raise weights.mismatch("the weight log_alpha is missing")
        weights.ignore_rest()
    return actor


def _actor_settings(context: Context) -> Settings:
    release = context.release
    key = release.sac_actor_section
    if key != "policy_model" and isinstance(context.config.get("policy_model"), dict):
        raise context.weights.mismatch(
            f"Ray {release} rejected the section policy_model, which it called {key}"
        )
    settings = context.config.section(key)
    if not (settings.values and release.sac_section_replaces_defaults):
        settings = settings.with_defaults(_SECTION_DEFAULTS)
    if release.sac_inherits_model_section:
        settings = settings.with_defaults(context.config.section("model").values)
    return settings.with_defaults(MODEL_DEFAULTS)


def _ignore_keras_critics(context: Context) -> None:
    """Mark the critics as unused. They are named like the actor, and lie between it and `log_alpha`."""
    weights = context.weights
    names, actors = weights.find(".*"), set(weights.declared())
    start = max((index + 1 for index, name in enumerate(names) if name in actors), default=len(names))
    stop = names.index("log_alpha") if "log_alpha" in names else start
    weights.ignore("|".join(map(re.escape, names[start:stop])))
