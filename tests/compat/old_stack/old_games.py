"""Environments as they were written for Ray 0.8.5, with the imports of a module that also trained them."""

import gym
import numpy as np
from ray.rllib.agents.callbacks import DefaultCallbacks  # noqa: F401
from ray.rllib.agents.ppo.ppo import PPOTrainer  # noqa: F401
from ray.rllib.env.multi_agent_env import MultiAgentEnv
from ray.tune.logger import UnifiedLogger  # noqa: F401


class Corridor(gym.Env):
    def __init__(self, config):
        self.observation_space, self.action_space = gym.spaces.Box(-9, 9, (4,)), gym.spaces.Discrete(2)

    def reset(self):
        self.time = 0
        return np.zeros(4, np.int)

    def step(self, action):
        self.time += 1
        return np.full(4, self.time, np.int), 1, self.time == 5, {}


class Pair(MultiAgentEnv):
    """It declares no spaces and no agents: the config did."""

    def __init__(self, config):
        self.num_agents, self.game = 2, Corridor(config)

    def reset(self):
        return dict.fromkeys(["left", "right"], self.game.reset())

    def step(self, actions):
        obs, reward, done, _ = self.game.step(actions["left"])
        return dict.fromkeys(actions, obs), dict.fromkeys(actions, reward), {"__all__": done}, {}
