"""Chooses a version of every package: the project's own where that can be kept, and otherwise the nearest.

uv does the resolving. It takes the pins in its output file as preferences, so each package gets one preferred
version that the index shows to be installable. A few passes then follow:

1. Resolve until every package in the result has a preference. Set aside what has no solution at any version.
2. Where its own outdated pins cost a pure-Python package its place or its major version, override those.
3. Make each declared version a hard bound, save those that conflict.
4. Where a preference fails, uv jumps to the newest version. Bring those down to the lowest that works.
"""

from __future__ import annotations

import dataclasses
import functools
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import date
from pathlib import Path

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import Version

from rayvive.errors import RayviveError
from rayvive.real_ray.projects import known
from rayvive.real_ray.projects.declarations import exact_version
from rayvive.real_ray.projects.index import Candidate, Index
from rayvive.real_ray.stacks import InstallFailed, Plan, find_python, platform_options, uv_pip

_MAX_FAILED_BUILDS = 3
_FAILED_BUILD = re.compile(r"Failed to (?:download and )?build\s+`([\w.-]+)\s*(?:==([^`\s]+)|@)")
_RESULT_LINE = re.compile(r"(?m)^([\w.-]+)(?:==(\S+)| @ (\S+))")


@dataclass(frozen=True)
class Resolved:
    """A package in a solution. It has a version from the index, or else a URL."""

    name: str
    version: Version | None
    url: str | None

    def __str__(self) -> str:
        return f"{self.name} @ {self.url}" if self.url else f"{self.name}=={self.version}"


Solution = dict[str, Resolved]
_python = functools.cache(find_python)


class _Unsolvable(Exception):
    pass


def failed_build(error: RayviveError) -> tuple[str, Version | None] | None:
    """Return the package whose source archive uv could not build, if that is what went wrong."""
    match = _FAILED_BUILD.search(error.output) if isinstance(error, InstallFailed) else None
    return (canonicalize_name(match[1]), Version(match[2]) if match[2] else None) if match else None


def for_machine(requirements: Iterable[Requirement | str], stack: Plan) -> list[Requirement]:
    """Return the requirements whose markers hold on a stack's machine and Python."""
    system, architecture = stack.machine.split("-")
    is_mac = system == "macos"
    environment = {
        "os_name": "posix",
        "sys_platform": "darwin" if is_mac else "linux",
        "platform_system": "Darwin" if is_mac else "Linux",
        "platform_machine": architecture.replace("aarch64", "arm64") if is_mac else architecture,
        "python_version": stack.python,
        "python_full_version": f"{stack.python}.99",
        "extra": "",
    }
    parsed = (Requirement(one) if isinstance(one, str) else one for one in requirements)
    return [one for one in parsed if one.marker is None or one.marker.evaluate(environment)]


def nearest(versions: Iterable[Version], goal: Version) -> list[Version]:
    """Sort versions by their distance from a goal: the same series first, and in it later before earlier."""

    def distance(version: Version) -> tuple[bool, int, bool]:
        shared = sum(version.release[:length] == goal.release[:length] for length in (1, 2, 3))
        return version != goal, -shared, version < goal

    ordered = sorted(versions)
    outwards = [v for v in ordered if v >= goal] + [v for v in reversed(ordered) if v < goal]
    return sorted(outwards, key=distance)


