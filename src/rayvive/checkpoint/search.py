"""Finds checkpoints and their metadata by content, whatever they were renamed to."""

from __future__ import annotations

import json
import os
import re
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rayvive.checkpoint import limits
from rayvive.checkpoint.files import (
    GIVE_A_CHECKPOINT,
    display_path,
    identify_foreign_files,
    is_file,
    is_pickle,
    read_bytes,
    read_head,
    read_pickle,
    report_errors_for,
)
from rayvive.checkpoint.limits import ReadBudget, Unreadable
from rayvive.checkpoint.pickles.parser import entries, mapping
from rayvive.checkpoint.pickles.values import ValueReader
from rayvive.outputs import is_litter

METADATA_SUFFIX = ".tune_metadata"
MARKER = "rllib_checkpoint.json"


@dataclass(frozen=True)
class Metadata:
    path: Path
    keys: frozenset[str]
    ray_version: str | None
    iteration: int | None
    timesteps: int | None
    experiment_id: str | None
    config: dict[Any, Any] | None


def metadata_file(checkpoint: Path) -> Path | None:
    """Looked for beside the file and, where that is a link, beside what it links to."""
    for path in (checkpoint, checkpoint.resolve()):
        folder, own = (path, METADATA_SUFFIX) if path.is_dir() else (path.parent, path.name + METADATA_SUFFIX)
        for name in (own, METADATA_SUFFIX):
            if is_file(folder / name):
                return folder / name
    return _left_behind(checkpoint.parent) if is_file(checkpoint) else None


def _left_behind(folder: Path) -> Path | None:
    """A folder's only metadata file, where the checkpoint was renamed without it."""
    with suppress(OSError):
        names = [
            name for name in os.listdir(folder) if name.endswith(METADATA_SUFFIX) and not is_litter(name)
        ]
        if len(names) == 1 and not os.path.lexists(folder / names[0].removesuffix(METADATA_SUFFIX)):
            return folder / names[0]
    return None


def read_metadata(path: Path, budget: ReadBudget, with_config: bool = True) -> Metadata:
    with report_errors_for(path):
        fields = mapping(read_pickle(path, limits.MAX_PICKLED_CONFIG_BYTES, budget))
        if fields is None or not ("iteration" in fields or "ray_version" in fields):
            raise Unreadable("it is some other pickle, not Tune's metadata")
        version, iteration, experiment = map(fields.get, ("ray_version", "iteration", "experiment_id"))
        config = entries(fields, "last_result").get("config") if with_config else None
        config = ValueReader(budget).read(config)
    return Metadata(
        path,
        keys=frozenset(key for key in fields if isinstance(key, str)),
        ray_version=version if isinstance(version, str) else None,
        iteration=as_count(iteration),
        timesteps=as_count(fields.get("timesteps_total")),
        experiment_id=experiment if isinstance(experiment, str) else None,
        config=config if isinstance(config, dict) and config else None,
    )


def as_count(value: object) -> int | None:
    return value if type(value) is int and 0 <= value < 2**63 else None


def read_marker(path: Path) -> dict[str, Any]:
    """Its `state_file` is never followed: it names a place on the machine that wrote it."""
    with report_errors_for(path):
        try:
            marker = json.loads(read_bytes(path, limits.MIB))
        except (ValueError, RecursionError) as error:
            raise Unreadable("it is not valid JSON") from error
    return marker if isinstance(marker, dict) else {}


ALGORITHM_STATE = "algorithm_state.pkl"
POLICY_STATE = "policy_state.pkl"
POLICIES = "policies"
CONFIG_FILES = ("params.json", "params.pkl", "config.pkl")
TUNE_FILE = re.compile(r"checkpoint-(\d{1,18})")
TUNE_FOLDER = re.compile(r"checkpoint_(\d{1,18})")

