"""Which stacks there are for a machine, and what each holds. The pins are in pins.toml."""

from __future__ import annotations

import functools
import platform
import re
import tomllib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from rayvive.errors import MissingDependency, RayviveError
from rayvive.real_ray.stacks.installers import can_get_python

FRAMEWORKS = ("tf", "torch")
CORES = ("original", "portable")
# Later versions of these reject the metadata of gym 0.18 to 0.21, which have no wheels.
_OLD_BUILD_TOOLS = ("pip<24.1", "setuptools<66", "wheel<0.39")

_NAMES = {"tf": "TensorFlow", "torch": "torch"}
_APPLE_SILICON = "macos-aarch64"
# A period or a framework version of pins.toml.
_Row = dict[str, Any]


@dataclass(frozen=True)
class PublishedWheel:
    """A wheel of Ray as its makers published it."""

    filename: str
    sha256: str

    @property
    def release(self) -> str:
        return self.filename.split("-")[1]

    @property
    def tag(self) -> str:
        return self.filename.removesuffix(".whl").split("-", 2)[2]

    @property
    def python(self) -> str:
        return f"3.{self.tag.split('-')[0].removeprefix('cp3')}"

    @property
    def machine(self) -> str:
        system = "macos" if "macosx" in self.tag else "linux"
        return f"{system}-{'aarch64' if self.tag.endswith(('aarch64', 'arm64')) else 'x86_64'}"


@dataclass(frozen=True)
class PortableRay:
    """What a portable wheel is made from.

    Attributes:
        core: The wheel that gives the compiled core.
        libraries: The wheel that gives RLlib and Tune. It is `core` if only the requirements change.
        requirements: What the wheel always requires.
        extras: What each of its extras requires.
    """

    core: PublishedWheel
    libraries: PublishedWheel
    requirements: tuple[str, ...] = ()
    extras: Mapping[str, tuple[str, ...]] = field(default_factory=dict)

    @property
    def version(self) -> str:
        return f"{self.libraries.release}+portable"

    @property
    def filename(self) -> str:
        return f"ray-{self.version}-{self.core.tag}.whl"


@dataclass(frozen=True)
class Plan:
    """Everything that decides what a stack holds.

    Attributes:
        release: The release of Ray.
        machine: Such as "linux-x86_64" or "macos-aarch64".
        versions: The minor version of each framework that is installed, such as {"tf": "2.10"}.
        python: The version of Python to use.
        pythons: The versions of Python that would do.
        requirements: What must be installed as written. A portable Ray is not listed, but its needs are.
        packages: What RLlib needs besides. A project may change their versions.
        constraints: Bounds beyond which the stack breaks. They bind its pip too.
        overrides: Versions that hold whatever another package asks for.
        build_constraints: Bounds on the tools that build a package from source.
        from_source: The only packages that may be built from source, or None for no limit.
        cpu_torch: A version of torch to take from a source of builds without CUDA.
        portable: The portable Ray, or None on the original core.
        tensorflow1_api: Whether `import tensorflow` gives version 1's API although 2 is installed.
    """

    release: str
    machine: str
    versions: Mapping[str, str]
    python: str
    pythons: tuple[str, ...]
    requirements: tuple[str, ...] = ()
    packages: tuple[str, ...] = ()
    constraints: tuple[str, ...] = ()
    overrides: tuple[str, ...] = ()
    build_constraints: tuple[str, ...] = ()
    from_source: tuple[str, ...] | None = None
    cpu_torch: str | None = None
    portable: PortableRay | None = None
    tensorflow1_api: bool = False

    @property
    def frameworks(self) -> tuple[str, ...]:
        return tuple(self.versions)

    @property
    def core(self) -> str:
        return "portable" if self.portable else "original"

    def __str__(self) -> str:
        frameworks = " and ".join(f"{_NAMES[name]} {version}" for name, version in self.versions.items())
        return f"Ray {self.release} with {frameworks} on the {self.core} core"


def this_machine() -> str:
    """Return this machine's name in pins.toml, such as "macos-aarch64"."""
    system = platform.system().lower().replace("darwin", "macos")
    return f"{system}-{platform.machine().lower().replace('arm64', 'aarch64')}"


