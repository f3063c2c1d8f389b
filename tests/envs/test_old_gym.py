"""Where gym and gymnasium differ, the stubs are as gym 0.17 was."""

import json
import sys
import zlib
from collections import OrderedDict

import gymnasium
import numpy as np
import pytest

from rayvive.envs import gym_registry
from rayvive.envs.old_gym import CartPoleEnv
from rayvive.envs.old_gymnasium import FilterObservation
from rayvive.envs.old_spaces import Box, Dict
from rayvive.errors import RayviveError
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


def test_a_dict_space_gives_ordered_dicts():
    class Sampler(gymnasium.Env):
        observation_space = Dict([(key, Box(0, 1, (1,))) for key in "zma"])

    space, wrapped = Sampler.observation_space, FilterObservation(Sampler(), ["a", "z"])
    sample = space.sample()
    restored = gymnasium.spaces.unflatten(space, gymnasium.spaces.flatten(space, sample))
    values = (space.spaces, sample, restored, wrapped.observation(sample), wrapped.observation_space.spaces)
    assert {type(value) for value in values} == {OrderedDict}
    assert ["".join(value) for value in values] == ["zma"] * 3 + ["za"] * 2


@pytest.mark.parametrize(
    ("name", "limit", "checksum"),
    [
        ("FrozenLake-v0", 100, 3901529617),
        ("FrozenLake8x8-v0", 200, 4025159616),
        ("CliffWalking-v0", None, 3690224337),
        ("Taxi-v3", 200, 3461399968),
    ],
)
def test_a_dropped_id_has_the_transitions_that_gym_0_17_gave_it(name, limit, checksum):
    env = gym_registry.make(name)
    table = [
        [
            [
                [round(p, 6), int(to), float(reward), bool(done)]
                for p, to, reward, done in env.P[state][action]
            ]
            for action in sorted(env.P[state])
        ]
        for state in sorted(env.P)
    ]
    assert (env.spec.max_episode_steps, zlib.crc32(json.dumps(table).encode())) == (limit, checksum)


def test_the_first_pendulum_at_its_top_speed():
    env = gym_registry.make("Pendulum-v0")
    env.reset()
    env.unwrapped.state = np.array([1.5, 7.9])
    *_, (observation, reward, _, _) = (env.step(np.array([2.0])) for _ in range(3))
    assert [*observation, reward] == pytest.approx([-0.9541738, 0.2992530, 8.0, -12.1509415], abs=1e-6)


def test_an_id_whose_successor_has_other_rules_is_refused():
    with pytest.raises(RayviveError, match="no longer has Taxi-v2"):
        gym_registry.make("Taxi-v2")
