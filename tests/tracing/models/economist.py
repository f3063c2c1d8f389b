"""The network of the published AI Economist agents, written from the description in their case."""

import numpy as np
from ray.rllib.models import ModelCatalog
from ray.rllib.models.tf.recurrent_tf_modelv2 import RecurrentTFModelV2, add_time_dimension
from ray.rllib.utils import try_import_tf

tf = try_import_tf()
layers = tf.keras.layers

PARTS = ("world-map", "world-idx_map", "flat", "time")


class TwoTowers(RecurrentTFModelV2):
    def __init__(self, obs_space, action_space, num_outputs, model_config, name):
        super().__init__(obs_space, action_space, num_outputs, model_config, name)
        self.options = model_config["custom_options"]
        parts = [layers.Input((None, *obs_space.original_space[key].shape)) for key in PARTS]
        lengths = layers.Input((), dtype=tf.int32)
        state = [layers.Input((self.options["lstm_cell_size"],)) for _ in range(4)]
        policy, *policy_state = self.tower("_pol", *parts, lengths, state[:2])
        value, *value_state = self.tower("_val", *parts, lengths, state[2:])
        heads = [layers.Dense(num_outputs, name="logits")(policy), layers.Dense(1, name="value")(value)]
        self.net = tf.keras.Model([*parts, lengths, *state], heads + policy_state + value_state)
        self.register_variables(self.net.variables)

    def tower(self, suffix, world, indices, flat, time, lengths, state):
        options, channels_last = self.options, layers.Permute((1, 3, 4, 2))
        _, _, count, rows, columns = indices.shape.as_list()
        embed = layers.Embedding(
            options["input_emb_vocab"], options["idx_emb_dim"], name="embedding" + suffix
        )
        merge = layers.Reshape((-1, rows, columns, count * options["idx_emb_dim"]))
        x = layers.concatenate([channels_last(world), merge(embed(channels_last(indices)))])
        for number in range(1, options["num_conv"] + 1):
            conv = layers.Conv2D(16 if number == 1 else 32, 3, 2, activation="relu")
            x = layers.TimeDistributed(conv, name=f"conv2D_{number}{suffix}")(x)
        x = layers.concatenate([layers.TimeDistributed(layers.Flatten())(x), flat, time])
        for number in range(1, options["num_fc"] + 1):
            x = layers.Dense(options["fc_dim"], "relu", name=f"dense{number}{suffix}")(x)
        x = layers.LayerNormalization(name="layer_norm" + suffix)(x)
        lstm = layers.LSTM(
            options["lstm_cell_size"], return_sequences=True, return_state=True, name="lstm" + suffix
        )
        return lstm(x, mask=tf.sequence_mask(lengths), initial_state=state)

    def forward(self, input_dict, state, seq_lens):
        obs = input_dict["obs"]
        parts = [add_time_dimension(obs[key], seq_lens) for key in PARTS]
        logits, self._value, *state = self.net([*parts, seq_lens, *state])
        return tf.reshape(logits, [-1, self.num_outputs]) - 1e7 * (1 - obs["action_mask"]), state

    def get_initial_state(self):
        return [np.zeros(self.options["lstm_cell_size"], np.float32) for _ in range(4)]

    def value_function(self):
        return tf.reshape(self._value, [-1])


ModelCatalog.register_custom_model("keras_conv_lstm", TwoTowers)
