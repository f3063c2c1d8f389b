"""A project's own changes to RLlib or Tune, given as a diff or as a folder of files."""

from __future__ import annotations

import shutil
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path, PurePosixPath

import patch_ng

from rayvive.errors import RayviveError
from rayvive.outputs import PathLike, user_path
from rayvive.real_ray.projects.source import parse_python

_LIBRARIES = ("rllib", "tune")
_NO_FILE = b"/dev/null"


def check_patches(patches: Iterable[PathLike]) -> None:
    """Raise now, before any long work, if a patch is neither a diff nor a folder of Python files."""
    for patch in map(user_path, patches):
        _ = _python_files(patch) if patch.is_dir() else _read_diff(patch)


def apply_patches(patches: Iterable[PathLike], ray: Path) -> list[Path]:
    """Apply patches, in order, to the folder of the `ray` package, and return the files that they changed.

    Raises:
        RayviveError: A patch does not fit this release.
    """
    changed: list[Path] = []
    for patch in map(user_path, patches):
        changed += _copy_folder(patch, ray) if patch.is_dir() else _apply_diff(patch, ray)
    return sorted(set(changed))


def _place_in_ray(path: PurePosixPath, ray: Path) -> Path | None:
    """Return the file that is meant by a path such as `a/python/ray/rllib/x.py` or `policy/x.py`."""
    if ".." in path.parts:
        return None
    for start, part in enumerate(path.parts):
        if part in _LIBRARIES and "ray" not in path.parts[start:]:
            return ray.joinpath(*path.parts[start:])
    tails = (path.parts[start:] for start in range(len(path.parts)) if not path.is_absolute() or start)
    places = (base.joinpath(*tail) for tail in tails for base in (ray / "rllib", ray))
    return next((place for place in places if place.is_file()), None)


def _python_files(folder: Path) -> list[Path]:
    """An `__init__.py` with no code only makes the folder a package, and must not replace RLlib's."""
    files = []
    for file in sorted(folder.rglob("*.py")):
        with suppress(SyntaxError):
            if file.name == "__init__.py" and not parse_python(file.read_bytes()).body:
                continue
        files.append(file)
    if not files:
        raise RayviveError(
            f"{folder}: it holds no Python file. Name a diff, or a folder laid out like RLlib's."
        )
    return files


def _copy_folder(folder: Path, ray: Path) -> list[Path]:
    changed = []
    for file in _python_files(folder):
        inside = PurePosixPath(file.relative_to(folder))
        name = folder.resolve().name
        place = _place_in_ray(name / inside if name in _LIBRARIES else inside, ray)
        if place is None:
            raise RayviveError(
                f"{file}: this Ray has no such file. Name the folder that mirrors `rllib`, or lay it out so."
            )
        place.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(file, place)
        changed.append(place)
    return changed


def _read_diff(file: Path) -> patch_ng.PatchSet:
    if not file.is_file():
        raise RayviveError(
            f"{file}: no such file or folder. Give --patch a diff, or a folder of RLlib's files."
        )
    diff = patch_ng.fromfile(str(file))
    if not diff or not diff.items:
        raise RayviveError(f"{file}: this is no unified diff. Make one with `git diff` or `diff -u`.")
    return diff


def _apply_diff(file: Path, ray: Path) -> list[Path]:
    diff, changed = _read_diff(file), []
    for item in diff.items:
        names = [PurePosixPath(name.decode(errors="replace")) for name in (item.target, item.source)]
        place = next(filter(None, (_place_in_ray(name, ray) for name in names)), None)
        if place is None or _NO_FILE.endswith(item.target):
            raise RayviveError(
                f"{file}: it removes {names[1]}, or this Ray has no such file. Correct the diff."
            )
        item.target = bytes(place.relative_to(ray))
        item.source = item.source if _NO_FILE.endswith(item.source) else item.target
        changed.append(place)
    if not diff.apply(root=str(ray)):
        raise RayviveError(
            f"{file}: it does not apply to this release of Ray. Check --release, or correct it."
        )
    return changed
