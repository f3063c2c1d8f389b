"""The manifest's envelope: its name, format version and checksum."""

from __future__ import annotations

import hashlib
import json
from pathlib import Path
from typing import Any

from rayvive._version import __version__
from rayvive.errors import RayviveError

MANIFEST_NAME = "manifest.json"
FORMAT = "rayvive-agent"
FORMAT_VERSION = 2
MAX_MANIFEST_BYTES = 64 * 2**20
MAX_MANIFEST_VALUES = 4_000_000
MAX_MANIFEST_CONTAINERS = 500_000
_LFS_POINTER = b"version https://git-lfs"


def sha256(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def _checksum(manifest: dict[str, Any]) -> str:
    """Of the content, so that line ends and indentation may change on the way."""
    content = {key: value for key, value in manifest.items() if key != "checksum"}
    return sha256(json.dumps(content, separators=(",", ":")).encode())


def manifest_text(
    policies: dict[str, Any], skipped: dict[str, Any], order: list[str], config: dict[str, Any]
) -> str:
    manifest = {
        "format": FORMAT,
        "format_version": FORMAT_VERSION,
        "written_by": f"rayvive {__version__}",
        "policy_ids": order,
        "config": config,
        "policies": policies,
        "skipped": skipped,
    }
    return json.dumps({**manifest, "checksum": _checksum(manifest)}, indent=1, allow_nan=False) + "\n"


def damaged(path: Path, cause: str) -> RayviveError:
    return RayviveError(f"{path}: {cause}. Copy the converted agent again, or convert the checkpoint again.")


def read_member(folder: Path, name: str, limit: int, is_exact: bool = False) -> bytes:
    """A file of the agent's own folder; no name or link leads out of it. Its size is checked first."""
    path = folder / name
    try:
        if Path(name).name != name or path.resolve().parent != folder.resolve():
            raise damaged(path, "it lies outside the agent's folder")
        if not path.is_file():
            raise damaged(path, "the file is missing")
        size = path.stat().st_size
        with path.open("rb") as file:
            if file.read(len(_LFS_POINTER)) == _LFS_POINTER:
                raise RayviveError(f"{path}: this is a Git LFS pointer, not the file. Run `git lfs pull`.")
        if size > limit:
            raise damaged(path, f"it has {size:,} bytes, where at most {limit:,} belong")
        if is_exact and size < limit:
            raise damaged(path, f"it is cut short, at {size:,} of {limit:,} bytes")
        return path.read_bytes()
    except (OSError, ValueError, RuntimeError) as error:
        raise damaged(path, f"it cannot be read ({error})") from error


def read_manifest(folder: Path) -> dict[str, Any]:
    path = folder / MANIFEST_NAME
    data = read_member(folder, MANIFEST_NAME, MAX_MANIFEST_BYTES)
    # Counted before parsing: two bytes of JSON can take a hundred in memory.
    if data.count(b",") > MAX_MANIFEST_VALUES or sum(map(data.count, b"[{:")) > MAX_MANIFEST_CONTAINERS:
        limits = f"{MAX_MANIFEST_VALUES:,} values or {MAX_MANIFEST_CONTAINERS:,} lists, objects and keys"
        raise damaged(path, f"it is over the limit of {limits}")
    try:
        manifest = json.loads(data)
        if not isinstance(manifest, dict) or manifest.get("format") != FORMAT:
            raise damaged(path, "it is not the manifest of a converted agent")
        checksum = _checksum(manifest)
    except (ValueError, RecursionError) as error:
        raise damaged(path, f"it is cut short or is not JSON ({error})") from error
    version = manifest.get("format_version")
    if type(version) is not int or version < 1:
        raise damaged(path, "it has no valid format_version")
    if version > FORMAT_VERSION:
        raise RayviveError(
            f"{path}: its format version {version} is newer than the {FORMAT_VERSION} that rayvive "
            f"{__version__} reads. Upgrade rayvive."
        )
    if manifest.get("checksum") != checksum:
        raise damaged(path, "it was altered after it was written, for its checksum differs")
    return manifest
