"""One wheel, read whole: its name, its members and what it says of itself."""

from __future__ import annotations

import email
import hashlib
import io
import json
import lzma
import stat
import zipfile
import zlib
from collections.abc import Iterable
from dataclasses import dataclass
from email.message import Message
from pathlib import Path
from typing import Any

from packaging.tags import Tag
from packaging.utils import InvalidWheelFilename, parse_wheel_filename
from packaging.version import Version

from rayvive.errors import RayviveError
from rayvive.real_ray.stacks.portable import BUILD_RECORD

MOST_UNPACKED_BYTES = 2 << 30  # Ray's unpacks to 72 MB

_ZIP_ERRORS = (zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, RuntimeError, ValueError, OSError)


@dataclass(frozen=True)
class Member:
    """A file inside a wheel."""

    content: bytes
    executable: bool


@dataclass(frozen=True)
class Wheel:
    """A wheel's name, hash and contents."""

    path: Path
    size: int
    sha256: str
    name: str
    version: Version
    tags: frozenset[Tag]
    members: dict[str, Member]

    @property
    def stem(self) -> str:
        """The name and version, as its .dist-info and .data folders spell them."""
        return "-".join(self.path.name.split("-")[:2])

    def info_files(self, prefix: str) -> dict[str, bytes]:
        """The files of .dist-info whose path there starts with `prefix`, by the rest of that path."""
        start = f"{self.stem}.dist-info/{prefix}"
        return {
            path.removeprefix(start): member.content
            for path, member in self.members.items()
            if path.startswith(start)
        }

    def info_file(self, name: str) -> bytes | None:
        return self.info_files(name).get("")

    def headers(self, name: str) -> Message:
        return email.message_from_string((self.info_file(name) or b"").decode(errors="replace"))

    def installed_files(self) -> dict[str, Member]:
        """Members by their path under site-packages. Upstream keeps them in .data/purelib."""
        purelib, platlib = f"{self.stem}.data/purelib/", f"{self.stem}.data/platlib/"
        return {path.removeprefix(purelib).removeprefix(platlib): one for path, one in self.members.items()}

    def build_record(self) -> dict[str, Any] | None:
        """Return what rayvive noted of the build, if it made this wheel."""
        content = self.info_file(BUILD_RECORD)
        if content is None:
            return None
        try:
            record = dict(json.loads(content))
        except (TypeError, ValueError) as error:
            raise RayviveError(f"{self.path}: {BUILD_RECORD} is damaged. Build the wheel again.") from error
        if record.get("format_version") != 1:
            raise RayviveError(f"{self.path}: it was built by another version of rayvive. Use that one.")
        return record

    @property
    def is_portable(self) -> bool:
        return "portable" in (self.build_record() or {})


def read_wheel(path: Path) -> Wheel:
    """Read a wheel whole, or raise `RayviveError` if it is damaged or too large."""
    try:
        content = path.read_bytes()
        name, version, _, tags = parse_wheel_filename(path.name)
    except OSError as error:
        raise RayviveError(f"{path}: cannot be read ({error.strerror}). Name a .whl file.") from error
    except (InvalidWheelFilename, ValueError) as error:
        raise RayviveError(
            f"{path}: this is not a wheel's file name. Keep the name that it was built with,"
            " such as ray-0.8.5-cp37-cp37m-linux_aarch64.whl."
        ) from error
    try:
        members = _read_members(content)
    except _ZIP_ERRORS as error:
        raise RayviveError(f"{path}: the wheel is damaged ({error}). Download or build it again.") from error
    return Wheel(path, len(content), hashlib.sha256(content).hexdigest(), name, version, tags, members)


def _read_members(content: bytes) -> dict[str, Member]:
    members: dict[str, Member] = {}
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        entries = [entry for entry in archive.infolist() if not entry.filename.endswith("/")]
        if sum(entry.file_size for entry in entries) > MOST_UNPACKED_BYTES:
            raise ValueError(f"it unpacks to more than {MOST_UNPACKED_BYTES >> 30} GB")
        for entry in entries:
            path = entry.filename
            if path in members:
                raise ValueError(f"it holds {path} twice")
            if "\\" in path or {"", ".."} & set(path.split("/")):
                raise ValueError(f"the path {path} leads out of it")
            mode = entry.external_attr >> 16
            # pip's own test: it ignores the bits unless the entry is marked as a regular file.
            members[path] = Member(archive.read(entry), stat.S_ISREG(mode) and bool(mode & 0o111))
    return members


def find_wheels(paths: Iterable[Path]) -> list[Path]:
    """The given files, and the wheels directly inside the given folders."""
    found: list[Path] = []
    for path in paths:
        inside = sorted(path.glob("*.whl")) if path.is_dir() else [path]
        if not inside:
            raise RayviveError(f"{path}: it holds no wheel. Make one with: rayvive build")
        found += inside
    return list(dict.fromkeys(found))
