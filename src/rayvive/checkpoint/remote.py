"""Checkpoints in a bucket or on a web server, through fsspec.

The remote folder is mirrored as empty files of the right sizes, and each is downloaded when it is first read.
So the search and the limits are those of a local folder, and only the chosen checkpoint is transferred.
"""

from __future__ import annotations

import os
import posixpath
import re
import sys
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any
from urllib.parse import unquote, urlsplit

from rayvive.checkpoint import limits
from rayvive.checkpoint.files import (
    HEAD_BYTES,
    display_path,
    is_archive,
    pending_downloads,
    report_errors_for,
    shown_location,
    temporary_copy,
)
from rayvive.checkpoint.limits import MIB, OverLimit, Unreadable
from rayvive.checkpoint.search import ALGORITHM_STATE, CONFIG_FILES, MARKER, METADATA_SUFFIX
from rayvive.errors import MissingDependency, RayviveError, import_extra, missing_extra

_DRIVERS = {"s3": "s3fs", "gs": "gcsfs", "gcs": "gcsfs", "http": "aiohttp", "https": "aiohttp"}
# A folder with one of these is a trial or a whole checkpoint, and is needed to read anything inside it.
_MARKS_OF_WHOLE = (*CONFIG_FILES, MARKER, ALGORITHM_STATE)
_OTHER_CONFIGS = ("config.yaml", "params.yaml", "config.json")
_MAX_LEVELS_UP = 6
_CHUNK_BYTES = 8 * MIB
_SMALL_FILE_BYTES = MIB // 16
_CONVERTED_FILE = re.compile(r"manifest\.json|policy_\d+\.onnx")
_DENIED = re.compile("Credential|Forbidden|Unauthorized|Permission")


class UriPath(type(Path())):  # type: ignore[misc]
    """A path that prints as the URI that it stands for."""

    def __str__(self) -> str:
        return shown_location(re.sub(":/", "://", super().__str__(), count=1))


@dataclass(frozen=True)
class _Store:
    """A filesystem whose errors are all `Unreadable`. Paths are relative to `root`, as tuples of names."""

    filesystem: Any
    root: str
    query: str = ""

    @property
    def is_web(self) -> bool:
        return self.root.startswith(("http://", "https://"))

    def address(self, parts: tuple[str, ...]) -> str:
        return self.root + "/".join(parts) + self.query

    def info(self, parts: tuple[str, ...]) -> dict[str, Any] | None:
        with _transfer_errors(), suppress(FileNotFoundError, NotADirectoryError):
            try:
                return dict(self.filesystem.info(self.address(parts)))
            except FileNotFoundError as error:
                # fsspec reports every failure of a web request as a missing file.
                if self.is_web and error.__cause__ and getattr(error.__cause__, "status", None) != 404:
                    raise error.__cause__ from None
                raise
        return None

    def size_if_present(self, parts: tuple[str, ...]) -> int | None:
        """Stores deny access to a missing file unless the caller may list its folder."""
        with suppress(_Denied):
            info = self.info(parts)
            if info and info["type"] == "file" and info.get("mimetype") != "text/html":
                return int(info.get("size") or 0)
        return None

    def files_under(self, parts: tuple[str, ...]) -> Iterator[tuple[tuple[str, ...], int]]:
        folder = self.address(parts).rstrip("/") + "/"
        with _transfer_errors():
            found = self.filesystem.find(folder, detail=True)
        if len(found) > limits.MAX_FOLDER_ENTRIES:
            raise OverLimit(f"it holds more than {limits.MAX_FOLDER_ENTRIES:,} files")
        for name, info in found.items():
            inside = tuple(name.removeprefix(folder).split("/"))
            if name.startswith(folder) and {"", ".", ".."}.isdisjoint(inside):
                yield (*parts, *inside), int(info.get("size") or 0)

    def open(self, parts: tuple[str, ...]) -> IO[bytes]:
        """With no read-ahead, so that a look at a file's first bytes stays cheap."""
        options = {"block_size": 0} if self.is_web else {"cache_type": "none"}
        stream: IO[bytes] = self.filesystem.open(self.address(parts), "rb", **options)
        return stream


class _Denied(Unreadable):
    def __init__(self) -> None:
        super().__init__(
            "access is denied",
            "Check your credentials. For a public S3 bucket, set FSSPEC_S3_ANON=true.",
        )


