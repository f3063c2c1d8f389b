"""An environment file as it was written for Ray 0.8.5."""

import gym
import numpy as np
from ray.rllib.env.multi_agent_env import MultiAgentEnv
from ray.tune.registry import register_env


class Walk(gym.Env):
    observation_space = gym.spaces.Box(-1, 1, (4,))
    action_space = gym.spaces.Discrete(2)

    def seed(self, seed=None):
        self.given = seed

    def reset(self):
        return np.zeros(4)

    def step(self, action):
        return np.zeros(4), self.given, True, {}


class Pair(MultiAgentEnv):
    observation_space, action_space = Walk.observation_space, Walk.action_space

    def __init__(self, config):
        self.prize = config["prize"]

    def reset(self):
        return {0: np.zeros(4), 1: np.zeros(4)}

    def step(self, actions):
        return self.reset(), {0: self.prize, 1: 1}, {"__all__": True}, {}


gym.register("Walk-v0", entry_point=Walk)
register_env("pair", Pair)
