"""Today's RLlib, with a module of the same sizes and random weights. No cluster starts. Argument: the job."""

from __future__ import annotations

import json
import sys
from dataclasses import asdict
from typing import Any

import gymnasium
import numpy as np
import torch
from ray.rllib.algorithms.ppo.torch.default_ppo_torch_rl_module import DefaultPPOTorchRLModule
from ray.rllib.core.rl_module.default_model_config import DefaultModelConfig
from ray.rllib.core.rl_module.torch import TorchRLModule
from torch import nn

from benchmarks.speed.old_stack import serving


class ConvLSTM(TorchRLModule):
    """RLlib's stock module cannot put dense layers between convolutions and an LSTM."""

    def setup(self) -> None:
        rows, columns, channels = self.observation_space.shape
        options = self.model_config
        filters, hidden = options["NUM_FILTERS"], options["SIZE_HIDDEN_LAYERS"]
        layers: list[nn.Module] = []
        for inputs, kernel, padding in ((channels, 5, 2), (filters, 3, 1), (filters, 3, 0)):
            layers += [nn.Conv2d(inputs, filters, kernel, padding=padding), nn.LeakyReLU()]
        layers.append(nn.Flatten())
        for inputs in [(rows - 2) * (columns - 2) * filters] + [hidden] * (options["NUM_HIDDEN_LAYERS"] - 1):
            layers += [nn.Linear(inputs, hidden), nn.LeakyReLU()]
        self.encoder = nn.Sequential(*layers)
        self.cell = nn.LSTMCell(hidden, options["CELL_SIZE"])
        self.logits = nn.Linear(options["CELL_SIZE"], int(self.action_space.n))

    def _forward(self, batch: dict[str, Any], **kwargs: Any) -> dict[str, Any]:
        features = self.encoder(batch["obs"][:, 0].permute(0, 3, 1, 2))
        h, c = self.cell(features, (batch["state_in"]["h"], batch["state_in"]["c"]))
        return {"action_dist_inputs": self.logits(h)[:, None], "state_out": {"h": h, "c": c}}


def main(job: dict[str, Any]) -> None:
    torch.set_num_threads(1)
    torch.set_grad_enabled(False)
    spaces = {
        "observation_space": gymnasium.spaces.Box(-np.inf, np.inf, tuple(job["obs_shape"])),
        "action_space": gymnasium.spaces.Discrete(job["actions"]),
    }
    obs = serving.recorded_inputs(job)[0][None]
    if options := job["model"].get("custom_options"):
        module, obs = ConvLSTM(**spaces, model_config=options), obs[None]
        state = {"state_in": {name: torch.zeros(1, options["CELL_SIZE"]) for name in "hc"}}
    else:
        sizes = asdict(DefaultModelConfig(vf_share_layers=False))
        module, state = DefaultPPOTorchRLModule(**spaces, model_config=sizes, inference_only=True), {}

    def step() -> Any:
        logits = module.forward_inference({"obs": torch.from_numpy(obs), **state})["action_dist_inputs"]
        return logits.numpy().argmax()

    serving.serve({"step": step})


if __name__ == "__main__":
    main(json.loads(sys.argv[1]))
