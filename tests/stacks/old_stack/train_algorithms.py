"""Trains each algorithm for two iterations. Its last line gives what each sampled and learned, as JSON.

usage: train_algorithms.py tf|torch ALGORITHM...
"""

import json
import sys
import time

import gym
import numpy as np
import ray
from ray.rllib.agents import registry

# Each release has some of these.
BRIEF = {
    "use_pytorch": sys.argv[1] == "torch",
    "framework": sys.argv[1],
    "num_gpus": 0,
    "train_batch_size": 40,
    "sample_batch_size" if ray.__version__ < "0.8.4" else "rollout_fragment_length": 20,
    "sgd_minibatch_size": 20,
    "num_sgd_iter": 1,
    "learning_starts": 40,
    "timesteps_per_iteration": 100,
    "min_time_s_per_reporting" if ray.__version__ == "1.13.0" else "min_iter_time_s": 1,
    "hiddens": [8],
    "actor_hiddens": [8],
    "critic_hiddens": [8],
    "log_level": "ERROR",
}
PENDULUM = "Pendulum-v0" if gym.__version__ < "0.21" else "Pendulum-v1"
# Ape-X gives each worker its own rate of exploration, which takes two.
WORKERS = {"PPO": 1, "IMPALA": 1, "APEX": 2, "DQN": 0, "DDPG": 0}
find_algorithm = getattr(registry, "get_trainer_class", None) or registry.get_agent_class


def flat_weights(trainer):
    weights = trainer.get_policy().get_weights()
    if isinstance(weights, np.ndarray):  # before Ray 0.7.7
        return weights
    return np.concatenate([np.ravel(weights[name]) for name in sorted(weights)])


def train(name):
    algorithm = find_algorithm(name)
    defaults = getattr(algorithm, "get_default_config", lambda: algorithm._default_config)()
    config = {key: value for key, value in BRIEF.items() if key in defaults}
    config.update(num_workers=WORKERS[name], model={"fcnet_hiddens": [8]})
    if name == "APEX":
        config["optimizer"] = {"num_replay_buffer_shards": 1}
    trainer = algorithm(
        env=PENDULUM if name == "DDPG" else "CartPole-v0",
        config=config,
    )
    before = flat_weights(trainer)
    result = [trainer.train() for _ in range(2)][-1]
    # IMPALA and Ape-X learn in a thread, which on a busy machine may not have had its first batch yet.
    deadline = time.time() + 60
    while np.array_equal(before, flat_weights(trainer)) and time.time() < deadline:
        trainer.train()
    change = float(np.abs(flat_weights(trainer) - before).max())
    trainer.stop()
    return {"iterations": result["training_iteration"], "steps": result["timesteps_total"], "change": change}


if __name__ == "__main__":
    ray.init(num_cpus=4, object_store_memory=200 * 2**20)
    outcome = {name: train(name) for name in sys.argv[2:]}
    ray.shutdown()
    print(json.dumps(outcome))
