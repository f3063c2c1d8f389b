"""Keeps a training script that runs as a hint from destroying earlier results.

Many such scripts begin by clearing their output folder, which is where the checkpoint lies. This guards
against that habit. It is no sandbox: the script is the user's own code.
"""

from __future__ import annotations

import glob
import os
import shutil
from collections.abc import Iterable, Iterator
from pathlib import Path
from sys import addaudithook
from typing import Any

from rayvive.errors import RayviveError

_WRITES = os.O_WRONLY | os.O_RDWR
# Audit events, and the positions of the paths that they destroy.
_DESTROYS = {"os.remove": (0,), "os.rename": (0, 1), "os.truncate": (0,)}
_COMMANDS = {"os.system": 0, "subprocess.Popen": 1}


def protect(files: Iterable[Path]) -> None:
    """From now on, `shutil.rmtree` skips folders that exist already, and changing `files` raises."""
    kept = {os.path.realpath(path) for path in files}
    kept_or_above = kept | {str(folder) for path in kept for folder in Path(path).parents}
    made: set[str] = set()
    remove_tree = shutil.rmtree

    def remove_own_tree(path: Any, *args: Any, **kwargs: Any) -> None:
        if os.path.realpath(path) in made:
            remove_tree(path, *args, **kwargs)

    def audit(event: str, args: tuple[Any, ...]) -> None:
        if event == "os.mkdir" and not os.path.lexists(args[0]):
            made.add(os.path.realpath(args[0]))
        for path in _destroyed_by(event, args):
            if (
                isinstance(path, str | bytes | os.PathLike)
                and os.path.realpath(os.fsdecode(path)) in kept_or_above
            ):
                raise RayviveError(
                    f"it would change {os.fsdecode(path)}, which holds the checkpoint. Load a copy of the "
                    "checkpoint, or give the script another output folder."
                )

    shutil.rmtree = remove_own_tree  # type: ignore[assignment]
    addaudithook(audit)


def _destroyed_by(event: str, args: tuple[Any, ...]) -> Iterator[Any]:
    if event == "open" and args[2] & _WRITES and not (args[2] & os.O_EXCL or os.path.isdir(args[0])):
        yield args[0]
    elif event in _DESTROYS:
        yield from (args[position] for position in _DESTROYS[event])
    elif event in _COMMANDS:
        command = args[_COMMANDS[event]]
        parts = [command] if isinstance(command, str | bytes | os.PathLike) else command
        words = [word.strip("'\";") for part in parts for word in os.fsdecode(part).split()]
        if {"rm", "mv"} & set(map(os.path.basename, words)):
            yield from (path for word in words for path in glob.glob(os.path.expanduser(word)))
