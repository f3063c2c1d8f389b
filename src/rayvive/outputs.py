"""Writing files and folders so that they appear whole or not at all."""

from __future__ import annotations

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from rayvive.errors import RayviveError

SCRATCH_PREFIX = ".rayvive-"


@contextmanager
def staged(target: Path) -> Iterator[Path]:
    """Yield a path at which to make a file or folder; it replaces `target` if the block succeeds.

    The caller decides beforehand whether an existing `target` may be replaced.
    """
    target = Path(os.path.realpath(target))
    try:
        # Staged in the nearest folder that exists, so that a failure leaves no empty parents.
        nearest = (target,) if _must_stay(target) else target.parents
        home = next(folder for folder in nearest if folder.exists())
        scratch = Path(tempfile.mkdtemp(prefix=SCRATCH_PREFIX, dir=home))
        new, old = scratch / "new", scratch / "old"
        try:
            yield new
            target.parent.mkdir(parents=True, exist_ok=True)
            _move_into_place(new, target, old)
        except BaseException:
            # What could not be moved back is the only copy of the earlier output.
            if not (old.is_dir() and any(old.iterdir())):
                shutil.rmtree(scratch, ignore_errors=True)
            raise
        shutil.rmtree(scratch, ignore_errors=True)
    except OSError as error:
        raise RayviveError(
            f"{target}: cannot be written ({error.strerror or error}). Choose another place."
        ) from error


def _must_stay(target: Path) -> bool:
    """A container's mounted folder or the working folder cannot be swapped; only its content can."""
    if not target.is_dir():
        return False
    return os.path.ismount(target) or target == Path.cwd() or not os.access(target.parent, os.W_OK)


def _move_into_place(new: Path, target: Path, old: Path) -> None:
    if not (new.is_dir() and target.is_dir()):
        new.replace(target)
        return
    old.mkdir()
    if new.parent.parent == target:
        moves = [(entry, old / entry.name) for entry in target.iterdir() if entry != new.parent]
        moves += [(entry, target / entry.name) for entry in sorted(new.iterdir(), reverse=True)]
    else:
        moves = [(target, old / target.name), (new, target)]
    with ExitStack() as undo:
        for source, destination in moves:
            source.rename(destination)
            undo.callback(destination.rename, source)
        undo.pop_all()


def write_whole(target: Path, content: bytes | str) -> None:
    with staged(target) as path:
        path.write_bytes(content.encode() if isinstance(content, str) else content)
