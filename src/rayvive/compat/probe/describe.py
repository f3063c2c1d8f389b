"""From a script's live trainer to a `TrainingSetup`, which holds plain data and pickles."""

from __future__ import annotations

import functools
import os
import re
import sys
from collections import OrderedDict
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import cloudpickle
import numpy as np

from rayvive.checkpoint import ABSENT, Named, same_setting
from rayvive.compat.algorithm_config import AlgorithmConfig
from rayvive.compat.callbacks import DefaultCallbacks
from rayvive.compat.config import (
    DEFAULT_POLICY_ID,
    POLICY_KEYS,
    Config,
    multiagent_setting,
    with_model_names,
)
from rayvive.compat.sampling import Episode
from rayvive.compat.trainer import Trainer
from rayvive.compat.worker import RolloutWorker
from rayvive.envs.api import SINGLE_AGENT
from rayvive.envs.gym_registry import registered_spec
from rayvive.envs.tune_registry import find_creator
from rayvive.errors import RayviveError
from rayvive.spaces import Space, from_gym, has_dict
from rayvive.stubs.catalog import REGISTERED
from rayvive.stubs.inert import Placeholder
from rayvive.tracing.failures import described
from rayvive.tracing.user_code import source_path
from rayvive.training_script import TrainingSetup

_SCALARS = (bool, int, float, str, type(None))
_MAX_DEPTH = 20


class SetupReader:
    """Describes the trainers of one script.

    Args:
        known_config: The saved config, with the user's merged in.
        is_saved: Whether that is the run's whole config, so that its `env_config` lacks nothing.
    """

    def __init__(self, known_config: Config, is_saved: bool) -> None:
        self._known, self._is_saved = known_config, is_saved
        self._objects: dict[Named, object] = {}
        self._environments: dict[bytes, dict[str, Any]] = {}

    def describe(self, trainer: Trainer, location: str, undecided: tuple[str, ...]) -> TrainingSetup:
        """What the trainer's config says. This makes no environment."""
        worker = trainer.local_evaluator
        worker.config["env_config"] = _with_saved_values(
            worker.config.get("env_config") or {}, self._known.get("env_config", ABSENT), self._is_saved
        )
        settings = {
            key: value for key, value in worker.settings.items() if key not in (*POLICY_KEYS, *undecided)
        }
        if worker.config["env_config"]:
            settings["env_config"] = worker.config["env_config"]
        config = self._plain(with_model_names(settings, may_import=True))
        if config.get("env") is None:
            config.pop("env", None)
        if worker.multiagent:
            config["multiagent"] = {
                "policies": {
                    name: self._plain(
                        (setup.policy_class, None, None, with_model_names(setup.overrides, True))
                    )
                    for name, setup in worker.setups.items()
                },
                **{
                    key: self._plain(value)
                    for key in ("policies_to_train", "observation_fn")
                    if (value := multiagent_setting(worker.config, key))
                },
            }
        return TrainingSetup(
            location,
            trainer.algorithm,
            config,
            _declared_spaces(worker, "observation_space"),
            _declared_spaces(worker, "action_space"),
            undecided=undecided,
            classes={
                kind: {name: _source_of(cls) for name, cls in registered.items()}
                for kind, registered in REGISTERED.items()
            },
            objects={key: _pickled(value, key, location) for key, value in _live_objects(worker).items()},
            import_path=_import_path(),
        )

    def with_environment(self, trainer: Trainer, setup: TrainingSetup) -> TrainingSetup:
        """`setup`, with what one reset of the environment shows, or with the reason why there was none."""
        if trainer.config.get("env") is None:
            return setup
        key = cloudpickle.dumps(
            [setup.config.get(name) for name in ("env", "env_config", "model", "multiagent")]
            + [str(setup.objects.get("env_creator"))]
        )
        if key not in self._environments:
            found = self._environments[key] = dict[str, Any]()
            try:
                self._read_environment(trainer.local_evaluator, setup, found)
            except BaseException as error:
                cause = described(error, Path(setup.location))
                found["environment_failure"] = f"The script's environment cannot be made or reset: {cause}"
            finally:
                with suppress(Exception):
                    trainer.stop()
        return replace(setup, **self._environments[key], import_path=_import_path())

    def _read_environment(self, worker: RolloutWorker, setup: TrainingSetup, found: dict[str, Any]) -> None:
        """Fill `found` step by step: an environment may show its spaces, and then fail to reset."""
        env = worker.adapter
        spaces = [dict(setup.observation_spaces), dict(setup.action_spaces)]
        found.update(observation_spaces=spaces[0], action_spaces=spaces[1])
        for policy_id in worker.setups:
            for by_policy, space in zip(spaces, worker.spaces_of(policy_id), strict=True):
                if space is not None:
                    by_policy[policy_id] = from_gym(space)
        if not (worker.multiagent or env.is_multi_agent or any(map(has_dict, spaces[0].values()))):
            return
        obs, _ = env.reset()
        episode, by_agent = Episode(worker, {}), obs if env.is_multi_agent else {SINGLE_AGENT: obs}
        found.update(policy_of_agent={}, observations={})
        for agent, own in by_agent.items():
            policy_id = episode.policy_for(agent) if worker.multiagent else DEFAULT_POLICY_ID
            if env.is_multi_agent:
                found["policy_of_agent"][str(agent)] = policy_id
            for by_policy, space in zip(spaces, env.spaces(agent), strict=True):
                if space is not None:
                    by_policy.setdefault(policy_id, space)
            if policy_id in spaces[0] and has_dict(spaces[0][policy_id]):
                found["observations"].setdefault(policy_id, self._plain(own))

    def with_objects(self, value: Any) -> Any:
        """The way back: a model's settings with the script's objects in place of their names."""
        if isinstance(value, Named):
            return self._objects.get(value, value)
        if isinstance(value, dict):
            return {
                key: each if key == "custom_model" else self.with_objects(each) for key, each in value.items()
            }
        return type(value)(map(self.with_objects, value)) if type(value) in (list, tuple) else value

    def _plain(self, value: Any, depth: int = 0) -> Any:
        """A copy that the parent can unpickle without importing the script's modules."""
        if type(value) in _SCALARS:
            return value
        if isinstance(value, np.generic):
            return value.item()
        if type(value) is np.ndarray and value.dtype.kind != "O":
            return value.copy()
        if isinstance(value, dict) and depth < _MAX_DEPTH and all(type(key) in _SCALARS for key in value):
            kind = OrderedDict if isinstance(value, OrderedDict) else dict
            return kind((key, self._plain(each, depth + 1)) for key, each in value.items())
        if isinstance(value, list | tuple) and depth < _MAX_DEPTH:
            members = [self._plain(each, depth + 1) for each in value]
            return members if isinstance(value, list) else tuple(members)
        home = value if isinstance(getattr(value, "__qualname__", None), str) else type(value)
        first = named = Named(str(home.__module__), home.__name__)
        while self._objects.setdefault(named, value) is not value:  # another instance, or another lambda
            named = Named(first.module, f"{first.name} {len(self._objects)}")
        return named