def releases_here(core: str | None = None, machine: str | None = None) -> list[str]:
    """Return the releases that have a stack for this machine or `machine`, on `core` if given."""
    cores = {release: _cores(release, machine or this_machine()) for release in _pins()["published"].split()}
    return [release for release, found in cores.items() if (core in found if core else found)]


def framework_versions(framework: str, machine: str | None = None) -> list[str]:
    """Return the minor versions of "tf" or "torch" that have wheels for a machine, oldest first."""
    listed = map(_minor, _pins()[framework]["versions"])
    return [minor for minor in listed if _distribution(framework, minor, machine or this_machine())]


def plan_stack(
    release: str,
    frameworks: str | Iterable[str] = "tf",
    core: str | None = None,
    *,
    versions: Mapping[str, str] | None = None,
    python: str | None = None,
    metal: bool = False,
    machine: str | None = None,
) -> Plan:
    """Decide what a stack holds. Nothing is downloaded.

    Args:
        release: A release of Ray, such as "0.8.5" or "1.13".
        frameworks: "tf", "torch" or both.
        core: "original" or "portable". The default is the original, if it suits the other arguments
            and its Python can be had.
        versions: Versions of frameworks in place of the release's defaults, such as {"tf": "1.15"}.
        python: A version of Python in place of the default.
        metal: Whether to add Apple's GPU plugin.
        machine: Another machine than this one, such as "linux-aarch64".

    Raises:
        RayviveError: If an argument is malformed, or names no release.
        MissingDependency: If there is no such stack for the machine.
    """
    release, target, versions = _published_release(release), machine or this_machine(), versions or {}
    asked = {*([frameworks] if isinstance(frameworks, str) else frameworks), *versions}
    if not asked or not asked <= set(FRAMEWORKS) or core not in (None, *CORES):
        raise RayviveError(f"A stack has frameworks of {FRAMEWORKS}, and one core of {CORES}.")
    plans, errors = [], []
    for candidate in _candidate_cores(release, core, target):
        try:
            plans.append(_plan(release, candidate, target, asked, versions, python, metal))
        except MissingDependency as error:
            errors.append(error)
    if not plans:
        raise errors[-1]
    if len(plans) > 1 and not (machine or python) and not can_get_python(plans[0].python):
        return plans[1]
    return plans[0]


@functools.cache
def _pins() -> dict[str, Any]:
    return tomllib.loads(Path(__file__).with_name("pins.toml").read_text())


@functools.cache
def published_wheels() -> list[PublishedWheel]:
    """Return the pinned wheels that a portable Ray may be made from."""
    lines = Path(__file__).with_name("published.sha256").read_text().splitlines()
    return [PublishedWheel(filename, sha256) for sha256, filename in map(str.split, lines)]


def _numbers(version: str) -> tuple[int, ...]:
    return tuple(map(int, version.split(".")))


def _minor(version: str) -> str:
    return ".".join(version.split(".")[:2])


def _parse_version(text: str, what: str, example: str) -> str:
    match = re.fullmatch(r"v?(\d{1,4}\.\d{1,4}(?:\.\d{1,4})?)", text.strip(), re.ASCII)
    if not match:
        raise RayviveError(f"{text!r} is not a release of {what}. Name one as in {example}.")
    return ".".join(map(str, _numbers(match[1])))


def _published_release(text: str) -> str:
    """Return the release as its wheel names it: 1.13 is 1.13.0."""
    release = ".".join([*_parse_version(text, "Ray", "--release 0.8.5").split("."), "0"][:3])
    published = _pins()["published"].split()
    later = [known for known in published if _numbers(known) >= _numbers(release)]
    if later and later[0] != release:
        nearest = published[max(0, published.index(later[0]) - 1) : published.index(later[0]) + 1]
        verb = "are" if nearest[1:] else "is"
        raise RayviveError(f"There is no stack of Ray {release}. The nearest {verb} {' and '.join(nearest)}.")
    return release