@contextmanager
def _transfer_errors() -> Iterator[None]:
    """Each driver has exceptions of its own. Their text is left out, since it may repeat a signed URL."""
    try:
        yield
    except (Unreadable, RayviveError):
        raise
    except Exception as error:
        status = getattr(error, "status", None) or getattr(error, "code", None)
        if status in (401, 403) or _DENIED.search(type(error).__name__):
            raise _Denied from None
        cause = os.strerror(error.errno) if isinstance(error, OSError) and error.errno else None
        raise Unreadable(
            f"the transfer failed ({cause or status or type(error).__name__})",
            "Check the address and the connection, and try again.",
        ) from None


@dataclass
class _Download:
    """Fills an empty file: with its first bytes, or else whole. `size` is 0 where the store gave none."""

    store: _Store
    parts: tuple[str, ...]
    size: int
    target: Path
    failures: list[RayviveError]
    has_head: bool = False

    def __call__(self, limit: int | None = None) -> None:
        try:
            self._fetch(limit)
        except OverLimit:
            raise
        except Unreadable as error:
            self.failures.append(RayviveError(f"{display_path(self.target)}: {error}. {error.advice}"))
            raise

    def _fetch(self, limit: int | None) -> None:
        if limit is None and not 0 < self.size <= _SMALL_FILE_BYTES:
            if not self.has_head:
                with _transfer_errors(), self.store.open(self.parts) as source:
                    head = source.read(HEAD_BYTES)
                with self.target.open("r+b") as file:
                    file.write(head)
            self.has_head = True
        else:
            self._whole(limit or _SMALL_FILE_BYTES)
            del pending_downloads[self.target]

    def _whole(self, limit: int) -> None:
        count = 0
        with self.target.open("wb") as file, _progress(self.parts[-1], self.size) as progress:
            for chunk in self._chunks():
                if (count := count + len(chunk)) > limit:
                    raise OverLimit(f"it is larger than {limit / MIB:g} MiB")
                file.write(chunk)
                progress(len(chunk))
        if self.size and count != self.size:
            raise Unreadable(f"the transfer gave {count:,} of its {self.size:,} bytes", "Try again.")

    def _chunks(self) -> Iterator[bytes]:
        with _transfer_errors(), self.store.open(self.parts) as source:
            while chunk := source.read(_CHUNK_BYTES):
                yield chunk


@contextmanager
def _progress(name: str, size: int) -> Iterator[Any]:
    if size < _CHUNK_BYTES:
        yield lambda count: None
        return
    import click

    label = f"Downloading {name!r} ({size / MIB:,.0f} MiB)"
    with click.progressbar(length=size, label=label, file=sys.stderr) as bar:
        yield bar.update


@contextmanager
def mirror(location: str, filesystem: Any = None) -> Iterator[Path]:
    """Mirror a remote file or folder, with what belongs to it, and yield its local path.

    Args:
        location: A URI, or a path in `filesystem`.
        filesystem: An fsspec or pyarrow filesystem.
    """
    store, parts, origin = _connect(location, filesystem)
    with temporary_copy(origin) as folder:
        path = folder.joinpath(*(map(unquote, parts) if store.is_web else parts))
        failures: list[RayviveError] = []
        try:
            with report_errors_for(path):
                _add_empty_files(store, _related_files(store, parts), folder, failures)
                _download_converted(path)
            yield path
        except RayviveError:
            if not failures:
                raise
        finally:
            for target in [target for target in pending_downloads if target.is_relative_to(folder)]:
                del pending_downloads[target]
        if failures:  # the reader can do without some files, but must not take a failed one for absent
            raise failures[0]


def _connect(location: str, filesystem: Any) -> tuple[_Store, tuple[str, ...], Path]:
    """The store, the path in it, and the store's name for messages, which has no password or signature."""
    fsspec = import_extra("fsspec", "remote", "Reading from another filesystem")
    url = urlsplit(location)
    if filesystem is None:
        filesystem = _filesystem_for(url.scheme, fsspec)
    elif not isinstance(filesystem, fsspec.AbstractFileSystem):
        if not hasattr(filesystem, "get_file_info"):
            raise RayviveError(f"filesystem must be one of pyarrow or fsspec, not {filesystem!r:.60}.")
        from fsspec.implementations.arrow import ArrowFSWrapper

        filesystem = ArrowFSWrapper(filesystem)
    if url.scheme in ("http", "https"):
        store = _Store(filesystem, f"{url.scheme}://{url.netloc}/", url.query and f"?{url.query}")
        path, origin = url.path, f"{url.scheme}://{url.netloc.rpartition('@')[2]}"
    else:
        path = filesystem._strip_protocol(location)
        store = _Store(filesystem, "/" * path.startswith("/"))
        origin = f"{url.scheme or 'filesystem'}://"
    parts = tuple(filter(None, posixpath.normpath(f"/{path}").split("/")))
    return store, parts, UriPath(origin)


