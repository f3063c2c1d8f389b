"""`record` makes a case from a checkpoint, by way of the old stack. `verify` replays that here.

What the old stack is told about an agent, as plain data. It reads for itself all that it can.
"""

from __future__ import annotations

import contextlib
import itertools
import json
import os
import pickle
import re
import shutil
import tempfile
import warnings
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from rayvive import spaces
from rayvive.checkpoint import (
    Hints,
    Named,
    SavedAgent,
    SavedPolicy,
    local_copy,
    local_path,
    read_checkpoint,
    read_given_config,
)
from rayvive.errors import MissingDependency, MissingInformation, RayviveError, RayviveWarning
from rayvive.graph.custom_model import ModelSource
from rayvive.loading import load
from rayvive.networks import overcooked
from rayvive.networks.algorithms.identify import candidate_algorithms
from rayvive.networks.build import build_policy, describe
from rayvive.outputs import staged, user_path
from rayvive.real_ray.verify import Case, Comparison, read_case, replay_case
from rayvive.real_ray.verify.case import copy_agent, copy_model, earlier_recording, write_details
from rayvive.real_ray.verify.recorders import AutoStack, OldStack
from rayvive.releases.dating import narrow_by_model
from rayvive.releases.history import RELEASES, Release, Version, dotted
from rayvive.runtime.manifest import converted_folder
from rayvive.tracing.sources import ModelFile


class _NotPlain(Exception):
    pass


def describe_job(saved: SavedAgent, models: ModelSource | None) -> dict[str, Any]:
    """`models` is used only to learn spaces that neither the files nor the caller give.

    `legacy/rayvive_recorder/recording.py` lists a job's entries.
    """
    policies = []
    for policy_id, policy in saved.policies.items():
        if policy.weights:
            policies.append(overcooked.with_config(policy))
        elif policy.problem and not any(other.weights for other in saved.policies.values()):
            raise policy.problem
        else:
            reason = policy.problem or "the checkpoint has no weights for it."
            warnings.warn(RayviveWarning(f"Policy {policy_id!r} is not recorded: {reason}"), stacklevel=2)
    if not policies:
        raise RayviveError(f"{saved.path}: it holds the weights of no policy. Give another checkpoint.")
    return {
        "policies": {policy.policy_id: _describe_policy(policy, models) for policy in policies},
        "algorithm": _algorithm(policies),
        "framework": describe(policies[0]).framework,
        "new_stack": policies[0].module is not None and not policies[0].module.is_in_policy,
        "earliest_release": saved.release.earliest,
        "latest_release": saved.release.latest,
    }


def import_roots(model_file: Path) -> list[Path]:
    """The folders above a model file from which it may import, from its own upwards."""
    imported = set(re.findall(rb"^\s*(?:from|import)\s+(\w+)", model_file.read_bytes(), re.MULTILINE))
    packages = itertools.takewhile(lambda folder: (folder / "__init__.py").is_file(), model_file.parents)
    named = [folder for folder in model_file.parents if folder.name.encode() in imported]
    roots = {model_file.parent, *(folder.parent for folder in [*list(packages)[-1:], *named])}
    if any(entry.stem.encode() in imported for entry in Path.cwd().iterdir()):
        roots.add(Path.cwd())
    return [folder for folder in model_file.parents if folder in roots]


def likely_releases(saved: SavedAgent) -> list[str]:
    """Those that can have saved the agent: from the last whose network fits the weights, backwards."""
    earliest, latest = saved.release.earliest, saved.release.latest
    versions = sorted({latest, *(v for v in RELEASES if earliest <= v <= latest)}, reverse=True)
    policy = next(policy for policy in saved.policies.values() if policy.weights)
    last_fit = next((version for version in versions if _fits(policy, version)), latest)
    return [dotted(version) for version in sorted(versions, key=lambda version: version > last_fit)]


def _fits(policy: SavedPolicy, version: Version) -> bool:
    with contextlib.suppress(RayviveError), warnings.catch_warnings(action="ignore"):
        build_policy(replace(policy, release=Release(version, version)), None)
        return version <= narrow_by_model(policy.release, policy.config).latest
    return False


def _algorithm(policies: list[SavedPolicy]) -> str:
    """The likeliest that fits every policy. A wrong one cannot restore the weights, or shows in `verify`."""
    first, *others = map(_possible_algorithms, policies)
    names = [name for name in first if all(name in other for other in others)]
    names.sort(key=lambda name: name == "APPO")  # its trainer wants a target network, which few others saved
    path = policies[0].path
    if not names:
        raise MissingInformation(f"{path}: no one algorithm fits its policies. Name it, as --algorithm PPO.")
    if len(names) > 1:
        message = (
            f"The files do not name the algorithm. It is taken as {names[0]}; --algorithm names another."
        )
        warnings.warn(RayviveWarning(message), stacklevel=3)
    return names[0]


