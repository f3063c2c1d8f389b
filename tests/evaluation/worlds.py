"""Environments of each API, for `--env worlds.py:NAME`. Their returns can be worked out by hand."""

import os
import random
import signal
import sys
import time
from collections import OrderedDict
from pathlib import Path

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete


class Corridor(gymnasium.Env):
    """Five steps that each earn 1, with CartPole's spaces. The settings make it misbehave."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 10}  # noqa: RUF012
    observation_space, action_space = Box(-1, 1, (4,)), Discrete(2)

    def __init__(self, render_mode=None, reward=1.0, bad_seed=None, fault=None, marker=None):
        self.render_mode, self.reward = render_mode, reward
        self.bad_seed, self.fault, self.marker = bad_seed, fault, marker

    def reset(self, *, seed=None, options=None):
        self.is_bad, self.steps = seed == self.bad_seed, 0
        return np.zeros(4, np.float32), {}

    def step(self, action):
        if self.is_bad and not (self.marker and os.path.exists(self.marker)):
            if self.marker:
                Path(self.marker).touch()
            if self.fault is None:
                raise ZeroDivisionError("the floor gave way")
            if self.fault == "exit":
                sys.exit()
            if self.fault == "hard exit":
                os._exit(0)
            os.kill(os.getpid(), getattr(signal, self.fault))
        self.steps += 1
        return np.zeros(4, np.float32), float(self.reward), False, self.steps == 5, {}

    def render(self):
        return np.full((8, 12, 3), 40 * self.steps, np.uint8) if self.render_mode == "rgb_array" else None


class Lottery:
    """The four-value API, with no way to seed it but the global generators. It also prints."""

    observation_space, action_space = Corridor.observation_space, Corridor.action_space

    def __init__(self, env_config):
        self.scale = env_config.get("scale", 1)

    def reset(self):
        print("a new ticket")
        return np.zeros(4)

    def step(self, action):
        return np.zeros(4), self.scale * (random.random() + np.random.rand()), True, {}


class Pointer:
    """One step, which earns the sum of the action."""

    def __init__(self, config):
        self.observation_space = Box(-np.inf, np.inf, (config["size"],))
        self.action_space = Box(np.float32(config["low"]), np.float32(config["high"]))

    def reset(self):
        return np.ones(self.observation_space.shape)

    def step(self, action):
        return self.reset(), action.sum(), True, {}


class Chase:
    """RLlib's old multi-agent API. The prey leaves after two steps, and the hunter goes on for four."""

    observation_spaces = {"hunter": Box(-2, 2, (8,)), "prey": Box(-2, 2, (6,))}  # noqa: RUF012
    action_spaces = {"hunter": Discrete(5), "prey": Box(-1, 1, (2,))}  # noqa: RUF012

    def reset(self):
        self.steps = 0
        return self._seen(["hunter", "prey"])

    def _seen(self, agents):
        return {agent: np.ones(self.observation_spaces[agent].shape) for agent in agents}

    def step(self, actions):
        assert list(actions) == ["hunter", "prey"][: 2 if self.steps < 2 else 1]
        assert all(self.action_spaces[agent].contains(action) for agent, action in actions.items())
        self.steps += 1
        rewards = {agent: {"hunter": 1, "prey": -10}[agent] for agent in actions}
        return self._seen(actions), rewards, {"prey": self.steps >= 2, "__all__": self.steps == 4}, {}


class Relay:
    """PettingZoo's parallel API. Each runner earns its own action, in a single step."""

    possible_agents = ("left", "right")

    def observation_space(self, agent):
        return Box(-1, 1, (2,))

    def action_space(self, agent):
        return Discrete(2)

    def reset(self, seed=None, options=None):
        self.agents = list(self.possible_agents)
        return {agent: np.array([0, 1.0]) for agent in self.agents}, {}

    def step(self, actions):
        over, self.agents = dict.fromkeys(self.agents, True), []
        return {agent: np.zeros(2) for agent in over}, actions, over, dict.fromkeys(over, False), {}


def no_environment():
    return 7


class Console(gymnasium.Env):
    """An Atari game that pays 1 for each frame."""

    LIVES, FRAMES_A_LIFE = 3, 40
    observation_space, action_space = Box(0, 255, (16, 16, 3), np.uint8), Discrete(2)

    def __init__(self):
        self.ale = self

    def lives(self):
        return self.LIVES - self.frames // self.FRAMES_A_LIFE

    def get_action_meanings(self):
        return ["NOOP", "UP"]

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.frames = 0
        return np.zeros((16, 16, 3), np.uint8), {}

    def step(self, action):
        self.frames += 1
        return np.zeros((16, 16, 3), np.uint8), 1.0, not self.lives(), False, {}


class Crowd:
    """Agents that come, go and take turns. Each is paid its action, and all that they see is logged."""

    observation_space, action_space = Corridor.observation_space, Corridor.action_space

    def __init__(self):
        self.rng, self.log = np.random.default_rng(0), []

    def _seen(self):
        is_all = 3 <= len(self.log) < 6
        acting = [agent for agent in range(min(4 + len(self.log), 12)) if is_all or self.rng.random() < 0.7]
        self.observations = {agent: self.rng.normal(size=4) for agent in acting}
        return self.observations

    def reset(self):
        self.log.clear()
        return self._seen()

    def step(self, actions):
        assert list(actions) == list(self.observations)
        rewards = {agent: self.rng.normal() for agent in range(4)}
        self.log.append((self.observations, actions, rewards))
        return self._seen(), rewards, {"__all__": len(self.log) == 30}, {}


class Simulator(Corridor):
    """Leaves a file in `folder` while it is open. Only the episode of `bad_seed` ever ends, by a fault."""

    def __init__(self, folder, bad_seed):
        super().__init__(bad_seed=bad_seed)
        self.folder, self.file = Path(folder), Path(folder, str(os.getpid()))

    def step(self, action):
        self.file.touch()
        while not (self.is_bad and len(list(self.folder.iterdir())) == 2):
            time.sleep(0.02)
        return super().step(action)

    def close(self):
        self.file.unlink(missing_ok=True)


class Panel:
    """One step, which earns the action. Its keys are unsorted, and the settings give its dicts' types."""

    observation_space, action_space = Dict([("z", Box(-9, 9, (2,))), ("a", Box(-9, 9, (2,)))]), Discrete(2)

    def __init__(self, at_reset="plain", at_step="plain"):
        self.kinds = [{"plain": dict, "ordered": OrderedDict}[name] for name in (at_reset, at_step)]

    def reset(self):
        return self.kinds[0](z=np.float32([1, 2]), a=np.float32([-1, -2]))

    def step(self, action):
        return self.kinds[1](self.reset()), float(action), True, {}
