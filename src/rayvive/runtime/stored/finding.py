"""Telling a converted agent from a checkpoint, and its files from a user's own."""

from __future__ import annotations

import os
import re
from pathlib import Path

from rayvive.graph.onnx_io import PRODUCER
from rayvive.outputs import is_litter, signed
from rayvive.runtime.stored.manifest import FORMAT, MANIFEST_NAME

# An export's metadata, as protobuf spells this key. A converted agent's graph has none.
EXPORT_SIGNATURE = b"\x0a\x06origin\x12"
_GRAPH_NAME = re.compile(r"policy_[0-9]+\.onnx")
_MARKER_BYTES = 4096


def converted_folder(path: Path) -> Path | None:
    """The converted agent that `path` is, is a file of, or holds as its only content.

    A damaged one is found too, so that its damage gets named.
    """
    try:
        if path.is_file():
            return path.parent if is_member(path) else None
        while path.is_dir() and not _is_converted(path):
            entries = [name for name in os.listdir(path) if not (name.startswith(".") or is_litter(name))]
            if len(entries) != 1 or (path / entries[0]).is_symlink():
                return None
            path /= entries[0]
        return path if path.is_dir() else None
    except (OSError, ValueError):
        return None


def is_member(path: Path) -> bool:
    """Whether `convert` wrote this file. One that is damaged beyond telling is known by the others."""
    if not _has_member_s_name(path) or not path.is_file():
        return False
    return _shows_its_origin(path) or (not _is_sound_stranger(path) and _is_converted(path.parent))


def _has_member_s_name(path: Path) -> bool:
    return path.name == MANIFEST_NAME or bool(_GRAPH_NAME.fullmatch(path.name))


def _is_converted(folder: Path) -> bool:
    candidates = (folder / MANIFEST_NAME, *filter(_has_member_s_name, folder.glob("policy_*.onnx")))
    return any(path.is_file() and _shows_its_origin(path) for path in candidates)


def _shows_its_origin(path: Path) -> bool:
    if path.name == MANIFEST_NAME:
        return FORMAT.encode() in _start(path)
    return PRODUCER.encode() in _start(path)[:16] and not signed(EXPORT_SIGNATURE)(path)


def _is_sound_stranger(path: Path) -> bool:
    """Another program's JSON object or ONNX file, as far as its first bytes tell, or one of our exports."""
    start = _start(path)
    if path.name == MANIFEST_NAME:
        is_closed = start.rstrip().endswith(b"}") or len(start) == _MARKER_BYTES
        return start.lstrip().startswith(b"{") and is_closed and b"policy_ids" not in start
    return len(start) > 16 and start.startswith(b"\x08")


def _start(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(_MARKER_BYTES)
