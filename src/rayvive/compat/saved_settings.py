"""A saved config as a script expects to see it: with spaces, classes and a policy mapping that works.

Reading the checkpoint that a script names.
"""

from __future__ import annotations

import importlib
import operator
import os
import pickle
import sys
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from rayvive.checkpoint import POLICY_STATE, Hints, Named, SavedPolicy, read_checkpoint
from rayvive.compat.config import POLICY_KEYS, Config, PolicySetup
from rayvive.compat.restore import Restored, is_scripts_release, note, restore_converted, restore_policy
from rayvive.errors import RayviveError
from rayvive.loading import open_agent, require_acting_policy
from rayvive.releases.history import Release
from rayvive.runtime.agent import Agent
from rayvive.runtime.manifest import converted_folder
from rayvive.runtime.policy import Policy
from rayvive.spaces import Space, to_gymnasium
from rayvive.stubs import active_release, hook
from rayvive.stubs.inert import Inert

_PICKLED_CONFIGS = ("algorithm_state.pkl", "params.pkl")
_FUNCTIONS = ("policy_mapping_fn", "custom_eval_function", "custom_evaluation_function")
_CLASSES = ("env", "callbacks", "policy_class", "sample_collector", "algo_class")


class PickledSettings:
    """The objects that reading a file as data leaves as names. They are unpickled only when one is used."""

    def __init__(self, files: Iterable[Path]) -> None:
        by_name = {file.name: file for file in files}
        self._file = next((by_name[name] for name in _PICKLED_CONFIGS if name in by_name), None)

    def get(self, key: str) -> Any:
        value = next((layer[key] for layer in self._layers if layer.get(key) is not None), None)
        if value is None:
            raise RayviveError(
                f"No pickle of this checkpoint holds its {key}. Pass it to from_checkpoint, or put it in the "
                "config of a trainer that you restore."
            )
        return value

    @cached_property
    def _layers(self) -> list[Mapping[str, Any]]:
        if self._file is None or not self._file.is_file():
            return []
        note(f"{self._file} is unpickled now, which runs its code: a saved function or object is needed.")
        with self._file.open("rb") as file:
            content = _Forgiving(file).load()
        parts = [_fields(content).get("worker"), _fields(content).get("config", content)]
        layers = [_fields(part) for part in parts if part is not None and not isinstance(part, bytes)]
        return [*layers, *(layer.get("multiagent") or {} for layer in layers)]


def _fields(holder: Any) -> Mapping[str, Any]:
    return holder if isinstance(holder, Mapping) else vars(holder)


class _Forgiving(pickle.Unpickler):
    """The file also names all that training needed."""

    def find_class(self, module: str, name: str) -> Any:
        try:
            found = super().find_class(module, name)
        except (ImportError, AttributeError):
            found = None
        if found is None or isinstance(found, Inert):
            return type(name, (_Absent,), {"__module__": module})
        return found


class _Absent(dict[Any, Any]):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        pass

    def __setstate__(self, state: Any) -> None:
        self.update(state if isinstance(state, dict) else {})

    def __getattr__(self, name: str) -> Any:
        cls = type(self)
        raise AttributeError(f"{cls.__module__}.{cls.__name__} cannot be imported, so it has no {name}")

    def append(self, item: Any) -> None:
        pass


class SavedFunction:
    def __init__(self, pickled: PickledSettings, key: str) -> None:
        self._pickled, self._key = pickled, key

    def resolved(self) -> Any:
        return self._pickled.get(self._key)

    def __reduce__(self) -> tuple[Any, ...]:
        return operator.getitem, ([self.resolved()], 0)

    def __deepcopy__(self, memo: Any) -> SavedFunction:
        return self

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.resolved()(*args, **kwargs)


def shown(value: Any, pickled: PickledSettings, key: Any = None) -> Any:
    """A class is there only if the script has imported it: a file does not choose what is imported."""
    if isinstance(value, Space):
        return to_gymnasium(value)
    if isinstance(value, Named):
        if key in _FUNCTIONS:
            return SavedFunction(pickled, key)
        found = getattr(sys.modules.get(value.module), value.name, None)
        if key in _CLASSES and value.module.startswith("ray.") and hook.is_installed():  # a stand-in
            with suppress(ImportError, AttributeError):
                found = getattr(importlib.import_module(value.module), value.name)
        return found if isinstance(found, type | Inert) and key in _CLASSES else value
    if type(value) is dict:
        return {name: shown(member, pickled, name) for name, member in value.items()}
    if type(value) in (list, tuple):
        is_policy = len(value) == 4 and isinstance(value[3], dict)
        return type(value)(shown(each, pickled, "policy_class" if is_policy else None) for each in value)
    return value


