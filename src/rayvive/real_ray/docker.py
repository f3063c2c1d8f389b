"""Calling Docker, and checking that it works."""

from __future__ import annotations

import csv
import io
import shutil
import subprocess

from rayvive.errors import MissingDependency

_SECONDS_TO_ANSWER = 30


def docker(*arguments: str, timeout: float | None = None) -> subprocess.CompletedProcess[str]:
    """Run a Docker command, and capture what it prints."""
    command = ["docker", *arguments]
    return subprocess.run(command, capture_output=True, text=True, stdin=subprocess.DEVNULL, timeout=timeout)


def require_docker(buildx: bool = False, alternative: str = "") -> str:
    """Check that Docker works, and return its engine's architecture, such as "amd64" or "arm64".

    Args:
        buildx: Whether the buildx plug-in is needed too.
        alternative: A sentence on how to do without Docker, which ends any error.

    Raises:
        MissingDependency: If Docker or the plug-in is absent, or the engine does not answer.
    """

    def missing(cause: str) -> MissingDependency:
        return MissingDependency(f"{cause} {alternative}".strip())

    if shutil.which("docker") is None:
        raise missing("Docker is not installed. Install Docker 20.10 or later.")
    if buildx and docker("buildx", "version").returncode:
        raise missing("Docker has no buildx plug-in. Install docker-buildx-plugin (or docker-buildx).")
    try:
        engine = docker("version", "--format", "{{.Server.Arch}}", timeout=_SECONDS_TO_ANSWER)
    except subprocess.TimeoutExpired as error:
        raise missing(f"The Docker engine does not answer in {_SECONDS_TO_ANSWER} s. Restart it.") from error
    if engine.returncode:
        raise missing(f"The Docker engine does not answer ({engine.stderr.strip()}). Start it.")
    return engine.stdout.strip()


def csv_fields(*fields: str) -> str:
    """Join the fields of an option such as --mount. Docker reads them as CSV, and a path may hold a comma."""
    line = io.StringIO()
    csv.writer(line).writerow(fields)
    return line.getvalue().removesuffix("\r\n")
