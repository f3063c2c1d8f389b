"""The one way to make an agent's environment, for `evaluate`, `rollout`, old scripts and fine-tuning.

Fine-tuned checkpoints hold a pickled recipe, so its class and those of its fields never move.
"""

from __future__ import annotations

import copy
import importlib
import inspect
import math
import os
import pkgutil
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, closing, contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from rayvive.checkpoint import SavedAgent, merge_configs
from rayvive.envs import atari, gym_registry, old_spaces, tune_registry
from rayvive.envs.api import EnvAdapter, Horizon, time_limit
from rayvive.envs.tune_registry import EnvContext, EnvCreator
from rayvive.envs.user_code import import_once, read_source, report_failures
from rayvive.errors import MissingInformation, RayviveError
from rayvive.releases.behaviour import Behaviour
from rayvive.releases.history import NEWEST, OLDEST, UNSET, Release
from rayvive.runtime.agent import Agent
from rayvive.runtime.policy import Policy
from rayvive.spaces import Box, Space, to_gymnasium
from rayvive.stubs import active_release

_CONFIG_PARAMETERS = ("config", "env_config", "cfg", "env_context", "_")


@dataclass(frozen=True)
class EnvRecipe:
    """All that a process needs to make an environment as it was made in training.

    Attributes:
        env: A Gym id, a name given to `register_env`, a dotted path, `module:name`, `FILE.py:name`, a
            class, a function of the settings, an environment, or None.
        env_config: The config's settings for the environment.
        release: The Ray releases that can have trained the agent, if known.
        horizon: How the sampler ended episodes.
        frames: How an Atari game was wrapped, or None if it was not.
        image_library: What shrank its frames, where the user has said.
        source: The content of `FILE.py`, for machines that do not have the file.
        registered: The creator or spec that `env` named here, for processes that have not registered it.
        missing_settings: The names of the saved settings that are not known. An empty tuple means
            that not even their names are, and None that `env_config` is whole.
        load_settings: Returns the training script's settings, which replace the missing ones.
        given_settings: The user's own, which are merged into `env_config`. `{}` stands for no settings.
        passes_settings_to_gym: Whether `env_config` reaches a Gym id, as from Ray 1.0. None if not known.
        infers_call: Whether a class or function may take the settings as keywords, as its signature tells.
        lifts_time_limit: Whether a horizon beyond the environment's time limit raises that limit.
    """

    env: Any
    env_config: Mapping[str, Any] = field(default_factory=dict)
    release: Release | None = None
    horizon: Horizon = field(default_factory=Horizon)
    frames: atari.Frames | None = None
    image_library: str | None = None
    source: bytes | None = None
    registered: EnvCreator | gym_registry.Spec | None = None
    missing_settings: tuple[str, ...] | None = None
    load_settings: Callable[[], Mapping[str, Any]] | None = None
    given_settings: Mapping[str, Any] | None = None
    passes_settings_to_gym: bool | None = True
    infers_call: bool = False
    lifts_time_limit: bool = False

    @classmethod
    def from_config(cls, config: Mapping[str, Any], release: Release | None) -> EnvRecipe:
        """Return the recipe that a trainer of `release` followed, given this config."""
        env, source = config.get("env"), None
        if isinstance(env, str) and (file := env.rpartition(":")[0] or env).endswith(".py"):
            if file == env:
                raise RayviveError(
                    f"{env}: say what in it makes the environment, as in --env {env}:make_env."
                )
            env, source = os.path.expanduser(env), read_source(file)
        first, last = _ends(release)
        is_fine_tuned = config.get("enable_rl_module_and_learner") is True
        passes = {end.passes_env_config_to_gym or is_fine_tuned or not release for end in (first, last)}
        # Ray set the limit on the outermost wrapper, which was once that of `normalize_actions`.
        is_wrapped = config.get("normalize_actions") and not last.normalizes_actions
        return cls(
            env,
            env_config=config.get("env_config") or {},
            release=release,
            horizon=_horizon(config, release),
            frames=atari.Frames.find(config, first, None),
            image_library=config.get("image_library"),
            source=source,
            passes_settings_to_gym=passes.pop() if len(passes) == 1 else None,
            lifts_time_limit=last.horizon_lifts_time_limit and not is_wrapped,
        )

    @classmethod
    def from_agent(
        cls,
        agent: Agent,
        env: Any = None,
        env_config: Mapping[str, Any] | None = None,
        saved: SavedAgent | None = None,
    ) -> EnvRecipe:
        """Return the recipe of the environment that an agent was trained in.

        Args:
            agent: The agent, whose config gives the defaults.
            env: What makes the environment. The default is the saved name, if gymnasium or the user's
                code has registered it: a checkpoint never decides what is imported.
            env_config: Settings to merge into the saved ones, or `{}` for none at all.
            saved: The checkpoint, for an agent whose policies are not built yet.

        Raises:
            MissingInformation: The environment or one of its settings is not known.
        """
        if env is None and not (agent.env_id and is_registered(agent.env_id)):
            named = f"{agent.env_id!r}, which is no standard id" if agent.env_id else "no environment"
            raise MissingInformation(
                f"The agent's config names {named}. Pass --env ID, --env FILE.py:factory for your own, "
                "or the training script as --script."
            )
        refuse_observation_fn(agent.config)
        specs = [policy.spec for policy in agent.policies.values() if isinstance(policy, Policy)]
        release = saved.release if saved else next((spec.origin.release_range for spec in specs), None)
        recipe = cls.from_config({**agent.config, "env": agent.env_id if env is None else env}, release)
        if isinstance(name := recipe.env, str):
            recipe = replace(
                recipe, registered=tune_registry.find_creator(name) or gym_registry.registered_spec(name)
            )
        seen = [each.observation_space for each in (saved.policies.values() if saved else specs)]
        if shapes := [space.shape for space in seen if isinstance(space, Box)]:
            recipe = replace(recipe, frames=atari.Frames.find(agent.config, _ends(release)[0], shapes[0]))
        if not isinstance(env_config, Mapping | None):
            raise RayviveError(f"env_config is {env_config!r:.60}. Pass a dict of settings.")
        if env_config and not recipe.makes_new_ones:
            raise RayviveError("env_config has no effect on an environment that is made. Leave it out.")
        missing = agent.missing_env_settings
        known = {key: value for key, value in recipe.env_config.items() if str(key) not in missing}
        return replace(
            recipe,
            env_config=_with_gym_spaces(known),
            missing_settings=missing if agent.env_config is None and (missing or agent.env_id) else None,
            given_settings=env_config,
        )

    @property
    def name(self) -> str:
        """The environment's name, as the user or the config gave it."""
        if isinstance(self.env, str):
            return self.env
        spec = getattr(self.env, "spec", None)
        return str(getattr(spec, "id", None) or getattr(self.env, "__name__", type(self.env).__name__))

    @property
    def makes_new_ones(self) -> bool:
        """False for an environment that the user has made, and will close."""
        return isinstance(self.env, type) or not hasattr(self.env, "reset")

    @property
    def is_reusable(self) -> bool:
        """Whether a seeded reset is known to erase all history, as in gymnasium's simplest games."""
        entry_point = getattr(self.registered, "entry_point", None)
        return isinstance(entry_point, str) and entry_point.startswith("gymnasium.envs.classic_control.")

    @property
    def imports_code(self) -> bool:
        """Whether making the environment imports the user's code, which may need the old `gym` or `ray`."""
        return isinstance(self.env, str) and (":" in self.env or _is_dotted_path(self.env))

    def import_code(self) -> Any:
        """Import the module or file that `env` names before a colon, and return it, or else None."""
        module = self.env.rpartition(":")[0] if isinstance(self.env, str) else None
        if not module or tune_registry.find_creator(self.env):
            return None
        with self._as_release():
            return import_once(module, self.source)

    def context(self) -> EnvContext:
        """Return a copy of the settings that reach the environment.

        Raises:
            MissingInformation: They are not all known, or the files leave the release open.
        """
        given = self.given_settings
        has_saved = (self.env_config or self.missing_settings is not None) and self.makes_new_ones
        if given == {} or not (has_saved and self._takes_saved_settings()):
            return EnvContext(copy.deepcopy(given))
        settings = copy.deepcopy(merge_configs(dict(self.env_config), dict(given or {})))
        missing = [name for name in self.missing_settings or () if name not in (given or ())]
        if missing and self.load_settings:
            settings |= {name: value for name, value in self.load_settings().items() if name in missing}
            missing = [name for name in missing if name not in settings]
        is_unknown = self.missing_settings == () and given is None
        if missing or is_unknown:
            names = f"the settings {missing}" if missing else "the settings"
            raise MissingInformation(
                f"The agent does not hold {names} of its environment: a converted agent keeps no private "
                "ones, and objects are not read from a checkpoint. Pass them as --env-config JSON ('{}' for "
                """none), or to `rollout` as --config '{"env_config": JSON}'.""",
                needs=["env_config"],
            )
        return EnvContext(settings)

    def create(self, context: EnvContext | None = None, gym_api: bool = False, render: bool = False) -> Any:
        """Make the bare environment, as RLlib's `env_creator` did.

        Args:
            context: The settings and the worker's index. The default is `context()`.
            gym_api: Make a Gym id with `gym.make`, whose `step` returns four values.
            render: Ask for the render mode `rgb_array`.
        """
        if self.env is None or not self.makes_new_ones:
            return self.env
        rendering = {"render_mode": "rgb_array"} if render else {}
        factory = self._find_factory()
        if context is None:
            context = self.context()
        elif context and self.given_settings is None and not self._takes_saved_settings():
            context = EnvContext()
        with self._as_release():
            if factory is None and gym_api:
                return importlib.import_module("gym").make(self.name.rpartition(":")[2], **context)
            if factory is None:
                spec = None if callable(self.registered) else self.registered
                return gym_registry.make_as_registered(self.name.rpartition(":")[2], context, rendering, spec)
            if self._names_an_attribute() or (self.infers_call and callable(self.env)):
                return _call_by_signature(factory, context, rendering)
            return factory(context)

    def make(self, context: EnvContext | None = None, gym_api: bool = False, render: bool = False) -> Any:
        """Make the environment as a rollout worker held it. The arguments are those of `create`."""
        context = self.context() if context is None else context
        env = self.create(context, gym_api, render)
        if self.frames:
            with self._as_release():
                env = self.frames.wrap(env, context)
        steps = self.horizon.steps
        if steps and self.lifts_time_limit and self.makes_new_ones and steps > (time_limit(env) or steps):
            env._max_episode_steps = steps
        return env

    def adapter(self, context: EnvContext | None = None, render: bool = False) -> EnvAdapter:
        """Make the environment behind gymnasium's API, with a clear error if that fails."""
        with self.report_failures():
            return EnvAdapter(self.make(context, render=render), self.horizon, owns_env=self.makes_new_ones)

    @contextmanager
    def open(self, context: EnvContext | None = None) -> Iterator[EnvAdapter]:
        """Yield `adapter`, and close it at the end. What the environment raises becomes a clear error."""
        with (
            report_failures(f"The environment {self.name} failed:"),
            closing(self.adapter(context)) as adapter,
        ):
            yield adapter

    def report_failures(self) -> AbstractContextManager[None]:
        """Return a context that reports a failure to import or make the environment in one line."""
        advice = "Check --env and --env-config."
        if self.env_config and self.given_settings != {}:
            advice += f" The saved settings are {list(self.env_config)}; --env-config '{{}}' leaves them out."
        return report_failures(f"The environment {self.name} cannot be made:", advice)

    def _find_factory(self) -> Callable[..., Any] | None:
        """Return what makes the environment, or None for a Gym id."""
        if callable(self.env):
            return self.env  # type: ignore[no-any-return]
        if callable(self.registered):
            return self.registered
        if not isinstance(self.env, str):
            raise RayviveError(f"{self.env!r:.60} is not an environment, nor the class or name of one.")
        module, name = self.import_code(), self.env.rpartition(":")[2]
        if self._names_an_attribute():
            return getattr(module, name)  # type: ignore[no-any-return]
        if creator := tune_registry.find_creator(name if module else self.env):
            return creator
        if _is_dotted_path(self.env):
            with self._as_release():
                import_once(self.env.partition(".")[0])
                return pkgutil.resolve_name(self.env)  # type: ignore[no-any-return]
        return None

    def _names_an_attribute(self) -> bool:
        module = self.import_code()
        return module is not None and hasattr(module, self.env.rpartition(":")[2])

    def _takes_saved_settings(self) -> bool:
        if self.passes_settings_to_gym or self._find_factory():
            return True
        unanswered = {*self.env_config, *(self.missing_settings or ())}.difference(self.given_settings or ())
        if self.passes_settings_to_gym is None and (unanswered or not self.given_settings):
            raise MissingInformation(
                f"The agent is from Ray {self.release}, and only from 1.0 did its env_config reach "
                f"{self.name}. Pass --release, or all the settings as --env-config ('{{}}' for none).",
                needs=["release"],
            )
        return False

    @contextmanager
    def _as_release(self) -> Iterator[None]:
        """Make the stubs behave as the agent's release, unless the user has named one."""
        old_spaces.restore_ordered_dicts()
        before, answers = active_release.stated, dict(active_release.answers)
        if self.image_library:
            active_release.answers["image_library"] = self.image_library
        if before is None and self.release:
            version = active_release.nearest(self.release).version
            active_release.stated = Release(version, version)
        try:
            yield
        finally:
            active_release.stated = before
            active_release.answers.clear()
            active_release.answers.update(answers)


