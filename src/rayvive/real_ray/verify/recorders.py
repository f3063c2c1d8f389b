"""Where the old Ray runs: in a stack that we make, in the user's interpreter, or in the legacy image."""

from __future__ import annotations

import contextlib
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
import uuid
import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Protocol

from rayvive.errors import MissingDependency, RayviveError, RayviveWarning
from rayvive.isolation import isolated
from rayvive.outputs import user_path
from rayvive.real_ray.docker import csv_fields, docker, require_docker
from rayvive.real_ray.stacks import cached_stack, plan_stack, releases_here
from rayvive.resources import recipe_root
from rayvive.signals import child_session

_ENVIRONMENT = {"PYTHONDONTWRITEBYTECODE": "1", "RAY_USAGE_STATS_ENABLED": "0", "CUDA_VISIBLE_DEVICES": ""}
_TENSORFLOW_VERSIONS = {1: "1.15", 2: "2.10"}


class OldStack(Protocol):
    """`str()` names it for the user."""

    def run(self, work: Path, code: Path | None, log: IO[bytes]) -> int:
        """Run `legacy/record.py` on the folders `work` and `code`, and return the exit status."""


@dataclass(frozen=True)
class AutoStack:
    """Stands for whichever stack a checkpoint calls for."""

    progress: Callable[[str], None]

    def stack_for(self, releases: Sequence[str], framework: str, tensorflow: int | None = None) -> OldStack:
        """`releases` can each have saved the agent, the likeliest first. `tensorflow` is a major version."""
        available = releases_here()
        release = next((release for release in releases if release in available), releases[0])
        plan, versions = plan_stack(release, framework), None
        installed = "1" if plan.tensorflow1_api else plan.versions.get("tf", "")[:1]
        if tensorflow and installed not in ("", str(tensorflow)):
            versions = {"tf": _TENSORFLOW_VERSIONS[tensorflow]}
            plan = plan_stack(release, framework, versions=versions)
        python = cached_stack(release, framework, versions=versions, progress=self.progress)
        return Interpreter(str(python), str(plan))


@contextlib.contextmanager
def work_folder(stack: OldStack) -> Iterator[Path]:
    """A temporary folder that `stack` can see. On a Mac, Colima shares only the home folder with Docker."""
    parent = None
    if isinstance(stack, Image) and sys.platform == "darwin":
        parent = Path.home() / ".cache" / "rayvive"
        parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="rayvive-record-", dir=parent) as folder:
        yield Path(folder)


def find_stack(
    python: str | None = None,
    image: str | None = None,
    stack: str | None = None,
    progress: Callable[[str], None] = print,
) -> OldStack | AutoStack:
    """`stack` is "auto", or a folder that `rayvive stack` made. With no argument, the legacy image."""
    if sum(choice is not None for choice in (python, image, stack)) > 1:
        raise RayviveError("Give only one of --stack, --python and --image.")
    if stack == "auto":
        return AutoStack(progress)
    if stack is not None:
        python = str(user_path(stack) / "bin" / "python")
        if not os.path.exists(python):
            raise RayviveError(
                f"{stack}: no stack is there. Name a folder that `rayvive stack` made, or `auto`."
            )
    return _find_image(image) if python is None else _find_interpreter(python)


@dataclass(frozen=True)
class Interpreter:
    python: str
    name: str

    def __str__(self) -> str:
        return self.name

    def run(self, work: Path, code: Path | None, log: IO[bytes]) -> int:
        command = [self.python, str(recipe_root() / "legacy" / "record.py"), str(work)]
        command += [str(code)] if code else []
        if (in_namespace := isolated(command)) is None:
            message = f"This system gives no network namespace, so {self} can reach the network."
            warnings.warn(RayviveWarning(message), stacklevel=2)
        try:
            with child_session(
                in_namespace or command,
                cwd=work,
                env={**os.environ, **_ENVIRONMENT, "TMPDIR": str(work)},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            ) as process:
                return process.wait()
        except OSError as error:
            raise RayviveError(f"{self}: cannot be run ({error.strerror}). Name a Python.") from error


def _find_interpreter(python: str) -> Interpreter:
    path = shutil.which(os.path.expanduser(python))
    if path is None:
        raise MissingDependency(f"{python}: no such program. Name the Python that has the old Ray installed.")
    # Not resolved: a virtual environment is known by the path of its link.
    return Interpreter(os.path.abspath(path), os.path.abspath(path))


@dataclass(frozen=True)
class Image:
    """`user` is the container's, such that its files belong to the caller."""

    tag: str
    user: str

    def __str__(self) -> str:
        return f"the image {self.tag}"

    def run(self, work: Path, code: Path | None, log: IO[bytes]) -> int:
        name = f"rayvive-record-{uuid.uuid4().hex[:12]}"
        # A copy, since Docker on a Mac does not share every place that pip installs to.
        shutil.copytree(
            recipe_root() / "legacy", work / "legacy", ignore=shutil.ignore_patterns("__pycache__")
        )
        options = ["--rm", "--pull=never", "--network=none", f"--name={name}", f"--user={self.user}"]
        options += ["--cap-drop=ALL", "--cap-add=DAC_OVERRIDE", "--entrypoint=python", "--workdir=/job"]
        options += [_mount(work, "/job"), *(f"--env={key}={value}" for key, value in _ENVIRONMENT.items())]
        arguments = ["/job/legacy/record.py", "/job"]
        if code:
            options.append(_mount(code, "/code", "readonly"))
            arguments.append("/code")
        command = ["docker", "run", *options, "--", self.tag, *arguments]
        try:
            return subprocess.run(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log).returncode
        except BaseException:
            docker("rm", "--force", name)
            raise


def _mount(source: Path, target: str, *flags: str) -> str:
    return "--mount=" + csv_fields("type=bind", f"source={source}", f"target={target}", *flags)


def _find_image(tag: str | None) -> Image:
    alternative = "Or pass --stack auto, which needs no Docker."
    architecture = require_docker(alternative=alternative)
    tag = tag or f"rayvive:legacy-{architecture}"
    if docker("image", "inspect", "--", tag).returncode:
        raise MissingDependency(
            f"There is no image {tag}. In a clone of rayvive, build it with:\n"
            f"  {_build_command(tag, architecture)}\n{alternative}"
        )
    # A rootless engine shows the caller to the container as root.
    is_rootless = "rootless" in docker("info", "--format", "{{.SecurityOptions}}").stdout
    return Image(tag, "0:0" if is_rootless else f"{os.getuid()}:{os.getgid()}")


def _build_command(tag: str, architecture: str) -> str:
    ray = "LEGACY_RAY=published" if architecture == "amd64" else "LEGACY_RAY=portable"
    return shlex.join(["docker", "build", "--target", "legacy", "--build-arg", ray, "--tag", tag, "."])
