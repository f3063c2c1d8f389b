"""RLlib's fully connected network in Keras."""

from __future__ import annotations

import math
from typing import Any

import tensorflow as tf

from rayvive.releases import chosen
from rayvive.standins.frameworks import get_activation_fn
from rayvive.standins.modelv2 import dense_stack
from rayvive.standins.tf.models import TFModelV2

layers = tf.keras.layers


class BuiltInNetwork(TFModelV2):
    """A Keras model `base_model` with two outputs: the model's own, and the value."""

    def _adopt(self, base_model: Any, *more_variables: Any) -> None:
        self.base_model = base_model
        if not chosen.current().finds_variables:
            self.register_variables([*more_variables, *base_model.variables])

    def _run(self, inputs: Any) -> Any:
        outputs, self._value_out = self.base_model(tf.cast(inputs, tf.float32))
        return outputs

    def value_function(self) -> Any:
        return tf.reshape(self._value_out, [-1])


class FullyConnectedNetwork(BuiltInNetwork):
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
        if model_config.get("free_log_std") and chosen.current().v2_has_free_log_std:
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

    def forward(self, input_dict: Any, state: Any, seq_lens: Any) -> tuple[Any, Any]:
        return self._run(input_dict["obs_flat"]), state
