"""RLlib's built-in networks in Keras, for custom models that wrap or subclass them."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
import tensorflow as tf

from rayvive.stubs import active_release
from rayvive.stubs.components import (
    build_components,
    build_post_stack,
    encode,
    input_width,
    lstm_input,
    view_requirements,
)
from rayvive.stubs.frameworks import get_activation_fn
from rayvive.stubs.modelv2 import dense_stack, flatten, get_filter_config, post_fcnet_sizes
from rayvive.stubs.tf_models import RecurrentNetwork, TFModelV2, one_hot

layers = tf.keras.layers


class BuiltInNetwork(TFModelV2):
    """A Keras model `base_model` with two outputs: the model's own, and the value."""

    def _adopt(self, base_model: Any, *more_variables: Any) -> None:
        self.base_model = base_model
        if not active_release.current().finds_variables:
            self.register_variables([*more_variables, *base_model.variables])

    def _run(self, inputs: tf.Tensor) -> Any:
        outputs, self._value_out = self.base_model(tf.cast(inputs, tf.float32))
        return outputs

    def value_function(self) -> tf.Tensor:
        return tf.reshape(self._value_out, [-1])


class FullyConnectedNetwork(BuiltInNetwork):
    """The built-in fully connected network."""

    def __init__(
        self, obs_space: Any, action_space: Any, num_outputs: Any, model_config: dict[str, Any], name: str
    ) -> None:
        super().__init__(obs_space, action_space, num_outputs, model_config, name)
        sizes, activation_name = dense_stack(model_config)
        activation = get_activation_fn(activation_name)
        inputs = layers.Input((math.prod(obs_space.shape),), name="observations")

        def stack(prefix: str, widths: list[int]) -> Any:
            x = inputs
            for number, width in enumerate(widths, 1):
                x = layers.Dense(width, activation, name=f"{prefix}_{number}")(x)
            return x

        free = []
        if model_config.get("free_log_std") and active_release.current().v2_has_free_log_std:
            num_outputs //= 2
            self.log_std_var = tf.Variable(tf.zeros(num_outputs), name="log_std")
            free.append(self.log_std_var)
        ends_hidden = bool(model_config.get("no_final_linear") and num_outputs)
        outputs = features = stack("fc", sizes[:-1] if ends_hidden else sizes)
        if num_outputs:
            outputs = layers.Dense(num_outputs, activation if ends_hidden else None, name="fc_out")(features)
        else:
            self.num_outputs = int(features.shape[1])
        if free:
            # Two layers, as in Ray: depth in the Keras graph sets the order of an eager checkpoint.
            log_std = layers.Lambda(lambda x: tf.zeros_like(x[:, :1]) + self.log_std_var)(inputs)
            outputs = layers.Concatenate()([outputs, log_std])
        if not model_config.get("vf_share_layers"):
            features = stack("fc_value", sizes)
        self._adopt(tf.keras.Model(inputs, [outputs, layers.Dense(1, name="value_out")(features)]), *free)

    def forward(self, input_dict: dict[str, Any], state: list[tf.Tensor], seq_lens: Any) -> tuple[Any, Any]:
        return self._run(input_dict["obs_flat"]), state


class VisionNetwork(BuiltInNetwork):
    """The built-in convolutional network."""

    def __init__(
        self, obs_space: Any, action_space: Any, num_outputs: Any, model_config: dict[str, Any], name: str
    ) -> None:
        super().__init__(obs_space, action_space, num_outputs, model_config, name)
        activation = get_activation_fn(model_config.get("conv_activation"))
        filters = model_config.get("conv_filters") or get_filter_config(obs_space.shape)
        inputs = layers.Input(obs_space.shape, name="observations")

        def tower(prefix: str, last_name: str | None = None, last_width: int | None = None) -> Any:
            x = inputs
            for number, layer in enumerate(filters[:-1], 1):
                x = layers.Conv2D(*layer, "same", activation=activation, name=f"{prefix}{number}")(x)
            width, *window = filters[-1]
            last_name = last_name or f"{prefix}{len(filters)}"
            return layers.Conv2D(last_width or width, *window, activation=activation, name=last_name)(x)

        self.last_layer_is_flattened = not num_outputs
        outputs, features = self._policy_branch(tower)
        if not num_outputs:
            self.num_outputs = int(outputs.shape[1])
        if not model_config.get("vf_share_layers"):
            value = layers.Lambda(flatten)(layers.Conv2D(1, 1, name="conv_value_out")(tower("conv_value_")))
        else:
            if active_release.current().tf_vision_value_reads == "output":
                features = outputs
            features = features if self.last_layer_is_flattened else layers.Lambda(flatten)(features)
            value = layers.Dense(1, name="value_out")(features)
        self._adopt(tf.keras.Model(inputs, [outputs, value]))

    def _policy_branch(self, tower: Any) -> tuple[Any, Any]:
        """Return the outputs, and the layer that a shared value head reads."""
        later, size = post_fcnet_sizes(self.model_config), self.num_outputs
        activation = get_activation_fn(self.model_config.get("post_fcnet_activation")) if later else None
        if not size:
            x, first, heads = layers.Flatten()(tower("conv")), 0, [(n, activation) for n in later]
        elif self.model_config.get("no_final_linear"):
            x, first = tower("conv", "conv_out", None if later else size), 0
            heads = [(n, activation) for n in [*later[:-1], size]] if later else []
        elif later:
            x, first = layers.Conv2D(later[0], 1, activation=activation, name="conv_out")(tower("conv")), 1
            heads = [*((n, activation) for n in later[1:]), (size, None)]
        else:
            features = tower("conv")
            return layers.Conv2D(size, 1, name="conv_out")(features), features
        features = x
        for number, head in enumerate(heads, first):
            features, x = x, layers.Dense(*head, name=f"post_fcnet_{number}")(x)
        return x, features if size else x

    def forward(self, input_dict: dict[str, Any], state: list[tf.Tensor], seq_lens: Any) -> tuple[Any, Any]:
        return flatten(self._run(input_dict["obs"])), state


