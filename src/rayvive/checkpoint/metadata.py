"""The small files beside a checkpoint: Tune's metadata, and `rllib_checkpoint.json` from Ray 2.1."""

from __future__ import annotations

import json
import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rayvive.checkpoint import limits
from rayvive.checkpoint.files import blaming, is_file, read_bytes, read_pickle
from rayvive.checkpoint.limits import Allowance, Unreadable
from rayvive.checkpoint.pickles.tree import entries, mapping
from rayvive.checkpoint.pickles.values import ValueReader
from rayvive.outputs import is_litter

SUFFIX = ".tune_metadata"
MARKER = "rllib_checkpoint.json"


@dataclass(frozen=True)
class Metadata:
    path: Path
    keys: frozenset[str]
    ray_version: str | None
    iteration: int | None
    experiment_id: str | None
    config: dict[Any, Any] | None


def metadata_file(checkpoint: Path) -> Path | None:
    """Looked for beside the file and, where that is a link, beside what it links to."""
    for path in (checkpoint, checkpoint.resolve()):
        folder, own = (path, SUFFIX) if path.is_dir() else (path.parent, path.name + SUFFIX)
        for name in (own, SUFFIX):
            if is_file(folder / name):
                return folder / name
    return _left_behind(checkpoint.parent) if is_file(checkpoint) else None


def _left_behind(folder: Path) -> Path | None:
    """A folder's only metadata file, where the checkpoint was renamed without it."""
    with suppress(OSError):
        names = [name for name in os.listdir(folder) if name.endswith(SUFFIX) and not is_litter(name)]
        if len(names) == 1 and not os.path.lexists(folder / names[0].removesuffix(SUFFIX)):
            return folder / names[0]
    return None


def read_metadata(path: Path, allowance: Allowance, with_config: bool = True) -> Metadata:
    with blaming(path):
        fields = mapping(read_pickle(path, limits.MAX_PICKLED_CONFIG_BYTES, allowance))
        if fields is None or not ("iteration" in fields or "ray_version" in fields):
            raise Unreadable("it is some other pickle, not Tune's metadata")
        version, iteration, experiment = map(fields.get, ("ray_version", "iteration", "experiment_id"))
        config = entries(fields, "last_result").get("config") if with_config else None
        config = ValueReader(allowance).read(config)
    return Metadata(
        path,
        keys=frozenset(key for key in fields if isinstance(key, str)),
        ray_version=version if isinstance(version, str) else None,
        iteration=as_iteration(iteration),
        experiment_id=experiment if isinstance(experiment, str) else None,
        config=config if isinstance(config, dict) and config else None,
    )


def as_iteration(value: object) -> int | None:
    return value if type(value) is int and 0 <= value < 2**63 else None


def read_marker(path: Path) -> dict[str, Any]:
    """Its `state_file` is never followed: it names a place on the machine that wrote it."""
    with blaming(path):
        try:
            marker = json.loads(read_bytes(path, limits.MIB))
        except (ValueError, RecursionError) as error:
            raise Unreadable("it is not valid JSON") from error
    return marker if isinstance(marker, dict) else {}