def whole_env_config(env_config: Config, pickled: PickledSettings | None) -> Config:
    """With the saved objects in place of their names."""
    if pickled is None:
        return env_config
    return {
        key: pickled.get("env_config")[key] if _has_names(value) else value
        for key, value in env_config.items()
    }


def _has_names(value: Any) -> bool:
    members = value.values() if type(value) is dict else value if type(value) in (list, tuple) else ()
    return isinstance(value, Named) or any(map(_has_names, members))


Found = SavedPolicy | Policy | RayviveError
"""A policy of a checkpoint, or else of a converted agent."""


@dataclass(frozen=True)
class Checkpoint:
    """`config` is the trainer's as it was saved, in the form that a script would have unpickled."""

    path: Path
    policies: Mapping[str, Found]
    iteration: int = 0
    config: Config = field(default_factory=dict)
    files: tuple[Path, ...] = ()
    pickled: PickledSettings = field(default_factory=lambda: PickledSettings(()))

    @property
    def algorithm(self) -> str | None:
        first = next(iter(self.policies.values()))
        if isinstance(first, SavedPolicy):
            return first.algorithm or first.folder_algorithm
        return first.spec.origin.algorithm if isinstance(first, Policy) else None

    @property
    def is_converted(self) -> bool:
        return not any(isinstance(found, SavedPolicy) for found in self.policies.values())

    def config_of(self, policy_id: str) -> Config:
        found = self.policies[policy_id]
        own = shown(found.config, self.pickled) if isinstance(found, SavedPolicy) else {}
        return {**self.config, **own}


def open_checkpoint(given: Any, setups: Mapping[str, PolicySetup], env: Any = None) -> Checkpoint:
    """The spaces of `setups` and of `env` outrank those in the files."""
    path = _path_of(given)
    if converted_folder(path):
        return Checkpoint(path, open_agent(path).agent.policies)
    spaces: dict[str, Any] = {
        str(name): (None, setup.observation_space, setup.action_space, {}) for name, setup in setups.items()
    }
    saved = read_checkpoint(path, Hints({"multiagent": {"policies": spaces}}, env=env))
    for message in saved.notes:  # some are only for callers of `rayvive.load`
        if not any(
            words in message for words in ("compute_single_action", "env has no effect")
        ):  # for `load`
            note(message)
    release = _narrowed(saved.release)
    policies = {
        name: replace(
            policy,
            release=release,
            config={key: value for key, value in policy.config.items() if key not in POLICY_KEYS},
        )
        for name, policy in saved.policies.items()
    }
    pickled = PickledSettings(saved.files)
    config = saved.config or next(iter(policies.values())).config  # a policy's own folder has no trainer's
    return Checkpoint(
        saved.path, policies, saved.iteration or 0, shown(config, pickled), saved.files, pickled
    )


def get_checkpoint_info(checkpoint: Any) -> dict[str, Any]:
    opened = open_checkpoint(checkpoint, {})
    kind = "Policy" if (opened.path / POLICY_STATE).is_file() else "Algorithm"
    return {"type": kind, "checkpoint_dir": str(opened.path), "policy_ids": set(opened.policies)}


def restore_found(found: Found, settings: Config, is_declared: bool) -> Restored | RayviveError:
    if not isinstance(found, SavedPolicy):
        return found if isinstance(found, RayviveError) else restore_converted(found)
    try:
        return restore_policy(found, settings, is_declared)
    except RayviveError as error:
        return error


def require_any(outcomes: Mapping[str, Restored | RayviveError]) -> None:
    """Raises only if no network can be built. One that cannot raises its reason when it is used."""
    if outcomes:
        built = {name: each.policy if isinstance(each, Restored) else each for name, each in outcomes.items()}
        require_acting_policy(Agent(built))


def _path_of(given: Any) -> Path:
    """Ray 2 also took the object that `save` returned."""
    given = getattr(given, "checkpoint", given)
    path = given if isinstance(given, str | os.PathLike) else getattr(given, "path", None)
    if not path:
        raise RayviveError(f"{given!r:.80} is not a path. Pass a checkpoint file, or a folder above it.")
    return Path(os.path.expanduser(path))


def _narrowed(release: Release) -> Release:
    stated = active_release.stated
    if stated is None or not is_scripts_release(release):
        return release
    return Release(max(stated.earliest, release.earliest), min(stated.latest, release.latest))
