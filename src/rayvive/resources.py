"""Where the build recipe and `legacy/` are: inside an installed package, or at the top of a checkout."""

from __future__ import annotations

from pathlib import Path


def recipe_root() -> Path:
    """The folder that holds the Dockerfiles, `build_ray.sh` and `legacy/`."""
    package = Path(__file__).resolve().parent
    packaged = package / "_recipe"
    return packaged if packaged.is_dir() else package.parent.parent
