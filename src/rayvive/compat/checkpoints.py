"""Reads the checkpoint that a script names."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from rayvive.checkpoint import POLICY_STATE, SavedPolicy, local_copy, local_path
from rayvive.compat.config import POLICY_KEYS, Config, PolicySetup
from rayvive.compat.network import note
from rayvive.compat.restore import Found, matches_script_release
from rayvive.compat.saved_objects import PickledSettings, with_objects
from rayvive.errors import RayviveError
from rayvive.loading import read_agent
from rayvive.releases.history import Release
from rayvive.runtime.policy import Policy
from rayvive.stubs import active_release
from rayvive.stubs.active_release import answers


class UnknownPolicy(RayviveError, KeyError):
    """Old Ray raised a KeyError, which scripts catch."""

    __str__ = RayviveError.__str__


@dataclass(frozen=True)
class Checkpoint:
    """A checkpoint or a converted agent, as the shim restores from it.

    Attributes:
        config: The trainer's as it was saved, in the form that a script would have unpickled.
        is_policy: Whether `path` is the folder of one policy.
        missing_env_settings: Those that a converted agent does not hold, as `EnvRecipe` has them.
    """

    path: Path
    policies: Mapping[str, Found]
    config: Config
    release: Release | None
    iteration: int = 0
    files: tuple[Path, ...] = ()
    pickled: PickledSettings = field(default_factory=PickledSettings)
    is_policy: bool = False
    missing_env_settings: tuple[str, ...] | None = None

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
        own = with_objects(found.config, self.pickled) if isinstance(found, SavedPolicy) else {}
        return {**self.config, **own}

    def only(self, policy_ids: Iterable[str] | None) -> Checkpoint:
        """The checkpoint with these policies alone, or with all for None."""
        wanted = set(self.policies if policy_ids is None else policy_ids)
        if missing := wanted - self.policies.keys():
            raise UnknownPolicy(f"{self.path} holds no policy {missing.pop()!r}, only {list(self.policies)}.")
        return replace(self, policies={name: each for name, each in self.policies.items() if name in wanted})


def open_checkpoint(
    given: Any, setups: Mapping[str, PolicySetup], env: Any = None, filesystem: Any = None
) -> Checkpoint:
    """Read a checkpoint.

    Args:
        given: A path, a URI, or an object that Ray's `save` or Tune returned.
        setups: The script's policies. Their spaces outrank those in the files.
        env: The script's environment, whose spaces do too.
        filesystem: The pyarrow or fsspec filesystem that the path is in.
    """
    given = getattr(given, "checkpoint", given)
    path = given if isinstance(given, str) else getattr(given, "path", given)
    if not path or not isinstance(path, str | os.PathLike):
        raise RayviveError(f"{given!r:.80} is not a path. Pass a checkpoint file, or a folder above it.")
    filesystem = getattr(given, "filesystem", None) if filesystem is None else filesystem
    policies = {
        str(name): (None, setup.observation_space, setup.action_space, setup.answers)
        for name, setup in setups.items()
    }
    with local_copy(path, filesystem) as local:
        config = {**answers, "multiagent": {"policies": policies}}
        source = read_agent(local, config=config, env=env, from_script=True)
        saved = source.saved
        if saved is None or any(getattr(policy, "spec", None) for policy in saved.policies.values()):
            agent = source.load()
            missing = tuple(agent.missing_env_settings) if agent.env_config is None else None
            config = dict(agent.config)
            return Checkpoint(
                Path(path), agent.policies, config, source.release, missing_env_settings=missing
            )
        files = [local_path(file) for file in saved.files]
        pickled = PickledSettings(files, are_temporary=local != Path(path).expanduser())
        is_policy = (local_path(saved.path) / POLICY_STATE).is_file()
    for message in source.notes:
        note(message)
    release = _narrowed(saved.release)
    found = {
        name: replace(policy, release=release, config=_without_policies(policy.config))
        for name, policy in saved.policies.items()
    }
    # A policy's own folder has no config of the trainer's.
    config = with_objects(saved.config or next(iter(found.values())).config, pickled)
    return Checkpoint(
        saved.path, found, config, release, saved.iteration or 0, saved.files, pickled, is_policy
    )


def get_checkpoint_info(checkpoint: Any, filesystem: Any = None) -> dict[str, Any]:
    """The kind, place and policies of a checkpoint."""
    opened = open_checkpoint(checkpoint, {}, filesystem=filesystem)
    kind = "Policy" if opened.is_policy else "Algorithm"
    folder = str(opened.path) if filesystem is None and opened.path.exists() else checkpoint
    return {
        "type": kind,
        "checkpoint_dir": folder,
        "filesystem": filesystem,
        "policy_ids": set(opened.policies),
    }


def _without_policies(config: Config) -> Config:
    return {key: value for key, value in config.items() if key not in POLICY_KEYS}


def _narrowed(release: Release) -> Release:
    stated = active_release.stated
    if stated is None or not matches_script_release(release):
        return release
    return Release(max(stated.earliest, release.earliest), min(stated.latest, release.latest))
