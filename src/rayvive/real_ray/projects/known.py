"""Look-ups in `packages.toml`."""

from __future__ import annotations

import functools
import sys
import tomllib
from collections.abc import Iterable
from fnmatch import fnmatchcase
from pathlib import Path

from packaging.utils import canonicalize_name

_TABLE = tomllib.loads(Path(__file__).with_name("packages.toml").read_text("utf-8"))
_MODULES: dict[str, str] = {name.replace("-", "_"): name for name in _TABLE["same_name"].split()}
_MODULES |= {"ray": "ray", **_TABLE["modules"]}
# Later Pythons dropped these, and the Python of a stack has them.
_FORMER_STDLIB = {
    "asynchat",
    "asyncore",
    "cgi",
    "distutils",
    "dummy_threading",
    "formatter",
    "imghdr",
    "imp",
    "lib2to3",
    "parser",
    "pipes",
    "symbol",
    "telnetlib",
}

STDLIB = frozenset({*sys.stdlib_module_names, *_FORMER_STDLIB, "__main__"})
STACK_CHOOSES: list[str] = _TABLE["stack_chooses"]
CONSTRAINTS: list[str] = _TABLE["constraints"]
SOURCE_FALLBACKS: list[str] = _TABLE["source_fallbacks"]
UNRELATED_VERSIONS: dict[str, str] = _TABLE["unrelated_versions"]
OPENCV: list[str] = _TABLE["opencv"]
REPACKAGED: dict[str, dict[str, list[str]]] = _TABLE["repackaged"]
FRAMEWORKS = {"tensorflow": "tf", "torch": "torch"}


@functools.cache
def index_name(name: str) -> str:
    """Return the normalized name under which a package is installed."""
    normalized: str = canonicalize_name(name)
    return str(_TABLE["renamed"].get(normalized, normalized))


def aliases(name: str) -> list[str]:
    """Return every name of a package, its own included."""
    return [name, *(old for old, new in _TABLE["renamed"].items() if new == name)]


def package_of(module: str) -> str | None:
    """Return the package that is known to hold a top-level module."""
    return _MODULES.get(module)


def is_known(package: str) -> bool:
    """Return whether the table has a module for this package."""
    return package in _MODULES.values()


@functools.cache
def provides(package: str, module: str) -> bool:
    """Return whether a package holds a module: by the table, or else by their names (`flatland-rl`)."""
    if known := package_of(module):
        if index_name(package) == known or {package, known} <= set(OPENCV):
            return True
        return package.startswith(f"{known}-py") or package == canonicalize_name(module)
    short, long = sorted((package.replace("-", ""), module.lower().replace("_", "")), key=len)
    return short == long or (len(short) > 3 and (long.startswith(short) or long.endswith(short)))


def any_provides(packages: Iterable[str], module: str) -> bool:
    """Return whether one of some packages holds a module."""
    return any(provides(package, module) for package in packages)


def exclusion_reason(package: str, machine: str) -> str | None:
    """Return why a package has no place on a machine, if it has none."""
    if package.replace("-", "_") in STDLIB:
        return "part of Python"
    for row in _TABLE["left_out"]:
        if any(fnmatchcase(package, pattern) for pattern in row["packages"]):
            return None if row.get("system") == machine.partition("-")[0] else str(row["reason"])
    return None


def system_libraries(packages: Iterable[str]) -> list[str]:
    """Return the Debian packages that these packages need at run time."""
    return sorted({library for name in packages for library in _TABLE["system_libraries"].get(name, ())})
