"""The environment of a trainer's local worker."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import Any

from rayvive.compat.callbacks import base_env
from rayvive.compat.config import Config
from rayvive.compat.saved_objects import PickledSettings, whole_env_config
from rayvive.envs.api import EnvAdapter
from rayvive.envs.old_gym import ActionWrapper
from rayvive.envs.recipe import EnvRecipe
from rayvive.envs.tune_registry import EnvContext, find_creator
from rayvive.errors import RayviveError
from rayvive.releases.history import Release
from rayvive.spaces.scaling import unsquash_action
from rayvive.stubs import active_release
from rayvive.stubs.active_release import answers


class NormalizeActionWrapper(ActionWrapper):
    """What `normalize_actions` put around an environment before Ray 1.5."""

    def action(self, action: Any) -> Any:
        return unsquash_action(action, self.env.action_space)


class EnvOwner:
    """Makes the config's environment when it is first needed, as the checkpoint's release did.

    Args:
        config: The trainer's.
        pickled: For a config from a checkpoint, where the objects among its settings are.
    """

    def __init__(self, config: Config, pickled: PickledSettings | None) -> None:
        self.config, self._pickled = config, pickled
        self._env = config.get("env")  # `from_checkpoint` later shows the saved name there, even if unusable
        self.release = active_release.script()
        self._releases = active_release.stated or Release(self.release.version, self.release.version)
        self.suspended_states: dict[Any, Any] = {}  # by agent, for the episode after a soft horizon
        self._missing_env_settings: tuple[str, ...] | None = None

    @property
    def recipe(self) -> EnvRecipe:
        recipe = EnvRecipe.from_config({**self.config, **answers, "env": self._env}, self._releases)
        return replace(recipe, missing_settings=self._missing_env_settings)

    def env_creator(self, env_config: Any) -> Any:
        return self._make(self.recipe.create, env_config)

    def _make(self, make: Callable[..., Any], env_config: Any) -> Any:
        if self._pickled is not None or not isinstance(env_config, EnvContext):
            env_config = EnvContext(whole_env_config(env_config or {}, self._pickled))
        env = make(env_config, gym_api=not active_release.script().uses_gymnasium)
        return NormalizeActionWrapper(env) if env is not None and self._env_scales_actions else env

    def follow_release(self, releases: Release | None) -> None:
        """Act, and make the environment, as the Ray that saved a checkpoint did."""
        if releases is None:
            return
        before = self._env_form()
        self.release, self._releases = active_release.nearest(releases), active_release.stated or releases
        if self._env_form() != before:
            self._drop_env()
        vars(self).pop("adapter", None)

    def _env_form(self) -> tuple[Any, ...]:
        """All in which two releases make another environment from one config."""
        recipe = self.recipe
        frames = recipe.frames and (recipe.frames, self.release.may_resize_with_skimage)
        settings = self._is_gym_id_with_settings and self._releases
        return self._env_scales_actions, frames, recipe.horizon.steps and recipe.lifts_time_limit, settings

    @property
    def _is_gym_id_with_settings(self) -> bool:
        """Only from Ray 1.0 did they reach it."""
        return is_gym_id(self._env) and bool(self.config.get("env_config"))

    def _drop_env(self) -> None:
        self.stop()
        for name in ("env", "adapter"):
            vars(self).pop(name, None)

    @property
    def _env_scales_actions(self) -> bool:
        if not self.config.get("normalize_actions"):
            return False
        return self.release.has_normalize_actions and not self.release.normalizes_actions

    @cached_property
    def env(self) -> Any:
        if self._missing_env_settings is not None and self._env is not None:
            self.recipe.context()  # asks for them, if they reach the environment
        env: Any = None if self._env is None else self._make(self.recipe.make, self.env_context)
        if self.config.get("seed") is not None and hasattr(env, "seed"):
            env.seed(self.config["seed"])
        return env

    @cached_property
    def adapter(self) -> EnvAdapter:
        """The environment behind today's API. It lasts across episodes, for a soft horizon."""
        if self.env is None:
            raise RayviveError("This trainer has no environment to play. Register it, or pass it as env=.")
        return EnvAdapter(self.env, self.recipe.horizon)

    @property
    def async_env(self) -> Any:
        return base_env([self.env])

    @property
    def env_context(self) -> EnvContext:
        return EnvContext(self.config.get("env_config"))

    def foreach_env(self, func: Callable[[Any], Any]) -> list[Any]:
        return [] if self.env is None else [func(self.env)]

    def stop(self) -> None:
        if "env" in vars(self) and hasattr(self.env, "close"):
            self.env.close()


def is_gym_id(env: object) -> bool:
    """Whether `env` has the form of a Gym id, and is no name that the script gave to `register_env`."""
    return isinstance(env, str) and "-v" in env and find_creator(env) is None
