"""A corridor in which the agent should walk to the right."""

import gym
import numpy as np


class Corridor(gym.Env):
    observation_space = gym.spaces.Box(0, 5, (1,), np.float32)
    action_space = gym.spaces.Discrete(2)

    def __init__(self, config):
        self.position = 0

    def reset(self):
        self.position = 0
        return [self.position]

    def step(self, action):
        self.position = max(0, self.position + 2 * action - 1)
        return [self.position], -1.0, self.position == 5, {}
