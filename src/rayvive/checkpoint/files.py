"""Reads one file of a checkpoint within its limit, and names what is wrong with a damaged one."""

from __future__ import annotations

import os
import re
import stat
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from rayvive.checkpoint.limits import MAX_CHECKPOINT_BYTES, MIB, OverLimit, ReadBudget, Unreadable
from rayvive.checkpoint.pickles.parser import Call, Global, mapping, name_of, parse
from rayvive.errors import RayviveError, printable

HEAD_BYTES = 512
GIVE_A_CHECKPOINT = (
    "Give the checkpoint that RLlib saved (such as checkpoint_10/checkpoint-10), or a folder above it."
)
NO_MODULE = (
    "it was saved by RLlib's new API stack, and the folder of its module is missing",
    "Give the whole checkpoint's folder, which holds `learner` or `learner_group`.",
)

_ARCHIVE_STARTS = (b"PK\x03\x04", b"PK\x05\x06", b"\x1f\x8b", b"BZh", b"\xfd7zXZ\0")
_PICKLE_START = re.compile(rb"\x80[\x02-\x05]|\x80\Z|\(dp\d|\}q|c[\w.]+\r?\n\w+\r?\n")
_WEB_PAGE = re.compile(
    rb"(?i)(\xef\xbb\xbf)?\s*(<!--.*?-->\s*)?<(!doctype|html|head|body|\?xml|meta|script)", re.S
)
_OTHER_FORMATS = (
    (rb"\x80\x02\x8a\x0al\xfc\x9cF\xf9 j\xa8P\x19", "a PyTorch model written by torch.save"),
    (rb"\x89HDF", "an HDF5 file, such as a Keras model"),
    (rb"\x93NUMPY", "a single NumPy array"),
    (rb"GGUF", "a GGUF model"),
    (rb"....TFL3", "a TensorFlow Lite model"),
    (rb"....\0\0\0\0\{\"", "a safetensors model"),
    (rb"\x08[\x03-\x10][\x12\x1a\x22\x28\x3a]", "an ONNX model"),
    (rb"\x08\x01\x12", "a TensorFlow SavedModel"),
    (rb"model_checkpoint_path:", "the index of a plain TensorFlow checkpoint"),
    (rb"7z\xbc\xaf|Rar!|\x28\xb5\x2f\xfd", "an archive of a kind that must be unpacked first"),
    (rb"PK\x03\x04|\x1f\x8b|BZh|\xfd7zXZ", "an archive or a compressed file"),
    (rb"\0{64}", "filled with zeros, as after a failed copy"),
)
_OTHER_LIBRARIES = (
    (r"_stable_baselines3_version|policy\.pth|parameter_list", "a Stable-Baselines model"),
    (r"data\.pkl|.*\.pth?", "a PyTorch model"),
    (r"saved_model\.pb|.*\.data-\d+-of-\d+", "a TensorFlow model"),
    (r".*\.(h5|keras)", "a Keras model"),
    (r".*\.safetensors", "a safetensors model"),
    (r".*\.np[yz]", "NumPy arrays"),
    (r".*\.onnx", "an ONNX model"),
)


def is_archive(head: bytes) -> bool:
    return head.startswith(_ARCHIVE_STARTS) or head[257:263] in (b"ustar\0", b"ustar ")


def is_pickle(head: bytes) -> bool:
    return _PICKLE_START.match(head) is not None


def reject_placeholder_file(head: bytes) -> None:
    """Refuse what a failed download leaves in a file's place."""
    if not head:
        raise Unreadable("it is empty")
    if head.removeprefix(b"\xef\xbb\xbf").startswith(b"version https://git-lfs"):
        raise Unreadable(
            "it is a Git LFS pointer, not the file itself", "Run `git lfs pull` in its repository."
        )
    if head.startswith((b"/annex/objects/", b".git/annex/objects/")):
        raise Unreadable("it is a git-annex pointer, not the file itself", "Run `git annex get` on it.")
    if _WEB_PAGE.match(head):
        raise Unreadable(
            "it is a web page (HTML) saved in the file's place", "Download the raw file instead."
        )


def require_pickle(head: bytes) -> None:
    reject_placeholder_file(head)
    for pattern, what in _OTHER_FORMATS[:1] if is_pickle(head) else _OTHER_FORMATS:
        if re.match(pattern, head, re.DOTALL):
            raise Unreadable(f"it is {what}, not a file of an RLlib checkpoint", GIVE_A_CHECKPOINT)
    if head.startswith((b"\xef\xbf\xbd", b"\xc2\x80", b"\xe2\x82\xac", b"\xef\xbb\xbf\xef\xbf\xbd")):
        raise Unreadable("it is damaged: a program saved it again as text", "Copy it again in binary mode.")
    if not is_pickle(head):
        raise Unreadable("it is not a pickle, so not a file of an RLlib checkpoint", GIVE_A_CHECKPOINT)


