"""PPO and the other policy-gradient algorithms: the catalog's model gives the logits and the value."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from rayvive.graph.actions import logits_size
from rayvive.graph.custom_model import TENSORFLOW_VERSION
from rayvive.networks import custom
from rayvive.networks.algorithms.exploration import with_sampling
from rayvive.networks.algorithms.shared import action_rule
from rayvive.networks.catalog import build_model
from rayvive.networks.context import Context, Model, Network
from rayvive.networks.model_v1 import VALUE_SCOPE
from rayvive.networks.settings import Settings
from rayvive.releases.defaults import top_level_keys
from rayvive.releases.history import is_unset

_DEFAULT_ENTROPY_COEFF = {"PPO": 0.0, "IMPALA": 0.01}
_DEFAULT_KL_COEFF = {"PPO": 0.2, "APPO": 1.0}
_MOST_KL_INCREASES = 2000


def declare_flat_vector(context: Context, settings: Settings, logits_size: int) -> None:
    """Declare what else the flat vector of Ray 0.7 holds: all that the loss read, in order of creation."""
    weights, algorithm = context.weights, context.algorithm
    value_branch = [name for name in weights.declared() if VALUE_SCOPE in name]
    if algorithm == "APPO" and context.release.appo_has_target and context.config.flag("vtrace"):
        if value_branch or custom.model_name(settings):
            raise context.refuse("APPO with V-trace on a ModelV1, in the flat vector of Ray 0.7")
        _declare_target_logits(context, settings, logits_size)
    for name, is_possible in _coefficients(context).items():
        weights.unused(name, is_possible=is_possible)
    if algorithm in context.release.coefficients_precede_value.split():
        weights.arrange(value_branch)


def holds_value_function(context: Context) -> bool:
    """Return whether a flat vector holds the value function. PPO without GAE left it out."""
    return context.algorithm != "PPO" or context.config.flag("use_gae", True)


def _declare_target_logits(context: Context, settings: Settings, logits_size: int) -> None:
    known = set(context.weights.declared())
    build_model(context, settings, logits_size, name="target_func")
    for name in context.weights.declared():
        if name not in known and "value" not in name:
            context.weights.keep(re.escape(name))


def _coefficients(context: Context) -> dict[str, Callable[[float], bool] | None]:
    """Return the saved loss coefficients, each with a test of whether a value is plausible.

    Releases differ in where these lie in the flat vector, so the tests help to tell the release.
    """
    algorithm, release, config = context.algorithm, context.release, context.config
    found: dict[str, Callable[[float], bool] | None] = {}
    if algorithm == "PPO" or (algorithm == "APPO" and release.appo_has_target and config.flag("use_kl_loss")):
        found["kl_coeff"] = partial(_is_adapted_from, config.number("kl_coeff", _DEFAULT_KL_COEFF[algorithm]))
    if algorithm in _DEFAULT_ENTROPY_COEFF and release.entropy_is_a_variable:
        initial = config.number("entropy_coeff", _DEFAULT_ENTROPY_COEFF[algorithm])
        is_constant = config.get("entropy_coeff_schedule") is None
        found["entropy_coeff"] = (
            (lambda saved: abs(saved - initial) <= 1e-6 * abs(initial)) if is_constant else None
        )
    if algorithm == "MARWIL":  # it starts at 100, and each update moves it by a millionth of the way
        found["moving_average_of_advantage_norm"] = lambda saved: saved > 1
    return found


def _is_adapted_from(initial: float, saved: float) -> bool:
    """Return whether halving and multiplying by 1.5 can turn the `initial` KL coefficient into `saved`."""
    if initial <= 0 or not 1e-36 < saved < np.inf:
        return saved == initial or saved >= 0
    halvings = np.log2(initial) - np.log2(saved) + np.arange(_MOST_KL_INCREASES) * np.log2(1.5)
    return bool(((np.abs(halvings - np.rint(halvings)) < 2e-7) & (halvings > -0.5)).any())


_VALUE_TOWER = r".*(fc_value_1|conv_value_1|value_function/(fc1|conv1|fc_out)|_value_branch_separate\.0).*"
_SHARING = "vf_share_layers"


def build(context: Context) -> Network:
    """Write the catalog's model, and account for the loss coefficients and targets saved beside it."""
    rule = with_sampling(context, action_rule(context))
    if traced := custom.capture_part(context, "custom_action_dist"):
        rule = replace(rule, distribution="traced", traced=traced)
    size = logits_size(context.action_space, rule)
    settings = _with_sizes_of_weights(context, context.model_settings())
    settings = settings.replaced(vf_share_layers=_shares_layers(context, settings))
    has_target = context.algorithm == "APPO" and context.framework == "tf" and context.release.appo_has_target
    if has_target:
        _ignore_appo_target(context)
    if context.algorithm == "MARWIL" and context.framework == "tf" and context.release.marwil_is_model_v1:
        model = _build_early_marwil(context, settings, size)
    else:
        model = build_model(context, settings, size, name="func" if has_target else "default_model")
    has_value = context.algorithm != "PG"  # PG never trained the value head that its model came with
    if context.weights.layout == "flat":
        declare_flat_vector(context, settings, size)
        has_value = has_value and holds_value_function(context)
    elif model.last_layer is None:  # a ModelV2 saved all that it had
        context.weights.require_unread()
    context.weights.ignore("kl_coeff|entropy_coeff|lr|moving_average_of_advantage_norm")
    value = model.value if has_value else None
    return Network(model.output, value, rule, model.description, model.next_state)


