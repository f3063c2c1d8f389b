"""Rebuild Ray 0.8.5: run the `ray-wheel` target of the Dockerfile, once for each Python."""

from __future__ import annotations

import os
import shlex
import shutil
import subprocess
import tempfile
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import TextIO

from rayvive.errors import CheckFailed, MissingDependency, RayviveError
from rayvive.outputs import anything, check_writable, nothing, signed, staged
from rayvive.real_ray.docker import csv_fields, require_docker
from rayvive.real_ray.wheels.context import (
    LocalInputs,
    assemble_context,
    can_build_in_place,
    check_bazel_options,
)
from rayvive.real_ray.wheels.docker_log import BuildLog, without_credentials
from rayvive.resources import recipe_root

ARCHITECTURES = {"amd64": "amd64", "x86_64": "amd64", "arm64": "arm64", "aarch64": "arm64"}
# build_ray.sh begins constraints.txt with this.
_IS_OURS = signed(b"# Written by rayvive's rebuild of Ray.")
_PROXY_VARIABLES = ("http_proxy", "https_proxy", "no_proxy", "HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY")


@dataclass(frozen=True)
class Request:
    """What to rebuild, and how. The fields are the options of `rayvive build`."""

    arch: str
    pythons: Sequence[str]
    output: Path
    jobs: int | None = None
    heap_mb: int | None = None
    any_commit: bool = False
    allow_emulation: bool = False
    network: str | None = None
    build_args: Sequence[str] = ()
    inputs: LocalInputs = field(default_factory=LocalInputs)


def parse_architecture(name: str) -> str:
    """Return Docker's name for an architecture: "amd64" or "arm64"."""
    arch = ARCHITECTURES.get(name.lower().removeprefix("linux/"))
    if arch is None:
        raise RayviveError(f"rayvive does not know the architecture '{name}'. Choose amd64 or arm64.")
    return arch


def docker_command(request: Request, python: str, context: Path, output: Path) -> list[str]:
    """Return the command that builds the wheel for one Python into `output`."""
    settings = {
        "LEGACY_PYTHON": python,
        "JOBS": request.jobs,
        "HEAP_MB": request.heap_mb,
        "ANY_COMMIT": request.any_commit and "yes",
        "ALLOW_EMULATION": request.allow_emulation and "yes",
    }
    arguments = [f"{name}={value}" for name, value in settings.items() if value]
    # By name only: a proxy's address can hold a password.
    arguments += [name for name in _PROXY_VARIABLES if os.environ.get(name)]
    command = ["docker", "buildx", "build", "--progress", "plain", "--platform", f"linux/{request.arch}"]
    command += ["--target", "ray-wheel", "--output", csv_fields("type=local", f"dest={output}")]
    for argument in (*arguments, *request.build_args):
        command += ["--build-arg", argument]
    if request.network:
        command += ["--network", request.network]
    if os.path.isfile(bundle := os.environ.get("SSL_CERT_FILE", "")):
        command += ["--secret", csv_fields("id=ca", f"src={bundle}")]
    return [*command, str(context)]


def printed_commands(request: Request) -> list[str]:
    """What a person would type for the same build."""
    _check_request(request)
    context = recipe_root() if can_build_in_place(request.inputs) else Path("CONTEXT")
    return [
        shlex.join(docker_command(request, python, context, request.output)) for python in request.pythons
    ]


def build(request: Request, show: Callable[[str], None]) -> list[Path]:
    """Build every wheel, and only then move them to the output folder. Returns the files."""
    _check_request(request)
    folder = _new_build_folder()
    log_path, results = folder / "build.log", folder / "results"
    context = recipe_root() if can_build_in_place(request.inputs) else folder / "context"
    commands = [docker_command(request, python, context, results) for python in request.pythons]
    for command in commands:
        show(f"$ {shlex.join(command)}")
    try:
        _check_docker(request)
        if context != recipe_root():
            assemble_context(request.inputs, context)
    except BaseException:
        shutil.rmtree(folder, ignore_errors=True)
        raise

    show(f"The log is {log_path}")
    with log_path.open("w", buffering=1, encoding="utf-8") as log, ExitStack() as cleaning:
        cleaning.callback(shutil.rmtree, folder / "context", ignore_errors=True)
        for python, command in zip(request.pythons, commands, strict=True):
            progress = BuildLog(show)
            progress.begin(f"Preparing the images for Python {python}")
            if _run(command, progress, log) != 0:
                raise progress.failure(log_path)
            progress.end()

    delivered = _deliver(results, request.output)
    shutil.rmtree(results, ignore_errors=True)
    return delivered


def _deliver(results: Path, output: Path) -> list[Path]:
    files = sorted(results.glob("*"))
    if not any(file.suffix == ".whl" for file in files):
        raise CheckFailed(f"Docker reported success, and left no wheel. The log is in {results.parent}")
    constraints = output / "constraints.txt"
    replaces = anything if constraints.is_file() and _IS_OURS(constraints) else nothing
    try:
        for file in files:
            check_writable(output / file.name, replaces)
        for file in files:
            with staged(output / file.name, replaces) as path:
                shutil.copyfile(file, path)
    except RayviveError as error:
        raise RayviveError(f"{error}\nThe wheels are in {results}") from error
    return [output / file.name for file in files]


def _check_request(request: Request) -> None:
    """What would otherwise show only after an hour of compiling."""
    if request.output.is_file():
        raise RayviveError(f"{request.output}: this is a file, not a folder. Choose another --output.")
    check_writable(request.output / "constraints.txt", _IS_OURS)
    check_bazel_options(request.inputs)
    for argument in request.build_args:
        if without_credentials(argument) != argument:
            name = argument.partition("=")[0]
            raise RayviveError(
                f"--build-arg {name} holds a credential. Export {name}, and give only its name."
            )


def _new_build_folder() -> Path:
    builds = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache").absolute() / "rayvive/builds"
    try:
        builds.mkdir(parents=True, exist_ok=True)
        return Path(tempfile.mkdtemp(prefix=time.strftime("%Y%m%d-%H%M%S-"), dir=builds))
    except OSError as error:
        raise RayviveError(f"{builds}: cannot be written ({error.strerror}). Set XDG_CACHE_HOME.") from error


def _check_docker(request: Request) -> None:
    script = shlex.quote(str(recipe_root() / "build_ray.sh"))
    engine = require_docker(
        buildx=True, alternative=f"On Linux the recipe also runs without it: {script} --help"
    )
    # A named builder may be a remote machine; then the Dockerfile's first stage decides.
    if engine != request.arch and not (request.allow_emulation or os.environ.get("BUILDX_BUILDER")):
        raise MissingDependency(
            f"Docker runs on {engine} here, so {request.arch} would be emulated, and Bazel 3 needs a native"
            f" machine. Run this on a real {request.arch} one (for arm64: Apple silicon, Graviton, GitHub's"
            " ubuntu-24.04-arm), name a remote builder in BUILDX_BUILDER, or try --allow-emulation."
        )


def _run(command: list[str], progress: BuildLog, log: TextIO) -> int:
    log.write(f"$ {shlex.join(command)}\n")
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, encoding="utf-8", errors="replace"
    ) as docker:
        try:
            for line in map(without_credentials, docker.stdout or ()):
                log.write(line)
                progress.read(line.rstrip("\n"))
        except BaseException:
            docker.terminate()
            raise
    return docker.returncode
