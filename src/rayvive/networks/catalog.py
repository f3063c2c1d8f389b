"""Choose and build the model that RLlib's catalog built, including its complex-input network."""

from __future__ import annotations

import math
from contextlib import suppress
from dataclasses import replace
from typing import Literal

from rayvive.graph.custom_model import CapturedModel, ModelNotFound, Role
from rayvive.graph.preprocessing import input_shape
from rayvive.networks import custom, fully_connected, overcooked, vision
from rayvive.networks import model_v1 as first_api
from rayvive.networks.context import Context, Model
from rayvive.networks.layers import Tensor
from rayvive.networks.recurrent import wrap_in_attention, wrap_in_lstm, wrap_v1_in_lstm
from rayvive.networks.settings import Settings
from rayvive.releases.history import is_unset
from rayvive.spaces import Box, Dict, Discrete, Leaf, MultiDiscrete, Repeated, Tuple, leaves, sort_keys

DESCRIPTION = "complex-input"

_KINDS = ("cnn", "one_hot", "flatten")  # in the order that an unnamed list holds them


def uses_complex_input(context: Context) -> bool:
    """Return whether the catalog chose `ComplexInputNetwork` for the observation space."""
    space, is_raw = context.model_space, not context.uses_preprocessor
    if isinstance(space, Tuple | Dict):
        if not is_raw and not any(
            isinstance(leaf, Box) and len(leaf.shape) >= 2 for _, leaf in leaves(space)
        ):
            return False
        rule = context.release.complex_input
        if rule == "Tuple with an image":
            members = space.spaces if isinstance(space, Tuple) else ()
            return any(isinstance(member, Box) and len(member.shape) >= 2 for member in members)
        return rule != "none"
    is_encoded = isinstance(space, Discrete | MultiDiscrete | Repeated) and not is_raw
    if is_encoded or (isinstance(space, Box) and len(space.shape) in (1, 3)):
        return False
    return context.release.complex_input == "all but vectors and images"


def build_complex_input(context: Context, settings: Settings, num_outputs: int | None, prefix: str) -> Model:
    """Write a sub-network for each part of the observation, and dense layers on their outputs."""
    layers, weights = context.layers, context.weights
    space, in_order = context.model_space, sort_keys(context.model_space)
    if space != in_order and not context.release.sorts_dict_members:
        raise context.refuse("the complex-input network on a Dict whose keys are not in sorted order")
    sizes = {path: math.prod(input_shape(leaf, context.preprocessing)) for path, leaf in leaves(space)}
    values = dict(zip(sizes, context.builder.split(context.obs.name, list(sizes.values())), strict=True))

    outputs, declared = [], {kind: list[str]() for kind in _KINDS}
    for index, (path, leaf) in enumerate(leaves(in_order)):
        if isinstance(leaf, Repeated):
            raise context.refuse(f"the complex-input network on {leaf}")
        kind, known = _kind(leaf), len(weights.declared())
        part_prefix = _sub_prefix(context, prefix, f"{kind}_{index}")
        outputs.append(_encode(context, settings, Tensor(values[path], (sizes[path],)), leaf, part_prefix))
        declared[kind] += list(weights.declared())[known:]
    if weights.layout == "listed":
        weights.arrange(name for kind in _KINDS for name in declared[kind])
    # From Ray 2.3, torch holds each sub-network under a second name too.
    weights.ignore(rf"{prefix}(cnns|one_hot|flatten)\.\d+\..*")

    post = _only(settings).replaced(
        fcnet_hiddens=settings.get("post_fcnet_hiddens"),
        fcnet_activation=settings.get("post_fcnet_activation"),
    )
    post_prefix = _sub_prefix(context, prefix, "post_fc_stack")
    hidden = fully_connected.build(context, layers.concat(outputs), post, None, post_prefix).output
    if not num_outputs:
        return Model(hidden, None, DESCRIPTION)
    if context.framework == "torch":
        logits = layers.slim_dense(hidden, f"{prefix}logits_layer", num_outputs)
        return Model(logits, layers.slim_dense(hidden, f"{prefix}value_layer", 1), DESCRIPTION)
    logits = layers.dense(hidden, weights.unique(f"{prefix}logits"), num_outputs)
    return Model(logits, layers.dense(hidden, weights.unique(f"{prefix}value_out"), 1), DESCRIPTION)


def _kind(leaf: Leaf) -> str:
    if isinstance(leaf, Discrete | MultiDiscrete):
        return "one_hot"
    return "cnn" if isinstance(leaf, Box) and len(leaf.shape) == 3 else "flatten"


def _sub_prefix(context: Context, prefix: str, name: str) -> str:
    return f"{prefix}{name}." if context.framework == "torch" else prefix


def _only(settings: Settings, *keys: str) -> Settings:
    """Keep only these keys. A sub-network got no defaults, so it has a value tower that nothing reads."""
    return settings.replaced(**{key: None for key in settings.values if key not in keys})


def _encode(context: Context, settings: Settings, x: Tensor, leaf: Leaf, prefix: str) -> Tensor:
    if _kind(leaf) == "cnn":
        image = context.layers.image(x, input_shape(leaf, context.preprocessing))
        return vision.build(
            context, image, _only(settings, "conv_filters", "conv_activation"), None, prefix
        ).output
    if not context.release.complex_input_has_towers:
        return x
    if context.framework == "torch" and not context.release.torch_saves_towers:
        if settings.sizes("fcnet_hiddens"):
            raise context.weights.mismatch(
                f"Ray {context.release} with torch never trained or saved the dense layers that read {leaf}, "
                "so no program can restore this agent"
            )
        return x
    dense = _only(settings, "fcnet_hiddens", "fcnet_activation")
    return fully_connected.build(context, x, dense, None, prefix).output


