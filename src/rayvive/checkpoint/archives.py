"""Opening a path that may be an archive. The slow imports wait in `unpacking` until it is one."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from rayvive.checkpoint.files import blaming, open_archives, shown
from rayvive.errors import RayviveError
from rayvive.outputs import is_litter, user_path

__all__ = ["is_litter", "opened", "shown"]

_ZIP_STARTS = (b"PK\x03\x04", b"PK\x05\x06")
_COMPRESSED_STARTS = (b"\x1f\x8b", b"BZh", b"\xfd7zXZ\0")


def _is_archive(head: bytes) -> bool:
    return head.startswith(_ZIP_STARTS + _COMPRESSED_STARTS) or head[257:263] in (b"ustar\0", b"ustar ")


@contextmanager
def opened(path: str | os.PathLike[str]) -> Iterator[Path]:
    """The path itself or, where it is or leads into a zip or tar archive, a temporary copy of the content."""
    given = user_path(path)
    path = next((place for place in (given, *given.parents) if os.path.lexists(place)), given)
    head, inside = _head(path), given.relative_to(path)
    if not _is_archive(head) or ".." in inside.parts:
        yield given
        return

    import tempfile

    from rayvive.checkpoint.unpacking import unpack

    with blaming(path):
        scratch = tempfile.TemporaryDirectory(prefix="rayvive-", ignore_cleanup_errors=True)
    with scratch:
        # The search for a config climbs two folders, and must stay within ours.
        folder = Path(scratch.name).resolve() / "archive" / "content"
        with blaming(path):
            folder.mkdir(parents=True)
            unpack(path, head, folder)
        open_archives[folder] = path
        try:
            yield folder / inside if inside.parts else _without_wrappers(folder)
        except RayviveError as error:
            error.args = (str(error).replace(str(folder), str(RayviveError(str(path)))),)
            raise
        finally:
            del open_archives[folder]


def _head(path: Path) -> bytes:
    try:
        if path.is_file():
            with path.open("rb") as file:
                return file.read(512)
    except (OSError, ValueError):
        pass  # whoever reads the path next says why it cannot be read
    return b""


def _without_wrappers(folder: Path) -> Path:
    while len(content := list(folder.iterdir())) == 1 and content[0].is_dir():
        folder = content[0]
    return folder
