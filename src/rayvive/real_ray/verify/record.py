"""`record` makes a case from a checkpoint, on the old Ray. `verify` also replays that case here."""

from __future__ import annotations

import json
import pickle
import shutil
import tempfile
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

from rayvive.checkpoint import OWN_SETTINGS, is_uri, local_copy, local_path, read_given_config, shown_location
from rayvive.errors import MissingDependency, RayviveError, RayviveWarning
from rayvive.graph.custom_model import TENSORFLOW_VERSION
from rayvive.loading import AgentSource, read_agent
from rayvive.outputs import PathLike, staged, user_path
from rayvive.real_ray.verify.case import (
    Case,
    copy_agent,
    earlier_recording,
    read_case,
    write_details,
)
from rayvive.real_ray.verify.job import describe_job, likely_releases, plain_settings
from rayvive.real_ray.verify.recorders import AutoStack, OldStack, work_folder
from rayvive.real_ray.verify.replay import Comparison, replay_case
from rayvive.real_ray.verify.users_code import users_code
from rayvive.tracing.sources import ModelFile

_OLD_PICKLE_PROTOCOL = 3
_LOG_LINES_SHOWN = 5
_STATE_SUFFIXES = (".json", ".msgpack", ".msgpck", ".pkl", ".pt")
_SPACES = ("observation_space", "action_space")


def record(
    path: PathLike,
    output: Path,
    stack: OldStack | AutoStack,
    *,
    steps: int = 24,
    seed: int = 0,
    progress: Callable[[str], None] = lambda line: None,
    **hints: Any,
) -> Case:
    """Play each policy of an agent on the old Ray, and write a case.

    Args:
        path: The checkpoint, as for `rayvive.load`.
        output: The folder of the new case.
        stack: Where the old Ray runs.
        steps: How many steps to play with each policy.
        seed: The seed of the inputs.
        progress: Called with a line before each long step.
        **hints: As for `rayvive.load`.
    """
    with _read(path, hints) as source:
        for note in source.notes:
            warnings.warn(RayviveWarning(note), stacklevel=2)
        return _record(source, path, user_path(output), stack, hints, steps, seed, progress)


def verify(
    path: PathLike, output: Path | None, stack: OldStack | AutoStack, hints: dict[str, Any], **options: Any
) -> tuple[Case, dict[str, Comparison]]:
    """Record an agent, and compare each policy with its recording.

    `output` keeps the case, and `options` are those of `record`. The case's `assumptions` are what the
    comparison cannot check.
    """
    with _read(path, hints) as source, tempfile.TemporaryDirectory(prefix="rayvive-verify-") as scratch:
        agent = source.load()  # first, since it fails sooner
        for policy_id, policy in source.saved.policies.items() if source.saved else ():
            if policy.weights:
                agent.policy(policy_id)
        case = _record(source, path, user_path(output or Path(scratch, "case")), stack, hints, **options)
        return case, replay_case(case, agent)


@contextmanager
def _read(path: PathLike, hints: dict[str, Any]) -> Iterator[AgentSource]:
    """The files stay on disk inside the block, for the old Ray to read."""
    hints = dict(hints)
    with local_copy(path, hints.pop("filesystem", None)) as local:
        source = read_agent(local, **hints)
        if source.saved is None:
            raise RayviveError(
                f"{shown_location(path)}: the old stack cannot open a converted agent. Give its checkpoint."
            )
        with source.findings.models if source.findings else nullcontext():
            yield source


