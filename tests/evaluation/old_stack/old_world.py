"""An environment file as it was written for Ray 0.8.5."""

import os
import signal
import sys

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


class Counter(Walk):
    """Two steps, counted in one array that is changed in place. The settings make an episode fail."""

    def __init__(self, config):
        self.config, self.episode, self.obs = config, 0, np.zeros(4)

    def reset(self):
        self.episode += 1
        self.obs[:] = 0
        return self.obs

    def step(self, action):
        self.obs += 1
        fault = self.config["fault"] if self.episode == self.config.get("bad_episode") else ""
        if fault.startswith("SIG"):
            os.kill(os.getpid(), getattr(signal, fault))
        elif fault == "exit":
            sys.exit()
        elif fault == "raise":
            raise ValueError("the simulator is down")
        return self.obs, 1.0, self.obs[0] == 2, {"file": sys.stdin} if fault else {}

    def render(self, mode="human"):
        return np.zeros((8, 8, 3), np.uint8)

    def close(self):
        print("closed")


gym.register("Walk-v0", entry_point=Walk)
register_env("pair", Pair)
