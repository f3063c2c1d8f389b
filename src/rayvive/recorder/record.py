"""`record`: from a checkpoint to a case, by way of the old stack."""

from __future__ import annotations

import json
import os
import pickle
import shutil
import tempfile
import warnings
from contextlib import nullcontext
from pathlib import Path
from typing import Any

from rayvive.capture.sources import ModelFile
from rayvive.checkpoint.archives import opened, shown
from rayvive.checkpoint.configs import read_given_config
from rayvive.checkpoint.hints import Hints
from rayvive.checkpoint.reader import read_checkpoint
from rayvive.errors import MissingDependency, RayviveError, RayviveWarning
from rayvive.outputs import staged
from rayvive.recorder import case_files
from rayvive.recorder.job import describe_job, plain_settings
from rayvive.recorder.stacks import OldStack
from rayvive.runtime.recording import Case, read_case
from rayvive.runtime.stored.finding import converted_folder

_OLD_PICKLE_PROTOCOL = 3
_LOG_LINES_SHOWN = 5


def record(
    path: Path,
    output: Path,
    stack: OldStack,
    *,
    steps: int = 24,
    seed: int = 0,
    model_file: str | os.PathLike[str] | None = None,
    model_class: str | None = None,
    **hints: Any,
) -> Case:
    """Step each policy of the agent at `path` on `stack`, and write a case. The rest is as for `load`."""
    path, output = path.expanduser(), output.expanduser()
    model_path = _model_path(model_file, model_class)
    if converted_folder(path):
        raise RayviveError(f"{path}: the old stack cannot open a converted agent. Give its checkpoint.")

    with opened(path) as root, tempfile.TemporaryDirectory(prefix="rayvive-record-") as work:
        saved = read_checkpoint(root, Hints(**hints))
        for note in saved.notes:
            warnings.warn(RayviveWarning(note), stacklevel=2)
        files = [_unpacked(file, path, root) for file in saved.files]
        checkpoint = files[0]
        case_files.check_replaceable(output, [path, *files, *([model_path] if model_path else [])])
        with ModelFile(model_path, model_class) if model_path else nullcontext() as models:
            job = describe_job(saved, models)
        job.update(model_class=model_class, steps=steps, seed=seed, own_network=stack.own_network)
        if isinstance(hints.get("env"), str):
            for policy in job["policies"].values():
                policy["env"] = hints["env"]

        # Staged first, so that a place that cannot be written is known before the long part.
        with staged(output) as case:
            result = _run(stack, job, checkpoint, model_path, Path(work), str(saved.path))
            case_files.copy_recordings(case, Path(work), job["policies"])
            if model_path:
                case_files.copy_model(case, model_path, result["siblings"])
            details = _details(job, result, hints)
            case_files.write_details(
                case, {"checkpoint": case_files.copy_agent(case, files, checkpoint), **details}
            )
            read_case(case)
    return read_case(output)


def _model_path(model_file: str | os.PathLike[str] | None, model_class: str | None) -> Path | None:
    if model_file is None:
        if model_class is not None:
            raise RayviveError("--model-class names a class in a model file. Pass --model-file too.")
        return None
    path = Path(model_file).expanduser()
    if not path.is_file() or path.suffix != ".py":
        raise RayviveError(f"{path}: no such Python file. Name the .py file that defines the model.")
    return path.resolve()


def _unpacked(file: Path, path: Path, root: Path) -> Path:
    """Where `file` really is, if the reader has named it after the archive `path`."""
    if root == path:
        return file
    top = next(folder for folder in (root, *root.parents) if shown(folder) == path)
    return top / file.relative_to(path)


def _run(
    stack: OldStack, job: dict[str, Any], checkpoint: Path, model_file: Path | None, work: Path, agent: str
) -> dict[str, Any]:
    shutil.copyfile(checkpoint, work / "checkpoint")
    (work / "job.pickle").write_bytes(pickle.dumps(job, _OLD_PICKLE_PROTOCOL))
    with tempfile.TemporaryFile() as log:
        status = stack.run(work, model_file, log)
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
        message += f"\nCheck that this is the agent's own stack, model and config. The full log: {kept.name}"
    raise (MissingDependency if result["kind"] == "dependency" else RayviveError)(message)


def _details(job: dict[str, Any], result: dict[str, Any], hints: dict[str, Any]) -> dict[str, Any]:
    details = {**result["stack"], "algorithm": job["algorithm"], "seed": job["seed"]}
    details["policies"] = {
        policy_id: {name: policy[name] for name in ("observation_space", "action_space")}
        | result["policies"][policy_id]
        for policy_id, policy in job["policies"].items()
    }
    if job["model_class"]:
        details["model_class"] = job["model_class"]
    # What the user said may overrule the files, so `smoke` must not try without it.
    if any(hint is not None for hint in hints.values()):
        details["needs_hints"] = True
    if hints.get("config") is not None:
        details["config_hint"] = plain_settings(read_given_config(hints["config"]).config or {})
    return details
