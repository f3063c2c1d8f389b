"""Telling a converted agent from a checkpoint."""

from __future__ import annotations

import os
from pathlib import Path

from rayvive.runtime.stored.manifest import FORMAT, MANIFEST_NAME

_MARKER_BYTES = 4096


def converted_folder(path: Path) -> Path | None:
    """The converted agent that `path` is, is a file of, or holds as its only content.

    A damaged one is found too, so that its damage gets named.
    """
    try:
        if path.is_file() and (path.name == MANIFEST_NAME or path.suffix == ".onnx"):
            return path.parent if _is_converted(path.parent) else None
        while path.is_dir() and not _is_converted(path):
            entries = [name for name in os.listdir(path) if not name.startswith((".", "__MACOSX"))]
            if len(entries) != 1 or (path / entries[0]).is_symlink():
                return None
            path /= entries[0]
        return path if path.is_dir() else None
    except (OSError, ValueError):
        return None


def _is_converted(folder: Path) -> bool:
    if any(folder.glob("policy_[0-9]*.onnx")):
        return True
    if not (folder / MANIFEST_NAME).is_file():
        return False
    with (folder / MANIFEST_NAME).open("rb") as file:
        return FORMAT.encode() in file.read(_MARKER_BYTES)