def _import_path() -> tuple[str, ...]:
    """It grows as the project's packages are found, which an environment may import late."""
    return tuple(map(os.path.abspath, sys.path))


def _source_of(cls: Any) -> tuple[str, str]:
    return (os.path.abspath(source_path(cls)), cls.__name__) if isinstance(cls, type) else ("", "")


def _declared_spaces(worker: RolloutWorker, role: str) -> dict[str, Space]:
    declared = {name: getattr(setup, role) for name, setup in worker.setups.items()}
    return {name: from_gym(space) for name, space in declared.items() if space is not None}


def _with_saved_values(scripted: Any, saved: Any, is_whole: bool) -> Any:
    """The run may have had other arguments. Only plain values come back from a file as they were."""
    if isinstance(scripted, dict) and isinstance(saved, dict):
        names = {str(key) for key in scripted}  # JSON has no other keys
        merged = {
            key: _with_saved_values(value, saved.get(key, saved.get(str(key), ABSENT)), is_whole)
            for key, value in scripted.items()
            if key in saved or str(key) in saved or not (is_whole and _is_plain(value))
        }
        merged |= {key: value for key, value in saved.items() if str(key) not in names and _is_plain(value)}
        return OrderedDict(merged) if isinstance(scripted, OrderedDict) else merged
    if type(scripted) in _SCALARS and type(saved) in _SCALARS:
        is_path = isinstance(scripted, str) and os.path.exists(scripted) and not os.path.exists(str(saved))
        return scripted if is_path else saved
    if _is_plain(scripted) and _is_plain(saved) and not same_setting(scripted, saved):
        return tuple(saved) if type(scripted) is tuple and type(saved) is list else saved
    return scripted


def _is_plain(value: Any) -> bool:
    """Text that is more than a word may be an object's printed form."""
    if type(value) in (list, tuple, dict):
        return all(_is_plain(each) for each in (value.values() if type(value) is dict else value))
    if type(value) is str:
        return re.fullmatch(r"[\w.-]+", value) is not None
    return type(value) in _SCALARS or (type(value) is np.ndarray and value.dtype.kind in "biuf")


def _live_objects(worker: RolloutWorker) -> dict[str, object]:
    recipe, mapping, callbacks = worker.recipe, worker.policy_mapping_fn, worker.config.get("callbacks")
    if isinstance(recipe.env, str):
        recipe = replace(recipe, registered=find_creator(recipe.env) or registered_spec(recipe.env))
    is_standard = str(getattr(recipe.registered, "entry_point", "")).startswith(("gymnasium.", "ale_py"))
    is_own_env = callable(recipe.env) or recipe.imports_code or (recipe.registered and not is_standard)
    has_callbacks = not isinstance(callbacks, Placeholder) and callbacks is not DefaultCallbacks and callbacks
    objects = {
        "env_creator": functools.partial(type(recipe).create, replace(recipe, env_config={}))
        if is_own_env
        else None,
        "env_config": recipe.env_config,
        "policy_mapping_fn": None if mapping is AlgorithmConfig.DEFAULT_POLICY_MAPPING_FN else mapping,
        "callbacks": callbacks if has_callbacks else None,
        "policies": multiagent_setting(worker.config, "policies") or None,
        "policies_to_train": multiagent_setting(worker.config, "policies_to_train"),
    }
    return {key: value for key, value in objects.items() if value is not None}


def _pickled(value: object, key: str, location: str) -> bytes | RayviveError:
    try:
        pickled: bytes = cloudpickle.dumps(value)
    except Exception as error:
        return RayviveError(f"{location}: the trainer's {key} cannot be sent to another process ({error}).")
    return pickled