class ComplexInputNetwork(TFModelV2):
    """The built-in network for nested observations, with a sub-network for each leaf."""

    def __init__(
        self, obs_space: Any, action_space: Any, num_outputs: Any, model_config: dict[str, Any], name: str
    ) -> None:
        self.original_space = getattr(obs_space, "original_space", obs_space)
        super().__init__(self.original_space, action_space, num_outputs, model_config, name)
        self._components = build_components(self.original_space, model_config, "tf")
        # The order of these attributes is the order of an eager checkpoint.
        self.cnns, self.one_hot, self.flatten = (
            {index: part.net for index, part in enumerate(self._components) if part.kind == kind}
            for kind in ("cnn", "one_hot", "flatten")
        )
        self.post_fc_stack = build_post_stack(self._components, model_config, "tf")
        self.logits_and_value_model = self._value_out = None
        if num_outputs:
            features = tf.keras.layers.Input((self.post_fc_stack.num_outputs,))
            heads = (("logits", num_outputs), ("value_out", 1))
            outputs = [tf.keras.layers.Dense(size, name=head)(features) for head, size in heads]
            self.logits_and_value_model = tf.keras.Model(features, outputs)
        else:
            self.num_outputs = self.post_fc_stack.num_outputs

    def forward(self, input_dict: dict[str, Any], state: list[tf.Tensor], seq_lens: Any) -> tuple[Any, Any]:
        parts = encode(self._components, input_dict["obs"], one_hot, "tf")
        features, _ = self.post_fc_stack({"obs": tf.concat([tf.cast(x, tf.float32) for x in parts], 1)})
        if self.logits_and_value_model is None:
            return features, []
        logits, value = self.logits_and_value_model(features)
        self._value_out = tf.reshape(value, [-1])
        return logits, []

    def value_function(self) -> tf.Tensor:
        return self._value_out


class LSTMWrapper(RecurrentNetwork):
    """The LSTM that `use_lstm` puts on top of a model."""

    def __init__(
        self, obs_space: Any, action_space: Any, num_outputs: Any, model_config: dict[str, Any], name: str
    ) -> None:
        super().__init__(obs_space, action_space, None, model_config, name)
        layers = (tf.compat.v1 if active_release.current().keras_lstm_has_hard_gates else tf).keras.layers
        self.cell_size = model_config["lstm_cell_size"]
        inputs = layers.Input((None, input_width(self)))
        state = [layers.Input((self.cell_size,)) for _ in range(2)]
        lstm = layers.LSTM(self.cell_size, return_sequences=True, return_state=True, name="lstm")
        features, *next_state = lstm(inputs, initial_state=state)
        heads = [layers.Dense(num_outputs, name="logits")(features), layers.Dense(1, name="values")(features)]
        self._rnn_model = tf.keras.Model([inputs, *state], heads + next_state)
        self.num_outputs = num_outputs
        self.view_requirements.update(view_requirements(self))
        if not active_release.current().finds_variables:
            self.register_variables(self._rnn_model.variables)

    def forward(self, input_dict: dict[str, Any], state: list[tf.Tensor], seq_lens: Any) -> tuple[Any, Any]:
        input_dict["obs_flat"] = lstm_input(self, input_dict, one_hot, lambda x: tf.cast(x, tf.float32))
        return super().forward(input_dict, state, seq_lens)

    def forward_rnn(self, inputs: tf.Tensor, state: list[tf.Tensor], seq_lens: Any) -> tuple[Any, Any]:
        outputs, self._value_out, *next_state = self._rnn_model([inputs, *state])
        return outputs, next_state

    def get_initial_state(self) -> list[Any]:
        return [np.zeros(self.cell_size, np.float32) for _ in range(2)]

    def value_function(self) -> tf.Tensor:
        return tf.reshape(self._value_out, [-1])
