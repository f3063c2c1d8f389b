"""TensorFlow models in the styles of Ray 1.2 and later, which register no variables."""

import numpy as np
from ray.rllib.models import ModelCatalog
from ray.rllib.models.tf.complex_input_net import ComplexInputNetwork
from ray.rllib.models.tf.fcnet import FullyConnectedNetwork
from ray.rllib.models.tf.tf_modelv2 import TFModelV2
from ray.rllib.models.tf.visionnet import VisionNetwork
from ray.rllib.utils.framework import try_import_tf
from ray.rllib.utils.typing import ModelConfigDict, TensorType

tf1, tf, tfv = try_import_tf()
layers = tf.keras.layers


class Encoder(TFModelV2):
    """For use_lstm, whose wrapper does not pass `slope` on: the default applies."""

    def __init__(self, obs_space, action_space, num_outputs, model_config: ModelConfigDict, name, slope=0.5):
        super().__init__(obs_space, action_space, num_outputs, model_config, name)
        self.num_outputs = 6
        first = layers.Dense(6, input_shape=obs_space.shape)
        self.net = tf.keras.Sequential([first, layers.LeakyReLU(slope), layers.Dense(6, activation="swish")])

    def forward(self, input_dict, state, seq_lens):
        return self.net(input_dict["obs_flat"]), []


class Block(tf.keras.Model):
    def __init__(self, width):
        super().__init__()
        self.attention = layers.MultiHeadAttention(2, 3)
        self.norm = layers.LayerNormalization()
        self.reader = layers.Bidirectional(layers.LSTM(width))

    def call(self, x):
        return self.reader(self.norm(x + self.attention(x, x)))


class Entities(TFModelV2):
    """Attention and an LSTM over the rows of one observation, in layers that are built at the first call."""

    def __init__(self, obs_space, action_space, num_outputs, model_config, name, width, **unused):
        super().__init__(obs_space, action_space, num_outputs, model_config, name)
        self.block = Block(width)
        self.heads = {"logits": layers.Dense(num_outputs), "value": layers.Dense(1)}
        self.temperature = tf.Variable(np.ones(num_outputs, np.float32))

    def forward(self, input_dict, state, seq_lens):
        self._features = self.block(input_dict["obs"])
        return self.heads["logits"](self._features) * self.temperature, state

    def value_function(self) -> TensorType:
        return self.heads["value"](self._features)[:, 0]


class BuiltIns(TFModelV2):
    """RLlib's three networks at once."""

    def __init__(self, obs_space, action_space, num_outputs, model_config, name):
        super().__init__(obs_space, action_space, num_outputs, model_config, name)
        members, rest = obs_space.original_space, (action_space, num_outputs)
        self.whole = ComplexInputNetwork(obs_space, *rest, model_config, "whole")
        self.image = VisionNetwork(members["image"], *rest, dict(model_config, vf_share_layers=True), "image")
        self.vector = FullyConnectedNetwork(
            members["vector"], *rest, dict(model_config, free_log_std=True), "v"
        )

    def forward(self, input_dict, state, seq_lens):
        logits = self.whole.forward(input_dict, state, seq_lens)[0]
        for name in ("image", "vector"):
            logits += getattr(self, name)({"obs": input_dict["obs"][name]})[0]
        return logits, state

    def value_function(self):
        return self.whole.value_function() + self.image.value_function() + self.vector.value_function()


class MaskedLSTM(TFModelV2):
    """An action mask around what the catalog builds for use_lstm."""

    def __init__(self, obs_space, action_space, num_outputs, model_config, name):
        super().__init__(obs_space, action_space, num_outputs, model_config, name)
        config = dict(model_config, custom_model=None, use_lstm=True, lstm_cell_size=5)
        config.update(lstm_use_prev_action=True, lstm_use_prev_reward=True)
        vector = obs_space.original_space["vector"]
        self.inner = ModelCatalog.get_model_v2(vector, action_space, num_outputs, config, "tf", "inner")
        for column in ("prev_actions", "prev_rewards"):
            self.view_requirements[column] = self.inner.view_requirements[column]

    def get_initial_state(self):
        return self.inner.get_initial_state()

    def forward(self, input_dict, state, seq_lens):
        inputs = {column: input_dict[column] for column in ("prev_actions", "prev_rewards")}
        logits, state = self.inner({"obs": input_dict["obs"]["vector"], **inputs}, state, seq_lens)
        return logits + tf.maximum(tf.math.log(input_dict["obs"]["mask"]), tf.float32.min), state

    def value_function(self):
        return self.inner.value_function()


for model in (MaskedLSTM, Encoder, Entities, BuiltIns):
    ModelCatalog.register_custom_model(model.__name__, model)