def _record(
    source: AgentSource,
    path: PathLike,
    output: Path,
    stack: OldStack | AutoStack,
    hints: dict[str, Any],
    steps: int = 24,
    seed: int = 0,
    progress: Callable[[str], None] = lambda line: None,
) -> Case:
    assert source.saved is not None
    saved, code = source.saved, users_code(source)
    of_script = source.findings.models if source.findings else None
    with ModelFile(code.model_file, source.model_class) if code.model_file else nullcontext() as of_file:
        job = describe_job(saved, of_file or of_script)
    config_hint = plain_settings(read_given_config(hints.get("config")).config or {})
    job.update(model_class=source.model_class, steps=steps, seed=seed, given=_given(hints, config_hint))
    job.update(code.entries)
    if isinstance(hints.get("env"), str):
        for policy in job["policies"].values():
            policy["env"] = hints["env"]
    files, checkpoint = [local_path(file) for file in saved.files], local_path(saved.path)
    if job["new_stack"]:  # Ray reads more of such a folder than we do
        files = sorted({*files, *(file for file in checkpoint.rglob("*") if file.suffix in _STATE_SUFFIXES)})
    inputs = [*([] if is_uri(path) else [path]), *files, *filter(None, [code.model_file])]

    # Staged first, so that a place that cannot be written is known before the long part.
    with staged(output, earlier_recording(output), inputs, is_folder=True) as case:
        if isinstance(stack, AutoStack):
            stack = stack.stack_for(likely_releases(saved), job["framework"], job[TENSORFLOW_VERSION])
        progress(f"Recording on {stack}...")
        with work_folder(stack) as work:
            job["checkpoint"], job["files"] = copy_agent(work, checkpoint, files)
            result = _run(stack, job, code.folder, work, str(saved.path))
            shutil.copytree(work / "expected", case / "expected")
        copy_agent(case, checkpoint, files)
        details = {"checkpoint": job["checkpoint"], **result["details"]}
        details["assumptions"] = list(_assumptions(job, details, hints, config_hint))
        if source.script:  # `smoke` will not run it
            config_hint = plain_settings(saved.merged_config)
        details |= _hints_to_keep(job, hints, config_hint)
        details |= code.copy_model(case, job, result["imported"])
        write_details(case, details)
        read_case(case)
    return read_case(output)


def _given(hints: Mapping[str, Any], config_hint: Mapping[str, Any]) -> list[str]:
    """What the user said outranks the files, on the old stack too."""
    given = [name for name in _SPACES if hints.get(name) is not None]
    if hints.get("env") is not None and _SPACES[0] not in given:  # it may have the unflattened one
        given.append(_SPACES[0])
    has_settings = config_hint.keys() - OWN_SETTINGS or (hints.get("config") and not config_hint)
    return given + ["config"] * bool(has_settings)


def _assumptions(
    job: Mapping[str, Any],
    details: Mapping[str, Any],
    hints: Mapping[str, Any],
    config_hint: Mapping[str, Any],
) -> Iterator[str]:
    """What the old Ray took from the user or from rayvive, so that an error in it would not show."""
    answers = {key: config_hint.get(key) for key in OWN_SETTINGS}
    answers[TENSORFLOW_VERSION] = job[TENSORFLOW_VERSION]
    for policy in job["policies"].values():
        answers["observation_dicts"] = policy["observation_dicts"] or answers["observation_dicts"]
    yield from (f"{key}={json.dumps(value)}" for key, value in answers.items() if value is not None)
    if details.get("config_read_by") == "rayvive":
        yield "the config"
    yield from details.get("taken_from_rayvive", ())
    if hints.get("release") is not None or job["earliest_release"] != job["latest_release"]:
        yield "the release"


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


def _hints_to_keep(
    job: Mapping[str, Any], hints: Mapping[str, Any], config_hint: Mapping[str, Any]
) -> dict[str, Any]:
    details: dict[str, Any] = {"model_class": job["model_class"]} if job["model_class"] else {}
    # What the user said may overrule the files, so `smoke` must not try without it.
    if any(hint is not None for name, hint in hints.items() if not name.startswith("model_")):
        details["needs_hints"] = True
    kinds = {policy["observation_dicts"] for policy in job["policies"].values()} - {None}
    if hints.get("config") is not None or config_hint or kinds:
        details["config_hint"] = {**({"observation_dicts": kinds.pop()} if kinds else {}), **config_hint}
    return details
