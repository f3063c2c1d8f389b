"""A torch model for Ray 0.8.5, whose built-in networks had other layers than later ones."""

import torch
from ray.rllib.models import ModelCatalog
from ray.rllib.models.torch.fcnet import FullyConnectedNetwork
from ray.rllib.models.torch.misc import SlimConv2d, SlimFC, valid_padding
from ray.rllib.models.torch.torch_modelv2 import TorchModelV2
from ray.rllib.models.torch.visionnet import VisionNetwork
from torch import nn


class EarlyBuiltIns(TorchModelV2, nn.Module):
    """Its batch norm acts in training mode, since this release never called eval()."""

    def __init__(self, obs_space, action_space, num_outputs, model_config, name, **options):
        TorchModelV2.__init__(self, obs_space, action_space, num_outputs, model_config, name)
        nn.Module.__init__(self)
        self.dense = FullyConnectedNetwork(obs_space, action_space, num_outputs, model_config, name)
        self.vision = VisionNetwork(obs_space, action_space, num_outputs, model_config, name)
        padding, (rows, columns) = valid_padding(obs_space.shape[:2], [3, 2], [2, 2])
        conv = SlimConv2d(2, options["filters"], [3, 2], 2, padding, activation_fn=nn.Tanh)
        head = SlimFC(int(rows * columns * options["filters"]), num_outputs)
        self.own = nn.Sequential(conv, nn.BatchNorm2d(options["filters"]), nn.Flatten(), head)

    def forward(self, input_dict, state, seq_lens):
        own = self.own(input_dict["obs"].permute(0, 3, 1, 2))
        return torch.tanh(own) + self.dense(input_dict)[0] + self.vision(input_dict)[0], state

    def value_function(self):
        return self.dense.value_function() + self.vision.value_function()


ModelCatalog.register_custom_model("early", EarlyBuiltIns)
