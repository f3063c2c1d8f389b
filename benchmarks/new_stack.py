"""A new-stack agent on rayvive and on today's RLlib.

RLlib saves a PPO agent of its default size behind a MeanStdFilter, and both then act from that checkpoint.
"""

from __future__ import annotations

import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import ray
import torch
from ray.rllib.algorithms.ppo import PPOConfig
from ray.rllib.connectors.env_to_module import EnvToModulePipeline, MeanStdFilter
from ray.rllib.connectors.module_to_env import ModuleToEnvPipeline
from ray.rllib.core.rl_module import RLModule
from ray.rllib.env.single_agent_episode import SingleAgentEpisode

import rayvive
from benchmarks.table import Call, Figure, Row, fastest

OBS = np.array([0.1, -0.4, 0.05, 0.3], np.float32)


def save_agent(folder: Path) -> None:
    ray.init(num_cpus=1, include_dashboard=False, object_store_memory=100 * 2**20)
    config = PPOConfig().environment("CartPole-v1")
    config.env_runners(num_env_runners=0, env_to_module_connector=lambda *_: MeanStdFilter())
    algorithm = config.build_algo()
    algorithm.env_runner.sample(num_timesteps=200)
    algorithm.save_to_path(folder)
    algorithm.stop()
    ray.shutdown()


def rllib_steps(folder: Path) -> dict[str, Call]:
    module = RLModule.from_checkpoint(folder / "learner_group/learner/rl_module/default_policy")
    to_module = EnvToModulePipeline.from_checkpoint(folder / "env_runner/env_to_module_connector")
    to_env = ModuleToEnvPipeline.from_checkpoint(folder / "env_runner/module_to_env_connector")
    to_module.connectors[0]._update_stats = False

    def with_connectors() -> Any:
        shared = {"rl_module": module, "episodes": [SingleAgentEpisode(observations=[OBS])], "explore": False}
        shared["shared_data"] = {}
        outputs = module.forward_inference(to_module(batch={}, **shared))
        return to_env(batch=outputs, **shared)["actions"][0]

    def module_alone() -> Any:
        outputs = module.forward_inference({"obs": torch.from_numpy(OBS[None])})
        return outputs["action_dist_inputs"].numpy().argmax()

    return {"today's RLlib's": with_connectors, "its module's alone": module_alone}


def main() -> None:
    torch.set_num_threads(1)
    torch.set_grad_enabled(False)
    with tempfile.TemporaryDirectory() as scratch:
        save_agent(folder := Path(scratch))
        policy = rayvive.load(folder).policy()
        steps = {"rayvive": lambda: policy.step(OBS).action, **rllib_steps(folder)}
        if steps["rayvive"]() != steps["today's RLlib's"]():
            sys.exit("The two do not choose the same action.")
        seconds = fastest(steps, number=200, rounds=15)
    ours = seconds.pop("rayvive")
    for peer, theirs in seconds.items():
        figures = [Figure(theirs / ours, ours)]
        print(Row("`policy.step`", f"Speed over {peer}", "A new-stack agent", figures, 2, is_gain=True))


if __name__ == "__main__":
    main()