_COMPANIONS = (*CONFIG_FILES, ".is_checkpoint", MARKER)
_NEW_STACK_FILES = {
    "class_and_ctor_args.pkl",
    "module_state.pkl",
    "module_state.pt",
    "module_state.msgpack",
    "rl_module_metadata.json",
}
_MSGPACK_FILES = {"algorithm_state.msgpck", "policy_state.msgpck"}
_ARCHIVE_SUFFIXES = (".zip", ".tar", ".gz", ".tgz", ".bz2", ".xz")
_LOG_SUFFIXES = (".csv", ".json", ".log", ".py", ".png", ".gif", ".mp4")
_SKIPPED_FOLDERS = {
    ".git",
    "lost+found",
    "__pycache__",
    "node_modules",
    "site-packages",
    ".ipynb_checkpoints",
}
# A key of the outermost dict: a string's length or opening quote, and then the key.
_TRAINER_KEY = re.compile(
    rb"\x06(\0\0\0)?worker|['V]worker['\n]|[\0\t'V]evaluator|algorithm_class|trainer_state"
)
_WEAKER_KEY = re.compile(rb"weights|filters?|episodes_so_far|optimizer")


def find_checkpoints(path: Path) -> tuple[list[Path], list[Path]]:
    """The checkpoints, and all files and folders that were seen beside them.

    Each is a file, or a folder in the layout of Ray 2.1 onward. There is at least one.
    """
    if not path.is_dir():
        return _of_file(path)
    if path.resolve().name == POLICIES and _has_policies(path.resolve().parent):
        return [path.parent if path.name == POLICIES else path.resolve().parent], []

    certain: dict[str, Path] = {}
    doubtful: dict[str, Path] = {}
    seen: list[Path] = []
    for folder, names, subfolders in _walk(path):
        if _is_checkpoint_folder(folder, names, subfolders):
            subfolders.clear()
            certain.setdefault(os.path.realpath(folder), folder)
            continue
        seen += (folder / name for name in (*names, *subfolders))
        for name in names:
            if (sure := _is_checkpoint_file(folder / name, names)) is not None:
                (certain if sure else doubtful).setdefault(os.path.realpath(folder / name), folder / name)
    found = list((certain or doubtful).values())
    return found or [_damaged_checkpoint([path for path in seen if not os.path.isdir(path)])], seen


def _of_file(path: Path) -> tuple[list[Path], list[Path]]:
    """A file stands for the folder around it only if it is a part of the agent there."""
    read_head(path)
    real = path.resolve()
    if path.is_symlink() and (_is_companion(real) or real.name in (ALGORITHM_STATE, POLICY_STATE)):
        path = real
    if path.name == POLICY_STATE and policy_folders(path.parent):
        return [path], []
    if path.name in (ALGORITHM_STATE, POLICY_STATE) or _is_renamed_state(path):
        return [path.parent], []
    if not _is_companion(path):
        return [path], []
    named = path.parent / path.name.removesuffix(METADATA_SUFFIX)
    if named != path and is_file(named):
        return [named], []
    found, seen = find_checkpoints(path.parent)
    if path.name in CONFIG_FILES:
        return found, seen
    own = [each for each in found if path.parent in (each, each.parent if is_file(each) else None)]
    if named not in (path, path.parent):  # its checkpoint can only have been renamed
        own = [each for each in own if metadata_file(each) == path and not TUNE_FILE.fullmatch(each.name)]
    if not own:
        raise Unreadable("the checkpoint that it belongs to is missing")
    return own, []


def _walk(root: Path) -> Iterator[tuple[Path, dict[str, None], list[str]]]:
    """Breadth first and through links, each folder once. The caller may empty the list of subfolders."""
    queue, visited, count = deque([(root, 0)]), set(), 0
    while queue:
        folder, depth = queue.popleft()
        names: list[str] = []
        subfolders: list[str] = []
        try:
            if (real := os.path.realpath(folder)) in visited:
                continue
            visited.add(real)
            with os.scandir(folder) as listing:
                for entry in listing:
                    if (count := count + 1) > limits.MAX_FOLDER_ENTRIES:
                        raise Unreadable(
                            f"it holds more than {limits.MAX_FOLDER_ENTRIES:,} files",
                            "Give a folder nearer to the checkpoint.",
                        )
                    if not is_litter(entry.name) and entry.name not in _SKIPPED_FOLDERS:
                        (subfolders if os.path.isdir(entry) else names).append(entry.name)
        except OSError:
            if folder == root:
                raise
            raise Unreadable(  # Tune made each trial's folder for its owner alone
                f"the folder {display_path(folder)} cannot be read, and may hold the checkpoint",
                "Check its permissions (in Docker, pass --user with its owner's id), or give a path below it "
                "or beside it.",
            ) from None
        yield folder, dict.fromkeys(sorted(names)), subfolders
        if depth < limits.MAX_FOLDER_DEPTH:
            # Real folders before links to them, so that a checkpoint keeps its own name.
            ordered = sorted(subfolders, key=lambda name: (os.path.islink(folder / name), name))
            queue += ((folder / name, depth + 1) for name in ordered)


