"""Overcooked's two networks, written from their description, for recording on Ray 0.8.5 to 2.0."""

import numpy as np
import tensorflow as tf
from ray.rllib.models.tf.tf_modelv2 import TFModelV2

try:
    from ray.rllib.models.tf.recurrent_net import RecurrentNetwork
except ImportError:
    from ray.rllib.models.tf.recurrent_tf_modelv2 import RecurrentTFModelV2 as RecurrentNetwork

layers = tf.keras.layers


def read_options(model_config):
    return model_config.get("custom_model_config") or model_config["custom_options"]


def convolutions(options):
    """5x5 and then 3x3; only the last of several is not padded."""
    count = options["NUM_CONV_LAYERS"]
    return [
        layers.Conv2D(
            options["NUM_FILTERS"],
            3 if index else 5,
            padding="valid" if 0 < index == count - 1 else "same",
            activation=tf.nn.leaky_relu,
            name=f"conv_{index - 1}" if index else "conv_initial",
        )
        for index in range(count)
    ]


def register(model, keras_model):
    if "custom_options" in model.model_config:  # later releases find the variables themselves
        model.register_variables(keras_model.variables)


class RllibPPOModel(TFModelV2):
    def __init__(self, obs_space, action_space, num_outputs, model_config, name, **kwargs):
        super().__init__(obs_space, action_space, num_outputs, model_config, name)
        options = read_options(model_config)
        x = grid = tf.keras.Input(obs_space.shape)
        for convolution in convolutions(options):
            x = convolution(x)
        x = features = layers.Flatten()(x)
        for index in range(options["NUM_HIDDEN_LAYERS"]):
            if index and options.get("D2RL"):
                x = layers.Concatenate()([x, features])
            x = layers.LeakyReLU()(layers.Dense(options["SIZE_HIDDEN_LAYERS"])(x))
        self.network = tf.keras.Model(grid, [layers.Dense(num_outputs)(x), layers.Dense(1)(x)])
        register(self, self.network)

    def forward(self, input_dict, state, seq_lens):
        logits, self.values = self.network(input_dict["obs"])
        return logits, state

    def value_function(self):
        return tf.reshape(self.values, [-1])


class RllibLSTMPPOModel(RecurrentNetwork):
    def __init__(self, obs_space, action_space, num_outputs, model_config, name, **kwargs):
        super().__init__(obs_space, action_space, num_outputs, model_config, name)
        options = read_options(model_config)
        self.cell_size = options["CELL_SIZE"]
        height, width, channels = obs_space.shape
        flat = tf.keras.Input((None, height * width * channels))
        lengths = tf.keras.Input((), dtype=tf.int32)
        state = [tf.keras.Input((self.cell_size,)) for _ in "hc"]

        x = layers.Reshape((-1, height, width, channels))(flat)
        hidden = [
            layers.Dense(options["SIZE_HIDDEN_LAYERS"], activation=tf.nn.leaky_relu)
            for _ in range(options["NUM_HIDDEN_LAYERS"])
        ]
        for layer in [*convolutions(options), layers.Flatten(), *hidden]:
            x = layers.TimeDistributed(layer)(x)
        cell = layers.LSTM(self.cell_size, return_sequences=True, return_state=True, name="lstm")
        x, h, c = cell(inputs=x, mask=tf.sequence_mask(lengths), initial_state=state)
        heads = [layers.Dense(num_outputs, name="logits")(x), layers.Dense(1, name="values")(x)]
        self.network = tf.keras.Model([flat, lengths, *state], [*heads, h, c])
        register(self, self.network)

    def forward_rnn(self, inputs, state, seq_lens):
        logits, self.values, h, c = self.network([inputs, seq_lens, *state])
        return logits, [h, c]

    def value_function(self):
        return tf.reshape(self.values, [-1])

    def get_initial_state(self):
        return [np.zeros(self.cell_size, np.float32) for _ in "hc"]
