"""The one way to write a file or folder: whole or not at all, and over nothing but our own earlier output."""

from __future__ import annotations

import os
import shutil
import stat
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from rayvive.errors import RayviveError

PathLike = str | os.PathLike[str]
# Whether an existing file, or an entry of an existing folder, is an earlier output of the same kind.
Replaces = Callable[[Path], bool]

SCRATCH_PREFIX = ".rayvive-"
_LITTER = (".DS_Store", "._", "Thumbs.db", "desktop.ini", "Desktop.ini", ".directory", "Icon\r", "__MACOSX")
_SIGNATURE_REACH = 2**16


def nothing(path: Path) -> bool:
    """Let an output replace no existing file."""
    return False


def anything(path: Path) -> bool:
    """Let an output replace any existing file."""
    return True


def signed(signature: bytes) -> Replaces:
    """Let an output replace the files that have `signature` near their start or their end."""

    def has_signature(path: Path) -> bool:
        with path.open("rb") as file:
            start = file.read(_SIGNATURE_REACH)
            file.seek(max(0, path.stat().st_size - _SIGNATURE_REACH))
            return signature in start or signature in file.read()

    return has_signature


def is_litter(name: str) -> bool:
    """Return whether a desktop, or a rayvive that was killed, left this file in a folder."""
    return name.startswith((*_LITTER, SCRATCH_PREFIX))


def user_path(path: PathLike) -> Path:
    """Expand `~`, which a shell leaves in `--output=~/x`, and refuse the empty name of an unset variable."""
    if not isinstance(path, str | os.PathLike) or not os.fspath(path) or "\0" in os.fspath(path):
        raise RayviveError(f"{path!r} is not a path. Name a file or a folder.")
    return Path(os.path.expanduser(path))


def check_writable(
    target: PathLike, replaces: Replaces = nothing, inputs: Iterable[PathLike] = (), is_folder: bool = False
) -> None:
    """Raise now what `staged` would raise later, for a command that has long work to do first."""
    with _scratch_for(user_path(target), replaces, inputs, is_folder):
        pass


@contextmanager
def staged(
    target: PathLike, replaces: Replaces = nothing, inputs: Iterable[PathLike] = (), is_folder: bool = False
) -> Iterator[Path]:
    """Yield a path at which to make a file, or with `is_folder` a folder. It becomes `target` on success.

    Only an empty file, or what `replaces` recognises, is replaced, and never one of `inputs`. What is
    replaced hands on its permissions. A folder that exists stays, and only its entries change.
    """
    target = user_path(target)
    with _scratch_for(target, replaces, inputs, is_folder) as (place, scratch):
        yield (new := scratch / "new")
        if is_folder and place.is_dir():
            _exchange_entries(new, place, scratch / "old", replaces)
            return
        _check_replaceable(target, replaces, is_folder)  # something may have been saved there meanwhile
        place.parent.mkdir(parents=True, exist_ok=True)
        _inherit_permissions(new, place)
        new.replace(place)


def write_whole(
    target: PathLike, content: bytes | str, replaces: Replaces = nothing, inputs: Iterable[PathLike] = ()
) -> None:
    """Write one file by the rules of `staged`."""
    with staged(target, replaces, inputs) as path:
        path.write_bytes(content.encode() if isinstance(content, str) else content)


@contextmanager
def _scratch_for(
    target: Path, replaces: Replaces, inputs: Iterable[PathLike], is_folder: bool
) -> Iterator[tuple[Path, Path]]:
    """Where `target` really is, and a private folder on the same file system."""
    try:
        _check_holds_no_input(target, inputs)
        _check_replaceable(target, replaces, is_folder)
        place = Path(os.path.realpath(target))
        # The nearest folder that exists, so that a failure leaves no empty parents.
        home = next(folder for folder in (place, *place.parents) if folder.is_dir())
        scratch = home / f"{SCRATCH_PREFIX}{os.urandom(6).hex()}"
        try:
            scratch.mkdir(0o700)
            yield place, scratch
            shutil.rmtree(scratch, ignore_errors=True)
        except BaseException:
            shutil.rmtree(scratch / "new", ignore_errors=True)
            # What could not be moved back is the only copy of the earlier output.
            if not any(scratch.glob("old/*")):
                shutil.rmtree(scratch, ignore_errors=True)
            raise
    except OSError as error:
        raise RayviveError(
            f"{target}: cannot be written ({error.strerror or error}). Choose another place."
        ) from error


def _check_holds_no_input(target: Path, inputs: Iterable[PathLike]) -> None:
    """Compared by identity, so that links, `..` and a file system that ignores case change nothing."""
    for given in inputs if target.exists() else ():
        real = Path(os.path.realpath(os.path.expanduser(given)))
        if real.exists() and any(target.samefile(path) for path in (real, *real.parents)):
            raise RayviveError(
                f"{target}: writing there would destroy the input {given}. Choose another place."
            )


def _check_replaceable(target: Path, replaces: Replaces, is_folder: bool) -> None:
    try:
        status = target.stat()
    except FileNotFoundError:
        return
    if stat.S_ISDIR(status.st_mode):
        if not is_folder:
            raise RayviveError(f"{target}: this is a folder, and the output is a file. Choose another name.")
        for entry in sorted(target.iterdir()):
            if not (is_litter(entry.name) or replaces(entry)):
                raise RayviveError(
                    f"{target}: it holds {entry.name!r}, which is no earlier output of this kind. "
                    "Choose a new or empty folder."
                )
    elif is_folder:
        raise RayviveError(f"{target}: this is a file, and the output is a folder. Choose another name.")
    elif not stat.S_ISREG(status.st_mode):
        raise RayviveError(f"{target}: this is a device or a pipe. Choose the name of a file.")
    elif status.st_size and not replaces(target):
        raise RayviveError(
            f"{target}: it exists, and is no earlier output of this kind. Choose another name, or remove it."
        )


def _exchange_entries(new: Path, folder: Path, old: Path, replaces: Replaces) -> None:
    """What else has appeared in `folder` since it was checked stays there."""
    earlier = [entry for entry in folder.iterdir() if not is_litter(entry.name) and replaces(entry)]
    moves = [(entry, old / entry.name) for entry in earlier]
    for entry in sorted(new.iterdir(), reverse=True):
        place = folder / entry.name
        if os.path.lexists(place) and place not in earlier:
            raise RayviveError(f"{place}: something else was saved there meanwhile. Choose another folder.")
        _inherit_permissions(entry, place)
        moves.append((entry, place))
    old.mkdir()
    with ExitStack() as undo:
        for source, destination in moves:
            undo.callback(_move_back, destination, source)
            source.rename(destination)
        undo.pop_all()
    try:
        shutil.rmtree(old, ignore_errors=True)
    finally:  # again, since a signal may have cut the first short
        shutil.rmtree(old, ignore_errors=True)


def _move_back(moved: Path, origin: Path) -> None:
    if not os.path.lexists(origin):
        moved.rename(origin)


def _inherit_permissions(new: Path, earlier: Path) -> None:
    if earlier.exists():
        status = earlier.stat()
        with suppress(PermissionError, AttributeError):  # only root gives a file away, and not on Windows
            os.chown(new, status.st_uid, status.st_gid)
        shutil.copymode(earlier, new)
