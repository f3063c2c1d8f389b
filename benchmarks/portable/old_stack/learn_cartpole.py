"""Trains PPO on CartPole with a remote worker, until it has learned. Its last line is JSON.

usage: learn_cartpole.py SEED REWARD MOST_STEPS
"""

import json
import sys
import time

import ray
from ray.rllib.agents.ppo import PPOTrainer

seed, goal, most_steps = map(int, sys.argv[1:])
ray.init(num_cpus=2, include_webui=False, object_store_memory=200 * 2**20, redis_max_memory=20 * 2**20)
config = {
    "seed": seed,
    "num_workers": 1,
    "train_batch_size": 2000,
    "num_sgd_iter": 6,
    "lr": 0.001,
    "model": {"fcnet_hiddens": [32]},
    "log_level": "ERROR",
}
trainer = PPOTrainer(env="CartPole-v0", config=config)
first = result = trainer.train()  # it warms up, and is not timed
began = time.perf_counter()
while not result["episode_reward_mean"] >= goal and result["timesteps_total"] < most_steps:
    result = trainer.train()
outcome = {
    "reward": result["episode_reward_mean"],
    "steps": result["timesteps_total"],
    "timed_steps": result["timesteps_total"] - first["timesteps_total"],
    "seconds": time.perf_counter() - began,
}
ray.shutdown()
print(json.dumps(outcome))
