"""Build the model that RLlib's catalog would have built."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace
from typing import Literal

from rayvive.graph.custom_model import CapturedModel, ModelNotFound, Role
from rayvive.networks import attention, complex_input, custom, fully_connected, lstm, overcooked, vision
from rayvive.networks import model_v1 as first_api
from rayvive.networks.context import Context, Model
from rayvive.networks.settings import Settings
from rayvive.releases.history import UNSET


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
    """The network for the observation, with the recurrent wrapper that `settings` ask for.

    `name` is a ModelV1's variable scope, and `prefix` leads the name of every weight. `model_v1` overrides
    the release's choice of API. An `encoder` feeds an algorithm's own heads, and may have no value.
    """
    if settings.flag("_use_default_native_models") and not _is_unset(settings, "_use_default_native_models"):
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


def _is_unset(settings: Settings, key: str) -> bool:
    return isinstance(settings.get(key), int) and settings.get(key) == UNSET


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
    model = lstm.wrap_v1(context, inner, settings, num_outputs, scope) if settings.flag("use_lstm") else inner
    return first_api.with_value(context, model, inner, settings, scope) if role == "policy" else model


def _build_feed_forward(context: Context, settings: Settings, num_outputs: int | None, prefix: str) -> Model:
    shape, release = context.obs_shape, context.release
    if complex_input.is_chosen(context):
        return complex_input.build(context, settings, num_outputs, prefix)
    if len(shape) == 2 and _stacks_frames(context, settings):
        raise context.refuse(f"frames stacked inside the model ({settings.show('num_framestacks')})")
    if len(shape) > 3:
        raise context.refuse(f"a built-in network on observations of shape {shape}")
    if len(shape) == 3 and not (context.framework == "tf" and release.images_get_dense_layers):
        return vision.build(context, context.layers.image(context.obs, shape), settings, num_outputs, prefix)
    return fully_connected.build(context, context.obs, settings, num_outputs, prefix)


def _stacks_frames(context: Context, settings: Settings) -> bool:
    """Any value of `framestack` but the one for "not set" turned `num_framestacks` off."""
    if not (_is_unset(settings, "framestack") and context.release.stacks_frames_in_model):
        return False
    if str(settings.get("num_framestacks")) == "auto":  # on for Atari, which only the weights still tell
        return any(array.ndim == 4 for array in context.saved.weights.values())
    return settings.integer("num_framestacks", least=0) > 1


def _wrap(context: Context, inner: Model, settings: Settings, num_outputs: int | None, prefix: str) -> Model:
    if inner.next_state:
        raise context.refuse(f"use_lstm or use_attention on a network with a state ({inner.description})")
    wrapper = lstm.wrap if settings.flag("use_lstm") else attention.wrap
    return wrapper(context, inner, settings, _required(context, num_outputs), prefix)


def _build_custom(
    context: Context, settings: Settings, num_outputs: int | None, scope: str, prefix: str, role: Role
) -> Model:
    name, known_class = custom.model_name(settings), overcooked.identify(context.saved, settings)
    asked: Role = "lstm_input" if _wants_wrapper(settings) else role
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
        wrapped = lstm.wrap_v1(context, model, settings, _required(context, num_outputs), scope)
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
