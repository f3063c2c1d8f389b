"""Reading the checkpoint that a script names."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from rayvive.checkpoint import POLICY_STATE, Hints, SavedPolicy, read_checkpoint
from rayvive.compat.defaults import Config
from rayvive.compat.restoring import Restored, is_scripts_release, note, restore_converted, restore_policy
from rayvive.compat.saved_settings import PickledSettings, shown
from rayvive.compat.setups import POLICY_KEYS, PolicySetup
from rayvive.errors import RayviveError
from rayvive.loading import open_agent, require_acting_policy
from rayvive.releases import chosen
from rayvive.releases.versions import Release
from rayvive.runtime.agent import Agent
from rayvive.runtime.policy import Policy
from rayvive.runtime.stored.finding import converted_folder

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
    stated = chosen.stated
    if stated is None or not is_scripts_release(release):
        return release
    return Release(max(stated.earliest, release.earliest), min(stated.latest, release.latest))
