"""Running uv and micromamba, and saying why they failed."""

from __future__ import annotations

import contextlib
import os
import re
import shutil
import subprocess
import sys
import sysconfig
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from rayvive.errors import CheckFailed, MissingDependency, RayviveError, missing_extra
from rayvive.outputs import user_path
from rayvive.signals import child_session, kill_session

Progress = Callable[[str], object]

_LAST_LINES = 12
_DOWNLOADED_BY_UV = re.compile(r"3\.([89]|\d\d)")
# uv resolves for macOS 13 unless told, and torch 2.13 needs this one.
_OLDEST_MACOS = "14.0"
# These would reach the old Python.
_OUR_VARIABLES = ("PYTHONPATH", "PYTHONHOME", "PYTHONDONTWRITEBYTECODE")


class InstallFailed(RayviveError):
    """A program failed while a stack or a portable wheel was being made.

    Attributes:
        output: All that the program printed.
    """

    output = ""


class _Unavailable(InstallFailed, MissingDependency):
    pass


class _WrongHash(InstallFailed, CheckFailed):
    pass


# What a program printed, the kind of error that this is, and what to tell the user. The first match counts.
_CAUSES: tuple[tuple[str, type[InstallFailed], str], ...] = (
    (
        r"no space left|disk quota exceeded",
        InstallFailed,
        "The disk is full. A stack takes 1 to 3 GB, in its own folder and in uv's cache (UV_CACHE_DIR). "
        "Free some space, and try again",
    ),
    (
        r"hash mismatch",
        _WrongHash,
        "A download does not have the hash that is pinned for it, so it is not the published wheel. "
        "Check the package index or mirror in use",
    ),
    (
        r"error sending request|failed to fetch|network (connectivity|was disabled)|could not resolve host"
        r"|couldn't resolve host|download error",
        _Unavailable,
        "A download failed. Check the network, or name a mirror in UV_DEFAULT_INDEX. "
        "If it is Python that cannot be had, install micromamba or name an interpreter with --python",
    ),
    (
        r"no download found|no interpreter found",
        _Unavailable,
        "uv has no such Python for this machine. Install micromamba, name an interpreter with --python, "
        "or use --core portable, which runs on Python 3.8",
    ),
    (r"no solution found", _Unavailable, "The packages conflict, or one has no build for this machine"),
    (r"", _Unavailable, "A step failed"),
)


def silent(message: str) -> None:
    """The `Progress` that shows nothing."""


def stacks_home() -> Path:
    """Return the folder of cached stacks, portable wheels and conda-forge's Pythons."""
    data = os.environ.get("XDG_DATA_HOME") or "~/.local/share"
    return user_path(os.environ.get("RAYVIVE_STACKS") or f"{data}/rayvive/stacks").absolute()


def uv() -> str:
    """Return the uv that was installed with rayvive, or else the user's own."""
    program = shutil.which("uv", path=sysconfig.get_path("scripts")) or shutil.which("uv")
    if program is None:
        raise missing_extra("uv", "stacks", "Making a stack")
    return program


def platform_options(machine: str, python: str) -> list[str]:
    """Return the options that make uv choose wheels for another machine and Python than its own."""
    system, architecture = machine.split("-")
    target = f"{architecture}-{'apple-darwin' if system == 'macos' else 'manylinux_2_31'}"
    return [f"--python={sys.executable}", f"--python-version={python}", f"--python-platform={target}"]


def run(
    *command: str | Path, text: str = "", progress: Progress = silent, timeout: float | None = None
) -> str:
    """Run a program with `text` as its input, and return what it printed. Nothing outlives the call.

    Raises:
        InstallFailed: If it fails, or runs for more than `timeout` seconds.
    """
    environment = {name: value for name, value in os.environ.items() if name not in _OUR_VARIABLES}
    if any("apple-darwin" in str(word) for word in command):
        environment.setdefault("MACOSX_DEPLOYMENT_TARGET", _OLDEST_MACOS)
    lines = []
    started = time.monotonic()
    with (
        child_session(
            command,
            env={**environment, "NO_COLOR": "1"},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            errors="replace",
        ) as process,
        contextlib.ExitStack() as stop,
    ):
        if timeout:
            timer = threading.Timer(timeout, kill_session, [process.pid])
            stop.callback(timer.cancel)
            timer.start()
        assert process.stdin and process.stdout
        with contextlib.suppress(BrokenPipeError), process.stdin:
            process.stdin.write(text)
        for line in process.stdout:
            lines.append(line.rstrip())
            if line.startswith(("Downloading ", "Installed ")):
                progress(f"  {lines[-1]}")
        process.wait()
    if process.returncode:
        ending = (
            f"was stopped after {timeout:.0f} s"
            if timeout and time.monotonic() - started >= timeout
            else "failed"
        )
        raise _failure(f"{Path(command[0]).name} {ending}", lines)
    return "\n".join(lines)


def _failure(summary: str, lines: list[str]) -> InstallFailed:
    words = " ".join(" ".join(lines).split())  # uv wraps its messages
    kind, cause = next((kind, cause) for sign, kind, cause in _CAUSES if re.search(sign, words, re.I))
    said = "".join(f"\n  {line}" for line in lines[-_LAST_LINES:])
    error = kind(f"{cause}.\n{summary}:{said}")
    error.output = "\n".join(lines)
    return error


@contextlib.contextmanager
def locked(path: Path, progress: Progress) -> Iterator[None]:
    """Keep other processes from making `path`, an entry of `stacks_home`, meanwhile."""
    import fcntl  # Windows lacks it, and is refused before this point

    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        lock = path.with_name(f".{path.name}.lock").open("w")
    except OSError as error:
        raise RayviveError(
            f"{path.parent}: cannot be written ({error.strerror}). Name another folder in RAYVIVE_STACKS."
        ) from error
    with lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            progress(f"Waiting for another process, which is making {path.name}")
            fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def conda_python(version: str, torch: str | None, progress: Progress) -> Path | None:
    """Return conda-forge's Python, with its torch if asked, or None if that would take a missing micromamba.

    Stacks share it. It cannot be made under another name, so a file marks it as whole.
    """
    folder = stacks_home() / (f"python{version}" + (f"-torch{torch}" if torch else ""))
    if not (folder / "READY").exists() and not shutil.which("micromamba"):
        return None
    packages = [f"python={version}", *([f"pytorch-cpu={torch}"] if torch else [])]
    with locked(folder, progress):
        if not (folder / "READY").exists():
            progress(f"Getting Python {version}")
            shutil.rmtree(folder, ignore_errors=True)
            try:
                channel = ["--override-channels", "--channel=conda-forge"]
                # Not --quiet, which hides its errors too.
                run("micromamba", "create", "--yes", f"--prefix={folder}", *channel, *packages)
                (folder / "READY").touch()
            except BaseException:
                shutil.rmtree(folder, ignore_errors=True)
                raise
    return folder / "bin" / "python"


def can_get_python(version: str) -> bool:
    """Return whether this Python is installed, or uv or micromamba can download it."""
    if _DOWNLOADED_BY_UV.fullmatch(version) or shutil.which("micromamba"):
        return True
    try:
        return bool(conda_python(version, None, silent) or run(uv(), "python", "find", "--system", version))
    except MissingDependency:
        return False
