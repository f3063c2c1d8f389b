"""Reads and writes a case: a saved agent, with what the old Ray computed from it."""

from __future__ import annotations

import json
import os
import shutil
import zipfile
import zlib
from collections import OrderedDict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from rayvive import spaces
from rayvive.checkpoint.files import download, report_errors_for
from rayvive.errors import RayviveError
from rayvive.graph.model import Array
from rayvive.outputs import Replaces, is_litter
from rayvive.spaces import Space
from rayvive.spaces.kinds import leaf_name

CASE_FILE = "case.json"
MODEL_FILE = "models.py"
# Cases written before the field existed have no `format_version`, and are version 1.
FORMAT_VERSION = 1


@dataclass(frozen=True, eq=False)
class Recording:
    """One policy's rollout. Each array has one row for each step."""

    path: Path
    observation_space: Space
    action_space: Space
    arrays: Mapping[str, Array]

    @property
    def steps(self) -> int:
        return len(self.arrays["prev_reward"])

    @property
    def action_name(self) -> str:
        """Where a wrapper rescaled the action, the environment's own is recorded beside it."""
        return "env_action" if any(name.startswith("env_action") for name in self.arrays) else "action"

    def obs(self, step: int | slice) -> Any:
        return self._nested("obs", self.observation_space, step)

    def prev_action(self, step: int | slice) -> Any:
        return self._nested("prev_action", self.action_space, step)

    def prev_reward(self, step: int) -> float:
        return float(self.arrays["prev_reward"][step])

    def action(self, step: int | slice) -> Any:
        return self._nested(self.action_name, self.action_space, step)

    def _nested(self, name: str, space: Space, step: int | slice) -> Any:
        if isinstance(space, spaces.Dict):
            return OrderedDict((k, self._nested(f"{name}/{k}", member, step)) for k, member in space.items)
        if isinstance(space, spaces.Tuple):
            return tuple(self._nested(f"{name}/{i}", member, step) for i, member in enumerate(space.spaces))
        return self.arrays[name][step]


@dataclass(frozen=True, eq=False)
class Case:
    """`details` is the whole of `case.json`."""

    folder: Path
    details: Mapping[str, Any]
    recordings: Mapping[str, Recording]

    @property
    def agent_path(self) -> Path:
        return self.folder / "agent"

    @property
    def assumptions(self) -> list[str]:
        """What the old Ray was told instead of reading it, so that the recording cannot confirm it."""
        return [str(each) for each in self.details.get("assumptions", ())]

    @property
    def model_file(self) -> Path | None:
        path = self.folder / str(self.details.get("model_file", MODEL_FILE))
        return path if path.is_file() else None


def find_cases(folders: Iterable[Path]) -> list[Path]:
    """A folder that cannot be searched is an error, so that no case is passed over."""
    found: dict[Path, Path] = {}
    for folder in folders:
        if not folder.is_dir():
            raise RayviveError(f"{folder}: no such folder. Name a case, or a folder of cases.")
        cases = list(_cases_under(folder, set()))
        if not cases:
            raise RayviveError(
                f"{folder}: no case found. A case is a folder with {CASE_FILE}, agent/ and expected/; "
                "`rayvive record` makes one."
            )
        found.update((case.resolve(), case) for case in cases)
    return list(found.values())


def _cases_under(folder: Path, seen: set[Path]) -> Iterator[Path]:
    seen.add(folder.resolve())
    if (folder / CASE_FILE).exists() or any(folder.glob("expected/*.npz")):
        yield folder
        return
    for entry in sorted(folder.iterdir()):
        if entry.is_dir() and entry.resolve() not in seen:
            yield from _cases_under(entry, seen)


def read_case(folder: Path) -> Case:
    path = folder / CASE_FILE
    try:
        details = json.loads(path.read_bytes())
        if details.get("format_version", 1) > FORMAT_VERSION:
            raise RayviveError(f"{path}: it is of a newer format than this rayvive reads. Upgrade rayvive.")
        recordings = {
            policy_id: _read_recording(folder / "expected" / f"{policy_id}.npz", entry)
            for policy_id, entry in details["policies"].items()
            # A policy with no spaces, or with `parameters: {}` (no weights), is only listed.
            if entry["observation_space"] is not None and entry.get("parameters") != {}
        }
    except (OSError, ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        raise RayviveError(f"{path}: not a valid case ({error!r}). Record it again.") from error
    if not recordings:
        raise RayviveError(f"{folder / 'expected'}: it holds no recording of any policy. Record it again.")
    return Case(folder, details, recordings)


def _read_recording(path: Path, entry: Mapping[str, Any]) -> Recording:
    try:
        with np.load(path, allow_pickle=False) as file:
            arrays = dict(file)
        observation_space = spaces.from_json(entry["observation_space"])
        recording = Recording(path, observation_space, spaces.from_json(entry["action_space"]), arrays)
        _check_complete(recording)
    except (
        OSError,
        ValueError,
        EOFError,
        zipfile.BadZipFile,
        zlib.error,
        MemoryError,
        RayviveError,
    ) as error:
        raise RayviveError(f"{path}: not a valid recording ({error}). Record it again.") from error
    return recording


def _check_complete(recording: Recording) -> None:
    needed = [
        "prev_reward",
        *(leaf_name("obs", path) for path, _ in spaces.leaves(recording.observation_space)),
    ]
    for path, _ in spaces.leaves(recording.action_space):
        needed += [leaf_name("prev_action", path), leaf_name(recording.action_name, path)]
    if absent := [name for name in needed if name not in recording.arrays]:
        raise ValueError(f"it lacks the array {absent[0]!r}")
    if recording.arrays["prev_reward"].ndim != 1 or not recording.steps:
        raise ValueError("it has no steps")
    for name, array in recording.arrays.items():
        if array.shape[:1] != (recording.steps,) or array.dtype.kind not in "fiub":
            raise ValueError(f"{name!r} does not hold numbers for each of {recording.steps} steps")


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


def copy_model_files(case: Path, code: Path, model_file: str, imported: Iterable[str]) -> str:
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
    with report_errors_for(source):
        download(source)
    shutil.copyfile(source, target)
