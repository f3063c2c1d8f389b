"""Today's RLlib, with a module of the same sizes and random weights. No cluster starts. Argument: the job."""

from __future__ import annotations

import json
import sys
from collections.abc import Callable
from dataclasses import asdict
from functools import partial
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


def make_step(job: dict[str, Any]) -> Callable[[np.ndarray, Any], tuple[Any, list[Any]]]:
    """Return a function from an observation and a state, or None, to the greedy action and the next state."""
    torch.set_num_threads(1)
    torch.set_grad_enabled(False)
    spaces = {
        "observation_space": gymnasium.spaces.Box(-np.inf, np.inf, tuple(job["obs_shape"])),
        "action_space": gymnasium.spaces.Discrete(job["actions"]),
    }
    if options := job["model"].get("custom_options"):
        module = ConvLSTM(**spaces, model_config=options)
        zeros = torch.zeros(2, 1, options["CELL_SIZE"]).unbind()
    else:
        sizes = asdict(DefaultModelConfig(vf_share_layers=False))
        module = DefaultPPOTorchRLModule(**spaces, model_config=sizes, inference_only=True)

    def step(obs: np.ndarray, state: Any) -> tuple[Any, list[Any]]:
        batch = {"obs": torch.from_numpy(obs[None, None] if options else obs[None])}
        if options:
            batch["state_in"] = dict(zip("hc", zeros if state is None else torch.tensor(state), strict=True))
        outputs = module.forward_inference(batch)
        return outputs["action_dist_inputs"].numpy().argmax(), list(outputs.get("state_out", {}).values())

    return step


if __name__ == "__main__":
    job = json.loads(sys.argv[1])
    serving.serve({"step": partial(make_step(job), serving.recorded_inputs(job)[0], None)})