def _period(release: str) -> _Row:
    begun = [row for row in _pins()["periods"] if _numbers(row["since"]) <= _numbers(release)]
    return {key: value for row in begun for key, value in row.items()}


def _core_release(release: str) -> str | None:
    core: str | None = _period(release).get("core") or None
    return release if core == "own" else core


def _cores(release: str, machine: str) -> list[str]:
    """Return the cores on which a release runs on a machine, the original first."""
    wheels = _pins()["machines"].get(machine)
    if wheels is None:
        return []
    has_wheel = (
        _numbers(wheels["since"]) <= _numbers(release)
        and ("before" not in wheels or _numbers(release) < _numbers(wheels["before"]))
        and release not in wheels.get("except", ())
    )
    return [core for core, runs in zip(CORES, (has_wheel, _core_release(release)), strict=True) if runs]


def _candidate_cores(release: str, core: str | None, machine: str) -> list[str]:
    cores = _cores(release, machine)
    if chosen := [each for each in cores if core in (None, each)]:
        return chosen
    if machine not in _pins()["machines"]:
        raise MissingDependency(
            f"There are stacks for Linux and macOS on x86-64 and arm64, and this machine is {machine}. "
            "Use the legacy image (docs/real-ray.md), or WSL on Windows."
        )
    if cores:
        cause = "has no wheel for this machine" if core == "original" else "has no portable core"
        raise MissingDependency(f"Ray {release} {cause}. Use the {cores[0]} core.")
    raise MissingDependency(
        f"Ray {release} has no stack for this machine ({machine}). Make the stack on x86-64 Linux, or run "
        "the agent without the old Ray (`rayvive run`, `rayvive evaluate`)."
    )


def _distribution(framework: str, minor: str, machine: str) -> str:
    names: dict[str, str] = _pins()[framework]["distributions"].get(machine, {})
    return next((names[since] for since in reversed(names) if _numbers(since) <= _numbers(minor)), "")


def _framework(framework: str, asked: str | None, period: _Row, machine: str) -> _Row:
    """Return the framework's row, with its "minor", "version" and "requirement" for the machine."""
    available = framework_versions(framework, machine)
    if asked is None:
        later = (minor for minor in available if _numbers(minor) >= _numbers(period[framework]))
        asked = next(later, available[-1])
    asked = _parse_version(asked, _NAMES[framework], available[-1])
    minor = _minor(asked)
    if minor not in available:
        raise MissingDependency(
            f"No stack for {machine} has {_NAMES[framework]} {asked}. Choose one of {', '.join(available)}."
        )
    listed, row = next(item for item in _pins()[framework]["versions"].items() if _minor(item[0]) == minor)
    version, bounds = (listed, f">={minor},<={listed}") if asked == minor else (asked, f"=={asked}")
    requirement = _distribution(framework, minor, machine) + bounds
    return {**row, "minor": minor, "version": version, "requirement": requirement}


def _allowed_pythons(period: _Row, rows: Iterable[_Row], machine: str) -> list[str]:
    oldest = _numbers(_pins()["machines"][machine].get("oldest_python", "3.0"))
    allowed = set(period["pythons"]).intersection(*(row["pythons"] for row in rows))
    return [python for python in period["pythons"] if python in allowed and _numbers(python) >= oldest]


