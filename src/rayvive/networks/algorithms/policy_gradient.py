"""PPO and its kin: the catalog's model gives the logits and the value."""

from __future__ import annotations

from dataclasses import replace

from rayvive.graph.actions import logits_size
from rayvive.networks import custom
from rayvive.networks.action_rules import action_rule
from rayvive.networks.algorithms import flat_vector
from rayvive.networks.catalog import build_model
from rayvive.networks.context import Context, Model, Network
from rayvive.networks.settings import Settings
from rayvive.releases.history import UNSET

_VALUE_TOWER = r".*(fc_value_1|conv_value_1|value_function/(fc1|conv1|fc_out)|_value_branch_separate\.0).*"
_SHARING = "vf_share_layers"


def build(context: Context) -> Network:
    rule = action_rule(context)
    if traced := custom.capture_part(context, "custom_action_dist"):
        rule = replace(rule, distribution="traced", traced=traced)
    size = logits_size(context.action_space, rule)
    settings = _with_sizes_of_weights(context, context.model_settings())
    settings = settings.replaced(vf_share_layers=_shares_layers(context, settings))
    has_target = context.algorithm == "APPO" and context.framework == "tf" and context.release.appo_has_target
    if has_target:
        _set_target_aside(context)
    if context.algorithm == "MARWIL" and context.framework == "tf" and context.release.marwil_is_model_v1:
        model = _build_early_marwil(context, settings, size)
    else:
        model = build_model(context, settings, size, name="func" if has_target else "default_model")
    has_value = context.algorithm != "PG"  # PG never trained the value head that its model came with
    if context.weights.layout == "flat":
        flat_vector.declare_the_rest(context, settings, size)
        has_value = has_value and flat_vector.holds_value_function(context)
    elif model.last_layer is None:  # a ModelV2 saved all that it had
        context.weights.require_unread()
    context.weights.ignore("kl_coeff|entropy_coeff|lr|moving_average_of_advantage_norm")
    value = model.value if has_value else None
    return Network(model.output, value, rule, model.description, model.next_state)


def _shares_layers(context: Context, settings: Settings) -> bool:
    config, is_ppo = context.config, context.algorithm == "PPO"
    own = config.get(_SHARING) if is_ppo else None
    if own is not None and not (isinstance(own, int) and own == UNSET):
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
    """With `config={}` there is no file to disagree with, so the weights may tell the layers' sizes."""
    if context.saved.config:
        return settings
    sizes: list[int] = []
    name = "_hidden_layers.{0}._model.0.bias" if context.framework == "torch" else "fc_{1}/bias"
    while shape := context.weights.shape_of(name.format(len(sizes), len(sizes) + 1)):
        sizes.append(shape[0])
    if not sizes or sizes == settings.sizes("fcnet_hiddens"):
        return settings
    context.notes.append(
        f"{context.where} has hidden layers of {sizes}, so it was not trained with the defaults alone. Its "
        f"activation is taken to be the default, {settings.get('fcnet_activation')}: pass config= if it was "
        "not."
    )
    return settings.replaced(fcnet_hiddens=sizes)


def _set_target_aside(context: Context) -> None:
    """APPO saved its target network after the model, in some releases."""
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
