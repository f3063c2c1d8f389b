"""A model for Ray 0.8.5 with eager=True, whose checkpoint lists its weights without names."""

import tensorflow as tf
from ray.rllib.models import ModelCatalog
from ray.rllib.models.tf.fcnet_v2 import FullyConnectedNetwork
from ray.rllib.models.tf.tf_modelv2 import TFModelV2
from tensorflow.keras.layers import BatchNormalization, Dense, Embedding, Flatten, Input

tf.compat.v1.disable_tensor_equality()  # or Ray 0.8.5 cannot build an eager custom model on TensorFlow 2.0


class MaskedTowers(TFModelV2):
    """Many weights of one shape, so that only the right order fits."""

    def __init__(self, obs_space, action_space, num_outputs, model_config, name):
        super().__init__(obs_space, action_space, num_outputs, model_config, name)
        members = obs_space.original_space.spaces
        self.inner = FullyConnectedNetwork(members["state"], action_space, num_outputs, model_config, "inner")
        cards = Input(members["cards"].shape)
        x = BatchNormalization()(Flatten()(Embedding(5, 2)(cards)))
        towers = [Dense(6, "tanh")(Dense(6, "relu")(x)) for _ in range(2)]
        self.hand = tf.keras.Model(cards, [Dense(num_outputs)(towers[0]), Dense(1)(towers[1])])
        self.register_variables(self.hand.variables)
        self.register_variables(self.inner.variables())

    def forward(self, input_dict, state, seq_lens):
        obs = input_dict["obs"]
        logits, _ = self.inner({"obs": obs["state"]})
        more, self._value = self.hand(obs["cards"])
        return tf.where(obs["mask"] > 0.2, logits + more, -1e9 * tf.ones_like(logits)), state

    def value_function(self):
        return self.inner.value_function() + self._value[:, 0]


ModelCatalog.register_custom_model("masked_towers", MaskedTowers)
