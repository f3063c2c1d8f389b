"""Runs the `ray-wheel` target of the Dockerfile, once for each Python.

The Docker build context of a rebuild: the recipe, with the user's own inputs laid in `recipe/local/`.

Reads BuildKit's plain progress: the steps that the recipe announces, and why a build failed.
"""

from __future__ import annotations

import csv
import io
import os
import re
import shlex
import shutil
import subprocess
import tempfile
import time
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import TextIO

import rayvive
from rayvive.errors import CheckFailed, MissingDependency, RayviveError
from rayvive.outputs import anything, check_writable, nothing, signed, staged, user_path
from rayvive.resources import recipe_root

_RUN_OUTPUT = re.compile(r"#\d+ \d+\.\d+ (.*)")
_WORTH_SHOWING = re.compile(r"note: |ok  |\[[\d,]+ / [\d,]+\] |  warning \[")
_ERRORS: dict[str, type[RayviveError]] = {"2": RayviveError, "3": MissingDependency}


def without_credentials(text: str) -> str:
    """Hides a login in an address, and the value of Bazel's `--*_header` flags."""
    return re.sub(r"(_header[= ][^=\n]+=).*", r"\1***", re.sub(r"://[^/\s]+@", "://***@", text))


class Progress:
    """Takes the log line by line, and shows each step's name as it starts and its time as it ends."""

    def __init__(self, show: Callable[[str], None]) -> None:
        self._show = show
        self._started: float | None = None
        self._explanation: list[str] = []
        self._last_lines: deque[str] = deque(maxlen=20)
        self._has_failed = False

    def begin(self, step: str) -> None:
        self.end()
        self._show(step)
        self._started = time.monotonic()

    def end(self) -> None:
        if self._started is not None:
            minutes, seconds = divmod(round(time.monotonic() - self._started), 60)
            self._show(f"    took {minutes}:{seconds:02}")
        self._started = None

    def read(self, line: str) -> None:
        self._last_lines.append(line)
        # After this, BuildKit repeats the failed step's last lines.
        self._has_failed |= bool(re.match(r"#\d+ ERROR|------", line))
        output = _RUN_OUTPUT.fullmatch(line)
        if not output or self._has_failed:
            return
        text = output[1]
        if text.startswith("==> "):
            self._explanation.clear()
            self.begin(text.removeprefix("==> "))
        elif text.startswith("The full log is"):  # a path inside the builder
            return
        elif self._explanation or text.startswith(("error: ", "  error [")):
            self._explanation.append(text.removeprefix("error: "))
        elif _WORTH_SHOWING.match(text):
            self._show(f"    {text.strip()[:150]}")

    def failure(self, log: Path) -> RayviveError:
        ending = "\n".join(self._last_lines)
        status = re.findall(r"exit code: (\d+)", ending)
        kind = _ERRORS.get(status[-1], CheckFailed) if status else CheckFailed
        if self._explanation:
            cause = "\n".join(self._explanation[-20:])
        elif "no space left on device" in ending.lower():
            kind, cause = MissingDependency, "Docker's disk is full. Free some space: docker builder prune"
        elif image := re.search(r"load metadata for (\S+?)\]?:|source metadata for (\S+?): ", ending):
            kind = MissingDependency
            cause = (
                f"Docker cannot get the base image {image[1] or image[2]}. Check the network, or name"
                " your own with --build-arg TOOLCHAIN_BASE=, LEGACY_BASE= and BUILD_BASE=."
            )
        elif status == ["137"]:
            kind, cause = MissingDependency, "The build was killed. Give Docker more memory, 8 GB if you can."
        else:
            kind, cause = CheckFailed, f"The Docker build failed. It ended with:\n{ending}"
        return kind(f"{cause}\nThe full log is {log}")


_RECIPE = (
    ".dockerignore",
    "BUILD",
    "Dockerfile",
    "WORKSPACE",
    "build_ray.sh",
    "docker/steps",
    "legacy/requirements.txt",
    "recipe",
)


@dataclass(frozen=True)
class LocalInputs:
    source: Path | None = None
    distdirs: Sequence[Path] = ()
    overrides: Sequence[tuple[str, Path]] = ()
    bazel_flags: Sequence[str] = ()
    bazelrc: Path | None = None
    bazel: Path | None = None
    bazelisk: Path | None = None
    pins: Path | None = None


def parse_override(text: str) -> tuple[str, Path]:
    found = re.fullmatch(r"(\w[\w.-]*)=(.+)", text, re.ASCII)
    if not found or not user_path(found[2]).is_dir():
        raise RayviveError(f"--override {text}: give NAME=FOLDER, with a folder that exists.")
    return found[1], user_path(found[2])


def check_bazel_options(inputs: LocalInputs) -> None:
    if any(flag[:1] != "-" or "\n" in flag for flag in inputs.bazel_flags):
        raise RayviveError("--bazel-flag takes one flag, such as --copt=-O1. Repeat it for more.")
    rc = inputs.bazelrc.read_text(errors="replace") if inputs.bazelrc else ""
    if any(without_credentials(text) != text for text in (rc, *inputs.bazel_flags)):
        raise RayviveError(
            "A Bazel option holds a credential, which Docker would keep in a layer."
            " Leave it out, or run build_ray.sh without Docker and give it in --bazelrc FILE."
        )


