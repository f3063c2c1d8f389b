"""Every expected failure, with the exit status that the command line gives it."""

from __future__ import annotations

import importlib
from collections.abc import Iterable
from types import ModuleType


def printable(text: object, keep: str = "") -> str:
    """Escape the control characters of `text` but those in `keep`, so that it is safe to print."""
    return "".join(c if c.isprintable() or c in keep else ascii(c)[1:-1] for c in str(text))


class RayviveError(Exception):
    """Bad input or usage. The message gives the file, the cause and the next step."""

    exit_status = 2

    def __init__(self, message: str) -> None:
        super().__init__(printable(message, keep="\n"))


class MissingInformation(RayviveError):
    """The files cannot settle something. The message says what to pass.

    Attributes:
        needs: The arguments of `rayvive.load` that would settle it, such as "action_space", or
            "config.KEY" for one setting.
    """

    def __init__(self, message: str, *, needs: Iterable[str] = ()) -> None:
        super().__init__(message)
        self.needs = tuple(needs)


class NoWeights(RayviveError):
    """A policy has no weights in its checkpoint, because it was scripted."""


class CheckFailed(RayviveError):
    """A comparison or an audit ran, and found a fault."""

    exit_status = 1


class MissingDependency(RayviveError):
    """A package or program is absent from this machine. The message says how to get it."""

    exit_status = 3


class RayviveWarning(UserWarning):
    """Something that the user should know, and that cannot change an action or a return."""

    def __init__(self, message: str) -> None:
        super().__init__(printable(message, keep="\n"))


def install_advice(extra: str) -> str:
    """Say how to install an extra. It names a clone, because rayvive is on no package index."""
    return f"To get rayvive[{extra}], run this in rayvive's clone: pip install '.[{extra}]'"


def missing_extra(module: str, extra: str, purpose: str) -> MissingDependency:
    """Return the error for a module that `purpose` needs and that `extra` installs."""
    return MissingDependency(f"{purpose} needs {module}, which is not installed. {install_advice(extra)}")


def import_extra(module: str, extra: str, purpose: str) -> ModuleType:
    """Import an optional dependency, or say which extra brings it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise missing_extra(error.name or module, extra, purpose) from error