@contextmanager
def report_converted_line_ends(data: bytes) -> Iterator[None]:
    """Blame a failure to parse `data` on converted line ends, where its bytes bear that out."""
    advice = "Copy it again in binary mode; for Git, mark it `binary` in .gitattributes."
    converted = Unreadable("it is damaged: its line ends were converted to CRLF, as if it were text", advice)
    only_crlf = re.search(rb"\n(?<!\r\n)", data) is None and b"\r\n" in data
    # One byte in 256 is a line feed, so no real binary has a return before each of many.
    if only_crlf and data.count(b"\r\n") > 16:
        raise converted
    try:
        yield
    except OverLimit:
        raise
    except Unreadable as error:
        if not data.endswith(b"."):
            raise
        if only_crlf:
            raise converted from error
        if len(data) > 2048 and b"\r\n" not in data:
            cause = f"{error}; either its end is lost, or its line ends were converted as if it were text"
            raise Unreadable(cause, advice) from error
        raise


def foreign_pickle_error(tree: Any) -> Unreadable:
    if (entries := mapping(tree)) is not None:
        keys = [repr(key[:40]) for key, _ in zip(entries, range(5), strict=False) if isinstance(key, str)]
        what = f"a dict with the keys {', '.join(keys)}" if keys else "a dict"
    elif isinstance(tree, Call | Global):
        what = str(name_of(tree))
    else:
        what = f"a {type(tree).__name__}"
    return Unreadable(f"it is some other pickle ({what}), not an RLlib checkpoint", GIVE_A_CHECKPOINT)


def identify_foreign_files(file_names: Iterable[str]) -> str | None:
    """What a folder or archive with these files seems to hold."""
    names = list(file_names)
    for pattern, what in _OTHER_LIBRARIES:
        if any(map(re.compile(pattern).fullmatch, names)):
            return what
    return None


# Each temporary copy that is open, and the archive or remote store that it is a copy of.
_copies: dict[Path, Path] = {}
# The remote files that are not downloaded yet. Each function takes a size limit, or None for the first bytes.
pending_downloads: dict[Path, Callable[[int | None], None]] = {}


@contextmanager
def temporary_copy(origin: Path) -> Iterator[Path]:
    """An empty folder for a copy of `origin`. Messages name its files as if they were still in `origin`."""
    import tempfile

    with report_errors_for(origin):
        scratch = tempfile.TemporaryDirectory(prefix="rayvive-", ignore_cleanup_errors=True)
    with scratch:
        # The search for a config climbs two folders, and must stay within ours.
        folder = Path(scratch.name).resolve() / "copy" / "content"
        with report_errors_for(origin):
            folder.mkdir(parents=True)
        _copies[folder] = origin
        try:
            yield folder
        except RayviveError as error:
            error.args = (str(error).replace(str(folder), printable(display_path(origin)).removesuffix("/")),)
            raise
        finally:
            del _copies[folder]


def shown_location(path: object) -> str:
    """`path` for messages. A URI has blanks for its user and password, and for a query that may sign it."""
    text = re.sub(r"^([\w+.-]+://)[^/]*@", r"\1<CREDENTIALS>@", str(path))
    return re.sub(r"(?is)^(https?://[^?]*\?).+", r"\1<QUERY>", text)


def display_path(path: Path) -> Path:
    """`path` as the user knows it: inside its archive or bucket, not inside our temporary copy."""
    for folder, origin in list(_copies.items()):
        if path.is_relative_to(folder):
            return display_path(origin) / path.relative_to(folder)
    return path


def local_path(path: Path) -> Path:
    """The reverse of `display_path`, for as long as the copy is open."""
    for folder, origin in reversed(list(_copies.items())):
        if path.is_relative_to(display_path(origin)):
            return folder / path.relative_to(display_path(origin))
    return path


def download(path: Path, limit: int | None = MAX_CHECKPOINT_BYTES) -> None:
    """Fetch a remote file's content, or with no `limit` only its first bytes. A local file needs nothing."""
    if pending_downloads and (fetch := pending_downloads.get(path.resolve())):
        fetch(limit)


@contextmanager
def report_errors_for(path: Path) -> Iterator[None]:
    """Raise whatever goes wrong in the block as a `RayviveError` that names `path`."""
    try:
        yield
    except Unreadable as error:
        raise RayviveError(f"{display_path(path)}: {error}. {error.advice}") from None
    except OSError as error:
        raise RayviveError(
            f"{display_path(path)}: cannot be read ({error.strerror or error}). "
            "Check the path and its permissions."
        ) from None
    except MemoryError:
        raise RayviveError(
            f"{display_path(path)}: there is not enough memory to read it. Give this process more."
        ) from None


def read_head(path: Path) -> bytes:
    # Opening a pipe or a device could wait for ever.
    if not stat.S_ISREG(path.stat().st_mode):
        raise Unreadable("it is not a regular file", "Give the path of a file.")
    download(path, None)
    with path.open("rb", buffering=0) as file:
        return file.read(HEAD_BYTES)


def read_bytes(path: Path, limit: int) -> bytes:
    reject_placeholder_file(read_head(path))
    if path.stat().st_size > limit:
        raise OverLimit(f"it is larger than {limit / MIB:g} MiB")
    download(path, limit)
    with path.open("rb") as file:
        return file.read(min(os.fstat(file.fileno()).st_size, limit))


def read_pickle(path: Path, limit: int, budget: ReadBudget, last_key: str | None = None) -> Any:
    require_pickle(read_head(path))
    data = read_bytes(path, limit)
    budget.admit_file(len(data))
    with report_converted_line_ends(data):
        return parse(data, budget, last_key)


def is_file(path: Path) -> bool:
    """Unlike `Path.is_file`, false also for a name that is too long or a folder that is closed to us."""
    return os.path.isfile(path)
