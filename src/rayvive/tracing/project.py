"""The folders of the project that holds a user's file."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

MAX_FOLDERS = 20_000
# What marks the top of a project, the surest sign first.
_ROOT_MARKERS = (".git", "setup.py", "pyproject.toml", "LICENSE*", "requirements*.txt", "*.py")
_SKIPPED_FOLDERS = re.compile(r"\..*|__pycache__|site-packages|node_modules|checkpoint[_-]\d+")


def project_root(path: Path) -> Path | None:
    """Return the Git repository that holds `path`, or else the nearest folder that looks like a project."""
    too_wide = {Path.home(), *Path.home().parents}
    folders = [folder for folder in path.parents if folder not in too_wide and len(folder.parts) > 2]
    return next((folder for marker in _ROOT_MARKERS for folder in folders if any(folder.glob(marker))), None)


def source_folders(root: Path, within: Path | None = None) -> Iterator[tuple[Path, list[str]]]:
    """Yield the project's own folders with their files. A test suite counts only if it holds `within`."""
    for folder, folders, files in islice(os.walk(root), MAX_FOLDERS):
        is_installed = "pyvenv.cfg" in files or "conda-meta" in folders
        is_ray_itself = "rllib" in folders and "tune" in folders
        is_test_suite = os.path.basename(folder) == "tests" and not (within and within.is_relative_to(folder))
        if is_installed or is_ray_itself or is_test_suite:
            folders.clear()
            continue
        folders[:] = sorted(name for name in folders if not _SKIPPED_FOLDERS.fullmatch(name))
        yield Path(folder), sorted(files)
