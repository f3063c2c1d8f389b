"""Environments by id: those that old code registers, and gymnasium's under their old ids."""

from __future__ import annotations

import functools
import importlib
import importlib.util
import pkgutil
import re
import warnings
from collections.abc import Callable, Mapping
from types import SimpleNamespace
from typing import Any

import gymnasium

from rayvive.compat.old_gym import FourValueView, TimeLimit
from rayvive.compat.old_gymnasium import register_atari_games
from rayvive.errors import MissingDependency, RayviveError, RayviveWarning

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
    return _make_old(name, kwargs) if name in _registered else FourValueView(_make_current(name, kwargs))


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
    register_atari_games(name)
    current = _current_id(name)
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


def _current_id(name: str) -> str:
    """The oldest version that gymnasium still has, for an id that it has dropped."""
    match = re.fullmatch(r"(.+)-v(\d+)", name)
    if name in gymnasium.registry or match is None:
        return name
    specs = (spec for spec in gymnasium.registry.values() if spec.id == f"{match[1]}-v{spec.version}")
    later = [spec.version for spec in specs if spec.version and spec.version > int(match[2])]
    if not later:
        return name
    current = f"{match[1]}-v{min(later)}"
    note = f"gymnasium has no {name}, so {current} is used. Its rules may differ in details."
    warnings.warn(RayviveWarning(note), stacklevel=1)
    return current