def _shares_layers(context: Context, settings: Settings) -> bool:
    config, is_ppo = context.config, context.algorithm == "PPO"
    own = config.get(_SHARING) if is_ppo else None
    if own is not None and not is_unset(own):
        return config.flag(_SHARING)
    if is_ppo and context.release.ppo_overrides_sharing:
        if _SHARING in config.section("model"):
            return False
    elif _SHARING in config.section("model"):
        return settings.flag(_SHARING) or not context.release.v1_value_is_a_branch
    if context.weights.layout == "named" and not custom.model_name(settings):
        return not context.weights.find(_VALUE_TOWER)  # no setting speaks, and the names do
    return not is_ppo


def _with_sizes_of_weights(context: Context, settings: Settings) -> Settings:
    """Take the hidden sizes from the weights, if the config states at most the activation."""
    stated = context.config.section("model").values.keys() - {TENSORFLOW_VERSION}
    if stated - {"fcnet_activation"}:
        return settings
    sizes: list[int] = []
    name = "_hidden_layers.{0}._model.0.bias" if context.framework == "torch" else "fc_{1}/bias"
    while shape := context.weights.shape_of(name.format(len(sizes), len(sizes) + 1)):
        sizes.append(shape[0])
    if not sizes or sizes == settings.sizes("fcnet_hiddens"):
        return settings
    if top_level_keys().intersection(context.saved.config) - {"model"}:
        return settings
    if not stated:
        context.ask(
            "model.fcnet_activation",
            f"has hidden layers of {sizes}, so it was not trained with the defaults alone, and weights do "
            "not tell their activation",
            "tanh",
            "relu",
        )
    return settings.replaced(fcnet_hiddens=sizes)


def _ignore_appo_target(context: Context) -> None:
    """Mark as unused the target network that some releases of APPO saved after the model."""
    context.weights.ignore("target_func/.*")
    names, shapes = list(context.saved.weights), [array.shape for array in context.saved.weights.values()]
    half = len(names) // 2
    if half and shapes[:half] == shapes[half:]:
        context.weights.claim(names[half:])


def _build_early_marwil(context: Context, settings: Settings, size: int) -> Model:
    if custom.model_name(settings):
        raise context.refuse("a custom model under the MARWIL of Ray 0.8.1 or earlier")
    model = build_model(context, settings, size, name="p_func", role="encoder", model_v1=True)
    assert model.last_layer is not None
    return replace(model, value=context.layers.linear_v1(model.last_layer, "v_func/value", 1))
