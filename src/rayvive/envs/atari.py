"""The wrappers that RLlib put around an Atari game. Each keeps its game's API: four values or five."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from rayvive.envs.old_gym import Wrapper
from rayvive.errors import MissingInformation, RayviveError
from rayvive.graph.pixels import area_taps
from rayvive.releases.behaviour import Behaviour
from rayvive.stubs import active_release
from rayvive.stubs.preprocessors import gym_spaces

_NOOP, _FIRE, _AFTER_FIRE = 0, 1, 2
_GREY_SHARES, _GREY_BITS = np.array([9798, 19235, 3735]), 15  # OpenCV's fixed point


def grey(frame: Any) -> Any:
    """Convert an RGB frame to grey, to the bit as OpenCV does."""
    return ((frame @ _GREY_SHARES + (1 << _GREY_BITS - 1)) >> _GREY_BITS).astype(np.uint8)


def is_atari(env: Any) -> bool:
    """Return whether `env` is an Atari game that shows its screen, or the id of one."""
    if isinstance(env, str):
        return env.startswith("ALE/")
    shape = getattr(getattr(env, "observation_space", None), "shape", None)
    return (shape is None or len(shape) > 2) and hasattr(getattr(env, "unwrapped", None), "ale")


def wrap_deepmind(env: Any, dim: int = 84, framestack: bool = True, noframeskip: bool | None = None) -> Any:
    """Wrap a game as DeepMind did: one life an episode, and small grey frames in stacks of four."""
    env = NoopResetEnv(MonitorEnv(env))
    if noframeskip is None:
        noframeskip = not active_release.script().uses_gymnasium and "NoFrameskip" in getattr(
            env.spec, "id", ""
        )
    env = EpisodicLifeEnv(MaxAndSkipEnv(env) if noframeskip else env)
    env = WarpFrame(FireResetEnv(env) if "FIRE" in env.unwrapped.get_action_meanings() else env, dim)
    return FrameStack(env, 4) if framestack else env


@dataclass(frozen=True)
class Frames:
    """How a trainer wrapped an Atari game.

    Attributes:
        dim: The side of a frame.
        is_stacked: Whether four frames make an observation.
        skips_by_config: Whether `frameskip=1` in the settings asks for skipping, not the game's id.
    """

    dim: int
    is_stacked: bool
    skips_by_config: bool

    @classmethod
    def find(
        cls, config: Mapping[str, Any], release: Behaviour, shape: tuple[int, ...] | None
    ) -> Frames | None:
        """Return the wrapping, or None. The shape of the policy's observations outranks the config."""
        if shape is not None:
            is_warped = len(shape) == 3 and shape[0] == shape[1] and shape[2] in (1, 4)
            return cls(shape[0], shape[2] == 4, release.uses_gymnasium) if is_warped else None
        model = config.get("model") or {}
        if config.get("preprocessor_pref", "deepmind") != "deepmind" or model.get("custom_preprocessor"):
            return None
        return cls(model.get("dim", 84), bool(model.get("framestack", True)), release.uses_gymnasium)

    def wrap(self, env: Any, env_config: Mapping[str, Any]) -> Any:
        """Wrap `env` if it is an Atari game whose frames are not small yet."""
        if not is_atari(env) or get_wrapper_by_cls(env, WarpFrame):
            return env
        if env.observation_space.shape == (self.dim, self.dim, 4 if self.is_stacked else 1):
            return env
        name = getattr(getattr(env, "spec", None), "id", "")
        skips = env_config.get("frameskip") == 1 if self.skips_by_config else "NoFrameskip" in name
        return wrap_deepmind(env, self.dim, self.is_stacked, skips)


def get_wrapper_by_cls(env: Any, cls: type) -> Any:
    """Return the wrapper of this class among those around `env`, or None."""
    while env is not None and not isinstance(env, cls):
        env = getattr(env, "__dict__", {}).get("env")
    return env


class _Either(Wrapper):
    _resets_with_info = False

    def _first(self, **kwargs: Any) -> Any:
        """Resets the game, and returns its observation alone."""
        result = self.env.reset(**kwargs)
        self._resets_with_info = isinstance(result, tuple)
        return result[0] if self._resets_with_info else result

    def _as_reset(self, observation: Any, info: Any = None) -> Any:
        return (observation, info or {}) if self._resets_with_info else observation


class MonitorEnv(Wrapper):
    """Keeps the scores of whole games, which the wrappers above it cut into lives."""

    def __init__(self, env: Any) -> None:
        super().__init__(env)
        self._games: list[list[float]] = []
        self._reported = 0

    def reset(self, **kwargs: Any) -> Any:
        self._games.append([])
        return self.env.reset(**kwargs)

    def step(self, action: Any) -> Any:
        result = self.env.step(action)
        self._games[-1].append(result[1])
        return result

    def get_episode_rewards(self) -> list[float]:
        return list(map(sum, self._games[:-1]))

    def get_episode_lengths(self) -> list[int]:
        return list(map(len, self._games[:-1]))

    def get_total_steps(self) -> int:
        return sum(map(len, self._games))

    def next_episode_results(self) -> Iterator[tuple[float, int]]:
        fresh, self._reported = self._games[self._reported : -1], max(len(self._games) - 1, 0)
        return ((sum(game), len(game)) for game in fresh)


