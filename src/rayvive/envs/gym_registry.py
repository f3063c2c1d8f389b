"""Making environments by id: those that old code registers with gym, and gymnasium's."""

from __future__ import annotations

import importlib
import importlib.util
import pkgutil
import warnings
from collections.abc import Mapping
from types import SimpleNamespace
from typing import Any

import gymnasium
from gymnasium.envs.registration import EnvSpec

from rayvive.envs.dropped_ids import find_spec
from rayvive.envs.old_gym import FourValueView, TimeLimit
from rayvive.errors import MissingDependency, RayviveError
from rayvive.stubs import active_release

Spec = SimpleNamespace | EnvSpec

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
    """`gym.register`."""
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
        return _make_old(_registered[name], kwargs)
    modern = _make_current(name, kwargs)
    # Scripts reach into the time limit, or take it off as `env.env`, so it is gym's own.
    is_limited = isinstance(modern, gymnasium.wrappers.TimeLimit)
    view = FourValueView(modern.env if is_limited else modern)
    view.spec = modern.spec
    return TimeLimit(view) if is_limited else view


def make_as_registered(
    name: str, kwargs: Mapping[str, Any], rendering: Mapping[str, Any], spec: Spec | None = None
) -> Any:
    """Make an id with whichever API its authors wrote.

    Args:
        name: The id.
        kwargs: The environment's settings.
        rendering: More settings, for an environment that takes a `render_mode`.
        spec: What `registered_spec` returned in the process that registered the id.
    """
    spec = _registered.get(name, spec)
    if isinstance(spec, SimpleNamespace):
        return _make_old(spec, kwargs)
    if spec is None and name not in gymnasium.registry and (gym := _real_gym()):
        try:
            gym.spec(name)
        except gym.error.Error:
            pass
        else:
            return gym.make(name, **kwargs)
    return _make_current(name, {**kwargs, **rendering}, spec)


def versioned(name: str) -> str:
    """Return the id that gymnasium makes for `name`: the newest, if that has no version."""
    versions = [spec.id for spec in gymnasium.registry.values() if spec.id == f"{name}-v{spec.version}"]
    return max(versions, key=lambda known: int(known.rpartition("-v")[2]), default=name)


def registered_spec(name: str) -> Spec | None:
    """Return what this process has registered as `name`, with gym or gymnasium."""
    return _registered.get(name) or gymnasium.registry.get(name)


def knows(name: str) -> bool:
    """Return whether `name` is registered, or is another version of one of gymnasium's ids."""
    if name in registry:
        return True
    find_spec(name)  # registers the Atari games
    family, _, version = name.rpartition("-v")
    return version.isdecimal() and any(known.rpartition("-v")[0] == family for known in gymnasium.registry)


def _real_gym() -> Any:
    spec = importlib.util.find_spec("gym")
    return importlib.import_module("gym") if spec and spec.origin else None


def _make_old(spec: SimpleNamespace, kwargs: Mapping[str, Any]) -> Any:
    factory = spec.entry_point if callable(spec.entry_point) else pkgutil.resolve_name(spec.entry_point)
    env = factory(**{**spec.kwargs, **kwargs})
    getattr(env, "unwrapped", env).spec = spec
    return TimeLimit(env, spec.max_episode_steps) if spec.max_episode_steps else env


def _make_current(name: str, kwargs: Mapping[str, Any], spec: EnvSpec | None = None) -> Any:
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*is out of date")
            return gymnasium.make(spec or find_spec(name), disable_env_checker=True, **kwargs)
    except (gymnasium.error.DependencyNotInstalled, ImportError) as error:
        raise MissingDependency(f"The environment {name} cannot be made here: {error}") from error
    except gymnasium.error.DeprecatedEnv as error:
        raise RayviveError(
            f"gymnasium no longer has {name}, and its successor has other rules ({error}) Name that one to "
            f"play it even so. {active_release.real_ray_advice()}"
        ) from error
    except gymnasium.error.Error as error:
        raise RayviveError(
            f"The environment {name!r} is unknown ({error}). Register it first, or name the module that "
            "does, as in my_package:MyEnv-v0."
        ) from error
