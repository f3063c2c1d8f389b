"""Laying out a new case: the agent's own files, the model file, the recordings and `case.json`."""

from __future__ import annotations

import json
import os
import shutil
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from rayvive.errors import RayviveError
from rayvive.runtime.recording import CASE_FILE, FORMAT_VERSION

MODEL_FILE = "models.py"
_MADE_BY = "rayvive record"


def check_replaceable(output: Path, inputs: Iterable[Path]) -> None:
    """Only an empty folder, or an earlier recording that holds none of the inputs, may be replaced."""
    if not os.path.lexists(output) or (output.is_dir() and not os.listdir(output)):
        return
    for path in inputs:
        if path.resolve().is_relative_to(output.resolve()):
            raise RayviveError(f"{output}: it holds {path}, which is being recorded. Choose another folder.")
    try:
        details = json.loads((output / CASE_FILE).read_bytes())
        is_ours = details["made_by"] == _MADE_BY and _contents(output) <= {CASE_FILE, *details["files"]}
    except (OSError, ValueError, LookupError, TypeError):
        is_ours = False
    if not is_ours:
        raise RayviveError(f"{output}: it exists, and is not just an earlier recording. Choose a new folder.")


def _contents(folder: Path) -> set[str]:
    files = (path.relative_to(folder) for path in folder.rglob("*") if not path.is_dir())
    return {file.as_posix() for file in files if "__pycache__" not in file.parts}


def copy_agent(case: Path, files: list[Path], checkpoint: Path) -> str:
    """Copy the files as they lie to each other, and return the checkpoint's path within the case."""
    top = os.path.commonpath([os.path.abspath(file.parent) for file in files])
    copies = {file: Path("agent", os.path.relpath(file, top)) for file in files}
    for file, copy in copies.items():
        _copy(file, case / copy)
    return copies[checkpoint].as_posix()


def copy_model(case: Path, model_file: Path, siblings: Iterable[str]) -> None:
    _copy(model_file, case / MODEL_FILE)
    for sibling in map(Path, siblings):
        if sibling.is_absolute() or ".." in sibling.parts or sibling.parts[0] in (MODEL_FILE, "models"):
            raise RayviveError(
                f"{model_file}: it imports {sibling}, but a case keeps the model file as {MODEL_FILE}. "
                "Rename that module."
            )
        _copy(model_file.parent / sibling, case / sibling)


def copy_recordings(case: Path, work: Path, policy_ids: Iterable[str]) -> None:
    for index, policy_id in enumerate(policy_ids):
        _copy(work / f"{index}.npz", case / "expected" / f"{policy_id}.npz")


def write_details(case: Path, details: Mapping[str, Any]) -> None:
    ours = {"format_version": FORMAT_VERSION, "made_by": _MADE_BY}
    text = json.dumps({**ours, **details, "files": sorted(_contents(case))}, indent=1)
    (case / CASE_FILE).write_text(text + "\n")


def _copy(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    shutil.copyfile(source, target)
