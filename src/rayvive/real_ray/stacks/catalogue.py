"""Which stacks there are for a machine, and what each holds. The pins are in pins.toml."""

from __future__ import annotations

import functools
import platform
import re
import tomllib
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rayvive.errors import MissingDependency, RayviveError

FRAMEWORKS = ("tf", "torch")
CORES = ("original", "portable")
_APPLE_SILICON = "macos-aarch64"


@dataclass(frozen=True)
class Wheel:
    release: str
    sha256: tuple[str, ...]

    def __str__(self) -> str:
        return " ".join([f"ray=={self.release}", *(f"--hash=sha256:{digest}" for digest in self.sha256)])


@dataclass(frozen=True)
class Plan:
    """Everything that decides what a stack holds.

    `ray` is the wheel that is installed. With the portable core, `graft` gives RLlib and Tune.
    `cpu_torch` is a version of torch to be had from a source of builds without CUDA.
    `patched` stacks restore checkpoints through `legacy/rayvive_legacy`.
    `overrides` hold whatever another package asks for.
    """

    release: str
    frameworks: tuple[str, ...]
    machine: str
    pythons: tuple[str, ...]
    packages: tuple[str, ...]
    ray: Wheel
    graft: Wheel | None
    cpu_torch: str | None
    patched: bool
    overrides: tuple[str, ...] = ()

    @property
    def core(self) -> str:
        return "portable" if self.graft else "original"

    def __str__(self) -> str:
        return f"Ray {self.release} with {' and '.join(self.frameworks)} on the {self.core} core"

    def require_python(self, version: str) -> None:
        if version not in self.pythons:
            raise RayviveError(f"{self} needs Python {' or '.join(sorted(self.pythons))}, not {version}.")


@functools.cache
def _pins() -> dict[str, Any]:
    return tomllib.loads(Path(__file__).with_name("pins.toml").read_text())


def _numbers(release: str) -> tuple[int, ...]:
    return tuple(map(int, release.split(".")))


def this_machine() -> str:
    system = platform.system().lower().replace("darwin", "macos")
    return f"{system}-{platform.machine().lower().replace('arm64', 'aarch64')}"


def _cores(release: str, machine: str) -> list[str]:
    """The cores on which this release runs on this machine; the first is the default."""
    wheels = _pins()["machines"].get(machine)
    if wheels is None:
        return []
    has_wheel = (
        _numbers(wheels["since"]) <= _numbers(release)
        and ("before" not in wheels or _numbers(release) < _numbers(wheels["before"]))
        and release not in wheels.get("except", ())
    )
    return [
        core for core, runs in zip(CORES, (has_wheel, release in _pins()["portable"]), strict=True) if runs
    ]


def releases_here(core: str | None = None, machine: str | None = None) -> list[str]:
    """The releases that have a stack for this machine, oldest first; with `core`, on that core."""
    cores = {release: _cores(release, machine or this_machine()) for release in _pins()["published"].split()}
    return [release for release, found in cores.items() if (core in found if core else found)]


def _published(release: str) -> str:
    """The release as its wheel names it: 1.13 is 1.13.0."""
    match = re.fullmatch(r"v?(\d{1,4})\.(\d{1,4})(?:\.(\d{1,4}))?", release.strip(), re.ASCII)
    if not match:
        raise RayviveError(f"{release!r} is not a release of Ray. Name one as in --release 0.8.5.")
    release = ".".join(str(int(part)) for part in match.groups("0"))
    published = _pins()["published"].split()
    later = [known for known in published if _numbers(known) >= _numbers(release)]
    if later and later[0] != release:
        nearest = published[max(0, published.index(later[0]) - 1) : published.index(later[0]) + 1]
        verb = "are" if nearest[1:] else "is"
        raise RayviveError(f"There is no stack of Ray {release}. The nearest {verb} {' and '.join(nearest)}.")
    return release


def _chosen_core(release: str, core: str | None, machine: str) -> str:
    cores = _cores(release, machine)
    if core in cores or (cores and core is None):
        return core or cores[0]
    if machine not in _pins()["machines"]:
        raise MissingDependency(
            f"There are stacks for Linux and macOS on x86-64 and arm64, and this machine is {machine}. "
            "Use the legacy image (docs/real-ray.md), or WSL on Windows."
        )
    portable = f"The portable core runs {', '.join(_pins()['portable'])}."
    if cores:
        cause = (
            "has no wheel for this machine." if core == "original" else f"has no portable core. {portable}"
        )
        raise MissingDependency(f"Ray {release} {cause} Leave out --core to get the {cores[0]} core.")
    raise MissingDependency(
        f"Ray {release} has no stack for this machine ({machine}). {portable} Make the stack on x86-64 "
        "Linux, or run the agent without the old Ray (`rayvive run`, `rayvive evaluate`)."
    )


def plan_stack(
    release: str,
    frameworks: str | Iterable[str] = "tf",
    core: str | None = None,
    *,
    metal: bool = False,
    machine: str | None = None,
) -> Plan:
    """Raises `MissingDependency` where there is no such stack for the machine. Nothing is downloaded."""
    pins, release, machine = _pins(), _published(release), machine or this_machine()
    asked = {frameworks} if isinstance(frameworks, str) else set(frameworks)
    if not asked or not asked <= set(FRAMEWORKS) or core not in (None, *CORES):
        raise RayviveError(f"A stack has frameworks of {FRAMEWORKS}, and one core of {CORES}.")
    if _chosen_core(release, core, machine) == "portable":
        row, period = pins["portable"][release], pins["periods"]["portable"]
        ray = Wheel(pins["core"]["release"], tuple(pins["core"]["sha256"]))
        graft = Wheel(release, (row["sha256"],))
    else:
        row = [row for row in pins["original"] if _numbers(row["since"]) <= _numbers(release)][-1]
        period, ray, graft = pins["periods"][row["period"]], Wheel(release, ()), None

    installed = tuple(sorted(asked | {"tf"} if row.get("needs_tf") else asked))
    packages = [*pins["everywhere"], *row["packages"], *period["packages"]]
    packages += [package for framework in installed for package in period.get(framework, ())]
    if metal:
        packages += _metal_packages(period, installed, machine)
    cpu_torch = period.get("cpu_torch") if "torch" in installed else None
    # On the original core too, which would silently skip weights that were saved on the portable one.
    patched = release in pins["portable"]
    packages += ["wrapt"] if patched else []
    oldest = _numbers(pins["machines"][machine].get("oldest_python", "3.0"))
    pythons = tuple(python for python in period["pythons"] if _numbers(python) >= oldest)
    overrides = tuple(period.get("overrides", ()))
    return Plan(
        release, installed, machine, pythons, tuple(packages), ray, graft, cpu_torch, patched, overrides
    )


def _metal_packages(period: dict[str, Any], frameworks: tuple[str, ...], machine: str) -> list[str]:
    if "tf" not in frameworks:
        raise RayviveError("--metal adds a plugin to TensorFlow, and this stack has none. Leave it out.")
    if machine != _APPLE_SILICON:
        raise MissingDependency(
            f"Metal needs an arm64 Python on macOS, and this machine is {machine}. Leave out --metal."
        )
    return list(period["metal"])