class NoopResetEnv(_Either):
    def __init__(self, env: Any, noop_max: int = 30) -> None:
        super().__init__(env)
        self.noop_max, self.override_num_noops = noop_max, None

    def reset(self, **kwargs: Any) -> Any:
        self._first(**kwargs)
        generator = self.unwrapped.np_random
        draw = generator.integers if hasattr(generator, "integers") else generator.randint
        for _ in range(self.override_num_noops or draw(1, self.noop_max + 1)):
            observation, _, *ends, info = self.env.step(_NOOP)
            observation = self._first(**kwargs) if any(ends) else observation
        return self._as_reset(observation, info)


class FireResetEnv(_Either):
    def reset(self, **kwargs: Any) -> Any:
        self._first(**kwargs)
        for action in (_FIRE, _AFTER_FIRE):
            observation, _, *ends, info = self.env.step(action)
            if any(ends):
                self._first(**kwargs)
        return self._as_reset(observation, info)


class EpisodicLifeEnv(_Either):
    """Each life is an episode, and the game starts anew only when it is over."""

    lives, was_real_done = 0, True

    def step(self, action: Any) -> Any:
        observation, reward, ended, *rest = self.env.step(action)
        self.was_real_done = ended or any(rest[:-1])
        before, self.lives = self.lives, self.unwrapped.ale.lives()
        return observation, reward, ended or 0 < self.lives < before, *rest

    def reset(self, **kwargs: Any) -> Any:
        observation = self._first(**kwargs) if self.was_real_done else self.env.step(_NOOP)[0]
        self.lives = self.unwrapped.ale.lives()
        return self._as_reset(observation)


class MaxAndSkipEnv(Wrapper):
    def __init__(self, env: Any, skip: int = 4) -> None:
        super().__init__(env)
        self._skip, self._last_two = skip, np.zeros((2, *env.observation_space.shape), np.uint8)

    def step(self, action: Any) -> Any:
        total = 0.0
        for remaining in reversed(range(self._skip)):
            observation, reward, *ends, info = self.env.step(action)
            total += reward
            if remaining < 2:
                self._last_two[remaining] = observation
            if any(ends):
                break
        return self._last_two.max(0), total, *ends, info


class ClipRewardEnv(Wrapper):
    def step(self, action: Any) -> Any:
        observation, reward, *rest = self.env.step(action)
        return observation, np.sign(reward), *rest


class _Observing(_Either):
    def reset(self, **kwargs: Any) -> Any:
        return self._as_reset(self.observation(self._first(**kwargs)))

    def step(self, action: Any) -> Any:
        observation, *rest = self.env.step(action)
        return self.observation(observation), *rest


def _require_opencv(library: object) -> None:
    if library is None:
        raise MissingInformation(
            "From Ray 1.6, an Atari game's frames were shrunk by OpenCV if that was installed, and otherwise "
            "by scikit-image, which gave other numbers. No file says which. Pass "
            """--config '{"image_library": "opencv"}', or "scikit-image".""",
            needs=["config.image_library"],
        )
    if library != "opencv":
        raise RayviveError(
            f"Frames shrunk by {library} are not reproduced. Shrink them in a wrapper of your own, and name "
            "that as the environment."
        )


class WarpFrame(_Observing):
    """Grey, and shrunk by averaging, to the bit as OpenCV did it."""

    def __init__(self, env: Any, dim: int) -> None:
        super().__init__(env)
        if active_release.script().may_resize_with_skimage:
            _require_opencv(active_release.answers.get("image_library"))
        if dim > min(env.observation_space.shape[:2]):
            raise RayviveError(f"A screen is not enlarged, and dim={dim} would. Wrap the game yourself.")
        self._taps = [area_taps(side, dim) for side in env.observation_space.shape[:2]]
        self.observation_space = gym_spaces().Box(0, 255, (dim, dim, 1), np.uint8)

    def observation(self, frame: Any) -> Any:
        shades = grey(frame).astype(np.float32)
        narrow: Any = sum(shades[:, sources] * shares for sources, shares in self._taps[1])
        small = sum(narrow[sources] * shares[:, None] for sources, shares in self._taps[0])
        return np.rint(small).astype(np.uint8)[..., None]


class FrameStack(_Observing):
    def __init__(self, env: Any, k: int) -> None:
        super().__init__(env)
        self.k, space = k, env.observation_space
        self.frames: deque[Any] = deque(maxlen=k)
        self.observation_space = gym_spaces().Box(0, 255, (*space.shape[:2], space.shape[2] * k), space.dtype)

    def reset(self, **kwargs: Any) -> Any:
        self.frames.clear()
        return super().reset(**kwargs)

    def observation(self, frame: Any) -> Any:
        self.frames += [frame] * (1 if self.frames else self.k)
        return np.concatenate(self.frames, axis=2)


class ScaledFloatFrame(_Observing):
    def __init__(self, env: Any) -> None:
        super().__init__(env)
        self.observation_space = gym_spaces().Box(0, 1, env.observation_space.shape, np.float32)

    def observation(self, frame: Any) -> Any:
        return np.asarray(frame, np.float32) / 255
