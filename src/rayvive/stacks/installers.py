"""Running uv and micromamba, and saying why they failed."""

from __future__ import annotations

import contextlib
import os
import re
import shutil
import signal
import subprocess
import sysconfig
from collections.abc import Callable
from pathlib import Path

from rayvive.errors import CheckFailed, MissingDependency, RayviveError, missing_extra

Progress = Callable[[str], object]

_LAST_LINES = 12
# What a program printed, the kind of error that this is, and what to tell the user. The first match counts.
_CAUSES = (
    (
        r"no space left|disk quota exceeded",
        RayviveError,
        "the disk is full. A stack takes 1 to 3 GB, in its own folder and in uv's cache (UV_CACHE_DIR). "
        "Free some space, and try again",
    ),
    (
        r"hash mismatch",
        CheckFailed,
        "a download does not have the hash that is pinned for it, so it is not the published wheel. "
        "Check the package index or mirror in use",
    ),
    (
        r"error sending request|failed to fetch|network (connectivity|was disabled)|could not resolve host"
        r"|couldn't resolve host|download error",
        MissingDependency,
        "a download failed. Check the network, or name a mirror in UV_DEFAULT_INDEX. "
        "If it is Python that cannot be had, install micromamba or name an interpreter with --python",
    ),
    (
        r"no download found|no interpreter found",
        MissingDependency,
        "uv has no such Python for this machine. Install micromamba, or name an interpreter with --python",
    ),
    (r"no solution found", MissingDependency, "some package has no build for this machine and Python"),
    (r"", MissingDependency, "a step failed"),
)


def silent(message: str) -> None:
    pass


def uv() -> str:
    """The one installed with rayvive, or else the user's own."""
    program = shutil.which("uv", path=sysconfig.get_path("scripts")) or shutil.which("uv")
    if program is None:
        raise missing_extra("uv", "stacks", "Making a stack")
    return program


def run(*command: str | Path, text: str = "", progress: Progress = silent) -> str:
    """What the command printed, given `text`. Nothing that it started outlives this call."""
    # These would reach the old Python that builds a package.
    environment = {
        name: value for name, value in os.environ.items() if name not in ("PYTHONPATH", "PYTHONHOME")
    }
    lines = []
    with subprocess.Popen(
        command,
        env={**environment, "NO_COLOR": "1"},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        errors="replace",
        start_new_session=True,
    ) as process:
        try:
            assert process.stdin and process.stdout
            with contextlib.suppress(BrokenPipeError), process.stdin:
                process.stdin.write(text)
            for line in process.stdout:
                lines.append(line.rstrip())
                if line.startswith(("Downloading ", "Installed ")):
                    progress(f"  {lines[-1]}")
            process.wait()
        finally:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, signal.SIGKILL)
    if process.returncode:
        raise _failure(Path(command[0]).name, process.returncode, lines)
    return "\n".join(lines)


def _failure(program: str, status: int, lines: list[str]) -> RayviveError:
    words = " ".join(" ".join(lines).split())  # uv wraps its messages
    kind, cause = next((kind, cause) for sign, kind, cause in _CAUSES if re.search(sign, words, re.I))
    said = "\n".join(f"  {line}" for line in lines[-_LAST_LINES:])
    return kind(f"The stack was not made: {cause}.\n{program} ended with status {status}:\n{said}")
