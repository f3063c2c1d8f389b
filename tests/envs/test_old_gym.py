"""Where gym and gymnasium differ, the stand-in is as gym 0.17 was."""

import sys

import gymnasium
import numpy as np

from rayvive.envs import gym_registry
from rayvive.envs.old_gym import CartPoleEnv
from rayvive.envs.old_spaces import Box, Dict
from rayvive.spaces import from_gym


def test_a_dict_of_keywords_is_sorted():
    assert list(Dict(speed=Box(0, 1, (2,)), angle=Box(0, 1, (1,))).spaces) == ["angle", "speed"]


def test_bounds_beyond_the_dtype():
    assert np.isinf(Box(-sys.float_info.max, sys.float_info.max, [2]).high).all()
    assert Box(0, np.inf, (2,), np.int64).high[0] == np.iinfo(np.int64).max
    assert from_gym(Box(np.zeros(2), [1, 2])) == from_gym(gymnasium.spaces.Box(0, np.float32([1, 2])))


def test_contains_does_not_mind_the_dtype():
    assert Box(0, 1, (2,)).contains(np.float64([0.5, 1]))
    assert not Box(0, 1, (2,)).contains([0.5, 2])


def test_gymnasium_s_spaces_are_instances():
    class Own(Box):
        pass

    space = gymnasium.spaces.Box(0, 1, (2,))
    assert isinstance(space, Box) and not isinstance(space, Dict | Own)


def test_a_registered_subclass_of_a_classic_environment():
    class PositionsOnly(CartPoleEnv):
        def step(self, action):
            observation, reward, done, info = super().step(action)
            return observation[::2], reward, done, info

    gym_registry.register("PositionsOnly-v0", PositionsOnly, max_episode_steps=2)
    env = gym_registry.make("PositionsOnly-v0")
    assert env.reset().shape == (4,)
    assert [env.step(1)[2] for _ in range(2)] == [False, True]
    assert "PositionsOnly-v0" in gym_registry.registry.env_specs
