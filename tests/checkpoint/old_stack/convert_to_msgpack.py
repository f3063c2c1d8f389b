"""Writes tests/checkpoint/data/msgpack. Run it from the root, isolated, on Ray 2.5.1 with msgpack-numpy."""

import os
import pickle

import ray
from gymnasium.spaces import Box, Discrete
from ray.rllib.examples.env.random_env import RandomEnv
from ray.rllib.utils.checkpoints import convert_to_msgpack_checkpoint
from ray.tune.registry import register_env

SOURCE = "tests/recorded/ray2_5_1_torch_ppo_directory/agent/checkpoint_000001"
TARGET = "tests/checkpoint/data/msgpack"
SPACES = {"observation_space": Box(-2.0, 2.0, (6,)), "action_space": Discrete(4)}

ray.init(num_cpus=1, include_dashboard=False, object_store_memory=100 * 2**20)
with open(f"{SOURCE}/algorithm_state.pkl", "rb") as file:
    register_env(pickle.load(file)["config"]["env"], lambda _: RandomEnv(SPACES))
os.makedirs(TARGET, exist_ok=True)
convert_to_msgpack_checkpoint(SOURCE, TARGET)
