"""Finding out what this machine can do, Apple's GPU included, and how to get the rest."""

from __future__ import annotations

import json
import os
import platform
import subprocess
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from importlib import metadata
from pathlib import Path
from typing import Literal

from rayvive.errors import CheckFailed, MissingDependency, RayviveError, install_advice
from rayvive.real_ray.docker import require_docker
from rayvive.resources import recipe_root

_CONTAINER_MARKERS = ("/.dockerenv", "/run/.containerenv")
_SECONDS_TO_ANSWER = 20


@dataclass(frozen=True)
class Machine:
    """`packages` maps distributions to versions. `is_translated` means an Intel Python under Rosetta.

    `docker_problem` says what is wrong with Docker and what to do, or is None if it works.
    """

    system: str
    architecture: str
    python: tuple[int, int]
    packages: Mapping[str, str] = field(default_factory=dict)
    is_container: bool = False
    is_translated: bool = False
    docker_problem: str | None = None


def this_machine() -> Machine:
    """Describe this machine, without importing any framework."""
    system = platform.system()
    return Machine(
        system,
        platform.machine(),
        sys.version_info[:2],
        _installed_packages(),
        is_container=any(Path(marker).exists() for marker in _CONTAINER_MARKERS)
        or "KUBERNETES_SERVICE_HOST" in os.environ,
        is_translated=system == "Darwin" and _output("sysctl", "-n", "sysctl.proc_translated") == "1",
        docker_problem=_docker_problem(),
    )


def _installed_packages() -> dict[str, str]:
    packages: dict[str, str] = {}
    for distribution in metadata.distributions():
        details = distribution.metadata
        if "Name" in details and "Version" in details:
            packages.setdefault(details["Name"].lower().replace("_", "-"), details["Version"])
    return packages


def _docker_problem() -> str | None:
    try:
        require_docker(buildx=True)
    except MissingDependency as error:
        return str(error)
    return None


def _output(*command: str) -> str | None:
    """None where the command fails."""
    try:
        done = subprocess.run(command, capture_output=True, text=True, timeout=_SECONDS_TO_ANSWER)
    except (OSError, subprocess.TimeoutExpired):
        return None
    return None if done.returncode else done.stdout.strip()


TOLERANCE = 1e-4
_SECONDS_TO_COMPARE = 600


def require_agreement(device: str = "/GPU:0", python: Path | None = None) -> float:
    """Compare a TensorFlow device with the CPU, and return the largest difference.

    It runs in a child process, of this Python or of an old stack's `python`, because a plugin that does
    not suit its TensorFlow can end the process.
    """
    comparison = recipe_root() / "legacy" / "compare_devices.py"
    command = [str(python or sys.executable), str(comparison), device]
    environment = {**os.environ, "TF_USE_LEGACY_KERAS": "0" if python else "1", "TF_CPP_MIN_LOG_LEVEL": "3"}
    try:
        done = subprocess.run(
            command, env=environment, capture_output=True, text=True, timeout=_SECONDS_TO_COMPARE
        )
    except subprocess.TimeoutExpired as error:
        raise MissingDependency(f"TensorFlow gave no answer on {device} in {error.timeout:.0f} s") from error
    if done.returncode:
        cause = done.stderr.strip().rpartition("\n")[2] or f"exit status {done.returncode}"
        raise MissingDependency(f"TensorFlow cannot compute on {device}: {cause}")
    return largest_difference(json.loads(done.stdout.splitlines()[-1]))


def largest_difference(differences: Mapping[str, float]) -> float:
    """Return the largest of the layers' differences, or raise if one is past the tolerance."""
    # Written so that NaN fails.
    if wrong := [f"{layer} by {size:.2g}" for layer, size in differences.items() if not size <= TOLERANCE]:
        raise CheckFailed(f"it differs from the CPU: {', '.join(wrong)}")
    return max(differences.values())


def require_metal_in_stack(python: Path, device: str = "/GPU:0") -> None:
    """Raise unless Metal computes what the CPU does, in the stack of this `python`."""
    try:
        require_agreement(device, python)
    except RayviveError as error:
        raise type(error)(
            f"Metal cannot be used, so the stack was not made: {error}. Leave out --metal."
        ) from error


State = Literal["ready", "missing", "unavailable", "faulty"]

NEWEST_METAL_PYTHON = (3, 12)
METAL_TENSORFLOW = "2.18."