def can_build_in_place(inputs: LocalInputs) -> bool:
    return not any(vars(inputs).values()) and (recipe_root() / "src/rayvive").is_dir()


def assemble_context(inputs: LocalInputs, context: Path) -> None:
    """Copy it all together: an engine as old as 20.10 takes only one context."""
    local = context / "recipe/local"
    copies = [(recipe_root() / name, context / name) for name in _RECIPE]
    copies.append((Path(rayvive.__file__).parent, context / "src/rayvive"))
    copies += [(folder, local / "overrides" / name) for name, folder in inputs.overrides]
    single = {"source": inputs.source, "bazel": inputs.bazel, "bazelisk": inputs.bazelisk}
    single |= {"bazelrc": inputs.bazelrc, "pins.bzl": inputs.pins}
    copies += [(path, local / name) for name, path in single.items() if path]
    try:
        for folder in inputs.distdirs:
            copies += [(file, local / "distdir" / file.name) for file in folder.iterdir() if file.is_file()]
        for origin, target in copies:
            _copy(origin, target, context)
        if inputs.bazel_flags:
            local.mkdir(exist_ok=True)
            with (local / "bazelrc").open("a") as rc:
                rc.writelines(f"\nbuild {_quoted_for_rc(flag)}\n" for flag in inputs.bazel_flags)
    except OSError as error:
        raise RayviveError(f"Cannot copy the build's inputs to {context} ({error}).") from error


def _quoted_for_rc(flag: str) -> str:
    # Bazel reads quotes as a shell does, except that a backslash escapes inside single ones too.
    return shlex.quote(flag).replace("\\", "\\\\")


def _copy(origin: Path, target: Path, context: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    if not origin.is_dir():
        shutil.copyfile(origin, target)
        target.chmod(origin.stat().st_mode | 0o200)
        return
    if context.resolve().is_relative_to(origin.resolve()):
        raise RayviveError(f"{origin} holds the build's own folder, {context}. Name a smaller folder.")
    shutil.rmtree(target, ignore_errors=True)
    # Links stay links: Ray's tree reaches RLlib and streaming through them.
    shutil.copytree(origin, target, symlinks=True, ignore=shutil.ignore_patterns("__pycache__", "_recipe"))


ARCHITECTURES = {"amd64": "amd64", "x86_64": "amd64", "arm64": "arm64", "aarch64": "arm64"}
# build_ray.sh begins constraints.txt with this.
_IS_OURS = signed(b"# Written by rayvive's rebuild of Ray.")
_PROXY_VARIABLES = ("http_proxy", "https_proxy", "no_proxy", "HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY")


@dataclass(frozen=True)
class Request:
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
    arch = ARCHITECTURES.get(name.lower().removeprefix("linux/"))
    if arch is None:
        raise RayviveError(f"The recipe does not know the architecture '{name}'. Choose amd64 or arm64.")
    return arch


def docker_command(request: Request, python: str, context: Path, output: Path) -> list[str]:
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
    command += ["--target", "ray-wheel", "--output", _fields("type=local", f"dest={output}")]
    for argument in (*arguments, *request.build_args):
        command += ["--build-arg", argument]
    if request.network:
        command += ["--network", request.network]
    if os.path.isfile(bundle := os.environ.get("SSL_CERT_FILE", "")):
        command += ["--secret", _fields("id=ca", f"src={bundle}")]
    return [*command, str(context)]


def _fields(*fields: str) -> str:
    """Docker reads these options as CSV, and a path may hold a comma."""
    line = io.StringIO()
    csv.writer(line).writerow(fields)
    return line.getvalue().removesuffix("\r\n")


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
            progress = Progress(show)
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


def _ask_docker(*arguments: str) -> str | None:
    answer = subprocess.run(["docker", *arguments], capture_output=True, text=True, check=False)
    return answer.stdout.strip() if answer.returncode == 0 else None


def _check_docker(request: Request) -> None:
    if shutil.which("docker") is None:
        raise MissingDependency(
            "Docker is not installed. Install Docker 20.10 or later, or on Linux run the recipe without it:"
            f" {recipe_root() / 'build_ray.sh'} --help"
        )
    if _ask_docker("buildx", "version") is None:
        raise MissingDependency(
            "Docker has no buildx plug-in. Install the package docker-buildx-plugin (or docker-buildx)."
        )
    engine = _ask_docker("version", "--format", "{{.Server.Arch}}")
    if engine is None:
        raise MissingDependency("The Docker engine does not answer. Start it; `docker version` says more.")
    # A named builder may be a remote machine; then the Dockerfile's first stage decides.
    if engine != request.arch and not (request.allow_emulation or os.environ.get("BUILDX_BUILDER")):
        raise MissingDependency(
            f"Docker runs on {engine} here, so {request.arch} would be emulated, and Bazel 3 needs a native"
            f" machine. Run this on a real {request.arch} one (for arm64: Apple silicon, Graviton, GitHub's"
            " ubuntu-24.04-arm), name a remote builder in BUILDX_BUILDER, or try --allow-emulation."
        )


def _run(command: list[str], progress: Progress, log: TextIO) -> int:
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
