"""Laying out a new case: the agent's own files, the model file and `case.json`."""

from __future__ import annotations

import json
import os
import shutil
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from rayvive.cases.reading import CASE_FILE, FORMAT_VERSION, MODEL_FILE
from rayvive.outputs import Replaces, is_litter

_MADE_BY = "rayvive record"


def earlier_recording(output: Path) -> Replaces:
    """Recognises the entries of `output` that hold only files which its own `case.json` lists."""
    try:
        details = json.loads((output / CASE_FILE).read_bytes())
        ours = {CASE_FILE, *details["files"]} if details["made_by"] == _MADE_BY else set()
    except (OSError, ValueError, LookupError, TypeError):
        ours = set()
    folder = os.path.realpath(output)
    return lambda entry: bool(ours) and _contents(Path(folder, entry.name), Path(folder)) <= ours


def _contents(top: Path, case: Path) -> set[str]:
    files = (path.relative_to(case) for path in (top, *top.rglob("*")) if not path.is_dir())
    return {file.as_posix() for file in files if "__pycache__" not in file.parts and not is_litter(file.name)}


def copy_agent(case: Path, checkpoint: Path, files: list[Path]) -> tuple[str, list[str]]:
    """Keeps how the files lie to each other. Returns the paths of `checkpoint` and `files` in the case."""
    folders = [*(file.parent for file in files), checkpoint if checkpoint.is_dir() else checkpoint.parent]
    top = os.path.commonpath([os.path.abspath(folder) for folder in folders])
    place, *places = (Path("agent", os.path.relpath(path, top)).as_posix() for path in (checkpoint, *files))
    for file, copy in zip(files, places, strict=True):
        _copy(file, case / copy)
    return place, places


def copy_model(case: Path, code: Path, model_file: str, imported: Iterable[str]) -> str:
    """The files are relative to `code`. Returns the model file's path in the case."""
    files = {model_file, *(file for file in imported if (code / file).resolve().is_relative_to(code))}
    if len(files) == 1:
        _copy(code / model_file, case / MODEL_FILE)
        return MODEL_FILE
    for file in files:
        _copy(code / file, case / "code" / os.path.relpath(code / file, code))
    return f"code/{model_file}"


def write_details(case: Path, details: Mapping[str, Any]) -> None:
    ours = {"format_version": FORMAT_VERSION, "made_by": _MADE_BY}
    text = json.dumps({**ours, **details, "files": sorted(_contents(case, case))}, indent=1)
    (case / CASE_FILE).write_text(text + "\n")


def _copy(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    shutil.copyfile(source, target)
