"""Writing files and folders so that they appear whole or not at all."""

from __future__ import annotations

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from rayvive.errors import RayviveError


@contextmanager
def staged(target: Path) -> Iterator[Path]:
    """Yield a path at which to make a file or folder; it replaces `target` if the block succeeds.

    The caller decides beforehand whether an existing `target` may be replaced.
    """
    target = Path(os.path.realpath(target))
    try:
        # Staged in the nearest folder that exists, so that a failure leaves no empty parents.
        home = next(parent for parent in target.parents if parent.exists())
        scratch = Path(tempfile.mkdtemp(prefix=".rayvive-", dir=home))
        try:
            yield scratch / "new"
            target.parent.mkdir(parents=True, exist_ok=True)
            _swap(scratch / "new", target, scratch / "old")
        finally:
            if target.exists() or not (scratch / "old").exists():
                shutil.rmtree(scratch, ignore_errors=True)
    except OSError as error:
        raise RayviveError(
            f"{target}: cannot be written ({error.strerror or error}). Choose another place."
        ) from error


def _swap(new: Path, target: Path, aside: Path) -> None:
    if not (new.is_dir() and target.is_dir()):
        new.replace(target)
        return
    target.rename(aside)
    try:
        new.rename(target)
    except BaseException:
        aside.rename(target)
        raise


def write_whole(target: Path, content: bytes | str) -> None:
    with staged(target) as path:
        path.write_bytes(content.encode() if isinstance(content, str) else content)
