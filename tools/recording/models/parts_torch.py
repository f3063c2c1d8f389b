"""Action distributions, preprocessors and a model of Repeated observations, in torch. Ray 1.13."""

import numpy as np
import torch
from ray.rllib.models import ModelCatalog
from ray.rllib.models.preprocessors import Preprocessor
from ray.rllib.models.torch import torch_action_dist as dists
from ray.rllib.models.torch.misc import SlimFC
from ray.rllib.models.torch.torch_modelv2 import TorchModelV2
from torch import nn


class Switches(dists.TorchDistributionWrapper):
    def __init__(self, inputs, model):
        super().__init__(inputs, model)
        self.dist = torch.distributions.Independent(torch.distributions.Bernoulli(logits=self.inputs), 1)

    def deterministic_sample(self):
        self.last_sample = (self.inputs > 0).long()
        return self.last_sample

    def logp(self, actions):
        return self.dist.log_prob(actions.float())

    @staticmethod
    def required_model_output_shape(action_space, model_config):
        return action_space.n


class WideBeta(dists.TorchBeta):
    def __init__(self, inputs, model):
        super().__init__(inputs, model, low=-1.0, high=model.model_config["custom_model_config"]["top"])

    def entropy(self):
        return super().entropy().sum(1)

    def kl(self, other):
        return super().kl(other).sum(1)


class Mixed(dists.TorchDistributionWrapper):
    """For Tuple(MultiDiscrete([2, 3]), Box(2), Box(2), Box(3))."""

    def __init__(self, inputs, model):
        super().__init__(inputs, model)
        a, b, c, d = torch.split(inputs, [5, 4, 4, 3], dim=1)
        self.parts = [
            dists.TorchMultiCategorical(-a, model, [2, 3]),
            dists.TorchDiagGaussian(b, model),
            dists.TorchSquashedGaussian(c, model, -0.5, 1.0),
            dists.TorchDirichlet(d, model),
        ]

    def sample(self):
        return tuple(part.sample() for part in self.parts)

    def deterministic_sample(self):
        return tuple(part.deterministic_sample() for part in self.parts)

    def sampled_action_logp(self):
        return self.parts[1].sampled_action_logp()

    def logp(self, actions):
        return self.inputs.sum(1)

    def kl(self, other):
        return self.inputs.sum(1)

    def entropy(self):
        return self.inputs.sum(1)

    @staticmethod
    def required_model_output_shape(action_space, model_config):
        return 16


class InTurn(Mixed):
    """For Tuple(Discrete(3), Discrete(4)): the model's heads choose the second action from the first."""

    def __init__(self, inputs, model):
        dists.TorchDistributionWrapper.__init__(self, inputs, model)

    def _choose(self, how):
        first = how(dists.TorchCategorical(self.model.first(self.inputs)))
        joined = torch.cat([self.inputs, nn.functional.one_hot(first, 3).float()], 1)
        return first, how(dists.TorchCategorical(self.model.second(joined)))

    def sample(self):
        return self._choose(lambda dist: dist.sample())

    def deterministic_sample(self):
        return self._choose(lambda dist: dist.deterministic_sample())

    def sampled_action_logp(self):
        return self.inputs.sum(1)

    @staticmethod
    def required_model_output_shape(action_space, model_config):
        return 6


class Base(TorchModelV2, nn.Module):
    def __init__(self, obs_space, action_space, num_outputs, model_config, name):
        TorchModelV2.__init__(self, obs_space, action_space, num_outputs, model_config, name)
        nn.Module.__init__(self)
        self.critic = SlimFC(num_outputs, 1)

    def value_function(self):
        return self.critic(self.last_output()).squeeze(1)


class Context(Base):
    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.trunk = SlimFC(5, 6, activation_fn="tanh")
        self.first, self.second = SlimFC(6, 3), SlimFC(9, 4)

    def forward(self, input_dict, state, seq_lens):
        return self.trunk(input_dict["obs"].float()), state


class Crowd(Base):
    """For Dict(others=Repeated(Dict(kind=Discrete(3), place=Box(2)), 4), own=Box(5))."""

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.each, self.head = SlimFC(5, 4, activation_fn="tanh"), SlimFC(12, self.num_outputs)

    def forward(self, input_dict, state, seq_lens):
        others = input_dict["obs"]["others"]
        features = self.each(torch.cat([others.values["kind"], others.values["place"]], -1))
        is_there = torch.arange(others.max_len) < others.lengths[:, None]
        pooled = (features * is_there[..., None]).sum(1)
        last_kind = others.unbatch_repeat_dim()["kind"][-1]
        return self.head(torch.cat([pooled, last_kind, input_dict["obs"]["own"]], 1)), state


class Features(Preprocessor):
    """For Dict(cell=Discrete(3), grid=Box(0, 255, (4, 4, 2), uint8), vector=Box(5))."""

    def _init_shape(self, obs_space, options):
        self.codes = np.array([[1.0, 0.0], [0.5, 0.5], [-1.0, 2.0]])
        return (22,)

    def transform(self, observation):
        vector = np.array(observation["vector"])
        vector[vector < -1] = 0
        one_hot = np.zeros(3)
        one_hot[observation["cell"]] = 1
        grid = observation["grid"][::2, 1:3]
        grey = np.dot(grid, [0.25, 0.75]).astype(np.uint8) / 255.0
        wrapped = (grid[..., 0] - 100).flatten() / 255
        scaled = np.clip((vector - vector.mean()) / (vector.std() + 1e-3), -1, 1)
        summary = [float(vector[0]) * 2, np.linalg.norm(vector), vector.argmax(), np.sin(vector[1])]
        return np.concatenate(
            [one_hot, self.codes[observation["cell"]], grey.ravel(), wrapped, scaled, summary]
        )


for dist in (Switches, WideBeta, Mixed, InTurn):
    ModelCatalog.register_custom_action_dist(dist.__name__, dist)
ModelCatalog.register_custom_model("Context", Context)
ModelCatalog.register_custom_model("Crowd", Crowd)
ModelCatalog.register_custom_preprocessor("Features", Features)