def build_model(
    context: Context,
    settings: Settings,
    num_outputs: int | None,
    *,
    name: str = "default_model",
    prefix: str = "",
    role: Literal["policy", "encoder"] = "policy",
    model_v1: bool | None = None,
) -> Model:
    """Write the network for the observation, with the recurrent wrapper that `settings` ask for.

    `name` is a ModelV1's variable scope, and `prefix` leads the name of every weight. `model_v1` overrides
    the release's choice of API. An `encoder` feeds an algorithm's own heads, and may have no value.
    """
    if settings.flag("_use_default_native_models") and not is_unset(
        settings.get("_use_default_native_models")
    ):
        raise context.refuse("_use_default_native_models")
    scope = f"{prefix}{name}/" if name else prefix
    if custom.model_name(settings):
        return _build_custom(context, settings, num_outputs, scope, prefix, role)
    release = context.release
    if model_v1 is None:
        model_v1 = context.framework == "tf" and (
            release.always_model_v1
            or (settings.flag("use_lstm") and release.built_in_tf_lstm == "ModelV1 cell")
        )
    if model_v1:
        return _build_v1(context, settings, _required(context, num_outputs), scope, role)
    is_ignored = (
        context.framework == "tf" and _wants_wrapper(settings) and release.built_in_tf_lstm == "nothing"
    )
    if is_ignored or not _wants_wrapper(settings):
        return _build_feed_forward(context, settings, num_outputs, prefix)
    return _wrap(context, _build_feed_forward(context, settings, None, prefix), settings, num_outputs, prefix)


def _required(context: Context, num_outputs: int | None) -> int:
    if not num_outputs:
        raise context.refuse(
            f"a model without a final layer, in a way that {context.algorithm} did not allow"
        )
    return num_outputs


def _wants_wrapper(settings: Settings) -> bool:
    return settings.flag("use_lstm") or settings.flag("use_attention")


def _build_v1(context: Context, settings: Settings, num_outputs: int, scope: str, role: str) -> Model:
    inner = first_api.build(context, context.obs, context.obs_shape, settings, num_outputs, scope)
    model = (
        wrap_v1_in_lstm(context, inner, settings, num_outputs, scope) if settings.flag("use_lstm") else inner
    )
    return first_api.with_value(context, model, inner, settings, scope) if role == "policy" else model


def _build_feed_forward(context: Context, settings: Settings, num_outputs: int | None, prefix: str) -> Model:
    shape, release = context.obs_shape, context.release
    if uses_complex_input(context):
        return build_complex_input(context, settings, num_outputs, prefix)
    if len(shape) == 2 and _stacks_frames(context, settings):
        raise context.refuse(f"frames stacked inside the model ({settings.show('num_framestacks')})")
    if len(shape) > 3:
        raise context.refuse(f"a built-in network on observations of shape {shape}")
    if len(shape) == 3 and not (context.framework == "tf" and release.images_get_dense_layers):
        return vision.build(context, context.layers.image(context.obs, shape), settings, num_outputs, prefix)
    return fully_connected.build(context, context.obs, settings, num_outputs, prefix)


def _stacks_frames(context: Context, settings: Settings) -> bool:
    """Return whether the model stacked frames itself. Any value set for `framestack` turned that off."""
    if not (is_unset(settings.get("framestack")) and context.release.stacks_frames_in_model):
        return False
    if str(settings.get("num_framestacks")) == "auto":  # on for Atari, which only the weights still tell
        return any(array.ndim == 4 for array in context.saved.weights.values())
    return settings.integer("num_framestacks", least=0) > 1


def _wrap(context: Context, inner: Model, settings: Settings, num_outputs: int | None, prefix: str) -> Model:
    if inner.next_state:
        raise context.refuse(f"use_lstm or use_attention on a network with a state ({inner.description})")
    wrapper = wrap_in_lstm if settings.flag("use_lstm") else wrap_in_attention
    return wrapper(context, inner, settings, _required(context, num_outputs), prefix)


def _build_custom(
    context: Context, settings: Settings, num_outputs: int | None, scope: str, prefix: str, role: Role
) -> Model:
    name, known_class = custom.model_name(settings), overcooked.identify(context.saved, settings)
    asked: Role = "lstm_input" if _wants_wrapper(settings) else role
    if known_class is not None and context.tensorflow_version is None:
        context.tensorflow_version = overcooked.PINNED_TENSORFLOW
    if known_class is None:
        captured = custom.capture(context, settings, name, num_outputs, asked)
    elif (from_file := _capture_any(context, settings, [name, known_class], num_outputs, asked)) is not None:
        captured = from_file
    elif _wants_wrapper(settings) and context.release.wraps_custom_model_v2:
        raise custom.ask_for_model_file(context.where, name)
    else:
        return overcooked.build(context, settings, known_class, _required(context, num_outputs))

    model = custom.place(context, captured)
    if captured.role != "lstm_input":
        return model
    if captured.is_model_v1:
        wrapped = wrap_v1_in_lstm(context, model, settings, _required(context, num_outputs), scope)
        if role == "policy" and settings.flag("vf_share_layers"):
            return first_api.with_value(context, wrapped, model, settings, scope)
        return replace(wrapped, value=model.value)
    if not context.release.wraps_custom_model_v2:
        raise context.weights.mismatch(f"Ray {context.release} put no LSTM or attention on a custom ModelV2")
    return _wrap(context, model, settings, num_outputs, prefix)


def _capture_any(
    context: Context, settings: Settings, names: list[str], num_outputs: int | None, role: Role
) -> CapturedModel | None:
    for name in dict.fromkeys(names):
        with suppress(ModelNotFound):
            return custom.capture(context, settings, name, num_outputs, role)
    return None
