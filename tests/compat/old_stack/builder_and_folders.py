"""The three ways in which scripts for Ray 2 load a checkpoint folder.

Usage: builder_and_folders.py CASE_FOLDER   (ray251_torch_ppo_directory of the corpus)
"""

import json
import os
import sys

import gymnasium
import numpy as np
import ray
from ray.rllib.algorithms.algorithm import Algorithm
from ray.rllib.algorithms.ppo import PPOConfig
from ray.rllib.policy.policy import Policy
from ray.tune.registry import register_env

CHECKPOINT = os.path.join(sys.argv[1], "agent", "checkpoint_000001")


class Maze(gymnasium.Env):
    observation_space = gymnasium.spaces.Box(-2, 2, (6,))
    action_space = gymnasium.spaces.Discrete(4)

    def reset(self, *, seed=None, options=None):
        return self.observation_space.sample(), {}

    def step(self, action):
        return self.observation_space.sample(), 0.0, True, False, {}


register_env("maze", lambda env_config: Maze())
ray.init(num_cpus=1, object_store_memory=10**8, include_dashboard=False)
whole = Algorithm.from_checkpoint(CHECKPOINT)
config = (
    PPOConfig()
    .environment(whole.config.env)
    .framework("torch")
    .rollouts(num_rollout_workers=0)
    .training(model=whole.config.model)
    .exploration(explore=False)
)
built = config.build()
built.restore(CHECKPOINT)
alone = Policy.from_checkpoint(os.path.join(CHECKPOINT, "policies", "default_policy"))
by_id = Policy.from_checkpoint(CHECKPOINT)

observation = np.linspace(-0.5, 0.5, alone.observation_space.shape[0], dtype=np.float32)
outputs = {
    "from_checkpoint": whole.compute_single_action(observation, explore=False, full_fetch=True),
    "built": built.compute_single_action(observation=observation, full_fetch=True),
    "policy": alone.compute_single_action(observation, explore=False),
    "policies": by_id["default_policy"].compute_single_action(observation, explore=False),
}
shown = {
    name: [action.tolist(), info["action_dist_inputs"].tolist()]
    for name, (action, _, info) in outputs.items()
}
print(json.dumps(shown))
