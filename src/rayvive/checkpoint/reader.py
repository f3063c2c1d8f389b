"""From a path and the caller's hints to a `SavedAgent`. No code from the files runs."""

from __future__ import annotations

import os
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

from rayvive.checkpoint import limits, trials
from rayvive.checkpoint.config.checks import check_given_config, script_differences
from rayvive.checkpoint.config.merge import (
    ABSENT,
    Config,
    as_config,
    is_rllib_config,
    merge_configs,
    overcooked_config,
    setting_at,
)
from rayvive.checkpoint.config.saved_config import TrialConfig, read_trial_config
from rayvive.checkpoint.files import display_path, is_file, report_errors_for
from rayvive.checkpoint.hints import GivenConfig, Hints, ScriptHints, find_adjacent_config, read_given_config
from rayvive.checkpoint.layouts import REPLAY_BUFFER, Stored, algorithm_folder, read_stored
from rayvive.checkpoint.limits import ReadBudget
from rayvive.checkpoint.locations import local_copy
from rayvive.checkpoint.pickles.parser import entries
from rayvive.checkpoint.pickles.values import ValueReader
from rayvive.checkpoint.policies import PolicyReader, algorithm_of_folder, algorithm_of_trainer
from rayvive.checkpoint.saved import SavedAgent, SavedPolicy
from rayvive.checkpoint.search import (
    MARKER,
    Metadata,
    as_count,
    metadata_file,
    read_marker,
    read_metadata,
)
from rayvive.checkpoint.space_sources import SpaceHints
from rayvive.errors import MissingInformation, RayviveError
from rayvive.releases import dating
from rayvive.releases.algorithms import canonical
from rayvive.releases.history import Release, given_release, parse_release


def read_checkpoint(path: str | os.PathLike[str], hints: Hints | None = None) -> SavedAgent:
    """Read a checkpoint and the config files around it.

    Args:
        path: A checkpoint, its metadata file, any folder above it, or an archive or URI of one.
        hints: What the caller adds to the files.

    Raises:
        MissingInformation: The path may mean several checkpoints, or its config files disagree.
        RayviveError: The files are damaged, or a hint is misspelt. A fault in one policy is its `problem`.
    """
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
    inner = {record.path: as_config(record.config)} if record and record.config else {}
    inner |= {stored.file: own_config} if own_config else {}
    if not hints.from_script:
        _ask_about_conflicts(trial, [*inner.values(), given.config or {}])
    for path, layer in inner.items():
        trial.add(path, layer)
    if trial.config is None and not (trial.user_settings or stored.is_folder):
        given = _look_beside(checkpoint, trial, given, hints.training_script, notes)
    notes += (f"Left out {failure}" for failure in trial.failures)
    in_files, hinted = trial.config or {}, given.config or {}
    found, script = in_files, hints.training_script
    trainer_algorithm = algorithm_of_trainer(algorithm_class, merge_configs(in_files, hinted))
    if script:
        _ask_about_script(script, in_files, hinted, stored, None if hinted_algorithm else trainer_algorithm)
        found, trainer_algorithm = (
            merge_configs(script.config, in_files),
            trainer_algorithm or script.algorithm,
        )

    spaces = SpaceHints(hints, stored.policies.keys(), notes)
    reader = PolicyReader(values, found, hinted, spaces, trainer_algorithm, notes, hints.from_script)
    policies = {}
    for name, stored_policy in stored.policies.items():
        policy = policies[name] = SavedPolicy(
            name,
            display_path(checkpoint),
            dating.UNDATED,
            weights={},
            has_config=any(source is not None for source in (trial.config, given.config, script)),
            user_settings=given.user_settings or trial.user_settings,
            algorithm=hinted_algorithm or canonical(given.algorithm or ""),
            folder_algorithm=algorithm_of_folder(display_path(checkpoint)),
            traces=_traces(stored, name),
            kl_coeff=reader.as_number(_learner_statistics(stored, name).get("cur_kl_coeff")),
        )
        reader.fill(policy, stored_policy)
    if hinted_algorithm and (other := canonical(given.algorithm or "")) not in (None, hinted_algorithm):
        notes.append(f"The config says that {other} trained this agent. Took {hinted_algorithm}, as asked.")

    evidence = _marks(stored, record, reader.marks), in_files or reader.own_config
    stated = _stated_release(checkpoint, stored, record, notes)
    release = dating.narrow(*evidence, within=stated)
    if hinted_release:
        release = dating.narrow(*evidence, within=_overruled(stated, release, hinted_release, notes))
    for policy in policies.values():
        policy.release = release

    files = [stored.file, *(policy.file for policy in stored.policies.values()), *trial.layers]
    files += [*stored.files, record.path] if record else stored.files
    first = next(iter(policies.values()))
    trainer_config = script.config if script else {}
    for layer in (overcooked_config(first.user_settings), in_files if found else first.config):
        trainer_config = merge_configs(trainer_config, layer)
    layers = [(script.location, script.config)] if script else []
    layers += [(str(display_path(path)), layer) for path, layer in trial.layers.items()]
    saved = SavedAgent(
        display_path(checkpoint),
        release,
        policies,
        _iteration(checkpoint, stored, record),
        (record and record.timesteps) or _counted_steps(stored),
        files=tuple(display_path(file) for file in dict.fromkeys(files) if is_file(file)),
        config=found,
        merged_config=merge_configs(_with_original_env(trainer_config, stored), hinted),
        layers=(*layers, (given.source, given.config or given.user_settings)),
    )
    if given.written and "ray_params" not in given.user_settings:  # Overcooked's own, which networks reads
        notes += check_given_config(given.written, given.root, given.source, saved)
    saved.notes = tuple(dict.fromkeys([*notes, *spaces.env_notes()]))
    return saved


