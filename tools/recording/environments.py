"""Seeded random environments with any spaces, for every Gym API that Ray has used."""

from collections import OrderedDict

import numpy as np
from ray.rllib.env.multi_agent_env import MultiAgentEnv

try:
    import gymnasium as gym
except ImportError:
    import gym

IS_GYMNASIUM = gym.__name__ == "gymnasium"
EPISODE_LENGTH = 12


def make_space(spec):
    kind = spec["type"]
    if kind == "Box":
        shape, dtype = tuple(spec["shape"]), np.dtype(spec["dtype"])
        low, high = (np.array(spec[side], dtype=object).astype(float) for side in ("low", "high"))
        low, high = (np.broadcast_to(bound, shape).astype(dtype) for bound in (low, high))
        return gym.spaces.Box(low, high, dtype=dtype)
    if kind == "Tuple":
        return gym.spaces.Tuple([make_space(member) for member in spec["spaces"]])
    if kind == "Dict":
        return gym.spaces.Dict(OrderedDict((key, make_space(s)) for key, s in spec["spaces"].items()))
    return getattr(gym.spaces, kind)(spec["nvec" if kind == "MultiDiscrete" else "n"])


def describe_space(space):
    kind = type(space).__name__
    if kind == "Box":
        low, high = (_spell_bound(bound) for bound in (space.low, space.high))
        return {"type": kind, "shape": list(space.shape), "dtype": space.dtype.name, "low": low, "high": high}
    if kind == "Tuple":
        return {"type": kind, "spaces": [describe_space(member) for member in space.spaces]}
    if kind == "Dict":
        return {"type": kind, "spaces": {key: describe_space(s) for key, s in space.spaces.items()}}
    key = "nvec" if kind == "MultiDiscrete" else "n"
    return {"type": kind, key: np.asarray(getattr(space, key)).tolist()}


def _spell_bound(bound):
    if (bound != bound.flat[0]).any():
        return [_spell_bound(row) for row in bound]
    number = float(bound.flat[0])
    return str(number) if np.isinf(number) else number


def map_leaves(function, space):
    if isinstance(space, gym.spaces.Tuple):
        return tuple(map_leaves(function, member) for member in space.spaces)
    if isinstance(space, gym.spaces.Dict):
        return OrderedDict((key, map_leaves(function, member)) for key, member in space.spaces.items())
    return function(space)


def zeros(space):
    return map_leaves(lambda leaf: np.zeros(leaf.shape, leaf.dtype)[()], space)


def sample(space, rng):
    return map_leaves(lambda leaf: _sample_leaf(leaf, rng), space)


def _sample_leaf(leaf, rng):
    if isinstance(leaf, gym.spaces.Discrete):
        return int(rng.randint(leaf.n))
    if isinstance(leaf, gym.spaces.MultiDiscrete):
        return np.array([rng.randint(n) for n in leaf.nvec])
    if isinstance(leaf, gym.spaces.MultiBinary):
        flags = rng.randint(2, size=leaf.shape).astype(leaf.dtype)
        flags.flat[rng.randint(flags.size)] = 1  # so that it can serve as an action mask
        return flags
    low, high = (np.where(np.abs(b) > 1e6, 3 * np.sign(b), b).astype(float) for b in (leaf.low, leaf.high))
    if leaf.dtype.kind == "f":
        return rng.uniform(low, high).astype(leaf.dtype)
    coarse = np.floor(rng.uniform(low, high + 1))
    if len(leaf.shape) == 3:  # images are made of blocks, which compress well
        block = max(1, leaf.shape[0] // 10)
        coarse = coarse[::block, ::block].repeat(block, 0).repeat(block, 1)[: leaf.shape[0], : leaf.shape[1]]
    return coarse.astype(leaf.dtype)


class RandomEnv(gym.Env):
    def __init__(self, observation_space, action_space):
        self.observation_space, self.action_space = make_space(observation_space), make_space(action_space)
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