# An extra, what it is for, and the distributions that show it to be there.
_EXTRAS = (
    ("tensorflow", "Read TensorFlow model files", "tensorflow tf-keras tf2onnx dm-tree"),
    ("torch", "Read torch model files", "torch onnxscript dm-tree"),
    ("rllib", "Fine-tune, and use Ray clusters", "ray torch dm-tree jsonschema"),
    ("plot", "Plot and film evaluations", "matplotlib pillow av pygame"),
    ("stacks", "Make environments with the old Ray", "uv packaging poetry-core pip-requirements-parser"),
    ("serve", "Serve agents over HTTP", "starlette uvicorn orjson"),
    ("remote", "Open agents by URI", "fsspec s3fs gcsfs"),
    ("build", "Audit and publish wheels", "cyclonedx-python-lib packaging pyelftools twine wheel"),
)
_OTHER_NAMES = {
    "tensorflow": ("tensorflow-cpu", "tensorflow-macos", "tensorflow-aarch64"),
    "pygame": ("pygame-ce",),
}


@dataclass(frozen=True)
class Finding:
    """`remedy` is what to do, where anything can be done."""

    name: str
    ability: str
    state: State
    detail: str
    remedy: str | None = None


def examine(machine: Machine, check_metal: Callable[[], float] = require_agreement) -> list[Finding]:
    """Return a finding for the base install, each extra, Docker and Metal."""
    return [
        _by_packages(machine, "base", "Run agents and old scripts", "onnxruntime onnx numpy gymnasium"),
        *(_by_packages(machine, *extra) for extra in _EXTRAS),
        _docker(machine),
        _metal(machine, check_metal),
    ]


def _version(machine: Machine, package: str) -> str | None:
    names = (package, *_OTHER_NAMES.get(package, ()))
    return next((machine.packages[name] for name in names if name in machine.packages), None)


def _by_packages(machine: Machine, extra: str, ability: str, packages: str) -> Finding:
    versions = {package: _version(machine, package) for package in packages.split()}
    if absent := [package for package, version in versions.items() if version is None]:
        remedy = "In rayvive's clone: pip install ." if extra == "base" else install_advice(extra)
        return Finding(extra, ability, "missing", f"no {', '.join(absent)}", remedy)
    return Finding(extra, ability, "ready", " ".join(map(str, next(iter(versions.items())))))


def _docker(machine: Machine) -> Finding:
    ability = "Build images and old Ray"
    if machine.docker_problem is None:
        return Finding("docker", ability, "ready", "Docker with buildx")
    return Finding("docker", ability, "missing", "Docker is not ready", machine.docker_problem)


def _metal(machine: Machine, check: Callable[[], float]) -> Finding:
    def finding(state: State, detail: str, remedy: str | None = None) -> Finding:
        return Finding("metal", "Use Apple's GPU (optional)", state, detail, remedy)

    if machine.is_translated:
        return finding("unavailable", "this is an Intel Python under Rosetta", "Use an arm64 Python.")
    if (machine.system, machine.architecture) != ("Darwin", "arm64"):
        where = "this is one" if machine.is_container else "it needs macOS on Apple silicon"
        return finding(
            "unavailable",
            f"Metal is not reachable from a Linux container, even on a Mac; {where}",
            f"Use a Mac, outside Docker. {install_advice('metal')}",
        )
    if machine.python > NEWEST_METAL_PYTHON:
        remedy = f"Use Python 3.11 or 3.12. {install_advice('metal')}"
        return finding("unavailable", "tensorflow-metal has no wheel for this Python", remedy)
    if "tensorflow-metal" not in machine.packages:
        return finding("missing", "no tensorflow-metal", install_advice("metal"))
    tensorflow = _version(machine, "tensorflow")
    if not (tensorflow or "").startswith(METAL_TENSORFLOW):
        detail = f"tensorflow-metal needs TensorFlow {METAL_TENSORFLOW}x, and this has {tensorflow or 'none'}"
        return finding("missing", detail, install_advice("metal"))
    try:
        return finding("ready", f"agrees with the CPU to {check():.1e}; used only by `rayvive run --metal`")
    except RayviveError as error:
        return finding("faulty" if isinstance(error, CheckFailed) else "missing", str(error))


def require_metal(machine: Machine) -> None:
    """Raises unless Metal is there, and has just computed what the CPU computes."""
    metal = _metal(machine, require_agreement)
    if metal.state != "ready":
        kind = CheckFailed if metal.state == "faulty" else MissingDependency
        raise kind(
            f"Metal cannot be used: {metal.detail.rstrip('.')}. {metal.remedy or 'Leave out --metal.'}"
        )
