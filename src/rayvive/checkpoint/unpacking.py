"""Unpacks zip and tar archives: regular files only, inside one folder, within the limits."""

from __future__ import annotations

import bz2
import gzip
import lzma
import os
import shutil
import struct
import tarfile
import zipfile
import zlib
from pathlib import Path
from typing import IO, Any, Self, cast

from rayvive.checkpoint import limits
from rayvive.checkpoint.files import HEAD_BYTES, is_pickle
from rayvive.checkpoint.limits import MIB, OverLimit, Unreadable
from rayvive.outputs import is_litter

_UNPACK_IT = "Unpack it yourself, and give the folder."
_DECOMPRESSORS: dict[bytes, Any] = {b"\x1f\x8b": gzip.open, b"BZ": bz2.open, b"\xfd7": lzma.open}
_FORMAT_ERRORS = (
    zipfile.BadZipFile,
    tarfile.TarError,
    gzip.BadGzipFile,
    lzma.LZMAError,
    zlib.error,
    struct.error,
    EOFError,
    ValueError,
    IndexError,
    OverflowError,
    RecursionError,
    NotImplementedError,
)


def unpack(archive: Path, head: bytes, folder: Path) -> None:
    target = _Target(folder, archive.stat().st_size)
    try:
        if head.startswith((b"PK\x03\x04", b"PK\x05\x06")):
            _unpack_zip(archive, target)
        else:
            with _DECOMPRESSORS.get(head[:2], open)(archive, "rb") as stream:
                if is_pickle(start := stream.read(HEAD_BYTES)) and b"ustar" not in start:
                    raise Unreadable("it is a single compressed file", "Decompress it where it lies.")
                stream.seek(0)
                _unpack_tar(stream, target)
    except (*_FORMAT_ERRORS, OSError) as error:
        if isinstance(error, OSError) and error.errno is not None:
            raise Unreadable(f"it cannot be unpacked ({error.strerror})", _UNPACK_IT) from error
        raise Unreadable(f"it is not a whole zip or tar archive: cut short or damaged ({error})") from error


class _Target:
    def __init__(self, folder: Path, archive_size: int) -> None:
        self.folder = folder
        self.most_bytes = min(
            limits.MAX_ARCHIVE_BYTES, limits.ARCHIVE_SLACK_BYTES + limits.ARCHIVE_EXPANSION * archive_size
        )
        self.bytes = self.members = 0
        self.folders: set[tuple[str, ...]] = set()

    def admit(self, name: str, size: int) -> Path | None:
        """Where a member goes, or None for litter."""
        parts = self.parts(name)
        self.folders.update(parts[:end] for end in range(len(parts)))
        self.members += 1
        self.bytes += max(size, 0)
        if self.members + len(self.folders) > limits.MAX_ARCHIVE_MEMBERS:
            raise OverLimit(f"it has more than {limits.MAX_ARCHIVE_MEMBERS:,} members")
        if self.bytes > self.most_bytes:
            raise OverLimit(f"it unpacks to more than {self.most_bytes // MIB:,} MiB")
        return self.folder.joinpath(*parts) if parts and not any(map(is_litter, parts)) else None

    @staticmethod
    def parts(name: str) -> tuple[str, ...]:
        name = name.replace("\\", "/")  # as Windows tools write it
        parts = tuple(part for part in name.split("/") if part not in ("", "."))
        if name.startswith("/") or ".." in parts or any(os.path.splitdrive(part)[0] for part in parts):
            raise Unreadable(
                f"its member {name[:200]!r} would be written outside the archive's folder",
                "Do not trust this archive.",
            )
        if len(parts) > 2 * limits.MAX_FOLDER_DEPTH:
            raise OverLimit(f"its folders nest more than {2 * limits.MAX_FOLDER_DEPTH} deep")
        return parts


def _write(source: IO[bytes], path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with source, path.open("wb") as file:
        shutil.copyfileobj(source, file)


def _unpack_zip(archive: Path, target: _Target) -> None:
    with zipfile.ZipFile(archive) as zipped:
        places = [(member, target.admit(member.filename, member.file_size)) for member in zipped.infolist()]
        for member, path in places:
            is_link = member.external_attr >> 28 == 0o12
            if path is None or is_link or member.filename.endswith(("/", "\\")):
                continue
            if member.flag_bits & 1:
                raise Unreadable("it is encrypted", _UNPACK_IT)
            # zipfile puts no bound on what one block of the other methods expands to.
            if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
                raise Unreadable("it is a zip archive that is not compressed with deflate", _UNPACK_IT)
            _write(zipped.open(member), path)


class _Metered:
    """tarfile reads a member's extended headers whole, whatever size they claim."""

    def __init__(self, stream: IO[bytes]) -> None:
        self.stream = stream
        self.limit = 0

    def allow(self, size: int) -> None:
        self.limit = max(size, 0) + MIB

    def read(self, size: int) -> bytes:
        self.limit -= size
        if self.limit < 0:
            raise OverLimit("a member's header is larger than 1 MiB")
        return self.stream.read(size)


class _WholeMember(tarfile.TarInfo):
    """tarfile takes a cut or damaged header for the archive's end, which would lose the files after it."""

    @classmethod
    def fromtarfile(cls, archive: tarfile.TarFile) -> Self:
        try:
            return super().fromtarfile(archive)
        except tarfile.HeaderError as error:
            if type(error).__name__ == "EOFHeaderError":  # the real end; the class is not public
                raise
            raise tarfile.ReadError(str(error)) from error


def _unpack_tar(stream: IO[bytes], target: _Target) -> None:
    metered = _Metered(stream)
    metered.allow(0)
    with tarfile.open(fileobj=cast("IO[bytes]", metered), mode="r|", tarinfo=_WholeMember) as tar:
        for member in tar:
            headers = member.offset_data - member.offset
            linked = target.folder.joinpath(*target.parts(member.linkname)) if member.islnk() else None
            size = linked.stat().st_size if linked and linked.is_file() else member.size
            # Headers are slow to parse and stay in memory, so they count many times over.
            path = target.admit(member.name, max(size, member.size) + 16 * max(headers - 1536, 0))
            metered.allow(member.size)
            if path and linked and linked.is_file() and linked != path:
                _write(linked.open("rb"), path)
            elif path and member.isfile() and (source := tar.extractfile(member)):
                _write(source, path)
                metered.allow(0)
    # The checksum of a compressed stream comes after the padding at its end.
    stream.read(MIB)
