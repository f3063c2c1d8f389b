import tensorflow as tf
from ray.rllib.models import ModelCatalog
from ray.rllib.models.tf.tf_modelv2 import TFModelV2


class PoleNet(TFModelV2):
    def __init__(self, obs_space, action_space, num_outputs, model_config, name):
        super().__init__(obs_space, action_space, num_outputs, model_config, name)
        obs = tf.keras.layers.Input(obs_space.shape)
        actor = tf.keras.layers.Dense(32, "elu", name="actor")(obs)
        critic = tf.keras.layers.Dense(32, "elu", name="critic")(obs)
        logits = tf.keras.layers.Dense(num_outputs, name="logits")(actor)
        self.net = tf.keras.Model(obs, [logits, tf.keras.layers.Dense(1, name="value")(critic)])
        self.register_variables(self.net.variables)

    def forward(self, input_dict, state, seq_lens):
        logits, self.value = self.net(input_dict["obs"])
        return logits, state

    def value_function(self):
        return tf.reshape(self.value, [-1])


ModelCatalog.register_custom_model("pole_net", PoleNet)
