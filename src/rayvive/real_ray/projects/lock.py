"""What a project gets on one machine, and how that differs from what it declares."""

from __future__ import annotations

import dataclasses
import re
import shlex
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from datetime import date
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import url2pathname

from packaging.version import Version

from rayvive.errors import MissingDependency
from rayvive.real_ray.projects import known
from rayvive.real_ray.projects.declarations import Declared
from rayvive.real_ray.projects.index import Index
from rayvive.real_ray.projects.project import Project
from rayvive.real_ray.projects.resolver import Resolver, Solution
from rayvive.real_ray.projects.selection import Selection
from rayvive.real_ray.projects.wheels import repackaged_wheel
from rayvive.real_ray.stacks import Plan

_BUILT_FOR_ONE_TORCH = ("torchaudio", "torchtext", "torchvision")
_TORCH_AND_CUDA = re.compile(r"(torch|triton)[=>]|nvidia-(?!ml-py)|cuda-")


@dataclass(frozen=True)
class Change:
    """A row of the report. `declared` is None for a package that was added, `installed` for one left out."""

    package: str
    declared: str | None
    installed: str | None
    reason: str


@dataclass(frozen=True)
class Lock:
    """What a project gets on one machine.

    Attributes:
        stack: The stack, with every package of the solution pinned.
        files: The packages that are installed from a local file.
        needs_compiler: The packages that are built from source and hold C or the like.
        modules: The modules that the project imports, which must be importable.
    """

    stack: Plan
    solution: Solution
    files: dict[str, Path]
    needs_compiler: list[str]
    modules: list[str]
    changes: list[Change]


def make_lock(selection: Selection, day: date, index: Index, broken: Mapping[str, set[Version]]) -> Lock:
    """Resolve a selection. The arguments are those of `Resolver`.

    Raises:
        MissingDependency: The code imports a package that cannot be had.
    """
    stack = resolved = selection.stack
    if stack.cpu_torch:  # every build of torch requires the same, save for CUDA
        torch = f"torch>={stack.versions['torch']},<={stack.cpu_torch}"
        resolved = dataclasses.replace(stack, requirements=(*stack.requirements, torch), cpu_torch=None)
    resolver = Resolver(resolved, selection.wanted, selection.versions, day, index, broken)
    solution = resolver.solve()
    overrides = resolver.stack.overrides

    files, needs_compiler = {}, []
    for name, package in solution.items():
        candidate = index.candidates(name).get(package.version) if package.version else None
        if package.url and package.url.startswith("file:"):
            files[name] = Path(url2pathname(urlsplit(package.url).path))
        elif candidate and str(candidate.version) in known.REPACKAGED.get(name, ()):
            files[name] = repackaged_wheel(name, candidate, index)
        elif candidate and not candidate.has_wheel_for(stack.machine, stack.python):
            needs_compiler += [name] if index.needs_compiler(candidate) else []

    report = _Report(selection, resolver, solution)
    report.require_imports(needs_compiler)
    pins = [
        f"{name} @ {files[name].as_uri()}" if name in files else str(one) for name, one in solution.items()
    ]
    if (
        stack.cpu_torch
        and not selection.versions.get("torch")
        and solution.keys().isdisjoint(_BUILT_FOR_ONE_TORCH)
    ):
        resolved, pins = stack, [pin for pin in pins if not _TORCH_AND_CUDA.match(pin)]
    pinned = dataclasses.replace(resolved, packages=tuple(pins), overrides=overrides, from_source=None)
    modules = sorted({one.module for one in selection.imports if not one.is_optional})
    return Lock(pinned, solution, files, needs_compiler, modules, list(report.changes()))


def missing_packages(project: Project, causes: Mapping[str, str]) -> MissingDependency:
    """Return the error for packages that the code imports and that cannot be had."""
    lines = [f"{project.root}: the code imports packages that cannot be had."]
    lines += [f"  {name}: {cause}" for name, cause in causes.items()]
    lines.append(
        "Say where one comes from with --with NAME, --with NAME==VERSION, --with URL or --with FOLDER."
    )
    lines.append(f"To go without them, add: --without {shlex.quote(','.join(causes))}")
    return MissingDependency("\n".join(lines))


