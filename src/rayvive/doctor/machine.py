"""The facts about a machine that decide what runs on it. Nothing heavy is imported to find them."""

from __future__ import annotations

import os
import platform
import shutil
import subprocess
import sys
from collections.abc import Mapping
from dataclasses import dataclass, field
from importlib import metadata
from pathlib import Path

_CONTAINER_MARKERS = ("/.dockerenv", "/run/.containerenv")
_SECONDS_TO_ANSWER = 20


@dataclass(frozen=True)
class Machine:
    """`packages` maps distributions to versions. `is_translated` means an Intel Python under Rosetta.

    `docker` is how far Docker works: "absent", "unreachable", "no buildx" or "ready".
    """

    system: str
    architecture: str
    python: tuple[int, int]
    packages: Mapping[str, str] = field(default_factory=dict)
    is_container: bool = False
    is_translated: bool = False
    docker: str = "absent"


def this_machine() -> Machine:
    system = platform.system()
    return Machine(
        system,
        platform.machine(),
        sys.version_info[:2],
        _installed_packages(),
        is_container=any(Path(marker).exists() for marker in _CONTAINER_MARKERS)
        or "KUBERNETES_SERVICE_HOST" in os.environ,
        is_translated=system == "Darwin" and _output("sysctl", "-n", "sysctl.proc_translated") == "1",
        docker=_docker_state(),
    )


def _installed_packages() -> dict[str, str]:
    packages: dict[str, str] = {}
    for distribution in metadata.distributions():
        details = distribution.metadata
        if "Name" in details and "Version" in details:
            packages.setdefault(details["Name"].lower().replace("_", "-"), details["Version"])
    return packages


def _docker_state() -> str:
    if shutil.which("docker") is None:
        return "absent"
    if _output("docker", "version") is None:
        return "unreachable"
    return "no buildx" if _output("docker", "buildx", "version") is None else "ready"


def _output(*command: str) -> str | None:
    """None where the command fails."""
    try:
        done = subprocess.run(command, capture_output=True, text=True, timeout=_SECONDS_TO_ANSWER)
    except (OSError, subprocess.TimeoutExpired):
        return None
    return None if done.returncode else done.stdout.strip()
