"""Where the old Ray runs: in the legacy image, or in an interpreter that the user names."""

from __future__ import annotations

import contextlib
import csv
import io
import os
import shlex
import shutil
import signal
import subprocess
import uuid
import warnings
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Protocol

from rayvive.errors import MissingDependency, RayviveError, RayviveWarning
from rayvive.resources import recipe_root

_ENVIRONMENT = {"PYTHONDONTWRITEBYTECODE": "1", "RAY_USAGE_STATS_ENABLED": "0", "CUDA_VISIBLE_DEVICES": ""}
# The second is for users other than root.
_NEW_NETWORK = (["unshare", "--net"], ["unshare", "--net", "--map-root-user"])


class OldStack(Protocol):
    """`str()` names it for the user. `own_network` is true where its loopback device starts out down."""

    @property
    def own_network(self) -> bool: ...

    def run(self, work: Path, model_file: Path | None, log: IO[bytes]) -> int:
        """Run `legacy/record.py` on the folder `work`, and return the exit status."""


def find_stack(python: str | None = None, image: str | None = None) -> OldStack:
    if python is not None and image is not None:
        raise RayviveError("Name either an interpreter (--python) or an image (--image), not both.")
    return _find_image(image) if python is None else _find_interpreter(python)


@dataclass(frozen=True)
class Interpreter:
    python: str
    launcher: list[str] = field(default_factory=list)

    def __str__(self) -> str:
        return self.python

    @property
    def own_network(self) -> bool:
        return bool(self.launcher)

    def run(self, work: Path, model_file: Path | None, log: IO[bytes]) -> int:
        command = [*self.launcher, self.python, str(recipe_root() / "legacy" / "record.py"), str(work)]
        command += [str(model_file)] if model_file else []
        try:
            process = subprocess.Popen(
                command,
                cwd=work,
                env={**os.environ, **_ENVIRONMENT},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        except OSError as error:
            raise RayviveError(f"{self}: cannot be run ({error.strerror}). Name a Python.") from error
        try:
            return process.wait()
        finally:
            # Its whole session, in case Ray or the model file started processes.
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()


def _find_interpreter(python: str) -> Interpreter:
    path = shutil.which(os.path.expanduser(python))
    if path is None:
        raise MissingDependency(f"{python}: no such program. Name the Python that has the old Ray installed.")
    # Not resolved: a virtual environment is known by the path of its link.
    path = os.path.abspath(path)
    for launcher in _NEW_NETWORK if shutil.which("unshare") else ():
        if subprocess.run([*launcher, "true"], capture_output=True).returncode == 0:
            return Interpreter(path, launcher)
    message = f"This system gives no network namespace, so {python} can reach the network. The image cannot."
    warnings.warn(RayviveWarning(message), stacklevel=3)
    return Interpreter(path)


@dataclass(frozen=True)
class Image:
    """`user` is the container's, such that its files belong to the caller."""

    tag: str
    user: str
    own_network = False

    def __str__(self) -> str:
        return f"the image {self.tag}"

    def run(self, work: Path, model_file: Path | None, log: IO[bytes]) -> int:
        name = f"rayvive-record-{uuid.uuid4().hex[:12]}"
        # A copy, since Docker Desktop shares the temporary folder but not every place that pip installs to.
        shutil.copytree(
            recipe_root() / "legacy", work / "legacy", ignore=shutil.ignore_patterns("__pycache__")
        )
        options = ["--rm", "--pull=never", "--network=none", f"--name={name}", f"--user={self.user}"]
        options += ["--cap-drop=ALL", "--cap-add=DAC_OVERRIDE", "--entrypoint=python", "--workdir=/job"]
        options += [_mount(work, "/job"), *(f"--env={key}={value}" for key, value in _ENVIRONMENT.items())]
        arguments = ["/job/legacy/record.py", "/job"]
        if model_file:
            options.append(_mount(model_file.parent, "/model", "readonly"))
            arguments.append(f"/model/{model_file.name}")
        command = ["docker", "run", *options, "--", self.tag, *arguments]
        try:
            return subprocess.run(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log).returncode
        except BaseException:
            _docker("rm", "--force", name)
            raise


def _mount(source: Path, target: str, *flags: str) -> str:
    """Docker reads the option as a line of CSV, so a comma in a path needs quoting."""
    line = io.StringIO()
    csv.writer(line).writerow(["type=bind", f"source={source}", f"target={target}", *flags])
    return "--mount=" + line.getvalue().removesuffix("\r\n")


def _docker(*arguments: str) -> subprocess.CompletedProcess[str]:
    return subprocess.run(["docker", *arguments], capture_output=True, text=True, stdin=subprocess.DEVNULL)


def _find_image(tag: str | None) -> Image:
    alternative = "Or name an interpreter that has the old Ray with --python."
    if shutil.which("docker") is None:
        raise MissingDependency(f"The legacy image needs Docker, which is not installed. {alternative}")
    engine = _docker("version", "--format", "{{.Server.Arch}}")
    if engine.returncode:
        raise MissingDependency(
            f"The Docker engine does not answer ({engine.stderr.strip()}). Start it. {alternative}"
        )
    architecture = engine.stdout.strip()
    tag = tag or f"rayvive:legacy-{architecture}"
    if _docker("image", "inspect", "--", tag).returncode:
        raise MissingDependency(
            f"There is no image {tag}. Build it with:\n  {_build_command(tag, architecture)}\n{alternative}"
        )
    # A rootless engine shows the caller to the container as root.
    is_rootless = "rootless" in _docker("info", "--format", "{{.SecurityOptions}}").stdout
    return Image(tag, "0:0" if is_rootless else f"{os.getuid()}:{os.getgid()}")


def _build_command(tag: str, architecture: str) -> str:
    published = ["--build-arg", "LEGACY_RAY=published"] if architecture == "amd64" else []
    return shlex.join(["docker", "build", "--target", "legacy", *published, "--tag", tag, str(recipe_root())])