def _with_original_env(config: Config, stored: Stored) -> Config:
    """Fine-tuning hands RLlib an adapter around the environment. Its modules know the real one."""
    for policy in stored.policies.values():
        if policy.fine_tuned:
            env = config.get("env")
            name = {"env": env.removeprefix("rayvive:")} if isinstance(env, str) else {}
            return {**config, **name, **(policy.fine_tuned.config or {})}
    return config


def _ask_about_conflicts(trial: TrialConfig, later_configs: list[Config]) -> None:
    """One of params.json and params.pkl was changed after training, and only a later source can say which."""
    keys = [key for key in trial.conflicts if all(setting_at(each, key) is ABSENT for each in later_configs)]
    if keys:
        pickled = next(path for path in trial.layers if path.name == "params.pkl")
        raise MissingInformation(
            f"{display_path(pickled)} and params.json differ in {', '.join(map('.'.join, keys))}. Pass the "
            "one that the agent was trained with as config= (--config FILE).",
            needs=["config"],
        )


def _ask_about_script(
    script: ScriptHints, in_files: Config, hinted: Config, stored: Stored, algorithm: str | None
) -> None:
    """A script that disagrees with the files may be of another run, or have been edited since."""
    differences: dict[str, str] = {}
    # A module of the new API stack saved its own settings, and a function's trial has none of RLlib's.
    if is_rllib_config(in_files) and not any(policy.module for policy in stored.policies.values()):
        for policy_id in stored.policies:
            differences |= script_differences(script.config, in_files, hinted, policy_id)
    if algorithm and script.algorithm not in (None, algorithm):
        differences["algorithm"] = f"{script.algorithm}, but was {algorithm}"
    if differences:
        raise MissingInformation(
            f"{script.location}: the script disagrees with the saved config: "
            f"{'; '.join(f'{name} is {text}' for name, text in differences.items())}. Give it the arguments "
            "that it was run with, or pass the true values as config= or algorithm= (--config, --algorithm).",
            needs=["config"],
        )


def _look_beside(
    checkpoint: Path, trial: TrialConfig, given: GivenConfig, script: ScriptHints | None, notes: list[str]
) -> GivenConfig:
    """Add an author's config.yaml to a trial that has no other config. It may also name the algorithm."""
    if trial.failures and given.config is None and not (given.user_settings or script):
        raise MissingInformation(
            f"{trial.failures[0]} Or pass config; {{}} accepts the release's defaults.", needs=["config"]
        )
    path = find_adjacent_config(*trials.other_config_files(checkpoint), given, bool(script), notes)
    if path is None:
        return given
    beside = replace(read_given_config(path), source=str(display_path(path)))
    trial.layers[path] = beside.config or {}
    # It is checked like a hint, since a person wrote it. A script that has run must then agree with it.
    if given.config is None and not (script and script.location):
        return beside
    trial.config = beside.config
    return replace(given, algorithm=given.algorithm or beside.algorithm)


def _overruled(stated: Release | None, possible: Release, given: Release, notes: list[str]) -> Release:
    """The caller's release, unless the files name one within it. `possible` is what they allow."""
    if given.latest < possible.earliest or possible.latest < given.earliest:
        notes.append(f"The files say that Ray {possible} saved this agent. Took {given}, as asked.")
    is_within = stated and given.earliest <= stated.earliest and stated.latest <= given.latest
    return stated if stated and is_within else given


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
    marks |= _counters(stored).keys() & {"num_agent_steps_sampled", "num_env_steps_sampled"}
    if record:
        marks |= record.keys & {"last_result"}
        marks |= set() if "ray_version" in record.keys else {"metadata without version"}
    return marks


def _learner_statistics(stored: Stored, policy_id: str) -> dict[Any, Any]:
    statistics = entries(stored.trainer, "train_exec_impl", "info", "learner", policy_id)
    return {**statistics, **entries(statistics, "learner_stats")}


def _counters(stored: Stored) -> dict[Any, Any]:
    return {**entries(stored.trainer, "train_exec_impl", "counters"), **entries(stored.trainer, "counters")}


def _traces(stored: Stored, policy_id: str) -> frozenset[str]:
    holders = [stored.trainer, _learner_statistics(stored, policy_id), _counters(stored)]
    holders.append(entries(stored.trainer, "trainer_state"))
    return frozenset(key for holder in holders for key in islice(holder, 100) if isinstance(key, str))


def _counted_steps(stored: Stored) -> int | None:
    counters = _counters(stored)
    return as_count(counters.get("num_env_steps_sampled", counters.get("num_steps_sampled")))


def _iteration(checkpoint: Path, stored: Stored, record: Metadata | None) -> int | None:
    stated = record.iteration if record else as_count(stored.trainer.get("training_iteration"))
    return trials.iteration_in_name(checkpoint) if stated is None else stated