class Resolver:
    """Resolves a project's requirements on one stack.

    Args:
        stack: Its `requirements` and `constraints` always hold. Its `packages` only give defaults.
        wanted: The packages to install, by name.
        declared: The versions that the project names, of these and of other packages.
        day: The project's time, near which the other packages stay.
        index: What the package index has.
        broken: The versions whose source archives are known not to build. The resolver adds to its copy.

    Attributes:
        bounds: The stack's bounds on each package.
        overridden: For each package that got another version than a wanted package requires, that one.
    """

    def __init__(
        self,
        stack: Plan,
        wanted: Mapping[str, Requirement],
        declared: Mapping[str, SpecifierSet],
        day: date,
        index: Index,
        broken: Mapping[str, set[Version]],
    ) -> None:
        self.stack, self.wanted, self.declared, self.day, self.index = stack, wanted, declared, day, index
        self.broken = {name: set(versions) for name, versions in broken.items()}
        self.bounds = _specifiers(
            for_machine([*stack.requirements, *stack.constraints, *stack.overrides], stack)
        )
        self._defaults = _specifiers(for_machine(stack.packages, stack))
        self._preferred: dict[str, Version | None] = {}
        self.overridden: dict[str, str] = {}
        self._exclusions: dict[str, str] = {}

    def solve(self) -> Solution:
        """Return the solution. It lacks the wanted packages that cannot be had at any version."""
        self._learn([*self.wanted, *self._defaults, *self.bounds])
        names = _largest_subset(list(self.wanted), lambda names: self._settle(names, []))
        kept: list[str] = []
        solution = self._settle(names, kept)
        for name in self.wanted:
            if self._is_held_back(name, solution) and self._override_for(name, names, kept, solution):
                names, kept = [*names, name], [*kept, f"{name}=={self._preferred[name]}"]
                solution = self._settle(names, kept)

        bounds = {name: bound for name in solution if (bound := self._declared_bound(name))}
        kept += [name + str(bound) for name, bound in bounds.items() if _satisfies(solution[name], bound)]
        moved = [name + str(bound) for name, bound in bounds.items() if name + str(bound) not in kept]
        kept += _largest_subset(moved, lambda more: self._settle(names, kept + more))

        lowered: set[str] = set()
        while lifted := self._lifted(solution := self._settle(names, kept)) - lowered:
            floors = [f"{name}>={floor.public}" for name, floor in self._floors(solution).items()]
            lowest = self._compile(names, kept + floors, lifted, "--resolution=lowest-direct")
            self._preferred |= {name: lowest[name].version for name in lifted}
            lowered |= lifted
        return solution

    def installable(self, name: str) -> list[Version]:
        """Return the versions that have a wheel for the stack's machine, or may build from source."""
        candidates = [c for c in self.index.candidates(name).values() if c.runs_on(self.stack.python)]
        wheels = {c.version for c in candidates if c.has_wheel_for(self.stack.machine, self.stack.python)}
        broken = self.broken.get(name, set())
        sources = [c for c in candidates if c.sdist and c.version not in wheels | broken]
        if len(broken) >= _MAX_FAILED_BUILDS:
            sources = []
        elif wheels and any(candidate.has_platform_wheels for candidate in candidates):
            pin = exact_version(self.declared.get(name, SpecifierSet()))
            sources = [c for c in sources if c.version == pin and self._is_pure(c)]
        return sorted(wheels | {candidate.version for candidate in sources})

    def _is_pure(self, candidate: Candidate) -> bool:
        return not (candidate.has_platform_wheels or self.index.needs_compiler(candidate))

    def _learn(self, names: Iterable[str]) -> None:
        """Choose the preferred version of these packages, and keep uv from compiling them needlessly."""
        names = [name for name in names if not (name in self.wanted and self.wanted[name].url)]
        self.index.load(names)
        for name in names:
            versions, candidates = self.installable(name), self.index.candidates(name)
            self._preferred[name] = self._prefer(name, versions)
            # Not --only-binary, which would also bind what a source archive needs for its own build.
            unwanted = sorted(candidates.keys() - set(versions))
            excluded = [v for v in unwanted if f"{name}=={v}" not in known.SOURCE_FALLBACKS]
            self._exclusions[name] = name + ",".join(f"!={v}" for v in excluded if candidates[v].sdist)

    def _prefer(self, name: str, installable: Sequence[Version]) -> Version | None:
        declared = self.declared.get(name, SpecifierSet())
        allowed = list(self.bounds.get(name, SpecifierSet()).filter(installable, prereleases=True))
        if (pin := exact_version(declared)) in allowed:
            return pin
        allowed = [version for version in allowed if not version.is_prerelease] or allowed
        within = list(declared.filter(allowed, prereleases=True))
        stack_chooses = known.index_name(name) in (*known.STACK_CHOOSES, *known.FRAMEWORKS)
        if declared and not within and stack_chooses:
            return max(allowed, default=None)
        if declared and not within:
            goal = pin or min(Version(specifier.version.removesuffix(".*")) for specifier in declared)
            return next(iter(nearest(allowed, goal)), None)
        within = list(self._defaults.get(name, SpecifierSet()).filter(within, prereleases=True)) or within
        if stack_chooses and not declared:
            return max(within, default=None)
        candidates = self.index.candidates(name)
        best = self._of_the_time(within, candidates)
        wheels = [v for v in within if candidates[v].has_wheel_for(self.stack.machine, self.stack.python)]
        if best and wheels and best not in wheels and self.index.needs_compiler(candidates[best]):
            return self._of_the_time(wheels, candidates)
        return best

    def _of_the_time(self, within: list[Version], candidates: Mapping[Version, Candidate]) -> Version | None:
        earlier = [version for version in within if candidates[version].released <= self.day]
        return max(earlier) if earlier else min(within, default=None)

    def _declared_bound(self, name: str) -> SpecifierSet | None:
        """Return what the project declares of a package, if an installable version meets that."""
        declared, preferred = self.declared.get(name), self._preferred.get(name)
        return declared if declared and preferred and declared.contains(preferred, prereleases=True) else None

    def _is_held_back(self, name: str, solution: Solution) -> bool:
        """Return whether a pure-Python package's own requirements cost it its place, or its major version."""
        preferred = self._preferred.get(name)
        if preferred is None or self.index.candidates(name)[preferred].has_platform_wheels:
            return False
        version = solution[name].version if name in solution else None
        return version is None or _series(version) != _series(preferred)

    def _override_for(self, name: str, names: list[str], kept: list[str], solution: Solution) -> bool:
        """Try to keep a package by giving it the versions that can be had of what it requires."""
        original, overridden = self.stack, dict[str, str]()
        while True:
            try:
                self._settle([*names, name], [*kept, f"{name}=={self._preferred[name]}"])
            except _Unsolvable as error:
                versions = self._later_versions(name, str(error), solution)
                if not versions:
                    self.stack = original
                    return False
                overridden |= dict.fromkeys(versions, name)
                pins = (f"{one}=={version}" for one, version in versions.items())
                self.stack = dataclasses.replace(self.stack, overrides=(*self.stack.overrides, *pins))
            else:
                self.overridden |= overridden
                return True

    def _later_versions(self, name: str, conflict: str, solution: Solution) -> dict[str, Version]:
        """Return the versions to put in place of the requirements that uv blames on a package.

        Only later ones: a package may well work with a version that came after it, but not with one that
        lacks what it needs.
        """
        pattern = rf"\b{re.escape(name)}(?:[<>=]\S+)? depends on ([\w.-]+)(?:{{.*?}})?((?:,?[<>=!]+[\w.]+)*)"
        fixed = {Requirement(line).name for line in self.stack.overrides}
        versions = {}
        for required, specifiers in re.findall(pattern, conflict):
            self._learn({required} - self._preferred.keys())
            version = solution[required].version if required in solution else self._preferred.get(required)
            floors = [Version(floor) for floor in re.findall(r"(?:>=?|==)([\w.]*\w)", specifiers)]
            if version and required not in fixed and all(version >= floor for floor in floors):
                versions[required] = version
        return versions

    def _lifted(self, solution: Solution) -> set[str]:
        floors = self._floors(solution)
        return {name for name, floor in floors.items() if floor != solution[name].version}

    def _floors(self, solution: Solution) -> dict[str, Version]:
        versions = {name: package.version for name, package in solution.items() if package.version}
        return {
            name: min(version, self._preferred.get(name) or version) for name, version in versions.items()
        }

    def _settle(self, names: Sequence[str], constraints: list[str]) -> Solution:
        """Resolve until the solution holds no package that is new to us."""
        while True:
            solution = self._compile(names, constraints)
            new = [
                name for name, package in solution.items() if name not in self._preferred and not package.url
            ]
            if not new:
                return solution
            self._learn(new)

    def _compile(
        self, names: Sequence[str], constraints: list[str], direct: Iterable[str] = (), *options: str
    ) -> Solution:
        """Run uv once, and again after each source archive that fails to build."""
        output = self.index.scratch / "preferred.txt"
        packages = [_without_version(self.wanted[name]) for name in names]
        packages += [_without_version(one) for one in for_machine(self.stack.packages, self.stack)]
        while True:
            output.write_text("".join(f"{name}=={v}\n" for name, v in self._preferred.items() if v))
            stack = dataclasses.replace(
                self.stack,
                packages=(*packages, *sorted(direct)),
                constraints=(
                    *self.stack.constraints,
                    *constraints,
                    *self._exclusions.values(),
                ),
                from_source=None,
            )
            try:
                return compile_stack(stack, output, *options)
            except InstallFailed as error:
                name, version = failed_build(error) or ("", None)
                if version and version not in self.broken.setdefault(name, set()):
                    self.broken[name].add(version)
                    self._learn([name])
                    continue
                # With no package of the project's, it is the stack that fails, and the user must see why.
                if (names or constraints) and (name or "No solution found" in error.output):
                    raise _Unsolvable(" ".join(error.output.split())) from error
                raise


