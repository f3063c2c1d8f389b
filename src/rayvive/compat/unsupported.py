"""Errors for the members and arguments of the old API that the shim cannot honour."""

from __future__ import annotations

import tomllib
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any, NoReturn, TypeVar

from rayvive.errors import RayviveError
from rayvive.stubs import active_release
from rayvive.stubs.active_release import real_ray_advice
from rayvive.stubs.inert import Placeholder

Class = TypeVar("Class", bound=type)

MEMBERS = tomllib.loads(Path(__file__).with_suffix(".toml").read_text("utf-8"))
TRAINING: str = MEMBERS["reasons"]["training"]


class UnsupportedArgument(RayviveError, TypeError):
    """Scripts that work on several releases catch the TypeError."""


def unavailable(what: str, reason: str, release: object = None) -> RayviveError:
    """The error for a feature that only the real Ray has."""
    return RayviveError(f"{what} is not available: {reason} {real_ray_advice(release)}")


def reject_arguments(what: str, arguments: Mapping[str, object], harmless: Collection[str] = ()) -> None:
    """Raise for any of `arguments` that is not None, so that none is dropped in silence.

    Args:
        what: The function that got them.
        arguments: Those that it cannot honour, by name.
        harmless: The names of those that affected only training, logging or a cluster.
    """
    if names := [name for name, value in arguments.items() if value is not None and name not in harmless]:
        raise UnsupportedArgument(
            f"{what} cannot honour {', '.join(f'{name}=' for name in names)} here. Leave that out. "
            f"{real_ray_advice(active_release.script())}"
        )


def with_unsupported_members(cls: Class) -> Class:
    """Give `cls` the members that unsupported.toml lists under its name. Using one raises."""
    for key, group in MEMBERS[cls.__name__].items():
        for kind, suffix in (("methods", "()"), ("attributes", "")):
            for name in group.get(kind, ()):
                setattr(cls, name, _Unsupported(name + suffix, MEMBERS["reasons"][key], kind == "methods"))
    return cls


class _Unsupported:
    """Can be looked up, overridden and assigned. The instance's `saved_by` is the release to advise."""

    def __init__(self, what: str, reason: str, is_method: bool) -> None:
        self._what, self._reason, self._is_method = what, reason, is_method

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        release = getattr(instance, "saved_by", None) or active_release.script()
        error = unavailable(self._what, self._reason, release)

        def refuse(*args: Any, **kwargs: Any) -> NoReturn:
            raise error

        return refuse if self._is_method else Placeholder(self._what, error)


def placeholder_class(name: str) -> type:
    """A class that can be named, subclassed and unpickled, but not instantiated."""

    def refuse(self: object, *args: Any, **kwargs: Any) -> NoReturn:
        raise unavailable(name, TRAINING)

    return type(name, (), {"__init__": refuse, "__module__": __name__})


BaseEnv, ExternalEnv, VectorEnv = map(placeholder_class, ("BaseEnv", "ExternalEnv", "VectorEnv"))
