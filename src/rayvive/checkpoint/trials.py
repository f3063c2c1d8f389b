"""Which trial a checkpoint belongs to: which of several to take, and where its config lies."""

from __future__ import annotations

import os
import re
from contextlib import suppress
from pathlib import Path

from rayvive.checkpoint import limits
from rayvive.checkpoint.files import display_path, is_file, report_errors_for
from rayvive.checkpoint.limits import ReadBudget
from rayvive.checkpoint.search import (
    CONFIG_FILES,
    MARKER,
    METADATA_SUFFIX,
    TUNE_FILE,
    TUNE_FOLDER,
    Metadata,
    find_checkpoints,
    metadata_file,
    read_metadata,
)
from rayvive.errors import MissingInformation, RayviveError

_MOST_LISTED = 20
_MOST_NEIGHBOURS = 50
_MOST_CONFIGS = 5
_MAY_BE_CONFIG = re.compile(r"(?i)(?!\.)(.*\.ya?ml|.*(config|params).*\.(json|pkl|pickle))")
_NUMBERED = re.compile(r"checkpoint[-_](\d{1,18})(?!\w)")


def choose(root: Path, notes: list[str]) -> Path:
    """The checkpoint that `root` means.

    Raises:
        MissingInformation: It may mean another, whether that is whole or not.
    """
    found, seen = find_checkpoints(root)
    chosen = _latest(root, found, notes)
    if others := _incomplete_checkpoints(chosen, found, seen):
        raise MissingInformation(
            f"{display_path(others[-1])} may be the latest checkpoint or of another run, but it is not "
            f"whole. Copy or unpack it again, or give the path of one that is: {display_path(chosen)}"
        )
    return chosen


def latest_checkpoints(root: Path) -> list[Path]:
    """The latest checkpoint of each trial under `root`, or all of a trial whose order is unknown.

    Raises:
        RayviveError: There is no checkpoint, or `root` cannot be searched.
    """
    with report_errors_for(root):
        found, _ = find_checkpoints(root)
    latest = []
    for trial, paths in sorted(_by_trial(found).items()):
        try:
            latest.append(_latest(trial, paths, []))
        except MissingInformation:
            latest += paths
    return latest


def _by_trial(checkpoints: list[Path]) -> dict[Path, list[Path]]:
    trials: dict[Path, list[Path]] = {}
    for path in checkpoints:
        trials.setdefault(_trial(path), []).append(path)
    return trials


def _incomplete_checkpoints(chosen: Path, found: list[Path], seen: list[Path]) -> list[Path]:
    """What is left of later or unrelated checkpoints: their folders, metadata or unfinished data."""
    whole = {*found, *(path.with_name(path.name + METADATA_SUFFIX) for path in found if path.name)}
    whole |= {_folder(path) for path in found}
    trial, iteration = _trial(chosen), iteration_in_name(chosen)
    if iteration is None and seen and (record := _metadata(metadata_file(chosen), ReadBudget())):
        iteration = record.iteration
        whole.add(record.path)
    remains = []
    for path in seen:
        number = _NUMBERED.match(path.name)
        if any(part.startswith("checkpoint_tmp") for part in path.parts[-2:]):
            continue  # Tune's scratch copy, which it never counted as a checkpoint
        if number and path not in whole and not chosen.is_relative_to(path):
            home = path.parent.parent if TUNE_FOLDER.fullmatch(path.parent.name) else path.parent
            is_later = iteration is None or int(number[1]) > iteration
            remains += [path] if is_later or home not in (trial, _folder(chosen)) else []
        elif path.name in (MARKER, ".is_checkpoint", METADATA_SUFFIX) and path.parent not in whole:
            is_part = TUNE_FOLDER.fullmatch(path.parent.name) or chosen.is_relative_to(path.parent)
            remains += [] if is_part else [path.parent]
    return sorted(remains, key=lambda path: int(match[1]) if (match := _NUMBERED.match(path.name)) else 0)


def _latest(root: Path, found: list[Path], notes: list[str]) -> Path:
    """The highest iteration of the only trial."""
    finished = [
        path for path in found if not _folder(path).name.startswith(("checkpoint_tmp", "checkpoint_-"))
    ]
    found = finished or found
    if len(found) == 1:
        return found[0]
    if len(trials := _by_trial(found)) > 1:
        # The folder of a trial that has others inside it would only raise this question again.
        outer = {parent for trial in trials for parent in trial.parents}
        places = [
            place for trial, paths in trials.items() for place in (paths if trial in outer else [trial])
        ]
        raise _ask(root, f"{len(trials)} trials", sorted(places))

    iterations = [iteration_in_name(path) for path in found]
    if None in iterations or iterations.count(max(n or 0 for n in iterations)) > 1:
        budget = ReadBudget()
        records = [_metadata(metadata_file(path), budget) for path in found]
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
        f"Of {len(found)} checkpoints, took that of the highest iteration, {highest}: {display_path(chosen)}"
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
            notes.append(f"{display_path(above[0])} was left out: its folder also holds another trial.")
            above = []
        own_names = {path.name for path in own}
        if files := [path for path in above if path.name not in own_names] + own:
            # Messages keep the caller's spelling of the path.
            spelled = {
                os.path.realpath(given): given for given in (_folder(checkpoint), _folder(checkpoint).parent)
            }
            return [spelled.get(str(path.parent), path.parent) / path.name for path in files]
    return []


def other_config_files(checkpoint: Path) -> tuple[list[Path], list[Path]]:
    """Files that an author may have kept the config in: those of the trial itself, and others nearby."""
    folder = _folder(checkpoint)
    above = _above(folder if folder.name not in ("", "..") else folder.resolve())
    own, others = _may_be_configs(folder), _may_be_configs(above) if above != folder else []
    return (own + others, []) if TUNE_FOLDER.fullmatch(folder.resolve().name) else (own, others)


def _may_be_configs(folder: Path) -> list[Path]:
    with suppress(OSError):
        names = [name for name in sorted(os.listdir(folder)) if _MAY_BE_CONFIG.fullmatch(name)]
        names.sort(key=lambda name: not name.startswith(("config", "params")))
        return [folder / name for name in names if name not in CONFIG_FILES][:_MOST_CONFIGS]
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
    budget = ReadBudget(limits.MAX_CONFIG_INSTRUCTIONS)
    with suppress(OSError):
        for pattern in (f"*{METADATA_SUFFIX}", f"checkpoint_*/*{METADATA_SUFFIX}"):
            for path, _ in zip(folder.glob(pattern), range(_MOST_NEIGHBOURS), strict=False):
                if (record := _metadata(path, budget)) and record.experiment_id:
                    return record.experiment_id != experiment_id
    return False


def _metadata(path: Path | None, budget: ReadBudget) -> Metadata | None:
    with suppress(RayviveError):
        return read_metadata(path, budget, with_config=False) if path else None
    return None


def _ask(root: Path, what: str, places: list[Path]) -> MissingInformation:
    lines = [f"  {display_path(place)}" for place in places[:_MOST_LISTED]]
    lines += [f"  and {len(places) - _MOST_LISTED} more"] * (len(places) > _MOST_LISTED)
    return MissingInformation(
        "\n".join([f"{display_path(root)}: it holds {what}. Give the path of one:", *lines])
    )