def refuse_observation_fn(config: Mapping[str, Any]) -> None:
    """Raise if the sampler changed observations between the environment and the policies."""
    places = {
        '"multiagent": {"observation_fn": null}': (config.get("multiagent") or {}).get("observation_fn"),
        '"observation_fn": null': config.get("observation_fn"),
    }
    if answer := ", ".join(text for text, function in places.items() if function):
        raise MissingInformation(
            "The agent was trained behind an observation_fn, which rayvive does not apply. Apply it in a "
            f"wrapper of the environment, and pass --config '{{{answer}}}'."
        )


def is_registered(name: str) -> bool:
    """Return whether an environment of this name can be made without importing what the name says."""
    return bool(tune_registry.find_creator(name)) or gym_registry.knows(name)


def _ends(release: Release | None) -> tuple[Behaviour, Behaviour]:
    return Behaviour(release.earliest if release else OLDEST), Behaviour(
        release.latest if release else NEWEST
    )


def _horizon(config: Mapping[str, Any], release: Release | None) -> Horizon:
    first, _ = _ends(release)
    if not first.has_horizon:
        return Horizon()
    steps = config.get("horizon")
    if not isinstance(steps, int | float | np.number | None):
        raise RayviveError(f"The config's horizon is {steps!r:.60}. Give a number of steps, or null.")
    return Horizon(
        math.ceil(steps) if steps and 0 < steps < math.inf else None,
        is_soft=_is_on(config.get("soft_horizon")),
        no_done_at_end=_is_on(config.get("no_done_at_end")),
        follows_spec=release is not None and steps != math.inf,
        keeps_state=first.soft_horizon_keeps_state,
    )


