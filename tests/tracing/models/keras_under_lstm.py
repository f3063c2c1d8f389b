"""Classes for the weights of a built-in LSTM agent of Ray 2.0."""

from ray.rllib.models import ModelCatalog
from ray.rllib.models.tf.fcnet import FullyConnectedNetwork
from ray.rllib.models.tf.tf_modelv2 import TFModelV2


class Encoder(FullyConnectedNetwork):
    """For use_lstm."""


class HoldsAnLSTM(TFModelV2):
    def __init__(self, obs_space, action_space, num_outputs, model_config, name):
        super().__init__(obs_space, action_space, num_outputs, model_config, name)
        config = dict(model_config, custom_model=None, use_lstm=True)
        self.inner = ModelCatalog.get_model_v2(obs_space, action_space, num_outputs, config)
        self.forward = self.inner.forward
        self.get_initial_state = self.inner.get_initial_state
        self.value_function = self.inner.value_function
