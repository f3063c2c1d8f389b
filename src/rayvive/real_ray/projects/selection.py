"""Which of a project's requirements and imports go to the resolver, and under which names."""

from __future__ import annotations

import dataclasses
from collections.abc import Collection
from pathlib import Path

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet

from rayvive.real_ray.projects import known
from rayvive.real_ray.projects.declarations import COMMAND_LINE, Declared, exact_version
from rayvive.real_ray.projects.project import Project
from rayvive.real_ray.projects.resolver import compile_stack, for_machine
from rayvive.real_ray.stacks import InstallFailed, Plan

_NEVER = "sys_platform == 'never'"


class Selection:
    """What a project wants of one stack.

    Args:
        without: The packages and modules that the user goes without.
        has_opengl: Whether the machine has the library that OpenCV's windows need.
        scratch: A folder in which to run uv.

    Attributes:
        stack: The stack, with overrides that keep other builds of its own packages out.
        declared: What the project's files together say of each package.
        imports: The project's imports, save those that the user goes without.
        own: The packages that the stack installs in any case.
        wanted: The packages to install, by name.
        versions: What the project declares of each package's version.
        left_out: The declared packages that have no place here, and why.
        unfetched: The packages whose URLs failed.
        added: The packages that are imported and not declared, with a file that imports each.
        renamed: The declared packages that are installed under another name.
    """

    def __init__(
        self, project: Project, stack: Plan, without: Collection[str], has_opengl: bool, scratch: Path
    ) -> None:
        self.project = project
        self.stack = dataclasses.replace(stack, constraints=(*stack.constraints, *known.CONSTRAINTS))
        self._without = {known.index_name(name) for name in without}
        self._without |= {package for name in without if (package := known.package_of(name))}
        self.declared = _merge_declarations(project, stack)
        self.imports = [one for one in project.imports if not known.any_provides(self._without, one.module)]
        self.own = {
            known.index_name(one.name) for one in for_machine([*stack.requirements, *stack.packages], stack)
        }
        self.wanted: dict[str, Requirement] = {}
        self.versions: dict[str, SpecifierSet] = {}
        self.left_out: dict[str, str] = {}
        self.unfetched: list[str] = []
        self.added: dict[str, Path] = {}
        self.renamed: dict[str, str] = {}
        for name, declared in self.declared.items():
            self._select_declared(name, declared, scratch)
        self._select_imported()
        self._exclude_other_builds(self._select_opencv(has_opengl))

    def _select_declared(self, name: str, declared: Declared, scratch: Path) -> None:
        if name in known.FRAMEWORKS:
            self.versions |= dict.fromkeys(known.aliases(name), declared.requirement.specifier)
        if name in ("ray", *known.FRAMEWORKS, *(package.name for package in self.project.packages)):
            return
        if name not in known.STACK_CHOOSES or name not in self.own:
            self.versions[name] = declared.requirement.specifier
        is_imported = any(known.provides(name, one.module) for one in self.imports if not one.is_optional)
        if declared.is_optional and not is_imported:
            return
        if name in self._without:
            self.left_out[name] = "--without"
        elif reason := known.exclusion_reason(name, self.stack.machine):
            self.left_out[name] = reason
        elif declared.may_be_native and not (is_imported or known.is_known(name)):
            self.left_out[name] = "from conda, and not imported"
        elif declared.requirement.url and (replacement := self._replacement(name)):
            self.left_out[name] = f"--with {replacement}"
        elif declared.requirement.url:
            self._select_url(name, declared.requirement.url, scratch)
        else:
            self.wanted[name] = declared.requirement

    def _replacement(self, name: str) -> str | None:
        """A URL's last part only resembles its package's name, as `flatland.git` does `flatland-rl`."""
        added = (
            one.name for d in self.project.declarations if d.path == COMMAND_LINE for one in d.requirements
        )
        return next((other for other in added if other != name and known.provides(other, name)), None)

    def _select_url(self, name: str, url: str, scratch: Path) -> None:
        """Fetch it alone first, which gives its real name and fixes its commit."""
        alone = dataclasses.replace(self.stack, requirements=(), packages=(url,), from_source=None)
        try:
            [package] = compile_stack(alone, scratch / "url.txt", "--no-deps").values()
        except InstallFailed:
            self.unfetched.append(name)
        else:
            self.wanted[package.name] = Requirement(str(package))
            self.renamed[name] = package.name

    def _select_imported(self) -> None:
        """Add what is imported and not declared. A name that the table lacks is never guessed at."""
        declares = any(not one.is_optional for one in self.declared.values())
        for one in self.imports:
            package = known.package_of(one.module)
            taken = ("ray", *known.FRAMEWORKS, *self.wanted, *self.unfetched)
            if package and not (declares and one.is_optional) and not known.any_provides(taken, one.module):
                self.wanted[package] = Requirement(package)
                self.added[package] = one.file

    def _select_opencv(self, has_opengl: bool) -> str:
        """Leave one of the packages that hold `cv2`, and return its name."""
        named = [name for name in known.OPENCV if name in self.wanted]
        if not named:
            return known.OPENCV[-1]
        opencv = named[0] if has_opengl else named[0].removesuffix("-headless") + "-headless"
        for name in named:
            del self.wanted[name]
            self.renamed[name] = opencv
        self.wanted[opencv] = Requirement(opencv)
        self.versions[opencv] = self.versions.get(named[0], SpecifierSet())
        return opencv

    def _exclude_other_builds(self, opencv: str) -> None:
        """Keep dependencies from overwriting the stack's Ray, TensorFlow or OpenCV, or the project itself."""
        excluded = ["ray", *(name for name in known.OPENCV if name != opencv)]
        excluded += known.aliases("tensorflow") if "tf" in self.stack.frameworks else []
        excluded += [package.name for package in self.project.packages]
        own = {one.name for one in for_machine(self.stack.requirements, self.stack)}
        overrides = [f"{name}; {_NEVER}" for name in excluded if name not in own]
        self.stack = dataclasses.replace(self.stack, overrides=(*self.stack.overrides, *overrides))


def _merge_declarations(project: Project, stack: Plan) -> dict[str, Declared]:
    """Take each package's version from the first file that gives one. A later pin narrows a range."""
    merged: dict[str, Declared] = {}
    for one in (one for declaration in project.declarations for one in declaration.requirements):
        if not for_machine([one.requirement], stack):
            continue
        first = merged.setdefault(one.name, one)
        earlier, pin = first.requirement.specifier, exact_version(one.requirement.specifier)
        narrows = earlier.contains(pin) if pin else not earlier and bool(one.requirement.specifier)
        source = one if narrows and not first.requirement.url else first
        requirement = Requirement(str(source.requirement))
        requirement.name, requirement.extras = one.name, first.requirement.extras | one.requirement.extras
        is_optional, may_be_native = (
            first.is_optional and one.is_optional,
            first.may_be_native and one.may_be_native,
        )
        merged[one.name] = Declared(requirement, source.text, is_optional, may_be_native)
    return merged
