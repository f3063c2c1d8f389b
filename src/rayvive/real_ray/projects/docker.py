"""Writes a project's Dockerfile, with the locks and wheels that it installs."""

from __future__ import annotations

import dataclasses
import hashlib
import importlib.metadata
import json
import re
import shlex
import shutil
import string
import tempfile
import warnings
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from packaging.requirements import Requirement

import rayvive
from rayvive.errors import MissingDependency, MissingInformation, RayviveError
from rayvive.loading import read_agent
from rayvive.outputs import PathLike, check_writable, staged, user_path
from rayvive.real_ray.projects import context, known
from rayvive.real_ray.projects.declarations import without_credentials
from rayvive.real_ray.projects.lock import Lock
from rayvive.real_ray.projects.patches import apply_patches
from rayvive.real_ray.projects.plan import Options, ProjectPlan, plan_project
from rayvive.real_ray.projects.release import find_agents, read_checkpoints
from rayvive.real_ray.projects.wheels import write_editable_wheel, write_wheel
from rayvive.real_ray.stacks import (
    Plan,
    Progress,
    add_patches,
    platform_options,
    portable_wheel,
    run,
    silent,
    uv,
)
from rayvive.real_ray.verify.job import describe_job
from rayvive.resources import recipe_root

MACHINES = {"amd64": "linux-x86_64", "arm64": "linux-aarch64"}
_APP = Path("/app")
_SMOKE_PYTHON = "3.11"
_OUTPUTS = {
    "Dockerfile",
    "Dockerfile.dockerignore",
    "install.sh",
    "locks",
    "patches",
    "project",
    "smoke",
    "wheels",
}
_FILE_HINTS = ("model_file", "config")
_EXTRAS = {"tf": "tensorflow", "torch": "torch"}


class _Template(string.Template):
    delimiter = "%"


@dataclass(frozen=True)
class DockerPlan:
    """What `dockerize` writes.

    Attributes:
        agents: The path and hints of each agent that `smoke` tries, relative to the project.
        unchecked: The agents that it will not be able to check, and why.
        private: The project's files that stay out of the image, and what they hold.
    """

    plan: ProjectPlan
    folder: Path
    agents: list[dict[str, Any]]
    unchecked: dict[str, str]
    private: dict[Path, str]

    @property
    def is_inside(self) -> bool:
        """Whether the folder lies in the project, which is then the context. If not, it gets a copy."""
        return self.folder.is_relative_to(self.plan.project.root)

    def build_command(self, start: Path) -> str:
        """Return the command that builds the image from the folder `start`."""
        root = self.plan.project.root
        paths = [self.folder / "Dockerfile", root] if self.is_inside else [self.folder]
        shown = [str(path.relative_to(start) if path.is_relative_to(start) else path) for path in paths]
        options = ["--platform", "linux/arm64", "--tag", self.plan.project.packages[0].name]
        return shlex.join(["docker", "build", *options, *["--file"] * self.is_inside, *shown])

    def to_json(self) -> dict[str, Any]:
        """Return the plan as `--json` prints it."""
        return {
            **self.plan.to_json(),
            "build_command": self.build_command(Path.cwd()),
            "agents": [agent["path"] for agent in self.agents],
            "unchecked_agents": self.unchecked,
            "private_files": {self.plan.project.relative(path): why for path, why in self.private.items()},
        }


def plan_image(
    path: PathLike,
    output: PathLike,
    options: Options,
    hints: Mapping[str, Any],
    keep: Iterable[PathLike] = (),
    progress: Progress = silent,
) -> DockerPlan:
    """Plan a project's image for amd64 and arm64. Nothing is written.

    Args:
        path: The project's folder.
        output: The folder for the Dockerfile: new, empty, or written by an earlier run.
        options: The user's choices. Its `agents` are those to check; the default is all in the project.
        hints: Those of `rayvive.load`, for each agent. Files that they name must lie in the project.
        keep: Files that go into the image although they seem to hold a secret.
        progress: Receives a line for each step.
    """
    root, folder = user_path(path).resolve(), user_path(output).resolve()
    check_writable(output, _is_earlier_output, [root], is_folder=True)
    hints = {name: hint for name, hint in hints.items() if hint is not None}
    files = {name: _in_project(hints[name], root) for name in _FILE_HINTS if isinstance(hints.get(name), str)}
    kept = {_in_project(file, root) for file in keep}
    places = [_in_project(agent, root) for agent in options.agents]
    plan = plan_project(
        path, dataclasses.replace(options, agents=places), [*MACHINES.values()], progress=progress
    )
    for package in plan.project.packages:
        _in_project(package.folder, root)

    agents, unchecked, release = [], {}, plan.locks[0].stack.release
    for found in [one for place in places for one in find_agents(place) or [place]] or find_agents(root):
        agent = plan.project.relative(found)
        if any(not checkpoint.releases.contains(release) for checkpoint in read_checkpoints([found])):
            unchecked[agent] = f"it was saved by another release than {release}"
            continue
        known_hints = {**hints, "release": release}
        if why := _why_unchecked(found, known_hints | files):
            unchecked[agent] = why
        relative = {name: plan.project.relative(file) for name, file in files.items()}
        agents.append({"path": agent, "hints": known_hints | relative})
    private = {file: why for file, why in context.private_files(root, folder).items() if file not in kept}
    return DockerPlan(plan, folder, agents, unchecked, private)