def _filesystem_for(scheme: str, fsspec: Any) -> Any:
    try:
        with suppress(ImportError):
            fsspec.get_filesystem_class(scheme)
            with _transfer_errors():
                return fsspec.filesystem(scheme, use_listings_cache=False)
    except ValueError:
        raise RayviveError(f"No driver reads {scheme}://. Use s3://, gs://, https:// or file://.") from None
    except Unreadable as error:
        raise RayviveError(f"{scheme}://: {error}. {error.advice}") from None
    if scheme in _DRIVERS:
        raise missing_extra(_DRIVERS[scheme], "remote", f"Reading {scheme}://")
    raise MissingDependency(f"Reading {scheme}:// needs fsspec's driver for it. Install that.")


def _related_files(store: _Store, parts: tuple[str, ...]) -> Iterable[tuple[tuple[str, ...], int]]:
    """The files at or under a path, and those of the trial or checkpoint around it, with their sizes."""
    info = store.info(parts)
    if info is None:
        for end in range(len(parts) - 1, 0, -1):  # it may lead into an archive
            if (size := store.size_if_present(parts[:end])) is not None:
                return [(parts[:end], size)]
        raise Unreadable("no such file or folder", "Give a checkpoint, or a folder above one.")
    is_file = info["type"] == "file" and info.get("mimetype") != "text/html"
    files = {parts: int(info.get("size") or 0)} if is_file else {}
    if is_file:
        with _transfer_errors(), store.open(parts) as source:
            if is_archive(source.read(HEAD_BYTES)) or store.query:
                return files.items()
    elif store.is_web:
        raise Unreadable(
            "it is a web page, and a web server lists no folders",
            "Give the address of a checkpoint's file, or of a zip or tar archive.",
        )

    folders = [parts[:end] for end in range(len(parts) - is_file, -1, -1)][:_MAX_LEVELS_UP]
    folders = [folder for folder in folders if folder or store.root]  # no file lies above the buckets
    names = (*_MARKS_OF_WHOLE, *_OTHER_CONFIGS)
    wanted = [(*folder, name) for folder in folders for name in names]
    wanted += [(*parts[:-1], name + METADATA_SUFFIX) for name in (parts[-1], "")] if is_file else []
    with ThreadPoolExecutor(16) as pool:
        sizes = zip(wanted, pool.map(store.size_if_present, wanted), strict=True)
        files |= {place: size for place, size in sizes if size is not None}
    if store.is_web:
        if any(place[-1] in (MARKER, ALGORITHM_STATE) for place in files):
            raise Unreadable(
                "it is one file of a checkpoint's folder, and a web server lists no folders",
                "Give the address of a zip or tar archive of the folder.",
            )
        return files.items()
    wholes = [place[:-1] for place in files if place[-1] in _MARKS_OF_WHOLE]
    return (files | dict(store.files_under(min([folders[0], *wholes], key=len)))).items()


def _add_empty_files(
    store: _Store, files: Iterable[tuple[tuple[str, ...], int]], folder: Path, failures: list[RayviveError]
) -> None:
    for parts, size in files:
        names = [unquote(name) for name in parts] if store.is_web else parts
        target = folder.joinpath(*names)
        # A bucket allows keys that a disk does not, such as a file and a folder of one name.
        with suppress(OSError, ValueError):
            if ".." in target.parts or not target.is_relative_to(folder):
                continue
            target.parent.mkdir(parents=True, exist_ok=True)
            with target.open("xb") as file:
                file.truncate(size)
            pending_downloads[target] = _Download(store, parts, size, target, failures)


def _download_converted(path: Path) -> None:
    """A converted agent is not read through this package, so its files are needed at once."""
    folder = path.parent if path.is_file() else path
    while folder.is_dir() and len(content := list(folder.iterdir())) == 1 and content[0].is_dir():
        folder = content[0]
    for file in folder.iterdir() if folder.is_dir() else ():
        if file in pending_downloads and _CONVERTED_FILE.fullmatch(file.name):
            pending_downloads[file](limits.MAX_CHECKPOINT_BYTES)
