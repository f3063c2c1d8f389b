"""RLlib's network for Dict and Tuple observations, in Keras."""

from __future__ import annotations

from typing import Any

import tensorflow as tf

from rayvive.standins.components import build_components, build_post_stack, encode
from rayvive.standins.tf.misc import one_hot
from rayvive.standins.tf.models import TFModelV2


class ComplexInputNetwork(TFModelV2):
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

    def forward(self, input_dict: Any, state: Any, seq_lens: Any) -> tuple[Any, Any]:
        parts = encode(self._components, input_dict["obs"], one_hot, "tf")
        features, _ = self.post_fc_stack({"obs": tf.concat([tf.cast(x, tf.float32) for x in parts], 1)})
        if self.logits_and_value_model is None:
            return features, []
        logits, value = self.logits_and_value_model(features)
        self._value_out = tf.reshape(value, [-1])
        return logits, []

    def value_function(self) -> Any:
        return self._value_out
