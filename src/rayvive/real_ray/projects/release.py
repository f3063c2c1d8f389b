"""Which release of Ray, which frameworks and which Python a project needs."""

from __future__ import annotations

import dataclasses
import functools
import itertools
import re
import warnings
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from rayvive.checkpoint import latest_checkpoints, read_checkpoint
from rayvive.errors import MissingInformation, RayviveError
from rayvive.networks.build import describe
from rayvive.real_ray.projects.declarations import Declaration, exact_version
from rayvive.real_ray.projects.project import Project
from rayvive.real_ray.projects.resolver import nearest
from rayvive.real_ray.stacks import Plan, can_get_python, framework_versions, plan_stack, releases_here
from rayvive.releases.history import dotted

_MAX_CHECKPOINTS_READ = 25
_INSTALL_COMMAND = re.compile(
    rb"install\b[^\n]*?(?<![\w-])ray(?:(?:\[[\w, ]*\])?==|-(?=[\d.]+-cp))(\d+\.\d+\.\d+)"
)
_INSTRUCTIONS = re.compile(r"(?i).*\.(md|rst|sh|ipynb|ya?ml)|.*dockerfile.*|readme.*|makefile")


@dataclass(frozen=True)
class Checkpoint:
    """A checkpoint in a project, with the releases that can have saved it."""

    path: Path
    releases: SpecifierSet
    frameworks: frozenset[str]


def read_checkpoints(places: Iterable[Path]) -> list[Checkpoint]:
    """Read the latest checkpoint of each trial under some paths. One that cannot be read tells nothing."""
    found = []
    for path in [agent for place in places for agent in find_agents(place)][:_MAX_CHECKPOINTS_READ]:
        with suppress(RayviveError), warnings.catch_warnings(action="ignore"):
            saved = read_checkpoint(path)
            releases = SpecifierSet(f">={dotted(saved.release.earliest)},<={dotted(saved.release.latest)}")
            policies = [policy for policy in saved.policies.values() if policy.weights][:1]
            frameworks = {describe(policy).framework for policy in policies}
            found.append(Checkpoint(path, releases, frozenset(name for name in frameworks if name)))
    return found


def find_agents(path: Path) -> list[Path]:
    """Return the latest checkpoint of each trial under a path. A damaged one is known by its name."""
    with suppress(RayviveError):
        return [one for one in latest_checkpoints(path) if _is_checkpoint(one)]
    return []


def _is_checkpoint(path: Path) -> bool:
    """The search also offers pickles that only may be one, and the lone file of a folder."""
    if "checkpoint" in f"{path.parent.name}/{path.name}" or any(path.parent.glob("*.tune_metadata")):
        return True
    with suppress(RayviveError), warnings.catch_warnings(action="ignore"):
        return bool(read_checkpoint(path))
    return False


def ray_pin(declaration: Declaration) -> SpecifierSet:
    """Return the versions of Ray that a file allows."""
    rays = (one.requirement.specifier for one in declaration.requirements if one.name == "ray")
    return next(filter(None, rays), SpecifierSet())


def choose_release(project: Project, checkpoints: Sequence[Checkpoint]) -> tuple[str, str]:
    """Return the release that a project's checkpoints and pins leave, and what settled it.

    Raises:
        MissingInformation: Several releases remain.
    """
    published = releases_here(machine="linux-x86_64")
    saved_by = {one.path: fits for one in checkpoints if (fits := list(one.releases.filter(published)))}
    common = [release for release in published if all(release in fits for fits in saved_by.values())]
    remaining = common or [one for one in published if any(one in fits for fits in saved_by.values())]
    source = f"the checkpoint {project.relative(checkpoints[0].path)}" if checkpoints else ""
    pins = [(declaration.path, pin) for declaration in project.declarations if (pin := ray_pin(declaration))]
    for file, pin in itertools.chain(pins, _pins_in_instructions(project)):
        if len(remaining) > 1 and (allowed := list(pin.filter(remaining))):
            remaining, source = allowed, project.relative(file)
        if _is_one_series(remaining):
            break
    if _is_one_series(remaining):
        return remaining[-1], source

    example = remaining[-1] if checkpoints else remaining[0]
    if not common:
        spans = {_span(fits): project.relative(path) for path, fits in saved_by.items()}
        listed = "".join(f"\n  {span}: {path}" for span, path in spans.items())
        cause = f"its checkpoints come from different releases of Ray:{listed}\n"
    elif remaining != published:
        cause = f"its files fit any release of Ray from {_span(remaining)}. "
    elif pins:
        cause = f"{project.relative(pins[0][0])} asks for ray{pins[0][1]}, which has no stack. "
    else:
        cause, example = "no checkpoint or pin says which release of Ray it used. ", "0.8.5"
    if pinned := next(filter(None, (exact_version(pin) for _, pin in pins)), None):
        example = str(nearest(map(Version, remaining), pinned)[0])
    raise MissingInformation(
        f"{project.root}: {cause}Name one, as in --release {example}.", needs=["release"]
    )