def _in_project(name: PathLike, root: Path) -> Path:
    """A relative path is tried from the current folder, and then from the project."""
    path = user_path(name)
    path = (path if path.exists() else root / path).resolve()
    if not (path.exists() and path.is_relative_to(root)):
        raise RayviveError(
            f"{name}: there is no such path in {root}, so it cannot be in the image. Put it there."
        )
    return path


def _why_unchecked(agent: Path, hints: Mapping[str, Any]) -> str | None:
    """Say what the files of an agent lack. A model file is the project's code, and only runs in the build."""
    if "model_file" in hints:
        return None
    try:
        with warnings.catch_warnings(action="ignore"):
            saved = read_agent(agent, **hints).saved
            if saved is not None:
                describe_job(saved, None)
    except (MissingInformation, MissingDependency) as error:
        return str(error).removeprefix(f"{agent}: ")
    except RayviveError as error:
        return f"`smoke` will fail: {str(error).removeprefix(f'{agent}: ')}"
    return None


def _is_earlier_output(entry: Path) -> bool:
    return entry.name in _OUTPUTS and entry.with_name("locks").joinpath("amd64.txt").exists()


def write_docker_folder(image: DockerPlan, progress: Progress = silent) -> None:
    """Write the Dockerfile and all that it needs, whole or not at all."""
    plan, root = image.plan, image.plan.project.root
    with staged(image.folder, _is_earlier_output, [root], is_folder=True) as new:
        (new / "wheels").mkdir(parents=True)
        editable = [
            write_editable_wheel(new / "wheels", package, _APP / package.folder.relative_to(root))
            for package in plan.project.packages
        ]
        for architecture, lock in zip(MACHINES, plan.locks, strict=True):
            progress(f"Writing the lock for {architecture}")
            _write_lock(new, architecture, lock, editable, progress)
        _write_tools(new, plan.locks[0].stack.build_constraints)
        if plan.options.patches:
            _write_patches(new / "patches", plan)
        progress("Writing the smoke test")
        _write_smoke(new / "smoke", image)

        shutil.copy(Path(__file__).with_name("install.sh"), new)
        (new / "Dockerfile").write_text(_dockerfile(image), "utf-8")
        (new / "Dockerfile.dockerignore").write_text(_dockerignore(image), "utf-8")
        if not image.is_inside:
            progress("Copying the project")
            shutil.copytree(root, new / "project", symlinks=True, ignore=lambda *at: _not_copied(image, *at))


def _not_copied(image: DockerPlan, folder: str, names: list[str]) -> list[str]:
    paths = (Path(folder, name) for name in names)
    return [
        path.name
        for path in paths
        if context.is_always_excluded(path.name)
        or path in image.private
        or path.is_socket()
        or path.is_fifo()
    ]


def _dockerignore(image: DockerPlan) -> str:
    root = image.plan.project.root
    if not image.is_inside:
        return context.dockerignore(root, "project/", [])
    # The Dockerfile's own folder is needed whatever the project ignores.
    folder = context.escape(image.folder.relative_to(root).as_posix())
    return context.dockerignore(root, "", list(image.private)) + f"!{folder}\n"


def _hashed(requirements: Iterable[str], machine: str, python: str, *options: str) -> str:
    """Return a lock with hashes, and with nothing that tells which index was used."""
    with tempfile.TemporaryDirectory(prefix="rayvive-") as scratch:
        flags = ["--generate-hashes", "--no-header", "--no-annotate", "--quiet", f"--directory={scratch}"]
        command = [uv(), "pip", "compile", *flags, *platform_options(machine, python), *options, "-"]
        lock = run(*command, text="\n".join(requirements))
    return without_credentials(re.sub(r"(?m)^--.*\n+", "", lock)) + "\n"


def _wheel_lines(files: Iterable[Path]) -> str:
    return "".join(
        f"./wheels/{file.name} \\\n    --hash=sha256:{hashlib.sha256(file.read_bytes()).hexdigest()}\n"
        for file in files
    )


def _write_lock(
    folder: Path, architecture: str, lock: Lock, editable: Sequence[Path], progress: Progress
) -> None:
    ray = [portable_wheel(lock.stack, progress)] if lock.stack.portable else []
    files = [Path(shutil.copy(file, folder / "wheels")) for file in (*ray, *lock.files.values())]
    files += _patch_wheel(folder / "wheels", lock.stack)
    pins = [str(package) for name, package in lock.solution.items() if name not in lock.files]
    (folder / "locks").mkdir(exist_ok=True)
    text = _hashed(pins, lock.stack.machine, lock.stack.python, "--no-deps") + _wheel_lines(
        [*files, *editable]
    )
    (folder / "locks" / f"{architecture}.txt").write_text(text, "utf-8")