def _is_on(setting: Any) -> bool:
    return bool(setting) and setting != UNSET


def _is_dotted_path(name: str) -> bool:
    return "." in name and all(part.isidentifier() for part in name.split("."))


def _with_gym_spaces(value: Any) -> Any:
    """The reader gives the spaces in a config as plain data."""
    if type(value) is dict:
        return {key: _with_gym_spaces(member) for key, member in value.items()}
    if type(value) in (list, tuple):
        return type(value)(map(_with_gym_spaces, value))
    return to_gymnasium(value) if isinstance(value, Space) else value


def _call_by_signature(factory: Callable[..., Any], context: EnvContext, rendering: dict[str, str]) -> Any:
    """RLlib passed the settings as one dict, and gymnasium passes them as keywords."""
    parameters = inspect.signature(factory).parameters
    first = next((each for each in parameters.values() if each.kind <= each.POSITIONAL_OR_KEYWORD), None)
    if (
        first
        and first.name not in context
        and (first.name in _CONFIG_PARAMETERS or first.default is first.empty)
    ):
        context.update(rendering)
        return factory(context)
    takes_mode = "render_mode" in parameters or any(
        each.kind == each.VAR_KEYWORD for each in parameters.values()
    )
    return factory(**{**context, **(rendering if takes_mode else {})})
