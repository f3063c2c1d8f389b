"""RLlib's wrappers around stand-ins for an Atari game and for PettingZoo's two kinds.

Usage: wrapped_games.py   (expected/wrapped_games-<release>.json)
"""

import importlib
import json
import zlib
from types import SimpleNamespace

import numpy as np
import ray

RELEASE = tuple(int(part) for part in ray.__version__.split("."))
HAS_FIVE = RELEASE >= (2, 3)
gym = importlib.import_module("gymnasium" if HAS_FIVE else "gym")
HOME = "ray.rllib.env.wrappers." if RELEASE >= (1, 2) else "ray.rllib.env."


class Console(gym.Env):
    def __init__(self, name):
        self.observation_space = gym.spaces.Box(0, 255, (210, 160, 3), np.uint8)
        self.action_space = gym.spaces.Discrete(4)
        self.np_random, self.spec = np.random.RandomState(0), SimpleNamespace(id=name, max_episode_steps=None)
        self.ale = SimpleNamespace(lives=lambda: 3 - self.time // 30)

    def get_action_meanings(self):
        return ["NOOP", "FIRE", "RIGHT", "LEFT"]

    def reset(self):
        self.time = 0
        return self.step(0)[0]

    def step(self, action):
        self.time += 1
        screen = np.random.RandomState(4 * self.time + action).randint(0, 256, (210, 160, 3)).astype(np.uint8)
        return screen, float(self.time % 3), self.time >= 90, {}


def atari(name, dim):
    wrappers = importlib.import_module(HOME + "atari_wrappers")
    env = wrappers.wrap_deepmind(Console(name), dim=dim)
    seen = [zlib.crc32(env.reset().tobytes())]
    for time in range(70):
        frames, reward, done, _ = env.step(time % 4)
        seen.append([zlib.crc32((env.reset() if done else frames).tobytes()), reward, done])
    return [seen, list(wrappers.get_wrapper_by_cls(env, wrappers.MonitorEnv).next_episode_results())]


class Turns:
    possible_agents = ("north", "south")

    def observation_space(self, agent):
        return gym.spaces.Discrete(9)

    action_space = observation_space

    def reset(self, seed=None, **options):
        self.agents, self.total, self.agent_selection = list(self.possible_agents), 0, "north"

    def observe(self, agent):
        return self.total

    @property
    def dones(self):
        return dict.fromkeys(self.agents, self.total > 3)

    terminations = dones
    truncations = dict.fromkeys(possible_agents, False)

    def last(self):
        return (self.total, self.total / 2, self.total > 3, *[False] * HAS_FIVE, {})

    def step(self, action):
        mover = self.agent_selection
        self.agent_selection = "south" if mover == "north" else "north"
        if action is None:
            self.agents.remove(mover)
        else:
            self.total += action


class AtOnce(Turns):
    def reset(self, seed=None, **options):
        super().reset()
        observations = dict.fromkeys(self.agents, 0)
        return (observations, {}) if HAS_FIVE else observations

    def step(self, actions):
        self.total += sum(actions.values())
        return tuple(dict.fromkeys(self.agents, part) for part in self.last())


def pettingzoo(name, game):
    env = getattr(importlib.import_module(HOME + "pettingzoo_env"), name)(game)
    seen = [env.observation_space.n + 0.0, env.reset()]
    return seen + [env.step({"north": 1, "south": 2}) for _ in range(3)]


found = {}
if not HAS_FIVE:
    found.update(skipping=atari("ConsoleNoFrameskip-v4", 84), plain=atari("Console-v0", 42))
if RELEASE >= (1, 0):
    found.update(
        turns=pettingzoo("PettingZooEnv", Turns()), at_once=pettingzoo("ParallelPettingZooEnv", AtOnce())
    )
print(json.dumps(found))
