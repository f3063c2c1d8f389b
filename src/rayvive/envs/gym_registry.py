"""Environments by id: those that old code registers, and gymnasium's under their old ids."""

from __future__ import annotations

import functools
import importlib
import importlib.util
import pkgutil
import warnings
from collections.abc import Callable, Mapping
from types import SimpleNamespace
from typing import Any

import gymnasium

from rayvive.envs.old_gym import FourValueView, TimeLimit
from rayvive.envs.old_gymnasium import current_id
from rayvive.errors import MissingDependency, RayviveError

_registered: dict[str, SimpleNamespace] = {}


class _Registry:
    """Scripts look here before they register an id again."""

    env_specs = _registered

    def all(self) -> list[Any]:
        return [*gymnasium.registry.values(), *_registered.values()]

    def __contains__(self, env_id: str) -> bool:
        return env_id in _registered or env_id in gymnasium.registry


registry = _Registry()


def register(
    id: str,
    entry_point: Any = None,
    max_episode_steps: int | None = None,
    kwargs: Mapping[str, Any] | None = None,
    **details: Any,
) -> None:
    limit = max_episode_steps or details.get("timestep_limit")
    _registered[id] = SimpleNamespace(
        id=id, entry_point=entry_point, max_episode_steps=limit, kwargs=dict(kwargs or {}), **details
    )


def make(id: str, **kwargs: Any) -> Any:
    """`gym.make`, with the four-value API."""
    module, _, name = id.rpartition(":")
    if module:
        importlib.import_module(module)
    if name in _registered:
        return _make_old(name, kwargs)
    modern = _make_current(name, kwargs)
    # Scripts reach into the time limit, or take it off as `env.env`, so it is gym's own.
    is_limited = isinstance(modern, gymnasium.wrappers.TimeLimit)
    view = FourValueView(modern.env if is_limited else modern)
    view.spec = modern.spec
    return TimeLimit(view) if is_limited else view


def make_as_registered(name: str, kwargs: Mapping[str, Any], rendering: Mapping[str, Any]) -> Any:
    """With whichever API its authors wrote. `rendering` goes to those that take a `render_mode`."""
    if name in _registered:
        return _make_old(name, kwargs)
    if name not in gymnasium.registry and (gym := _real_gym()):
        try:
            gym.spec(name)
        except gym.error.Error:
            pass
        else:
            return gym.make(name, **kwargs)
    return _make_current(name, {**kwargs, **rendering})


def portable_creator(name: str) -> Callable[[Any], Any]:
    """For another process, in which nothing has been registered."""
    return functools.partial(_make_elsewhere, name, _registered.get(name))


def _make_elsewhere(name: str, spec: SimpleNamespace | None, env_config: Mapping[str, Any]) -> Any:
    module, _, name = name.rpartition(":")
    if module:
        importlib.import_module(module)
    if spec is not None:
        _registered[name] = spec
    return make_as_registered(name, env_config, {})


def _real_gym() -> Any:
    spec = importlib.util.find_spec("gym")
    return importlib.import_module("gym") if spec and spec.origin else None


def _make_old(name: str, kwargs: Mapping[str, Any]) -> Any:
    spec = _registered[name]
    factory = spec.entry_point if callable(spec.entry_point) else pkgutil.resolve_name(spec.entry_point)
    env = factory(**{**spec.kwargs, **kwargs})
    getattr(env, "unwrapped", env).spec = spec
    return TimeLimit(env, spec.max_episode_steps) if spec.max_episode_steps else env


def _make_current(name: str, kwargs: Mapping[str, Any]) -> Any:
    current = current_id(name)
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*is out of date")
            return gymnasium.make(current, disable_env_checker=True, **kwargs)
    except (gymnasium.error.DependencyNotInstalled, ImportError) as error:
        raise MissingDependency(f"The environment {current} cannot be made here: {error}") from error
    except gymnasium.error.Error as error:
        raise RayviveError(
            f"The environment {name!r} is unknown ({error}). Register it first, or name the module that "
            "does, as in my_package:MyEnv-v0."
        ) from error