def _span(releases: Sequence[str]) -> str:
    return " to ".join(dict.fromkeys([releases[0], releases[-1]]))


def _is_one_series(releases: Sequence[str]) -> bool:
    """From 1.0 on, releases that differ in their last number differ only in fixes."""
    return (
        len({release if release.startswith("0.") else release.rpartition(".")[0] for release in releases})
        == 1
    )


def _pins_in_instructions(project: Project) -> Iterable[tuple[Path, SpecifierSet]]:
    """Yield the release in a README's, script's or Dockerfile's `pip install`, if they all name the same."""
    found: dict[bytes, Path] = {}
    for file in project.files:
        with suppress(OSError):
            if _INSTRUCTIONS.fullmatch(file.name) and file.stat().st_size < 5 << 20:
                found |= dict.fromkeys(set(_INSTALL_COMMAND.findall(file.read_bytes())) - found.keys(), file)
    if len(found) == 1:
        yield from ((file, SpecifierSet(f"=={version.decode()}")) for version, file in found.items())


def choose_stacks(
    release: str,
    frameworks: Mapping[str, SpecifierSet],
    pythons: SpecifierSet,
    machines: Sequence[str | None],
    *,
    core: str | None,
    python: str | None,
    versions: Mapping[str, str],
    metal: bool,
) -> list[Plan]:
    """Plan the same stack for each machine, as near to the project's frameworks and Python as all allow.

    Args:
        frameworks: The versions that the project declares of each framework that it needs.
        pythons: The versions of Python that it declares.
        machines: None stands for this one.
        core, python, versions, metal: The user's choices, as for `plan_stack`. They always hold.
    """

    def plan(core: str | None, python: str | None, versions: Mapping[str, str]) -> list[Plan]:
        for_machine = functools.partial(
            plan_stack, release, frameworks, core, versions=versions, python=python
        )
        plans = [for_machine(machine=machine, metal=metal) for machine in machines]
        if len({one.core for one in plans}) > 1:
            return plan("portable", python, versions)
        if len({one.python for one in plans}) > 1:
            return plan(core, max((one.python for one in plans), key=Version), versions)
        return plans

    plans = plan(core, python, versions)
    for framework, declared in frameworks.items():
        for minor in [] if framework in versions else _declared_minors(framework, declared, plans[0]):
            with suppress(RayviveError):
                tried = plan(core, python, {**versions, framework: minor})
                if can_get_python(tried[0].python):
                    plans, versions = tried, {**versions, framework: minor}
                    break
    if python is None and not pythons.contains(f"{plans[0].python}.99"):
        # Not 3.7, which is hard to come by: code of its time runs on 3.8.
        for other in (one for one in ("3.8", "3.9", "3.11") if pythons.contains(f"{one}.99")):
            with suppress(RayviveError):
                plans = plan(core, other, versions)
                break
    if "tf" not in versions and _is_tensorflow1(frameworks.get("tf", SpecifierSet())):
        plans = [_with_tensorflow1_api(one) for one in plans]
    return plans


def _declared_minors(framework: str, declared: SpecifierSet, default: Plan) -> list[str]:
    """Return the versions of a framework that meet the declaration, nearest to the stack's default first."""
    pin, own = exact_version(declared), Version(default.versions[framework])
    minors = nearest(map(Version, framework_versions(framework, default.machine)), own)
    fitting = [one for one in minors if (one.release == pin.release[:2] if pin else declared.contains(one))]
    return [] if own in fitting else list(map(str, fitting))


def _is_tensorflow1(declared: SpecifierSet) -> bool:
    pin = exact_version(declared)
    return pin.major == 1 if pin else not any(declared.contains(f"2.{minor}") for minor in range(30))


def _with_tensorflow1_api(stack: Plan) -> Plan:
    """For code that was written for TensorFlow 1, on a machine that has only 2."""
    if stack.versions["tf"].startswith("1."):
        return stack
    return dataclasses.replace(stack, tensorflow1_api=True, packages=(*stack.packages, "tf-slim"))
