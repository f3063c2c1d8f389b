"""Reading one file within its limit, and turning what is wrong with it into an error that names it."""

from __future__ import annotations

import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from rayvive.checkpoint import damage
from rayvive.checkpoint.limits import MIB, Allowance, OverLimit, Unreadable
from rayvive.checkpoint.pickles.machine import parse
from rayvive.errors import RayviveError
from rayvive.outputs import is_litter as is_litter

# The temporary folder of each archive that is open, and the archive.
open_archives: dict[Path, Path] = {}


def shown(path: Path) -> Path:
    """`path` as the user knows it: inside its archive, not inside our temporary folder."""
    for folder, archive in list(open_archives.items()):
        if path.is_relative_to(folder):
            return shown(archive) / path.relative_to(folder)
    return path


def on_disk(path: Path) -> Path:
    """The reverse of `shown`, for as long as the archive is open."""
    for folder, archive in reversed(list(open_archives.items())):
        if path.is_relative_to(shown(archive)):
            return folder / path.relative_to(shown(archive))
    return path


@contextmanager
def blaming(path: Path) -> Iterator[None]:
    """Whatever goes wrong in the block is a fault of this file."""
    try:
        yield
    except Unreadable as error:
        raise RayviveError(f"{shown(path)}: {error}. {error.advice}") from None
    except OSError as error:
        raise RayviveError(
            f"{shown(path)}: cannot be read ({error.strerror or error}). Check the path and its permissions."
        ) from None
    except MemoryError:
        raise RayviveError(
            f"{shown(path)}: there is not enough memory to read it. Give this process more."
        ) from None


def read_head(path: Path) -> bytes:
    # Opening a pipe or a device could wait for ever.
    if not stat.S_ISREG(path.stat().st_mode):
        raise Unreadable("it is not a regular file", "Give the path of a file.")
    with path.open("rb", buffering=0) as file:
        return file.read(damage.HEAD_BYTES)


def read_bytes(path: Path, limit: int) -> bytes:
    damage.refuse_stand_in(read_head(path))
    with path.open("rb") as file:
        size = os.fstat(file.fileno()).st_size
        if size > limit:
            raise OverLimit(f"it is larger than {limit / MIB:g} MiB")
        return file.read(size)


def read_pickle(path: Path, limit: int, allowance: Allowance, last_key: str | None = None) -> Any:
    damage.refuse_all_but_pickle(read_head(path))
    data = read_bytes(path, limit)
    allowance.admit_file(len(data))
    with damage.checking_line_ends(data):
        return parse(data, allowance, last_key)


def is_file(path: Path) -> bool:
    """Unlike `Path.is_file`, false also for a name that is too long or a folder that is closed to us."""
    return os.path.isfile(path)
