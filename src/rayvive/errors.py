"""Every expected failure, with the exit status that the command line gives it."""

from __future__ import annotations

import importlib
from collections.abc import Iterable
from types import ModuleType


def printable(text: object, keep: str = "") -> str:
    """`text` with control characters escaped, so that a file cannot drive the terminal."""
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


class CheckFailed(RayviveError):
    """A comparison or an audit ran, and found a fault."""

    exit_status = 1


class MissingDependency(RayviveError):
    """A package or program is absent from this machine. The message says how to get it."""

    exit_status = 3


class RayviveWarning(UserWarning):
    """Something was chosen or left out on the user's behalf."""

    def __init__(self, message: str) -> None:
        super().__init__(printable(message, keep="\n"))


def missing_extra(module: str, extra: str, purpose: str) -> MissingDependency:
    return MissingDependency(
        f"{purpose} needs {module}, which is not installed. Install it with: pip install 'rayvive[{extra}]'"
    )


def import_extra(module: str, extra: str, purpose: str) -> ModuleType:
    """Import an optional dependency, or say which extra brings it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise missing_extra(error.name or module, extra, purpose) from error