class _Report:
    """Compares a solution with what the project wants."""

    def __init__(self, selection: Selection, resolver: Resolver, solution: Solution) -> None:
        self._selection, self._resolver, self._solution = selection, resolver, solution
        self._stack, self._project = resolver.stack, selection.project
        self._no_wheel = f"no wheel for {self._stack.machine} and Python {self._stack.python}"
        self._unavailable = dict.fromkeys(selection.unfetched, "its URL cannot be fetched or built")
        self._unavailable |= {
            name: self._why_unavailable(name) for name in selection.wanted if name not in solution
        }

    def require_imports(self, needs_compiler: list[str]) -> None:
        """Raise unless every module that the code needs comes from some package of the solution."""
        frameworks = [
            name for name, framework in known.FRAMEWORKS.items() if framework in self._stack.frameworks
        ]
        have = {"ray", *frameworks, *self._solution}
        # A build may take long and fail, which is too much for a package that nobody asked for.
        declares = any(not one.is_optional for one in self._selection.declared.values())
        unasked = (name for name in needs_compiler if name in self._selection.added and declares)
        lacking = self._unavailable | dict.fromkeys(unasked, "no file declares it, and it must be compiled")
        have -= lacking.keys()
        missing: dict[str, str] = {}
        for one in self._selection.imports:
            name = next((name for name in lacking if known.provides(name, one.module)), None)
            is_there = known.index_name(one.module) in have or (
                not name and known.any_provides(have, one.module)
            )
            if not (one.is_optional or is_there):
                cause = lacking[name] if name else self._why_undeclared(one.module)
                missing.setdefault(
                    name or one.module, f"imported by {self._project.relative(one.file)}; {cause}"
                )
        if missing:
            raise missing_packages(self._project, missing)

    def changes(self) -> Iterator[Change]:
        """Yield each requirement that was changed or left out, and each package that an import added."""
        for declared in self._selection.declared.values():
            if change := self._change(declared):
                yield change
        for name, dependent in self._resolver.overridden.items():
            version = str(self._solution[name].version)
            yield Change(name, None, version, f"{dependent} asks for a version that cannot be had here")
        for name, file in self._selection.added.items():
            name = self._selection.renamed.get(name, name)
            if name not in self._solution:
                yield Change(name, None, None, self._unavailable[name])
            elif name not in self._selection.own:
                yield Change(
                    name,
                    None,
                    str(self._solution[name].version),
                    f"imported by {self._project.relative(file)}",
                )

    def _change(self, declared: Declared) -> Change | None:
        name, specifier = declared.name, declared.requirement.specifier
        if name == "ray":
            kept = specifier.contains(self._stack.release)
            return (
                None
                if kept
                else Change(name, declared.text, self._stack.release, "the release that was chosen")
            )
        names = known.aliases(name) if name in known.FRAMEWORKS else [self._selection.renamed.get(name, name)]
        package = next((self._solution[one] for one in names if one in self._solution), None)
        if declared.is_optional and names[0] not in self._selection.wanted:
            return None
        if package is None:
            reason = self._selection.left_out.get(name) or self._unavailable.get(names[0])
            reason = "the stack has another framework" if name in known.FRAMEWORKS else reason
            return Change(name, declared.text, None, reason) if reason else None
        if package.version is None:
            return None
        shown = str(package.version if declared.is_named(package.name) else package)
        if not specifier.contains(package.version, prereleases=True):
            return Change(name, declared.text, shown, self._why_moved(declared, package.name))
        if declared.is_named(package.name):
            return None
        reason = "one OpenCV, for this machine" if name in known.OPENCV else "its name for this machine"
        return Change(name, declared.text, shown, reason)

    def _why_moved(self, declared: Declared, name: str) -> str:
        resolver = self._resolver
        existing = list(
            declared.requirement.specifier.filter(resolver.index.candidates(name), prereleases=True)
        )
        if (
            declared.name in (*known.FRAMEWORKS, *known.STACK_CHOOSES)
            and declared.name in self._selection.own
        ):
            return "the stack's own"
        if not existing:
            return "the index has no such version, or it was withdrawn"
        if name in resolver.bounds and not any(resolver.bounds[name].filter(existing, prereleases=True)):
            bounds = sorted(str(one) for one in resolver.bounds[name] if not one.contains(existing[0]))
            return f"the stack needs {name}{','.join(bounds)}"
        if not resolver.broken.get(name, set()).isdisjoint(existing):
            return "it does not build"
        if set(existing).isdisjoint(resolver.installable(name)):
            return self._no_wheel
        return "it conflicts with the other packages"

    def _why_unavailable(self, name: str) -> str:
        is_from_index = not self._selection.wanted[name].url
        if self._resolver.broken.get(name):
            return "it does not build"
        if is_from_index and not self._resolver.index.candidates(name):
            return "the index has no such package"
        if is_from_index and not self._resolver.installable(name):
            return self._no_wheel
        return "what it requires cannot be had beside the other packages"

    def _why_undeclared(self, module: str) -> str:
        if module in known.FRAMEWORKS:
            return "--framework leaves it out"
        empty = (
            folder for folder in self._project.root.iterdir() if folder.is_dir() and not any(folder.iterdir())
        )
        if known.any_provides((known.index_name(folder.name) for folder in empty), module):
            return "its folder is empty, so run `git submodule update --init`"
        return "no file declares it"
