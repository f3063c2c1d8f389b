"""RLlib's `RandomEnv`, which scripts that serve an agent use to give a trainer its spaces."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium.spaces import Box, Discrete

from rayvive.compat.old_gym import Env, four_values
from rayvive.releases import chosen


class RandomEnv(Env):
    def __init__(self, config: Mapping[str, Any] | None = None) -> None:
        self._config = config = dict(config or {})
        self.observation_space = config.get("observation_space", Discrete(2))
        self.action_space = config.get("action_space", Discrete(2))
        self.reward_space = config.get("reward_space", Box(-1, 1, ()))
        self._is_gymnasium = chosen.script().uses_gymnasium
        self._drawn = self._draw()
        self.steps = 0

    def reset(self, **kwargs: Any) -> Any:
        self.steps = 0
        observation, _ = self._next()
        return (observation, {}) if self._is_gymnasium else observation

    def step(self, action: Any) -> Any:
        self.steps += 1
        ran_out = self.steps >= (self._config.get("max_episode_len") or np.inf)
        chance = self._config.get("p_terminated" if self._is_gymnasium else "p_done", 0.1)
        result = *self._next(), not ran_out and np.random.random() < chance, ran_out, dict[str, Any]()
        return result if self._is_gymnasium else four_values(*result)

    def _next(self) -> tuple[Any, float]:
        return self._drawn if self._config.get("static_samples") else self._draw()

    def _draw(self) -> tuple[Any, float]:
        return self.observation_space.sample(), float(self.reward_space.sample())
