"""Restores what gymnasium 0.26 to 0.29 had, and 1.0 dropped or renamed."""

from __future__ import annotations

import copyreg
import functools
import itertools
from collections.abc import Mapping
from typing import Any

import gymnasium

from rayvive.envs import old_spaces
from rayvive.envs.api import reset, step
from rayvive.envs.atari import grey
from rayvive.envs.dropped_ids import find_spec
from rayvive.stubs import active_release, hook


def adjust() -> None:
    """Patch the installed gymnasium, once, before old code imports from it."""
    old_spaces.restore_ordered_dicts()
    module: Any = gymnasium
    module.Wrapper.__getattr__ = _from_wrapped
    module.Wrapper.__init__ = _taking_any_environment(module.Wrapper.__init__)
    module.Env.reward_range = (-float("inf"), float("inf"))
    make, register = _with_old_options(module.make), _registering(module.register)
    for home in (module, module.envs, module.envs.registration):
        home.make, home.register = make, register
    for wrapper in (FilterObservation, ResizeObservation, TransformObservation, TransformReward):
        setattr(module.wrappers, wrapper.__name__, wrapper)
    if hook.is_installed() and hook.is_stubbed("gym") and not active_release.script().uses_gymnasium:
        for kind, home in itertools.product(old_spaces.MODULE_OF_KIND, (module.spaces, old_spaces)):
            copyreg.pickle(getattr(home, kind), old_spaces.reduce_as_gym)


def _from_wrapped(wrapper: Any, name: str) -> Any:
    if name.startswith("_") or name == "env":
        raise AttributeError(f"{type(wrapper).__name__!r} object has no attribute {name!r}")
    return getattr(wrapper.env, name)


def _taking_any_environment(initialize: Any) -> Any:
    """Only 1.0 began to insist on a subclass of its own `Env`."""

    @functools.wraps(initialize)
    def initialize_with_any(wrapper: Any, env: Any) -> None:
        initialize(wrapper, env if isinstance(env, gymnasium.Env) else gymnasium.Env())
        wrapper.env = env

    return initialize_with_any


def _with_old_options(make: Any) -> Any:
    @functools.wraps(make)
    def make_as_before(id: Any, *args: Any, autoreset: Any = None, **options: Any) -> Any:
        options.pop("apply_api_compatibility", None)
        env = make(find_spec(id) if isinstance(id, str) else id, *args, **options)
        return gymnasium.wrappers.Autoreset(env) if autoreset else env

    return make_as_before


def _registering(register: Any) -> Any:
    @functools.wraps(register)
    def register_as_before(id: str, entry_point: Any = None, *args: Any, **options: Any) -> None:
        if options.pop("apply_api_compatibility", False):
            create = entry_point if callable(entry_point) else None
            old_entry_point = entry_point

            def entry_point(render_mode: str | None = None, **settings: Any) -> Any:
                made = (create or gymnasium.envs.registration.load_env_creator(old_entry_point))(**settings)
                return EnvCompatibility(made, render_mode)

        options.pop("autoreset", None)
        register(id, entry_point, *args, **options)

    return register_as_before


class EnvCompatibility(gymnasium.Env[Any, Any]):
    """An environment of any age behind today's API."""

    def __init__(self, old_env: Any, render_mode: str | None = None) -> None:
        self.env, self.render_mode = old_env, render_mode
        self.observation_space, self.action_space = old_env.observation_space, old_env.action_space

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        super().reset(seed=seed)
        return reset(self.env, seed)

    def step(self, action: Any) -> Any:
        return step(self.env, action)

    def render(self) -> Any:
        return self.env.render(mode=self.render_mode)

    def close(self) -> None:
        self.env.close()


class FrameStack(gymnasium.wrappers.FrameStackObservation[Any, Any, Any]):
    def __init__(self, env: Any, num_stack: int, lz4_compress: bool = False) -> None:
        super().__init__(env, num_stack)


class GrayScaleObservation(gymnasium.wrappers.GrayscaleObservation[Any, Any, Any]):
    """With OpenCV's shares of the colours. Those of 1.0 are others."""

    def observation(self, observation: Any) -> Any:
        return grey(observation).reshape(self.observation_space.shape)


# These kept their names, and take their earlier arguments too.


class FilterObservation(gymnasium.wrappers.FilterObservation[Any, Any, Any]):
    """Keeps a dict's type and order, which decide how RLlib read it. Since 1.0 it sorts the space."""

    def __init__(self, env: Any, filter_keys: Any = None) -> None:
        space = env.observation_space
        super().__init__(env, list(space if filter_keys is None else filter_keys))
        if isinstance(space, Mapping):
            self.observation_space = self.observation(space)

    def observation(self, observation: Any) -> Any:
        if not isinstance(observation, Mapping):
            return super().observation(observation)
        kind: Any = type(observation)
        return kind([pair for pair in observation.items() if pair[0] in self.filter_keys])


class ResizeObservation(gymnasium.wrappers.ResizeObservation[Any, Any, Any]):
    def __init__(self, env: Any, shape: Any) -> None:
        super().__init__(env, (shape, shape) if isinstance(shape, int) else tuple(shape))


class TransformObservation(gymnasium.wrappers.TransformObservation[Any, Any, Any]):
    def __init__(self, env: Any, func: Any = None, observation_space: Any = None, f: Any = None) -> None:
        super().__init__(env, func or f, observation_space)


class TransformReward(gymnasium.wrappers.TransformReward[Any, Any]):
    def __init__(self, env: Any, func: Any = None, f: Any = None) -> None:
        super().__init__(env, func or f)
