"""The two custom networks of the Overcooked agents, which are recognized from their configs."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

from rayvive.checkpoint.saved import Named, SavedPolicy
from rayvive.networks import custom
from rayvive.networks.context import Context, Model, where
from rayvive.networks.layers import Tensor, leaky_relu
from rayvive.networks.recurrent import keras_gate, keras_lstm
from rayvive.networks.settings import MAX_LAYERS, Settings

FEED_FORWARD = "RllibPPOModel"
RECURRENT = "RllibLSTMPPOModel"
PINNED_TENSORFLOW = 2  # human_aware_rl, which defines these classes, requires it
_REGISTERED_NAME = "MyPPOModel"


def with_config(saved: SavedPolicy) -> SavedPolicy:
    """Return `saved` with the RLlib config that the authors' loader made from their `config.pkl`."""
    class_name, model = _named_in_user_settings(saved), saved.config.get("model")
    names_a_model = isinstance(model, Mapping) and model.get("custom_model")
    if class_name is None or names_a_model or "multiagent" in saved.config:
        return saved
    settings = Settings(saved.user_settings, where(saved))
    model = {
        "custom_model": settings.section("ray_params").get("custom_model_id") or class_name,
        "custom_options": settings.section("model_params").values,
        **(model if isinstance(model, Mapping) else {}),
    }
    model["custom_model"] = model["custom_model"] or class_name
    config = {**settings.section("training_params").values, **saved.config, "model": model}
    return replace(saved, config=config, has_config=True, algorithm=saved.algorithm or "PPO")


def identify(saved: SavedPolicy, settings: Settings) -> str | None:
    """Return the name of the Overcooked class that these model settings ask for, or None."""
    name = custom.model_name(settings)
    if name.rpartition(".")[2] in (FEED_FORWARD, RECURRENT):
        return name.rpartition(".")[2]
    registered_as = _lookup(saved.user_settings, "ray_params", "custom_model_id")
    if _lookup(saved.user_settings, "ray_params", "custom_model_cls") is not None:
        return _named_in_user_settings(saved) if name in (_REGISTERED_NAME, str(registered_as)) else None
    if name == _REGISTERED_NAME and _lookup(saved.config, "env_config", "mdp_params") is not None:
        return RECURRENT if custom.options(settings).flag("use_lstm") else FEED_FORWARD
    return None


def _named_in_user_settings(saved: SavedPolicy) -> str | None:
    cls = _lookup(saved.user_settings, "ray_params", "custom_model_cls")
    return cls.name if isinstance(cls, Named) and cls.name in (FEED_FORWARD, RECURRENT) else None


def _lookup(values: object, *keys: str) -> object:
    for key in keys:
        values = values.get(key) if isinstance(values, Mapping) else None
    return values


def describe(class_name: str) -> str:
    """Return the network's description."""
    return f"Overcooked's {class_name}"


def build(context: Context, settings: Settings, class_name: str, num_outputs: int) -> Model:
    """Write one of the two networks, with the sizes in the model's options."""
    layers, weights, options = context.layers, context.weights, custom.options(settings)
    is_recurrent = class_name == RECURRENT
    if len(context.obs_shape) != 3:
        raise weights.mismatch("Overcooked's networks read a grid, such as Box(5, 4, 26)")
    convolutions, hidden_layers = (_layer_count(options, f"NUM_{kind}_LAYERS") for kind in ("CONV", "HIDDEN"))

    def name(feed_forward_name: str | None = None) -> str:
        if is_recurrent:
            return weights.numbered("time_distributed")
        return feed_forward_name or weights.numbered("dense")

    x = layers.image(context.obs, context.obs_shape)
    for index in range(convolutions):
        layer = name(f"conv_{index - 1}" if index else "conv_initial")
        kernel, is_last = (3, 3) if index else (5, 5), 0 < index == convolutions - 1
        filters = options.integer("NUM_FILTERS")
        x = layers.conv(x, layer, filters, kernel, (1, 1), "valid" if is_last else "same", leaky_relu(0.2))
    features: Tensor = layers.flatten_image(x)

    # The feed-forward class took Keras's slope for its dense layers, and the recurrent one TensorFlow's.
    activation, x = leaky_relu(0.2 if is_recurrent else 0.3), features
    for index in range(hidden_layers):
        if index and not is_recurrent and options.flag("D2RL"):
            x = layers.concat([x, features])
        x = layers.dense(x, name(), options.integer("SIZE_HIDDEN_LAYERS"), activation)
    if not is_recurrent:
        return Model(layers.dense(x, name(), num_outputs), layers.dense(x, name(), 1), describe(class_name))
    gate = keras_gate(context.tensorflow_version)
    x, next_state = keras_lstm(context, x, weights.numbered("lstm"), options.integer("CELL_SIZE"), gate)
    return Model(
        layers.dense(x, "logits", num_outputs), layers.dense(x, "values", 1), describe(class_name), next_state
    )


def _layer_count(options: Settings, key: str) -> int:
    if options.integer(key, least=0) > MAX_LAYERS:
        raise options.invalid(key, f"at most {MAX_LAYERS}")
    return options.integer(key, least=0)
