"""`record` makes a case from a checkpoint, by way of the old stack. `verify` replays that here."""

from __future__ import annotations

import json
import os
import pickle
import shutil
import tempfile
import warnings
from collections.abc import Callable
from contextlib import nullcontext
from pathlib import Path
from typing import Any

from rayvive.capture.sources import ModelFile
from rayvive.cases import Case, Comparison, read_case, replay_case, writing
from rayvive.checkpoint import Hints, on_disk, opened, read_checkpoint, read_given_config
from rayvive.errors import MissingDependency, RayviveError, RayviveWarning
from rayvive.loading import load
from rayvive.outputs import staged, user_path
from rayvive.recorder.job import describe_job, import_roots, likely_releases, plain_settings
from rayvive.recorder.stacks import AutoStack, OldStack
from rayvive.runtime.stored.finding import converted_folder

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

    with opened(path) as root, tempfile.TemporaryDirectory(prefix="rayvive-record-") as scratch:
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
        files, checkpoint = [on_disk(file) for file in saved.files], on_disk(saved.path)
        if job["new_stack"]:  # Ray reads more of such a folder than we do
            files = sorted(
                {*files, *(file for file in checkpoint.rglob("*") if file.suffix in _STATE_SUFFIXES)}
            )
        inputs = [path, *files, *([model_path] if model_path else [])]

        # Staged first, so that a place that cannot be written is known before the long part.
        with staged(output, writing.earlier_recording(output), inputs, is_folder=True) as case:
            if isinstance(stack, AutoStack):
                stack = stack.stack_for(likely_releases(saved), job["framework"])
            progress(f"Recording on {stack}...")
            job["checkpoint"], job["files"] = writing.copy_agent(work, checkpoint, files)
            result = _run(stack, job, code, work, str(saved.path))
            writing.copy_agent(case, checkpoint, files)
            shutil.copytree(work / "expected", case / "expected")
            details = {
                "checkpoint": job["checkpoint"],
                **result["details"],
                **_hints_to_keep(model_class, hints),
            }
            if code:
                details["model_file"] = writing.copy_model(case, code, job["model_file"], result["imported"])
            writing.write_details(case, details)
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
