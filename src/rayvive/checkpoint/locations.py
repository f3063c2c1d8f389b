"""Makes a checkpoint available on the local disk, whether it is in a folder, an archive or a bucket."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from rayvive.checkpoint.files import (
    download,
    is_archive,
    read_head,
    report_errors_for,
    shown_location,
    temporary_copy,
)
from rayvive.checkpoint.limits import MAX_ARCHIVE_BYTES
from rayvive.errors import RayviveError
from rayvive.outputs import PathLike, user_path

_URI = re.compile(r"[A-Za-z][A-Za-z0-9+.-]+://")


def is_uri(path: object) -> bool:
    """Whether `path` is text such as `s3://bucket/key`."""
    return isinstance(path, str) and _URI.match(path) is not None


@contextmanager
def local_copy(path: PathLike, filesystem: Any = None) -> Iterator[Path]:
    """Yield a local path for `path`: itself, or a temporary copy if it is remote or in an archive.

    Args:
        path: A path or a URI. It may lead into a zip or tar archive.
        filesystem: The pyarrow or fsspec filesystem that `path` is in.
    """
    with ExitStack() as copies:
        if filesystem is None and is_uri(path) and str(path).lower().startswith("file:"):
            path = _file_uri_path(str(path))
        elif filesystem is not None or is_uri(path):
            from rayvive.checkpoint.remote import mirror

            path = copies.enter_context(mirror(os.fspath(path), filesystem))
        given = user_path(path)
        existing = next((place for place in (given, *given.parents) if os.path.lexists(place)), given)
        head, inside = _head(existing), given.relative_to(existing)
        if not is_archive(head) or ".." in inside.parts:
            yield given
            return

        from rayvive.checkpoint.unpacking import unpack

        folder = copies.enter_context(temporary_copy(existing))
        with report_errors_for(existing):
            download(existing, MAX_ARCHIVE_BYTES)
            unpack(existing, head, folder)
        yield folder / inside if inside.parts else _without_wrappers(folder)


def _file_uri_path(uri: str) -> str:
    from urllib.request import url2pathname

    host, slash, path = uri.partition("://")[2].partition("/")
    if host not in ("", "localhost"):
        raise RayviveError(
            f"{shown_location(uri)}: a file URI takes an absolute path, as in file:///home/me/trial."
        )
    return url2pathname(slash + path)


def _head(path: Path) -> bytes:
    """Empty for a file that cannot be opened: whoever reads it next says why."""
    with report_errors_for(path), suppress(OSError, ValueError):
        if path.is_file():
            return read_head(path)
    return b""


def _without_wrappers(folder: Path) -> Path:
    while len(content := list(folder.iterdir())) == 1 and content[0].is_dir():
        folder = content[0]
    return folder
