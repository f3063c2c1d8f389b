"""Modules, a catalog and an encoder of the new API stack, in the styles that authors use. Ray 2.37 on."""

from dataclasses import dataclass

import numpy as np
import torch
from ray.rllib.algorithms.ppo.ppo_catalog import PPOCatalog
from ray.rllib.core.columns import Columns
from ray.rllib.core.models.base import ENCODER_OUT, Encoder
from ray.rllib.core.models.configs import MLPEncoderConfig, ModelConfig
from ray.rllib.core.models.torch.base import TorchModel
from ray.rllib.core.rl_module.apis import ValueFunctionAPI
from ray.rllib.core.rl_module.torch import TorchRLModule
from ray.rllib.examples.rl_modules.classes.action_masking_rlm import ActionMaskingTorchRLModule
from ray.rllib.models.torch.torch_distributions import TorchDiagGaussian, TorchMultiCategorical
from torch import nn

try:
    from ray.rllib.algorithms.ppo.torch.default_ppo_torch_rl_module import (
        DefaultPPOTorchRLModule as PPOModule,
    )
except ImportError:
    from ray.rllib.algorithms.ppo.torch.ppo_torch_rl_module import PPOTorchRLModule as PPOModule


class Masked(ActionMaskingTorchRLModule):
    pass


class Cooled(PPOModule):
    def _forward(self, batch, **kwargs):
        outputs = super()._forward(batch, **kwargs)
        return {**outputs, Columns.ACTION_DIST_INPUTS: outputs[Columns.ACTION_DIST_INPUTS] * 2}


class Memory(TorchRLModule, ValueFunctionAPI):
    """For Dict(card=Discrete(3), vector=Box(5)) and MultiDiscrete([2, 3])."""

    def setup(self):
        self.size = self.model_config["size"]
        self.cards, self.lstm = nn.Embedding(3, 2), nn.LSTM(7, self.size, batch_first=True)
        self.norm, self.actor, self.critic = (
            nn.LayerNorm(self.size),
            nn.Linear(self.size, 5),
            nn.Linear(self.size, 1),
        )

    def get_initial_state(self):
        return {"h": np.zeros(self.size, np.float32), "c": np.full(self.size, 0.5, np.float32)}

    def _embed(self, batch):
        obs, state = batch[Columns.OBS], batch[Columns.STATE_IN]
        joined = torch.cat([self.cards(obs["card"].long()), obs["vector"]], -1)
        features, (h, c) = self.lstm(joined, (state["h"].unsqueeze(0), state["c"].unsqueeze(0)))
        return self.norm(features), {"h": h.squeeze(0), "c": c.squeeze(0)}

    def _forward(self, batch, **kwargs):
        features, state = self._embed(batch)
        return {Columns.ACTION_DIST_INPUTS: self.actor(features), Columns.STATE_OUT: state}

    def compute_values(self, batch, embeddings=None):
        return self.critic(self._embed(batch)[0]).squeeze(-1)

    def get_inference_action_dist_cls(self):
        return TorchMultiCategorical.get_partial_dist_cls(space=self.action_space, input_lens=[2, 3])


class GatedEncoder(TorchModel, Encoder):
    def __init__(self, config):
        super().__init__(config)
        self.inner = MLPEncoderConfig(config.input_dims, hidden_layer_dims=[6], output_layer_dim=8).build(
            "torch"
        )

    def _forward(self, inputs, **kwargs):
        return {ENCODER_OUT: nn.functional.glu(self.inner(inputs)[ENCODER_OUT])}


@dataclass
class GatedConfig(ModelConfig):
    output_dims = (4,)

    def build(self, framework):
        return GatedEncoder(self)


class Narrow(TorchDiagGaussian):
    @classmethod
    def from_logits(cls, logits, **kwargs):
        mean, log_std = logits.chunk(2, -1)
        return cls(0.5 * mean.tanh(), 0.1 * log_std.sigmoid())


class NarrowCatalog(PPOCatalog):
    def get_action_dist_cls(self, framework):
        return Narrow


class GatedCatalog(NarrowCatalog):
    @classmethod
    def _get_encoder_config(cls, observation_space, **kwargs):
        return GatedConfig(input_dims=observation_space.shape)
