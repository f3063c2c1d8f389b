"""Pure-Python wheels that rayvive writes itself, with no build backend."""

from __future__ import annotations

import json
import tarfile
from collections.abc import Mapping
from pathlib import Path

from rayvive.outputs import anything, staged
from rayvive.real_ray.projects import known
from rayvive.real_ray.projects.index import Candidate, Index
from rayvive.real_ray.projects.project import LocalPackage
from rayvive.real_ray.stacks import stacks_home
from rayvive.real_ray.stacks.portable import File, write_wheel_archive


def write_wheel(
    folder: Path, name: str, version: str, files: Mapping[str, bytes], info: Mapping[str, str]
) -> Path:
    """Write a pure-Python wheel whose bytes depend only on its content. `info` goes into `.dist-info`."""
    stem = f"{name.replace('-', '_')}-{version}"
    info = {
        "METADATA": _metadata(name, version),
        "WHEEL": "Wheel-Version: 1.0\nGenerator: rayvive\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        **info,
    }
    members = {**files, **{f"{stem}.dist-info/{file}": text.encode() for file, text in info.items()}}
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / f"{stem}-py3-none-any.whl"
    write_wheel_archive(path, f"{stem}.dist-info", {name: File(content) for name, content in members.items()})
    return path


def write_editable_wheel(folder: Path, package: LocalPackage, location: Path) -> Path:
    """Write the wheel that puts a project on `sys.path`, for when its folder is at `location`.

    `pip install -e` would run its `setup.py`, bring back its old pins, and write into its folder.
    """
    paths = "".join(f"{location / path.relative_to(package.folder)}\n" for path in package.paths)
    info = {"direct_url.json": json.dumps({"url": location.as_uri(), "dir_info": {"editable": True}})}
    if package.scripts:
        info["entry_points.txt"] = "\n".join(["[console_scripts]", *map(str.strip, package.scripts), ""])
    return write_wheel(folder, package.name, package.version, {f"{package.name}.pth": paths.encode()}, info)


def repackaged_wheel(name: str, candidate: Candidate, index: Index) -> Path:
    """Return the cached wheel of a release that `packages.toml` lists under `repackaged`."""
    version = str(candidate.version)
    path = stacks_home() / "repackaged" / f"{name}-{version}-py3-none-any.whl"
    if not path.exists():
        files = {}
        with tarfile.open(fileobj=index.download_source(candidate)) as archive:
            for member in sorted(archive, key=lambda member: member.name):
                inside = member.name.partition("/")[2]
                if inside.startswith(f"{name}/") and (file := archive.extractfile(member)):
                    files[inside] = file.read()
        requires = "".join(f"Requires-Dist: {line}\n" for line in known.REPACKAGED[name][version])
        info = {"METADATA": _metadata(name, version) + requires}
        with staged(path, anything) as new:
            write_wheel(new.parent, name, version, files, info).rename(new)
    return path


def _metadata(name: str, version: str) -> str:
    return f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"
