"""Keras's recurrent layers with their default gates. Nothing in this file says which TensorFlow ran it."""

import numpy as np
from ray.rllib.models import ModelCatalog
from ray.rllib.models.tf.recurrent_net import RecurrentNetwork
from ray.rllib.utils.framework import try_import_tf

tf1, tf, tfv = try_import_tf()
SIZE = 5


class LSTM(RecurrentNetwork):
    states = 2

    def __init__(self, obs_space, action_space, num_outputs, model_config, name):
        super().__init__(obs_space, action_space, num_outputs, model_config, name)
        inputs = tf.keras.Input((None, *obs_space.shape))
        states = [tf.keras.Input((SIZE,)) for _ in range(self.states)]
        x, *next_states = self.layer(return_sequences=True, return_state=True)(inputs, initial_state=states)
        heads = [tf.keras.layers.Dense(size)(x) for size in (num_outputs, 1)]
        self.net = tf.keras.Model([inputs, *states], [*heads, *next_states])
        self.register_variables(self.net.variables)

    def layer(self, **options):
        return tf.keras.layers.LSTM(SIZE, **options)

    def forward_rnn(self, inputs, state, seq_lens):
        logits, self._value, *state = self.net([inputs, *state])
        return logits, state

    def get_initial_state(self):
        return [np.zeros(SIZE, np.float32)] * self.states

    def value_function(self):
        return tf.reshape(self._value, [-1])


class Cell(LSTM):
    def layer(self, **options):
        return tf.keras.layers.RNN(tf.keras.layers.LSTMCell(SIZE), **options)


class GRU(LSTM):
    """The shape of its bias tells the version."""

    states = 1

    def layer(self, **options):
        return tf.keras.layers.GRU(SIZE, **options)


class GRUWithoutBias(GRU):
    def layer(self, **options):
        return tf.keras.layers.GRU(SIZE, use_bias=False, **options)


for model in (LSTM, Cell, GRU, GRUWithoutBias):
    ModelCatalog.register_custom_model(model.__name__, model)
