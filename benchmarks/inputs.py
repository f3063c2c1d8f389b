"""The agents and environments that several benchmarks share."""

from __future__ import annotations

import json
import pickle
from itertools import pairwise
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np

import rayvive
from benchmarks.speed.subjects import ROOT

CARTPOLE = ROOT / "agents" / "ray085_ppo_default" / "agent"
OBSERVATIONS, ACTIONS = 64, 4
# What `load` must be told of a trial from `write_trial`.
HINTS = {
    "observation_space": f"Box({OBSERVATIONS})",
    "action_space": f"Discrete({ACTIONS})",
    "release": "0.8.5",
    "algorithm": "PPO",
}
FLAGS = [f"--{name.replace('_', '-')}={value}" for name, value in HINTS.items()]


def write_trial(folder: Path, framework: str, megabytes: float, policies: int = 1) -> Path:
    """PPO with two wide layers, as Ray 0.8.5 lays it out. Returns the checkpoint file."""
    width = int((megabytes * 1e6 / 4) ** 0.5) - OBSERVATIONS // 2
    shapes = [*pairwise([OBSERVATIONS, width, width, ACTIONS]), (width, 1)]
    rng, weights = np.random.default_rng(0), {}
    if framework == "tf":
        for layer, shape in zip(("fc_1", "fc_2", "fc_out", "value_out"), shapes, strict=True):
            weights[f"default_policy/{layer}/kernel"] = rng.standard_normal(shape, np.float32)
            weights[f"default_policy/{layer}/bias"] = rng.standard_normal(shape[1], np.float32)
    else:
        layers = ("_hidden_layers.0", "_hidden_layers.1", "_logits", "_value_branch")
        for layer, shape in zip(layers, shapes, strict=True):
            weights[f"{layer}._model.0.weight"] = rng.standard_normal(shape[::-1], np.float32)
            weights[f"{layer}._model.0.bias"] = rng.standard_normal(shape[1], np.float32)
    names = ["default_policy", *(f"policy_{index}" for index in range(1, policies))]
    state = {name: {key.replace(names[0], name): +array for key, array in weights.items()} for name in names}
    worker = pickle.dumps({"filters": {}, "state": state}, protocol=3)
    config = {"model": {"fcnet_hiddens": [width, width]}, "vf_share_layers": True}
    folder.mkdir()
    (folder / "params.json").write_text(json.dumps({**config, "use_pytorch": framework == "torch"}))
    (file := folder / "checkpoint-1").write_bytes(pickle.dumps({"worker": worker}, protocol=3))
    return file


def plain_loop(policy: rayvive.Policy, steps: int) -> None:
    env, episode = gymnasium.make("CartPole-v1"), policy.episode()
    obs = env.reset(seed=0)[0]
    for _ in range(steps):
        obs, _, terminated, truncated, _ = env.step(episode.act(obs))
        if terminated or truncated:
            obs = env.reset()[0]
            episode.reset()


class Crowd:
    """Many agents, in an environment that costs next to nothing."""

    observation_space, action_space = gymnasium.spaces.Box(-9, 9, (4,)), gymnasium.spaces.Discrete(2)
    steps = 200

    def __init__(self, config: dict[str, int]) -> None:
        self.obs = {agent: np.zeros(4, np.float32) for agent in range(config["agents"])}
        self.rewards, self.step_count = dict.fromkeys(self.obs, 1.0), 0

    def reset(self, **options: Any) -> Any:
        self.step_count = 0
        return self.obs, {}

    def step(self, actions: Any) -> Any:
        self.step_count += 1
        return self.obs, self.rewards, {"__all__": self.step_count == self.steps}, {"__all__": False}, {}
