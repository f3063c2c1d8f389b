"""DQN models for Ray 0.8.5: Q-values from action embeddings, and an encoder under RLlib's own heads."""

from ray.rllib.agents.dqn.distributional_q_tf_model import DistributionalQTFModel
from ray.rllib.models import ModelCatalog
from ray.rllib.models.tf.fcnet_v2 import FullyConnectedNetwork
from ray.rllib.models.tf.tf_modelv2 import TFModelV2
from ray.rllib.utils import try_import_tf

tf = try_import_tf()


class ActionScores(DistributionalQTFModel):
    def __init__(self, obs_space, action_space, num_outputs, model_config, name, width=3, **head_settings):
        super().__init__(obs_space, action_space, num_outputs, model_config, name, **head_settings)
        state_space = obs_space.original_space["state"]
        self.intent = FullyConnectedNetwork(state_space, action_space, width, model_config, name + "_intent")
        self.register_variables(self.intent.variables())

    def forward(self, input_dict, state, seq_lens):
        intent, _ = self.intent({"obs": input_dict["obs"]["state"]})
        return tf.einsum("bae,be->ba", input_dict["obs"]["actions"], intent), state


class Features(TFModelV2):
    def __init__(self, obs_space, action_space, num_outputs, model_config, name):
        super().__init__(obs_space, action_space, num_outputs, model_config, name)
        inputs = tf.keras.Input(obs_space.shape)
        x = tf.keras.layers.Dense(num_outputs, activation="tanh")(inputs)
        self.net = tf.keras.Model(inputs, tf.keras.layers.Dense(num_outputs, activation="tanh")(x))
        self.register_variables(self.net.variables)

    def forward(self, input_dict, state, seq_lens):
        return self.net(input_dict["obs"]), state


ModelCatalog.register_custom_model("action_scores", ActionScores)
ModelCatalog.register_custom_model("features", Features)