def compile_stack(stack: Plan, output: Path, *options: str) -> Solution:
    """Resolve a stack, preferring the pins in `output`. Its own Python builds source archives."""
    target = [f"--python={_python(stack.python)}", *platform_options(stack.machine, stack.python)[1:]]
    flags = [f"--output-file={output}", f"--directory={output.parent}", "--no-annotate", "--quiet"]
    uv_pip(stack, "compile", *target, *flags, *options)
    lines = _RESULT_LINE.findall(output.read_text())
    return {
        name: Resolved(name, Version(version) if version else None, url or None)
        for name, version, url in lines
    }


def _largest_subset(items: list[str], attempt: Callable[[list[str]], object]) -> list[str]:
    """Return the items that can be had together, earlier ones first. Halving keeps uv's runs few."""
    kept: list[str] = []
    groups = [items] if items else []
    while groups:
        group = groups.pop()
        try:
            attempt(kept + group)
            kept += group
        except _Unsolvable:
            middle = len(group) // 2
            groups += [group[middle:], group[:middle]] if middle else []
    return kept


def _series(version: Version) -> tuple[int, ...]:
    """Return the numbers that change with an interface: the first, or the second too after a zero."""
    return version.release[: 1 if version.major else 2]


def _specifiers(requirements: Iterable[Requirement]) -> dict[str, SpecifierSet]:
    specifiers: dict[str, SpecifierSet] = {}
    for requirement in requirements:
        name = canonicalize_name(requirement.name)
        specifiers[name] = specifiers.get(name, SpecifierSet()) & requirement.specifier
    return specifiers


def _without_version(requirement: Requirement) -> str:
    extras = f"[{','.join(sorted(requirement.extras))}]" if requirement.extras else ""
    return f"{requirement.name}{extras}" + (f" @ {requirement.url}" if requirement.url else "")


def _satisfies(package: Resolved, bound: SpecifierSet) -> bool:
    return package.version is not None and bound.contains(package.version, prereleases=True)
