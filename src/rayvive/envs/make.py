"""Making the environment that the user names."""

from __future__ import annotations

import copy
import functools
import importlib
import inspect
import os
import sys
import traceback
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from types import ModuleType
from typing import Any

import gymnasium

from rayvive import compat
from rayvive.envs import atari, gym_registry
from rayvive.envs.tune_registry import EnvContext, creators
from rayvive.errors import MissingDependency, MissingInformation, RayviveError
from rayvive.outputs import user_path
from rayvive.runtime.agent import Agent
from rayvive.stubs import hook

_CONFIG_PARAMETERS = ("config", "env_config", "cfg", "env_context", "_")


@dataclass(frozen=True)
class EnvRecipe:
    """`name` is an id, `module:id`, `module:factory` or `file.py:factory`.

    `source` is that file's content, so that a machine without the file can make the environment too.
    `given` is a factory, or an environment, that a program passed in place of a name.
    `frames` is the shape of the agent's observations, which tells how its trainer wrapped an Atari game.
    """

    name: str
    config: Mapping[str, Any] = field(default_factory=dict)
    source: bytes | None = None
    given: Any = None
    frames: tuple[int, ...] | None = None

    @classmethod
    def of(cls, env: Any, config: Mapping[str, Any] | None = None) -> EnvRecipe:
        if isinstance(env, str):
            return cls.named(env, config)
        name = getattr(getattr(env, "spec", None), "id", None) or getattr(env, "__name__", type(env).__name__)
        recipe = cls(str(name), config or {}, given=env)
        if config and not recipe.makes_new_ones:
            raise RayviveError("env_config has no effect on an environment that is made. Leave it out.")
        return recipe

    @classmethod
    def of_agent(cls, agent: Agent, config: Mapping[str, Any] | None) -> EnvRecipe:
        """What the agent's config names. That is a stranger's text, so it never leads to an import."""
        if not (agent.env_id and _is_standard(agent.env_id)):
            named = f"{agent.env_id!r}, which is no standard id" if agent.env_id else "no environment"
            raise MissingInformation(
                f"The agent's config names {named}. Pass --env ID, or --env FILE.py:factory for your own."
            )
        if (config := agent.env_config if config is None else config) is None:
            raise MissingInformation(
                f"The agent's settings for {agent.env_id} are not plain data. Pass --env-config JSON."
            )
        return cls(agent.env_id, config)

    @property
    def makes_new_ones(self) -> bool:
        return self.given is None or (isinstance(self.given, type) or not hasattr(self.given, "reset"))

    @classmethod
    def named(cls, name: str, config: Mapping[str, Any] | None = None) -> EnvRecipe:
        home = name.rpartition(":")[0] or name
        if not home.endswith(".py"):
            return cls(name, config or {})
        if home == name:
            raise RayviveError(f"{name}: say what in it makes the environment, as in --env {name}:make_env.")
        try:
            return cls(os.path.expanduser(name), config or {}, user_path(home).read_bytes())
        except OSError as error:
            raise RayviveError(f"{home}: cannot be read ({error.strerror}). Check --env.") from error

    def import_code(self) -> ModuleType | None:
        home = self.name.rpartition(":")[0] if self.given is None else None
        with self._failures_explained():
            return _imported(home, self.source) if home else None

    def make(self, for_pictures: bool = False) -> Any:
        env = self._make_bare(for_pictures)
        with self._failures_explained():
            return atari.wrapped_for(env, self.frames)

    def _make_bare(self, for_pictures: bool) -> Any:
        module, last = self.import_code(), self.name.rpartition(":")[2]
        rendering = {"render_mode": "rgb_array"} if for_pictures else {}
        config = copy.deepcopy(dict(self.config))
        with self._failures_explained():
            if self.given is not None:
                return _call(self.given, config, rendering) if self.makes_new_ones else self.given
            if module is not None and hasattr(module, last):
                return _call(getattr(module, last), config, rendering)
            if creator := _registered_with_ray(last):
                return creator(EnvContext(config))
            return gym_registry.make_as_registered(last, config, rendering)

    @contextmanager
    def _failures_explained(self) -> Iterator[None]:
        try:
            yield
        except RayviveError:
            raise
        except ModuleNotFoundError as error:
            raise MissingDependency(
                f"The environment {self.name} cannot be imported ({error}). Install that package on every "
                "machine that plays, or name a single file as FILE.py:factory, which is sent along."
            ) from error
        except Exception as error:
            raise RayviveError(
                f"The environment {self.name} cannot be made: {describe(error)}. "
                "Check --env and --env-config."
            ) from error


def _is_standard(env_id: str) -> bool:
    """Whether gymnasium has that environment in some version."""
    with suppress(ImportError):
        importlib.import_module("ale_py")  # registers the Atari games
    name, _, version = env_id.rpartition("-v")
    return version.isdecimal() and any(known.rpartition("-v")[0] == name for known in gymnasium.registry)


def _registered_with_ray(name: str) -> Any:
    """What `register_env` was given, be that the stand-in or a real Ray's."""
    tune = sys.modules.get("ray.tune.registry")
    if tune is None or hook.is_installed():
        return creators.get(name)
    registry, key = tune._global_registry, (tune.ENV_CREATOR, name)
    return registry.get(*key) if registry.contains(*key) else None


def _call(factory: Callable[..., Any], config: dict[str, Any], rendering: dict[str, str]) -> Any:
    """RLlib passed the settings as one dict, and gymnasium passes them as keywords."""
    parameters = inspect.signature(factory).parameters
    first = next((p for p in parameters.values() if p.kind <= p.POSITIONAL_OR_KEYWORD), None)
    takes_keywords = any(p.kind == p.VAR_KEYWORD for p in parameters.values())
    if (
        first
        and first.name not in config
        and (first.name in _CONFIG_PARAMETERS or first.default is first.empty)
    ):
        return factory(EnvContext({**config, **rendering}))
    return factory(**{**config, **(rendering if takes_keywords or "render_mode" in parameters else {})})


@functools.cache
def _imported(home: str, source: bytes | None) -> ModuleType:
    compat.install_for_environment()
    folder = os.getcwd() if source is None else str(Path(home).resolve().parent)
    if folder not in sys.path:
        sys.path.append(folder)
    if source is None:
        return importlib.import_module(home)
    module = ModuleType(f"rayvive_environment_{Path(home).stem}")
    module.__file__ = home
    sys.modules[module.__name__] = module
    exec(compile(source, home, "exec", dont_inherit=True), vars(module))
    return module


def describe(error: BaseException) -> str:
    """An exception from the user's code in one line, with the place where it arose."""
    frames = [f for f in traceback.extract_tb(error.__traceback__) if not f.filename.startswith("<")]
    is_ours = not frames or Path(frames[-1].filename).is_relative_to(Path(__file__).parents[2])
    place = "" if is_ours else f" (at {frames[-1].filename}, line {frames[-1].lineno})"
    return f"{type(error).__name__}: {error}{place}"