def policy_folders(folder: Path) -> list[Path]:
    """The folders under a checkpoint's `policies`."""
    with suppress(OSError):
        listing = sorted((folder / POLICIES).iterdir())
        return [path for path in listing if os.path.isdir(path) and not is_litter(path.name)]
    return []


def state_file(folder: Path, name: str) -> Path:
    """The folder's ALGORITHM_STATE or POLICY_STATE or, where that was renamed, the one file like it."""
    if not os.path.lexists(folder / name):
        with suppress(OSError):
            is_sure = name == ALGORITHM_STATE  # a policy's state begins with a key that is common elsewhere
            others = [path for path in folder.iterdir() if path.name not in (ALGORITHM_STATE, POLICY_STATE)]
            alike = [path for path in others if _is_checkpoint_file(path, {}) is is_sure]
            if len(alike) == 1:
                return alike[0]
    return folder / name


def _is_renamed_state(path: Path) -> bool:
    folder = path.parent
    if folder.resolve().parent.name == POLICIES:
        return path == state_file(folder, POLICY_STATE)
    return _has_policies(folder) and path == state_file(folder, ALGORITHM_STATE)


def _is_companion(path: Path) -> bool:
    return path.name in _COMPANIONS or path.name.endswith(METADATA_SUFFIX)


def _is_checkpoint_folder(folder: Path, names: dict[str, None], subfolders: list[str]) -> bool:
    if not names.keys().isdisjoint({ALGORITHM_STATE, POLICY_STATE, *_NEW_STACK_FILES, *_MSGPACK_FILES}):
        return True
    return "env_to_module_connector" in subfolders or (POLICIES in subfolders and _has_policies(folder))


def _has_policies(folder: Path) -> bool:
    return any(is_file(state_file(path, POLICY_STATE)) for path in policy_folders(folder))


def _is_checkpoint_file(path: Path, names: dict[str, None]) -> bool | None:
    """True where it surely is one, even if damaged; False where it may be; None where it is not."""
    if _is_companion(path) or path.name.endswith(_LOG_SUFFIXES) or "tfevents" in path.name:
        return None
    if TUNE_FILE.fullmatch(path.name) or path.name + METADATA_SUFFIX in names:
        return True
    with suppress(OSError, Unreadable):
        head = read_head(path)[:48]
        if is_pickle(head):
            return True if _TRAINER_KEY.search(head) else False if _WEAKER_KEY.search(head) else None
    return None


def _damaged_checkpoint(files: list[Path]) -> Path:
    """Where no file looks like a checkpoint, the one that should have: reading it will name the damage."""
    others = [path for path in files if not _is_companion(path)]
    marked = {
        path.parent for path in files if path.name == ".is_checkpoint" or path.name.endswith(METADATA_SUFFIX)
    }
    suspects = [path for path in others if path.parent in marked or TUNE_FOLDER.fullmatch(path.parent.name)]
    library = identify_foreign_files(path.name for path in others)
    archives = [path for path in others if path.name.endswith(_ARCHIVE_SUFFIXES)]
    if len(suspects) == 1 or (len(others) == 1 and not (marked or library or archives)):
        return (suspects or others)[0]
    if marked:
        raise Unreadable(
            "it holds a checkpoint's metadata or marker, but the checkpoint file itself is missing"
        )
    if library is not None:
        raise Unreadable(f"it holds {library}, not an RLlib checkpoint", GIVE_A_CHECKPOINT)
    if archives:
        raise Unreadable(
            "it holds no unpacked RLlib checkpoint",
            f"Give the archive itself, such as {display_path(archives[0])}",
        )
    raise Unreadable("no RLlib checkpoint was found in it" if files else "it is empty", GIVE_A_CHECKPOINT)
