"""The model of the published MultiGrid agent, written from the description in its case."""

from ray.rllib.models.torch.complex_input_net import ComplexInputNetwork
from ray.rllib.models.torch.torch_modelv2 import TorchModelV2
from torch import nn


class TorchModel(TorchModelV2, nn.Module):
    def __init__(self, obs_space, action_space, num_outputs, model_config, name, **options):
        TorchModelV2.__init__(self, obs_space, action_space, num_outputs, model_config, name)
        nn.Module.__init__(self)
        self.model = ComplexInputNetwork(obs_space, action_space, num_outputs, model_config, name)
        self.forward = self.model.forward
        self.value_function = self.model.value_function
