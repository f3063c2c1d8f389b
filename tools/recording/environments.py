"""Seeded random environments to train on, with any spaces, for every Gym API that Ray has used."""

import numpy as np
from ray.rllib.env.multi_agent_env import MultiAgentEnv
from rayvive_recorder.spaces import IS_GYMNASIUM, gym, sample, to_gym

EPISODE_LENGTH = 12


class RandomEnv(gym.Env):
    def __init__(self, observation_space, action_space):
        self.observation_space, self.action_space = to_gym(observation_space), to_gym(action_space)
        self.rng = np.random.RandomState(0)
        self.steps = 0

    def reset(self, *, seed=None, options=None):
        self.steps = 0
        obs = sample(self.observation_space, self.rng)
        return (obs, {}) if IS_GYMNASIUM else obs

    def step(self, action):
        self.steps += 1
        obs, reward = sample(self.observation_space, self.rng), float(self.rng.uniform(-1, 1))
        done = self.steps >= EPISODE_LENGTH
        return (obs, reward, done, False, {}) if IS_GYMNASIUM else (obs, reward, done, {})


class RandomMultiAgentEnv(MultiAgentEnv):
    """One agent for each policy, under the policy's id."""

    def __init__(self, policies):
        self.members = {name: RandomEnv(p.observation_space, p.action_space) for name, p in policies.items()}
        self._agent_ids = set(policies)
        super().__init__()

    def reset(self, *, seed=None, options=None):
        results = {name: env.reset() for name, env in self.members.items()}
        return self._by_column(results) if IS_GYMNASIUM else results

    def step(self, actions):
        columns = self._by_column({name: env.step(None) for name, env in self.members.items()})
        for endings in columns[2:-1]:
            endings["__all__"] = all(endings.values())
        return columns

    @staticmethod
    def _by_column(results):
        return tuple(dict(zip(results, column)) for column in zip(*results.values()))


def policy_of(agent_id, *args, **kwargs):
    return agent_id