def _patch_wheel(folder: Path, stack: Plan) -> list[Path]:
    """Write as a wheel the fixes that a stack gets besides its wheel of Ray, if there are any."""
    with tempfile.TemporaryDirectory(prefix="rayvive-") as site:
        add_patches(stack, Path(site))
        files = _read_files(Path(site))
    return [write_wheel(folder, "rayvive-legacy", rayvive.__version__, files, {})] if files else []


def _read_files(folder: Path, prefix: str = "") -> dict[str, bytes]:
    files = (file.relative_to(folder) for file in sorted(folder.rglob("*")) if file.is_file())
    wanted = (file for file in files if {"__pycache__", "_recipe"}.isdisjoint(file.parts))
    return {prefix + file.as_posix(): (folder / file).read_bytes() for file in wanted}


def _write_tools(folder: Path, build_constraints: Sequence[str]) -> None:
    """Pin what installs and builds the packages."""
    version = run(uv(), "--version").split()[1]
    (folder / "locks" / "uv.txt").write_text(_hashed([f"uv=={version}"], MACHINES["amd64"], _SMOKE_PYTHON))
    (folder / "locks" / "build-constraints.txt").write_text(
        "".join(f"{line}\n" for line in build_constraints)
    )


def _write_patches(folder: Path, plan: ProjectPlan) -> None:
    """Write the patched files whole. RLlib's Python files are the same on every architecture."""
    stack = plan.locks[0].stack
    ray = str(portable_wheel(stack)) if stack.portable else f"ray=={stack.release}"
    with tempfile.TemporaryDirectory(prefix="rayvive-") as site:
        options = [f"--target={site}", "--no-deps", "--link-mode=copy", f"--directory={site}"]
        run(uv(), "pip", "install", *options, *platform_options(stack.machine, stack.python), ray)
        for file in apply_patches(plan.options.patches, Path(site, "ray")):
            place = folder / file.relative_to(site)
            place.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(file, place)


def _write_smoke(folder: Path, image: DockerPlan) -> None:
    """Write this very rayvive as a wheel, with locks for what it needs. A model file needs its framework."""
    files = _read_files(Path(rayvive.__file__).parent, "rayvive/")
    files |= _read_files(recipe_root() / "legacy", "rayvive/_recipe/legacy/")
    wheel = write_wheel(folder / "wheels", "rayvive", rayvive.__version__, files, {})
    traces = any("model_file" in agent["hints"] for agent in image.agents)
    extras = ["", *(_EXTRAS[name] for name in image.plan.locks[0].stack.frameworks if traces)]
    needed = [
        f"{one.name}{one.specifier}"
        for one in map(Requirement, importlib.metadata.requires("rayvive") or ())
        if one.marker is None or any(one.marker.evaluate({"extra": extra}) for extra in extras)
    ]
    (folder / "locks").mkdir()
    for architecture, machine in MACHINES.items():
        lock = _hashed(needed, machine, _SMOKE_PYTHON, "--only-binary=:all:") + _wheel_lines([wheel])
        (folder / "locks" / f"{architecture}.txt").write_text(lock, "utf-8")
    _write_tools(folder, ())
    (folder / "agents.json").write_text(json.dumps(image.agents, indent=2) + "\n", "utf-8")


def _dockerfile(image: DockerPlan) -> str:
    plan, stack, root = image.plan, image.plan.locks[0].stack, image.plan.project.root
    here = f"{image.folder.relative_to(root).as_posix()}/" if image.is_inside else ""
    if not re.fullmatch(r"[\w./@+-]*", here):
        raise RayviveError(f"{image.folder}: a Dockerfile cannot name this folder. Choose a plainer name.")
    packages = [package for lock in plan.locks for package in lock.solution.values()]
    compiled = sorted({name for lock in plan.locks for name in lock.needs_compiler})
    tools = ["build-essential"] * bool(compiled) + ["git"] * any(
        (p.url or "").startswith("git+") for p in packages
    )
    site = f"/opt/venv/lib/python{stack.python}/site-packages"
    return _Template(Path(__file__).with_name("Dockerfile.template").read_text("utf-8")).substitute(
        title=f"{plan.project.packages[0].name} on {stack}. Written by `rayvive dockerize`.",
        build_command=image.build_command(root if image.is_inside else image.folder),
        python=stack.python,
        builder_comment=(
            f"This stage runs on the target platform, to compile {', '.join(compiled)}."
            if compiled
            else "Nothing is compiled, so the packages of either architecture install without an emulator."
        ),
        builder="${BASE}" if compiled else "--platform=${BUILDPLATFORM} ${BUILD_BASE}",
        build_tools=f"RUN apt-get update && apt-get install --yes --no-install-recommends {' '.join(tools)}\n"
        * bool(tools),
        patches=f"COPY {here}patches {site}\n" * bool(plan.options.patches),
        system_packages=" ".join(known.system_libraries(package.name for package in packages)),
        here=here,
        project="." if image.is_inside else "project",
    )
