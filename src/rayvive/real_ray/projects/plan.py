"""From a project's files to a lock for each machine, with a record of what was changed and why."""

from __future__ import annotations

import dataclasses
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date, timedelta
from pathlib import Path
from typing import Any

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from rayvive.outputs import PathLike
from rayvive.real_ray.projects import known
from rayvive.real_ray.projects.declarations import (
    Declaration,
    read_requirement,
    without_credentials,
)
from rayvive.real_ray.projects.index import Index
from rayvive.real_ray.projects.lock import Lock, make_lock
from rayvive.real_ray.projects.patches import check_patches
from rayvive.real_ray.projects.project import Project, read_project
from rayvive.real_ray.projects.release import choose_release, choose_stacks, ray_pin, read_checkpoints
from rayvive.real_ray.projects.selection import Selection
from rayvive.real_ray.stacks import Progress, plan_stack, silent

# How long after a release of Ray a project that used it is taken to have been written.
_TIME_IN_USE = timedelta(days=180)


@dataclass(frozen=True)
class Options:
    """The user's choices, which outrank the project's files. The manual's page on projects describes each."""

    release: str | None = None
    frameworks: Sequence[str] = ()
    versions: Mapping[str, str] = field(default_factory=dict)
    core: str | None = None
    python: str | None = None
    metal: bool = False
    requirement_files: Sequence[PathLike] = ()
    with_packages: Sequence[str] = ()
    without: Sequence[str] = ()
    patches: Sequence[PathLike] = ()
    day: date | None = None
    agents: Sequence[Path] = ()


@dataclass(frozen=True)
class ProjectPlan:
    """A project with its locks. `release_source` is the file that settled the release of Ray."""

    project: Project
    options: Options
    release_source: str
    day: date
    locks: list[Lock]
    notes: list[str]

    def to_json(self) -> dict[str, Any]:
        """Return the plan as `--json` prints it."""
        stack = self.locks[0].stack
        machines = {
            lock.stack.machine: {
                "packages": [without_credentials(str(package)) for package in lock.solution.values()],
                "needs_compiler": lock.needs_compiler,
                "changes": [dataclasses.asdict(change) for change in lock.changes],
            }
            for lock in self.locks
        }
        return {
            "project": str(self.project.root),
            "declarations": [self.project.relative(one.path) for one in self.project.declarations],
            "release": stack.release,
            "release_source": self.release_source,
            "core": stack.core,
            "frameworks": list(stack.frameworks),
            "python": stack.python,
            "date": self.day.isoformat(),
            "machines": machines,
            "notes": self.notes,
        }


def plan_project(
    path: PathLike,
    options: Options,
    machines: Sequence[str] = (),
    *,
    has_opengl: bool = True,
    broken: Mapping[str, set[Version]] | None = None,
    progress: Progress = silent,
) -> ProjectPlan:
    """Work out what a project needs. Nothing is installed, and none of the project's code is run.

    Args:
        path: The project's folder.
        options: The user's choices.
        machines: Those to lock for, such as `linux-aarch64`. The default is this one.
        has_opengl: Whether they have the library that OpenCV's windows need.
        broken: Versions that are known not to build.
        progress: Receives a line for each step.

    Raises:
        MissingInformation: The files leave several releases of Ray.
        MissingDependency: The code imports a package that cannot be had.
    """
    progress(f"Reading {path}")
    check_patches(options.patches)
    project = read_project(path, options.requirement_files, [*map(read_requirement, options.with_packages)])
    checkpoints = read_checkpoints(options.agents or [project.root])
    if options.release:
        release, source = plan_stack(options.release, machine="linux-x86_64").release, "--release"
    else:
        release, source = choose_release(project, checkpoints)
    project, notes = _without_stale_files(project, release)
    if checkpoints and not options.release and not all(_allows(one, release) for one in project.declarations):
        notes.append("The project's pin of Ray contradicts its checkpoint. The checkpoint wins.")
    if others := [one for one in checkpoints if not one.releases.contains(release)]:
        notes.append(f"{project.relative(others[0].path)} was saved by another release than {release}.")

    without = {name for text in options.without for name in text.replace(",", " ").split()}
    used = {framework for checkpoint in checkpoints for framework in checkpoint.frameworks}
    frameworks = _frameworks(project, options, used, without)
    stacks = choose_stacks(
        release,
        frameworks,
        next(filter(None, (one.python for one in project.declarations)), SpecifierSet()),
        machines or [None],
        core=options.core,
        python=options.python,
        versions=options.versions,
        metal=options.metal,
    )
    with tempfile.TemporaryDirectory(prefix="rayvive-") as scratch:
        index = Index(Path(scratch))
        day = options.day or _project_date(project, release, index)
        locks = []
        for stack in stacks:
            progress(f"Resolving for {stack.machine}: {stack}, with packages as of {day}")
            selection = Selection(project, stack, without, has_opengl, index.scratch)
            locks.append(make_lock(selection, day, index, broken or {}))
    return ProjectPlan(project, options, source, day, locks, notes + _notes(project, day))


