"""Which trial a checkpoint belongs to: which of several to take, and where its config lies."""

from __future__ import annotations

import os
from contextlib import suppress
from pathlib import Path

from rayvive.checkpoint import limits
from rayvive.checkpoint.files import is_file, shown
from rayvive.checkpoint.finding import CONFIG_FILES, TUNE_FILE, TUNE_FOLDER
from rayvive.checkpoint.limits import Allowance
from rayvive.checkpoint.metadata import SUFFIX, Metadata, metadata_file, read_metadata
from rayvive.errors import MissingInformation, RayviveError

_MOST_LISTED = 20
_MOST_NEIGHBOURS = 50


def choose(root: Path, found: list[Path], notes: list[str]) -> Path:
    """The highest iteration of the only trial."""
    finished = [
        path for path in found if not _folder(path).name.startswith(("checkpoint_tmp", "checkpoint_-"))
    ]
    found = finished or found
    if len(found) == 1:
        return found[0]
    trials: dict[Path, list[Path]] = {}
    for path in found:
        trials.setdefault(_trial(path), []).append(path)
    if len(trials) > 1:
        places = [paths[0] if len(paths) == 1 and trial == root else trial for trial, paths in trials.items()]
        raise _ask(root, f"{len(trials)} trials", sorted(places))

    iterations = [iteration_in_name(path) for path in found]
    if None in iterations or iterations.count(max(n or 0 for n in iterations)) > 1:
        allowance = Allowance()
        records = [_metadata(metadata_file(path), allowance) for path in found]
        if len({record.experiment_id for record in records if record and record.experiment_id}) > 1:
            raise _ask(root, "checkpoints of several trials", found)
        iterations = [
            record.iteration if record else n for record, n in zip(records, iterations, strict=True)
        ]
    highest = max(n or 0 for n in iterations)
    if None in iterations or iterations.count(highest) > 1:
        raise _ask(root, f"{len(found)} checkpoints, and nothing says which is the latest", found)
    chosen = found[iterations.index(highest)]
    notes.append(
        f"Of {len(found)} checkpoints, took the one with the highest iteration, {highest}: {shown(chosen)}"
    )
    return chosen


def iteration_in_name(checkpoint: Path) -> int | None:
    match = TUNE_FILE.fullmatch(checkpoint.name) or TUNE_FOLDER.fullmatch(_folder(checkpoint).name)
    return int(match[1]) if match else None


def config_files(checkpoint: Path, experiment_id: str | None, notes: list[str]) -> list[Path]:
    """The trial's config files, the least authoritative first.

    They lie beside the checkpoint or a folder above it. A link is followed first, and then taken as it is.
    """
    places = (
        _folder(checkpoint.resolve()),
        _folder(checkpoint).resolve(),
        Path(os.path.abspath(_folder(checkpoint))),
    )
    for folder in dict.fromkeys(places):
        own, above = _configs_in(folder), _configs_in(_above(folder))
        if any(path.stem == "params" for path in own) or (own and _is_tune_trial(folder)):
            above = []
        if (
            above
            and not TUNE_FOLDER.fullmatch(folder.name)
            and _has_other_trials(folder.parent, experiment_id)
        ):
            notes.append(
                f"{shown(above[0])} was left out: that folder also holds another trial's checkpoints."
            )
            above = []
        own_names = {path.name for path in own}
        if files := [path for path in above if path.name not in own_names] + own:
            # Messages keep the caller's spelling of the path.
            spelled = {
                os.path.realpath(given): given for given in (_folder(checkpoint), _folder(checkpoint).parent)
            }
            return [spelled.get(str(path.parent), path.parent) / path.name for path in files]
    return []


def _folder(checkpoint: Path) -> Path:
    return checkpoint if os.path.isdir(checkpoint) else checkpoint.parent


def _configs_in(folder: Path) -> list[Path]:
    return [folder / name for name in CONFIG_FILES if os.path.lexists(folder / name)]


def _is_tune_trial(folder: Path) -> bool:
    return is_file(folder / "result.json") or is_file(folder / "progress.csv")


def _above(folder: Path) -> Path:
    """The folder above, or the one above that where `save` was given a subfolder of the trial."""
    parent = folder.parent
    in_subfolder = TUNE_FOLDER.fullmatch(folder.name) and parent.name.lower() in (
        "checkpoints",
        "ckpts",
        "ckpt",
    )
    return parent.parent if in_subfolder and not _configs_in(parent) else parent


def _trial(checkpoint: Path) -> Path:
    folder = _folder(checkpoint)
    if TUNE_FOLDER.fullmatch(folder.name):
        return folder.parent
    is_own_trial = any(path.stem == "params" for path in _configs_in(folder))
    return folder.parent if not is_own_trial and _configs_in(folder.parent) else folder


def _has_other_trials(folder: Path, experiment_id: str | None) -> bool:
    if experiment_id is None:
        return False
    allowance = Allowance(limits.MAX_CONFIG_INSTRUCTIONS)
    with suppress(OSError):
        for pattern in (f"*{SUFFIX}", f"checkpoint_*/*{SUFFIX}"):
            for path, _ in zip(folder.glob(pattern), range(_MOST_NEIGHBOURS), strict=False):
                if (record := _metadata(path, allowance)) and record.experiment_id:
                    return record.experiment_id != experiment_id
    return False


def _metadata(path: Path | None, allowance: Allowance) -> Metadata | None:
    with suppress(RayviveError):
        return read_metadata(path, allowance, with_config=False) if path else None
    return None


def _ask(root: Path, what: str, places: list[Path]) -> MissingInformation:
    lines = [f"  {shown(place)}" for place in places[:_MOST_LISTED]]
    lines += [f"  and {len(places) - _MOST_LISTED} more"] * (len(places) > _MOST_LISTED)
    return MissingInformation("\n".join([f"{shown(root)}: it holds {what}. Give the path of one:", *lines]))