def _plan(
    release: str,
    core: str,
    machine: str,
    frameworks: set[str],
    versions: Mapping[str, str],
    python: str | None,
    metal: bool,
) -> Plan:
    period = _period(release)
    is_portable, was_tensorflow1 = core == "portable", period["tf"].startswith("1.")
    if is_portable:
        period |= _pins()["portable"]["cores"].get(period["core"], {}) | period["on_portable"]
    names = sorted(frameworks | {"tf"} if period["needs_tf"] else frameworks)
    rows = {name: _framework(name, versions.get(name), period, machine) for name in names}

    pythons = _allowed_pythons(period, rows.values(), machine)
    if not pythons or python not in (None, *pythons):
        held = " and ".join(f"{_NAMES[name]} {row['minor']}" for name, row in rows.items())
        if not pythons:
            raise MissingDependency(f"No Python suits Ray {release} with {held}. Choose a nearer version.")
        allowed = " or ".join(sorted(pythons))
        raise MissingDependency(f"Ray {release} with {held} needs Python {allowed}, not {python}.")
    python = python or pythons[0]

    # On Linux the usual wheel of torch 2 brings several GB of CUDA.
    cpu_torch = rows["torch"]["version"] if rows.get("torch", {}).get("minor", "").startswith("2.") else None
    requirements = [row["requirement"] for name, row in rows.items() if name == "tf" or not cpu_torch]
    if metal:
        requirements.append(_metal_plugin(rows, machine))
    requirements += (
        _pins()["portable"]["requirements"] if is_portable else [f"ray=={release}", *period["original"]]
    )
    has_old_gym = any(package.startswith("gym==") for package in period["packages"])
    tools = _OLD_BUILD_TOOLS if has_old_gym else ()
    packages = [*_pins()["everywhere"], *period["packages"]]
    packages += _tensorflow_companions(rows["tf"], was_tensorflow1) if "tf" in rows else period["without_tf"]
    constraints = [each for row in (period, *rows.values()) for each in row.get("constraints", ())]
    return Plan(
        release,
        machine,
        versions={name: row["minor"] for name, row in rows.items()},
        python=python,
        pythons=tuple(pythons),
        requirements=(*requirements, *tools, "pip", "wrapt"),
        packages=tuple(packages),
        constraints=(*constraints, *tools),
        overrides=tuple(each for row in (period, *rows.values()) for each in row.get("overrides", ())),
        build_constraints=tools,
        # So that Arm needs no compiler. gym is pure Python, and was published without wheels.
        from_source=("gym",) if "aarch64" in machine or (is_portable and "tf" not in versions) else None,
        cpu_torch=cpu_torch,
        portable=_portable_ray(release, period, machine, python, was_tensorflow1) if is_portable else None,
        tensorflow1_api=is_portable and was_tensorflow1 and "tf" not in versions,
    )


def _tensorflow_companions(row: _Row, was_tensorflow1: bool) -> list[str]:
    needs_contrib = was_tensorflow1 and not row["minor"].startswith("1.")
    return [f"tensorflow-probability=={row['probability']}", *(["tf-slim"] if needs_contrib else [])]


def _metal_plugin(rows: Mapping[str, _Row], machine: str) -> str:
    if "tf" not in rows:
        raise RayviveError("--metal adds a plugin to TensorFlow, and this stack has none. Leave it out.")
    if machine != _APPLE_SILICON:
        raise MissingDependency(
            f"Metal needs an arm64 Python on macOS, and this machine is {machine}. Leave out --metal."
        )
    return f"tensorflow-metal=={rows['tf']['metal']}"


def _portable_ray(
    release: str, period: _Row, machine: str, python: str, was_tensorflow1: bool
) -> PortableRay:
    """The wheel is the same whichever frameworks the stack has."""
    wanted = _core_release(release), python, machine
    core = next((one for one in published_wheels() if (one.release, one.python, one.machine) == wanted), None)
    if core is None:
        raise MissingDependency(f"Ray {release} has no portable core for Python {python} on {machine}.")
    libraries = next(one for one in (core, *published_wheels()) if one.release == release)
    tf, torch = (_framework(name, None, period, machine) for name in FRAMEWORKS)

    def bounded(*requirements: str) -> tuple[str, ...]:
        names = set(map(_name, requirements))
        return (*requirements, *(each for each in period["constraints"] if _name(each) in names))

    companions = _tensorflow_companions(tf, was_tensorflow1)
    needs_companions = period["needs_tf"] or period["without_tf"]
    extras = {
        "rllib": bounded(
            *_pins()["everywhere"], *period["packages"], *(companions if needs_companions else ())
        ),
        "tune": bounded("pandas", "tabulate", "tensorboardX"),
        "tf": (tf["requirement"], *companions),
        "torch": (torch["requirement"],),
    }
    return PortableRay(core, libraries, bounded(*_pins()["portable"]["requirements"], "wrapt"), extras)


def _name(requirement: str) -> str:
    return re.split(r"[^\w.-]", requirement)[0]
