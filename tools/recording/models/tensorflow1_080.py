"""Written for TensorFlow 1.14, where a plain import gave recurrent layers with hard-sigmoid gates."""

import numpy as np
import tensorflow as tf
from ray.rllib.models import ModelCatalog
from ray.rllib.models.tf.recurrent_tf_modelv2 import RecurrentTFModelV2
from tensorflow.keras.layers import LSTM

tf.logging.set_verbosity(tf.logging.ERROR)


class PlainImport(RecurrentTFModelV2):
    def __init__(self, obs_space, action_space, num_outputs, model_config, name):
        super().__init__(obs_space, action_space, num_outputs, model_config, name)
        inputs = tf.keras.Input((None, *obs_space.shape))
        states = [tf.keras.Input((6,)) for _ in range(2)]
        x = tf.keras.layers.TimeDistributed(tf.keras.layers.Dense(6, activation="tanh"))(inputs)
        x, h, c = LSTM(6, return_sequences=True, return_state=True)(x, initial_state=states)
        heads = [tf.keras.layers.Dense(size)(x) for size in (num_outputs, 1)]
        self.net = tf.keras.Model([inputs, *states], [*heads, h, c])
        self.register_variables(self.net.variables)

    def forward_rnn(self, inputs, state, seq_lens):
        logits, self._value, h, c = self.net([inputs, *state])
        return logits - tf.reduce_mean(logits, -1, keep_dims=True), [h, c]

    def get_initial_state(self):
        return [np.zeros(6, np.float32)] * 2

    def value_function(self):
        return tf.reshape(self._value, [-1])


ModelCatalog.register_custom_model("plain_import", PlainImport)
