"""TensorFlow models in the styles of Ray 0.8.5, in one file with their training script."""

import numpy as np
import ray
from gym.spaces import Box
from ray import tune
from ray.rllib.agents.ppo.ppo_tf_policy import PPOTFPolicy
from ray.rllib.models import Model, ModelCatalog
from ray.rllib.models.tf.misc import normc_initializer
from ray.rllib.models.tf.recurrent_tf_modelv2 import RecurrentTFModelV2
from ray.rllib.models.tf.tf_modelv2 import TFModelV2
from ray.rllib.models.tf.visionnet_v2 import VisionNetwork
from ray.rllib.policy.rnn_sequencing import add_time_dimension
from ray.rllib.utils import try_import_tf

tf = try_import_tf()
layers = tf.keras.layers

CriticPolicy = PPOTFPolicy.with_updates(name="CriticPolicy")


class Gate(layers.Layer):
    def build(self, input_shape):
        self.scale = self.add_weight("scale", (input_shape[-1].value,), initializer="ones")

    def call(self, x):
        return x * tf.sigmoid(self.scale)


class StackedCells(RecurrentTFModelV2):
    """Unnamed layers, a layer of its own, the previous action and reward, a state that starts off zero."""

    def __init__(self, obs_space, action_space, num_outputs, model_config, name):
        super().__init__(obs_space, action_space, num_outputs, model_config, name)
        self.size = model_config["custom_options"]["size"]
        inputs = layers.Input((None, np.int(np.product(obs_space.shape)) + action_space.n + 1))
        seq_in = layers.Input((), dtype=tf.int32)
        states = [layers.Input((self.size,)) for _ in range(2)]
        x = Gate()(layers.Dense(self.size, activation="elu")(inputs))
        x = layers.Dropout(0.5)(layers.Dense(self.size, activation="tanh")(x))
        rnn = layers.RNN(
            [layers.GRUCell(self.size) for _ in states], return_sequences=True, return_state=True
        )
        x, *next_states = rnn(x, mask=tf.sequence_mask(seq_in), initial_state=states)
        heads = [layers.Dense(num_outputs)(x), layers.Dense(1)(x)]
        self.net = tf.keras.Model([inputs, seq_in, *states], heads + next_states)
        self.register_variables(self.net.variables)
        self.net.summary()

    def forward(self, input_dict, state, seq_lens):
        action = tf.one_hot(input_dict["prev_actions"], self.action_space.n)
        x = tf.concat([input_dict["obs"], action, input_dict["prev_rewards"][:, None]], axis=1)
        logits, self._value, *state = self.net([add_time_dimension(x, seq_lens), seq_lens, *state])
        return tf.reshape(logits, [-1, self.num_outputs]), state

    def get_initial_state(self):
        return [np.zeros(self.size, np.float32), np.full(self.size, 0.25, np.float32)]

    def value_function(self):
        return tf.reshape(self._value, [-1])


class PlainLayers(TFModelV2):
    """tf.layers and tf.get_variable, made at the first call; batch norm and dropout by is_training."""

    def forward(self, input_dict, state, seq_lens):
        training = input_dict["is_training"]
        with tf.variable_scope("net", reuse=tf.AUTO_REUSE) as scope:
            x = tf.layers.dense(input_dict["obs"], 8, name="fc")
            x = tf.nn.relu(tf.layers.batch_normalization(x, training=training, name="bn"))
            x = tf.cond(tf.convert_to_tensor(training), lambda: tf.nn.dropout(x, keep_prob=0.8), lambda: x)
            self._value = tf.layers.dense(x, 1, name="vf")
            logits = tf.matmul(x, tf.get_variable("w", [x.shape[1].value, self.num_outputs]))
        if not self.var_list:
            self.register_variables(tf.global_variables(scope.name))
        return logits, []

    def value_function(self):
        return tf.reshape(self._value, [-1])


class CentralCritic(TFModelV2):
    """RLlib's vision network on one member of a Tuple, and a critic that acting never calls."""

    def __init__(self, obs_space, action_space, num_outputs, model_config, name):
        super().__init__(obs_space, action_space, num_outputs, model_config, name)
        self.vision = VisionNetwork(Box(0, 1, (6, 6, 2)), action_space, num_outputs, model_config, name)
        everything = layers.Input((9,))
        self.critic = tf.keras.Model(everything, layers.Dense(1, name="central_value")(everything))
        self.register_variables(self.vision.variables() + self.critic.variables)

    def forward(self, input_dict, state, seq_lens):
        image, favourite = input_dict["obs"]
        logits, _ = self.vision({"obs": image})
        return logits + 0.1 * favourite, state

    def value_function(self):
        return self.vision.value_function()


class OwnRecurrence(Model):
    """A ModelV1 with dynamic_rnn."""

    def _build_layers_v2(self, input_dict, num_outputs, options):
        cell = tf.nn.rnn_cell.LSTMCell(6)
        self.state_init = [np.zeros(6, np.float32)] * 2
        x = add_time_dimension(input_dict["obs"], self.seq_lens)
        start = tf.nn.rnn_cell.LSTMStateTuple(*self.state_in)
        x, state = tf.nn.dynamic_rnn(cell, x, sequence_length=self.seq_lens, initial_state=start)
        self.state_out = list(state)
        x = tf.reshape(x, [-1, 6])
        return tf.layers.dense(x, num_outputs, name="out"), x


class OldestStyle(Model):
    """A ModelV1 with the method that Ray 0.5 had."""

    def _build_layers(self, inputs, num_outputs, options):
        x = tf.layers.dense(inputs, 7, tf.nn.tanh, kernel_initializer=normc_initializer(1.0))
        return tf.layers.dense(x, num_outputs), x


for model in (StackedCells, PlainLayers, CentralCritic, OwnRecurrence, OldestStyle):
    ModelCatalog.register_custom_model(model.__name__, model)

if __name__ == "__main__":
    ray.init()
    tune.run("PPO", config={"model": {"custom_model": "StackedCells"}})