def _possible_algorithms(policy: SavedPolicy) -> Sequence[str]:
    fitting = policy.algorithm or describe(policy).algorithm
    return fitting.split(" or ") if fitting else candidate_algorithms(policy)


def _describe_policy(policy: SavedPolicy, models: ModelSource | None) -> dict[str, Any]:
    place = f"{policy.path}: policy {policy.policy_id!r}"
    if policy.problem:
        raise policy.problem
    if not policy.policy_id.isprintable() or "/" in policy.policy_id:
        raise RayviveError(f"{place}: its id cannot be the name of a file, so it cannot be recorded.")
    if not policy.has_config:
        raise MissingInformation(
            f"{place}: the old stack needs the trainer's config, and none was found. Pass --config; "
            "'{}' accepts the release's defaults."
        )
    config = plain_settings(policy.config)
    if "model" in policy.config and "model" not in config:
        raise MissingInformation(
            f"{place}: its model settings hold a function or object, which cannot be handed to the old "
            "stack. Replace that setting with --config."
        )
    model = config.get("model") or {}
    if model.get("custom_model") and models is None:
        raise MissingInformation(
            f"{place}: the old stack needs the class of its custom model {model['custom_model']!r}. "
            "Pass the file that defines it with --model-file."
        )
    observation_space, action_space = _spaces(place, policy, models)
    env = policy.config.get("env")
    return {
        "config": config,
        "observation_space": spaces.to_json(observation_space),
        "action_space": spaces.to_json(action_space),
        "env": env if isinstance(env, str) else None,
    }


def _spaces(place: str, policy: SavedPolicy, models: ModelSource | None) -> tuple[spaces.Space, spaces.Space]:
    if policy.observation_space is not None and policy.action_space is not None:
        return policy.observation_space, policy.action_space
    try:
        spec = build_policy(policy, models)
    except MissingDependency as error:
        raise MissingInformation(
            f"{place}: the files do not give its spaces. "
            "Pass --observation-space and --action-space, or --env."
        ) from error
    return spec.observation_space, spec.action_space


def plain_settings(config: Mapping[str, Any]) -> dict[str, Any]:
    """The settings that built-in types can hold. A model's class is given by its name."""
    if isinstance(config.get("model"), Mapping):
        model = dict(config["model"])
        if isinstance(model.get("custom_model"), Named):
            model["custom_model"] = model["custom_model"].name.rpartition(".")[2]
        # The old side reads these for itself where they hold objects, such as spaces.
        for key in ("custom_model_config", "custom_options"):
            if isinstance(model.get(key), Mapping):
                model[key] = plain_settings(model[key])
        config = {**config, "model": model}
    settings = {}
    for key, value in config.items():
        with contextlib.suppress(_NotPlain):
            settings[key] = _plain(value)
    return settings


