"""From a path and the caller's hints to a `SavedAgent`. No code from the files runs."""

from __future__ import annotations

import os
from pathlib import Path

from rayvive.checkpoint import limits, trials
from rayvive.checkpoint.config.checks import check_given
from rayvive.checkpoint.config.merge import as_config, merge_configs
from rayvive.checkpoint.config.saved_config import read_trial_config
from rayvive.checkpoint.files import display_path, is_file, report_errors_for
from rayvive.checkpoint.hints import Hints, config_beside, read_given_config
from rayvive.checkpoint.layouts import REPLAY_BUFFER, Stored, algorithm_folder, read_stored
from rayvive.checkpoint.limits import ReadBudget
from rayvive.checkpoint.locations import local_copy
from rayvive.checkpoint.pickles.parser import entries, mapping
from rayvive.checkpoint.pickles.values import ValueReader
from rayvive.checkpoint.policies import PolicyReader, algorithm_of_folder, algorithm_of_trainer
from rayvive.checkpoint.saved import SavedAgent, SavedPolicy
from rayvive.checkpoint.search import (
    MARKER,
    Metadata,
    as_iteration,
    metadata_file,
    read_marker,
    read_metadata,
)
from rayvive.checkpoint.space_sources import doubts, read_given_spaces
from rayvive.errors import MissingInformation, RayviveError
from rayvive.releases import dating
from rayvive.releases.algorithms import canonical
from rayvive.releases.history import Release, given_release, parse_release


def read_checkpoint(path: str | os.PathLike[str], hints: Hints | None = None) -> SavedAgent:
    """`path` is a checkpoint, its metadata file, any folder above it, or an archive of one."""
    with local_copy(path) as root, report_errors_for(root):
        try:
            root.stat()
        except (FileNotFoundError, NotADirectoryError):
            cause = "it is a link to nothing" if os.path.islink(root) else "no such file or folder"
            raise RayviveError(
                f"{display_path(root)}: {cause}. Give a checkpoint, or a folder above one."
            ) from None
        notes: list[str] = []
        return _read(trials.choose(root, notes), hints or Hints(), notes)


def _read(checkpoint: Path, hints: Hints, notes: list[str]) -> SavedAgent:
    hinted_release, given = given_release(hints.release), read_given_config(hints.config)
    hinted_algorithm = _given_algorithm(hints.algorithm)
    values = ValueReader(ReadBudget())
    stored = read_stored(checkpoint, values.budget)
    home = algorithm_folder(checkpoint) if stored.is_folder else checkpoint
    record = _read_metadata(home, notes)
    config_files = trials.config_files(home, record.experiment_id if record else None, notes)
    trial = read_trial_config(config_files, set(stored.policies), notes)
    with report_errors_for(stored.file):
        own_config = as_config(values.read(stored.trainer.get("config", stored.worker.get("policy_config"))))
        algorithm_class = values.read(stored.trainer.get("algorithm_class"))

    layers = {str(display_path(path)): config for path, config in trial.layers.items()}
    found = trial.config
    for path, layer in ((record and record.path, record and record.config), (stored.file, own_config)):
        if path and layer:
            layers[str(display_path(path))] = as_config(layer)
            found = merge_configs(found or {}, as_config(layer))
    files = [stored.file, *(policy.file for policy in stored.policies.values()), *trial.layers]
    files += [*stored.files, record.path] if record else stored.files
    if found is None and not (trial.user_settings or stored.is_folder):
        if trial.failures and given.config is None and not given.user_settings:
            raise MissingInformation(
                f"{trial.failures[0]} Or pass config; {{}} accepts the release's defaults."
            )
        near, far = trials.other_config_files(checkpoint)
        given = config_beside(near, far, given, notes)
        files += [path for path in near if hints.config is None and str(display_path(path)) == given.source]
    notes += (f"Left out {failure}" for failure in trial.failures)
    has_config, found = found is not None or given.config is not None, found or {}

    reader = PolicyReader(
        values,
        found,
        given.config or {},
        spaces := read_given_spaces(hints, stored.policies.keys()),
        algorithm_of_trainer(algorithm_class, merge_configs(found, given.config or {})),
        notes,
        hints.from_script,
    )
    policies = {}
    for name, stored_policy in stored.policies.items():
        policies[name] = SavedPolicy(
            name,
            display_path(checkpoint),
            dating.UNDATED,
            weights={},
            has_config=has_config,
            user_settings=given.user_settings or trial.user_settings,
            algorithm=hinted_algorithm or canonical(given.algorithm or ""),
            folder_algorithm=algorithm_of_folder(display_path(checkpoint)),
            traces=_traces(stored, name),
        )
        reader.fill(policies[name], stored_policy)

    stated = _stated_release(checkpoint, stored, record, notes)
    marks = _marks(stored, record, reader.marks)
    release = dating.narrow(marks, found, within=_overruled(stated, hinted_release, notes))
    for policy in policies.values():
        policy.release = release
    for other in {reader.trainer_algorithm, canonical(given.algorithm or "")} - {None, hinted_algorithm}:
        if hinted_algorithm:
            notes.append(f"The files say that {other} trained this agent. Took {hinted_algorithm}, as asked.")
    saved = SavedAgent(
        display_path(checkpoint),
        release,
        policies,
        _iteration(checkpoint, stored, record),
        files=tuple(display_path(file) for file in dict.fromkeys(files) if is_file(file)),
        config=found,
        merged_config=merge_configs(found or next(iter(policies.values())).config, given.config or {}),
        layers=(*layers.items(), (given.source, given.config or given.user_settings)),
    )
    if given.written and "ray_params" not in given.user_settings:  # Overcooked's own, which networks reads
        notes += check_given(given.written, given.root, given.source, saved)
    saved.notes = (*notes, *([] if hints.from_script else doubts(hints, spaces, policies)))
    return saved


