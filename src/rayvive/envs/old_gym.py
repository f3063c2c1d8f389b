"""Stubs of gym's classes, with its four-value API. They are served where gym is not installed."""

from __future__ import annotations

import copy
import hashlib
import secrets
from collections.abc import Mapping
from typing import Any

import gymnasium
import numpy as np
from gymnasium.envs import classic_control
from gymnasium.spaces import Box, Discrete

from rayvive.stubs import active_release

_Base: Any = gymnasium.Env  # its signatures are those that these classes undo


class _RandomState(np.random.RandomState):
    """Old environments call `randint`, and gymnasium's call `integers`."""

    def integers(
        self, low: Any, high: Any = None, size: Any = None, dtype: Any = int, endpoint: bool = False
    ) -> Any:
        low, high = (0, low) if high is None else (low, high)
        return self.randint(low, np.add(high, endpoint), size, dtype)


class RandomNumberGenerator(np.random.Generator):
    """gym 0.22 to 0.25 pickled one of these with every space that had been sampled."""

    @staticmethod
    def _generator_ctor(bit_generator_name: str = "MT19937") -> RandomNumberGenerator:
        return RandomNumberGenerator(getattr(np.random, bit_generator_name)())


def create_seed(a: int | None = None, max_bytes: int = 8) -> int:
    return secrets.randbits(8 * max_bytes) if a is None else int(a) % (1 << 8 * max_bytes)


def hash_seed(seed: int | None = None, max_bytes: int = 8) -> int:
    digest = hashlib.sha512(str(create_seed() if seed is None else seed).encode()).digest()
    return int.from_bytes(digest[:max_bytes], "little")


def np_random(seed: int | None = None) -> tuple[np.random.RandomState, int]:
    """Draws the numbers that gym up to 0.21 drew for this seed."""
    seed = create_seed(seed)
    high, low = divmod(hash_seed(seed), 2**32)
    return _RandomState([low, high]), seed


def ignore(*args: Any) -> None:
    """For the parts of `gym.logger` that gymnasium has dropped."""


class Env(_Base):  # type: ignore[misc]
    """`gym.Env`."""

    reward_range = (-float("inf"), float("inf"))
    action_space: Any = None
    observation_space: Any = None

    def seed(self, seed: int | None = None) -> Any:
        return None

    def render(self, mode: str = "human") -> Any:
        raise NotImplementedError


class Wrapper(Env):
    """`gym.Wrapper`, which forwards the attributes that it lacks."""

    def __init__(self, env: Any) -> None:
        self.env = env
        for name in ("action_space", "observation_space", "reward_range", "metadata", "spec"):
            # A subclass may define any of them as a property.
            if hasattr(env, name) and not isinstance(getattr(type(self), name, None), property):
                setattr(self, name, getattr(env, name))

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name == "env":
            raise AttributeError(name)
        return getattr(self.env, name)

    @property
    def unwrapped(self) -> Any:
        return getattr(self.env, "unwrapped", self.env)

    def reset(self, **kwargs: Any) -> Any:
        return self.env.reset(**kwargs)

    def step(self, action: Any) -> Any:
        return self.env.step(action)

    def seed(self, seed: int | None = None) -> Any:
        return self.env.seed(seed)

    def render(self, mode: str = "human", **kwargs: Any) -> Any:
        return self.env.render(mode, **kwargs)

    def close(self) -> Any:
        return self.env.close()


class ObservationWrapper(Wrapper):
    def reset(self, **kwargs: Any) -> Any:
        return self.observation(self.env.reset(**kwargs))

    def step(self, action: Any) -> Any:
        observation, *rest = self.env.step(action)
        return self.observation(observation), *rest


class RewardWrapper(Wrapper):
    def step(self, action: Any) -> Any:
        observation, reward, *rest = self.env.step(action)
        return observation, self.reward(reward), *rest


class ActionWrapper(Wrapper):
    def step(self, action: Any) -> Any:
        return self.env.step(self.action(action))


class TimeLimit(Wrapper):
    """Ends an episode after a number of steps, and says so in the info."""

    def __init__(self, env: Any, max_episode_steps: int | None = None) -> None:
        super().__init__(env)
        self._max_episode_steps = max_episode_steps or env.spec.max_episode_steps
        self._elapsed_steps = 0
        if spec := copy.copy(getattr(env, "spec", None)):  # RLlib's sampler reads the limit there
            self.spec, spec.max_episode_steps = spec, self._max_episode_steps

    def reset(self, **kwargs: Any) -> Any:
        self._elapsed_steps = 0
        return self.env.reset(**kwargs)

    def step(self, action: Any) -> Any:
        observation, reward, done, info = self.env.step(action)
        self._elapsed_steps += 1
        if self._elapsed_steps >= self._max_episode_steps:
            done, info["TimeLimit.truncated"] = True, not done
        return observation, reward, done, info


def four_values(observation: Any, reward: Any, terminated: Any, truncated: Any, info: Any) -> tuple[Any, ...]:
    """Convert the result of a step from gymnasium's form to gym's."""
    if truncated:
        info = {**info, "TimeLimit.truncated": not terminated}
    return observation, reward, bool(terminated or truncated), info


class FourValueView(Env):
    """One of gymnasium's own environments as gym's was. Scripts read and assign its fields, as `state`."""

    def __init__(self, env: Any) -> None:
        object.__setattr__(self, "_modern", env)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._modern,)

    def __getattribute__(self, name: str) -> Any:
        """Not `__getattr__`, which the defaults of the base class would outrank."""
        if name.startswith("__") or name in ("_modern", "unwrapped", "seed", "reset", "step", "render"):
            return super().__getattribute__(name)
        return getattr(self._modern.unwrapped, name)

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self._modern.unwrapped, name, value)

    def seed(self, seed: int | None = None) -> list[int]:
        self.np_random, seed = np_random(seed)
        return [seed]

    def reset(self, *, seed: int | None = None, return_info: bool = False, options: Any = None) -> Any:
        observation, info = self._modern.reset(seed=seed, options=options)
        return (observation, info) if return_info else observation

    def step(self, action: Any) -> Any:
        return four_values(*self._modern.step(action))

    def render(self, mode: str = "human", **kwargs: Any) -> Any:
        chosen, self.render_mode = self.render_mode, mode  # type: ignore[has-type]
        try:
            return self._modern.unwrapped.render()
        finally:
            self.render_mode = chosen


class _FourValues:
    def seed(self, seed: int | None = None) -> list[int]:
        self.np_random, seed = np_random(seed)
        return [seed]

    def reset(self, **kwargs: Any) -> Any:
        return super().reset(**kwargs)[0]  # type: ignore[misc]

    def step(self, action: Any) -> Any:
        return four_values(*super().step(action))  # type: ignore[misc]


def __getattr__(name: str) -> type:
    """Return a classic control environment with four values, for scripts that subclass one."""
    if not name.endswith("Env"):
        raise AttributeError(name)
    globals()[name] = cls = type(
        name, (_FourValues, getattr(classic_control, name)), {"__module__": __name__}
    )
    return cls


class RandomEnv(Env):
    """RLlib's example, which scripts that serve an agent use to give a trainer its spaces."""

    def __init__(self, config: Mapping[str, Any] | None = None) -> None:
        self._config = config = dict(config or {})
        self.observation_space = config.get("observation_space", Discrete(2))
        self.action_space = config.get("action_space", Discrete(2))
        self.reward_space = config.get("reward_space", Box(-1, 1, ()))
        self._is_gymnasium = active_release.script().uses_gymnasium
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