def _allows(declaration: Declaration, release: str) -> bool:
    return ray_pin(declaration).contains(release)


def _without_stale_files(project: Project, release: str) -> tuple[Project, list[str]]:
    """Where one file pins this release, a file that pins another is from another time, with all its pins."""
    pinned = [one for one in project.declarations if ray_pin(one)]
    stale = [one for one in pinned if not _allows(one, release)]
    if len(stale) == len(pinned):
        return project, []
    notes = [
        f"{project.relative(one.path)} was not used, since it is for ray{ray_pin(one)}." for one in stale
    ]
    current = [one for one in project.declarations if one not in stale]
    return dataclasses.replace(project, declarations=current), notes


def _frameworks(
    project: Project, options: Options, saved: set[str], without: set[str]
) -> dict[str, SpecifierSet]:
    """Return the frameworks that the checkpoints, pins and imports call for, with their declared versions."""
    declared = [one for declaration in project.declarations for one in declaration.requirements]
    names = {one.name for one in declared if not one.is_optional}
    names |= {one.module for one in project.imports if not one.is_optional}
    needed = saved | {framework for name, framework in known.FRAMEWORKS.items() if name in names - without}
    guarded = {known.FRAMEWORKS.get(one.module) for one in project.imports}
    chosen = {*(options.frameworks or needed), *options.versions} or {
        "torch" if guarded - {None} == {"torch"} else "tf"
    }
    return {
        framework: next(
            filter(None, (d.requirement.specifier for d in declared if d.name == name)), SpecifierSet()
        )
        for name, framework in known.FRAMEWORKS.items()
        if framework in chosen
    }


def _project_date(project: Project, release: str, index: Index) -> date:
    """Return the date of the newest version that the project names, or of its Ray's time if that is later."""
    versions = [
        (one.name, Version(specifier.version))
        for declaration in project.declarations
        for one in declaration.requirements
        for specifier in one.requirement.specifier
        if specifier.operator in ("==", ">=", "~=") and "*" not in specifier.version and not one.may_be_native
    ]
    index.load(["ray", *(name for name, _ in versions)])
    dates = [found.released for name, version in versions if (found := index.candidates(name).get(version))]
    ray = index.candidates("ray").get(Version(release))
    return max([*dates, (ray.released if ray else date.min) + _TIME_IN_USE])


def _notes(project: Project, day: date) -> list[str]:
    notes = ["The index gives no dates, so unpinned packages are at their newest."] * (
        day.year == date.min.year
    )
    has_list = any(not one.is_optional for d in project.declarations for one in d.requirements)
    for declaration in project.declarations:
        file = project.relative(declaration.path)
        if declaration.indexes:
            notes.append(f"{file} names an index of its own, which was not used. To use it, set UV_INDEX.")
        if declaration.is_computed and not has_list:
            notes.append(
                f"{file} computes its requirements, so they were not read. Name them with --requirements."
            )
        if declaration.has_extensions:
            notes.append(
                f"The extension modules of {file} are not compiled. `pip install --no-deps -e` does that."
            )
    return notes