def _overruled(stated: Release | None, given: Release | None, notes: list[str]) -> Release | None:
    """The caller's release, unless the files name one within it."""
    if stated is None or given is None:
        return given or stated
    if given.earliest <= stated.earliest <= given.latest:
        return stated if stated.latest <= given.latest else given
    notes.append(f"The files say that Ray {stated} saved this agent. Took {given}, as asked.")
    return given


def _given_algorithm(name: object) -> str | None:
    if name is None:
        return None
    if not isinstance(name, str) or (algorithm := canonical(name)) is None:
        raise RayviveError(f"{name!r} is not one of RLlib's algorithms. Give a name such as PPO, DQN or SAC.")
    return algorithm


def _read_metadata(checkpoint: Path, notes: list[str]) -> Metadata | None:
    path = metadata_file(checkpoint)
    try:
        return read_metadata(path, ReadBudget(limits.MAX_CONFIG_INSTRUCTIONS)) if path else None
    except RayviveError as error:
        notes.append(f"Left out {error}")
        return None


def _stated_release(
    checkpoint: Path, stored: Stored, record: Metadata | None, notes: list[str]
) -> Release | None:
    if stored.release:
        return stored.release
    version: object = record and record.ray_version
    folders = (
        [checkpoint, *(policy.file.parent for policy in stored.policies.values())] if stored.is_folder else []
    )
    for marker in [folder / MARKER for folder in folders[:2]]:
        try:
            version = version or (is_file(marker) and read_marker(marker).get("ray_version"))
        except RayviveError as error:
            notes.append(f"Left out {error}")
    return parse_release(version[:50]) if isinstance(version, str) else None


def _marks(stored: Stored, record: Metadata | None, of_policies: set[str]) -> set[str]:
    """The features of this checkpoint's form that `dating` knows."""
    marks = of_policies | {key for key in (*stored.trainer, *stored.worker) if isinstance(key, str)}
    if "episodes_so_far" in marks:  # ES and ARS kept one form throughout
        marks = {mark for mark in marks if mark.startswith("filter ")}
    if stored.is_folder:
        marks.add("folder")
    if "algorithm_class" in marks and marks.isdisjoint({"training_iteration", REPLAY_BUFFER}):
        marks.add("no training_iteration")
    if "state" in stored.worker:
        marks.add("worker is a pickle")
        if "policy_config" not in marks:
            marks.add("policy_specs without config" if "policy_specs" in marks else "no policy_specs")
    if ("trainer_state" in marks) != ("train_exec_impl" in marks):
        one, other = sorted(("trainer_state", "train_exec_impl"), key=lambda key: key not in marks)
        marks.add(f"{one} without {other}")
    if entries(stored.trainer, "trainer_state"):
        marks.add("trainer_state with content")
    for counters in (
        entries(stored.trainer, "counters"),
        entries(stored.trainer, "train_exec_impl", "counters"),
    ):
        marks |= {name for name in ("num_agent_steps_sampled", "num_env_steps_sampled") if name in counters}
    if record:
        marks |= record.keys & {"last_result"}
        marks |= set() if "ray_version" in record.keys else {"metadata without version"}
    return marks


def _traces(stored: Stored, policy_id: str) -> frozenset[str]:
    plan = entries(stored.trainer, "train_exec_impl")
    statistics = entries(plan, "info", "learner", policy_id)
    holders = [stored.trainer, statistics, entries(statistics, "learner_stats"), entries(plan, "counters")]
    holders += [mapping(stored.trainer.get(key)) or {} for key in ("trainer_state", "counters")]
    return frozenset(
        key for holder in holders for key, _ in zip(holder, range(100), strict=False) if isinstance(key, str)
    )


def _iteration(checkpoint: Path, stored: Stored, record: Metadata | None) -> int | None:
    stated = record.iteration if record else as_iteration(stored.trainer.get("training_iteration"))
    return trials.iteration_in_name(checkpoint) if stated is None else stated