def _plain(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    if isinstance(value, Mapping):
        return {_plain(key): _plain(member) for key, member in value.items()}
    if isinstance(value, list):
        return [_plain(member) for member in value]
    if isinstance(value, tuple):
        return tuple(_plain(member) for member in value)
    if value is None or type(value) in (bool, int, float, str):
        return value
    raise _NotPlain


_OLD_PICKLE_PROTOCOL = 3
_LOG_LINES_SHOWN = 5
_STATE_SUFFIXES = (".json", ".msgpack", ".msgpck", ".pkl", ".pt")


def record(
    path: Path,
    output: Path,
    stack: OldStack | AutoStack,
    *,
    steps: int = 24,
    seed: int = 0,
    progress: Callable[[str], None] = lambda line: None,
    model_file: str | os.PathLike[str] | None = None,
    model_class: str | None = None,
    **hints: Any,
) -> Case:
    """Play each policy of the agent at `path` on `stack`, and write a case. The rest is as for `load`."""
    path, output = user_path(path), user_path(output)
    model_path = _model_path(model_file, model_class)
    if converted_folder(path):
        raise RayviveError(f"{path}: the old stack cannot open a converted agent. Give its checkpoint.")

    with local_copy(path) as root, tempfile.TemporaryDirectory(prefix="rayvive-record-") as scratch:
        saved, work = read_checkpoint(root, Hints(**hints)), Path(scratch)
        for note in saved.notes:
            warnings.warn(RayviveWarning(note), stacklevel=2)
        with ModelFile(model_path, model_class) if model_path else nullcontext() as models:
            job = describe_job(saved, models)
        job.update(model_class=model_class, steps=steps, seed=seed, given=_given(hints))
        roots = import_roots(model_path) if model_path else []
        code = roots[-1] if roots else None
        job["import_roots"] = [os.path.relpath(root, code) for root in roots]
        job["model_file"] = model_path and os.path.relpath(model_path, code)
        if isinstance(hints.get("env"), str):
            for policy in job["policies"].values():
                policy["env"] = hints["env"]
        files, checkpoint = [local_path(file) for file in saved.files], local_path(saved.path)
        if job["new_stack"]:  # Ray reads more of such a folder than we do
            files = sorted(
                {*files, *(file for file in checkpoint.rglob("*") if file.suffix in _STATE_SUFFIXES)}
            )
        inputs = [path, *files, *([model_path] if model_path else [])]

        # Staged first, so that a place that cannot be written is known before the long part.
        with staged(output, earlier_recording(output), inputs, is_folder=True) as case:
            if isinstance(stack, AutoStack):
                stack = stack.stack_for(likely_releases(saved), job["framework"])
            progress(f"Recording on {stack}...")
            job["checkpoint"], job["files"] = copy_agent(work, checkpoint, files)
            result = _run(stack, job, code, work, str(saved.path))
            copy_agent(case, checkpoint, files)
            shutil.copytree(work / "expected", case / "expected")
            details = {
                "checkpoint": job["checkpoint"],
                **result["details"],
                **_hints_to_keep(model_class, hints),
            }
            if code:
                details["model_file"] = copy_model(case, code, job["model_file"], result["imported"])
            write_details(case, details)
            read_case(case)
    return read_case(output)


def verify(
    path: Path, output: Path | None, stack: OldStack | AutoStack, hints: dict[str, Any], **options: Any
) -> tuple[Case, dict[str, Comparison]]:
    """Compare each policy, opened as `load(path, **hints)` opens it. `output` keeps the recording."""
    agent = load(path, **hints)  # first, since it fails sooner
    with tempfile.TemporaryDirectory(prefix="rayvive-verify-") as scratch:
        case = record(path, output or Path(scratch, "case"), stack, **options, **hints)
        return case, replay_case(case, agent)


def _model_path(model_file: str | os.PathLike[str] | None, model_class: str | None) -> Path | None:
    if model_file is None:
        if model_class is not None:
            raise RayviveError("--model-class names a class in a model file. Pass --model-file too.")
        return None
    path = user_path(model_file)
    if not path.is_file() or path.suffix != ".py":
        raise RayviveError(f"{path}: no such Python file. Name the .py file that defines the model.")
    return path.resolve()


def _given(hints: dict[str, Any]) -> list[str]:
    """What the user said outranks the files, on the old stack too."""
    spaces = ("observation_space", "action_space")
    given = [name for name in spaces if hints.get(name) is not None or hints.get("env") is not None]
    return given + ["config"] * (hints.get("config") not in (None, {}))


def _run(stack: OldStack, job: dict[str, Any], code: Path | None, work: Path, agent: str) -> dict[str, Any]:
    (work / "job.pickle").write_bytes(pickle.dumps(job, _OLD_PICKLE_PROTOCOL))
    with tempfile.TemporaryFile() as log:
        status = stack.run(work, code, log)
        log.seek(0)
        output = log.read()
    try:
        result: dict[str, Any] = json.loads((work / "result.json").read_bytes())
    except (OSError, ValueError):
        ending = output.decode(errors="replace").strip().splitlines()[-_LOG_LINES_SHOWN:]
        failure = "\n".join([f"It ended with status {status}, and gave no result.", *ending])
        result = {"failure": failure, "kind": "crash"}
    if "failure" not in result:
        return result

    message = f"{agent}: it cannot be recorded on {stack}. {result['failure']}"
    if result["kind"] == "crash":
        with tempfile.NamedTemporaryFile(prefix="rayvive-record-", suffix=".log", delete=False) as kept:
            kept.write(output)
        message += (
            f"\nCheck that this is the agent's own release, model and config. The full log: {kept.name}"
        )
    raise (MissingDependency if result["kind"] == "dependency" else RayviveError)(message)


def _hints_to_keep(model_class: str | None, hints: dict[str, Any]) -> dict[str, Any]:
    details: dict[str, Any] = {"model_class": model_class} if model_class else {}
    # What the user said may overrule the files, so `smoke` must not try without it.
    if any(hint is not None for hint in hints.values()):
        details["needs_hints"] = True
    if hints.get("config") is not None:
        details["config_hint"] = plain_settings(read_given_config(hints["config"]).config or {})
    return details
