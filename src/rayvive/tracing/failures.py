"""Turn an exception in a user's code into an error that gives the file, the line and what to do."""

from __future__ import annotations

import re
import traceback
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from rayvive.errors import MissingDependency, MissingInformation, RayviveError
from rayvive.graph.custom_model import ModelNotFound
from rayvive.stubs import active_release
from rayvive.stubs.hook import UnsupportedAttribute, UnsupportedName
from rayvive.tracing.source import line_in
from rayvive.tracing.user_code import is_users

GIVE_SETTINGS = (
    "Pass the settings that it was trained with as config= (--config FILE), and its spaces as "
    "observation_space= and action_space= (--observation-space, --action-space)."
)

_UNTRACEABLE = re.compile(
    r"OperatorNotAllowedInGraphError|GuardOnDataDependentSymNode|DataDependentOutputException"
    r"|has no attribute 'numpy'|Cannot convert a symbolic|numpy\(\) is not supported|data pointer"
)
_WRONG_RELEASE = re.compile(
    r"cannot unpack non-iterable \w*[mM]odule\w*|'tuple' object has no attribute"
    r"|KeyError: 'custom_(options|model_config)'"
)


class TracingError(Exception):
    """A reason why a user's model cannot be traced. `frames` are the stack frames that caused it.

    Without `advice`, only the real Ray can run it. `needs` are as for `MissingInformation`.
    """

    def __init__(
        self,
        cause: str,
        advice: str = "",
        frames: Iterable[traceback.FrameSummary] = (),
        needs: Iterable[str] = ("config",),
    ) -> None:
        super().__init__(cause)
        self.advice = advice
        self.needs = tuple(needs) if advice else ()
        self.frames = list(frames)


class LostNameError(Exception):
    """A name was read that is unbound because its statement failed with `cause`."""

    def __init__(self, name: str, cause: BaseException) -> None:
        super().__init__(name)
        self.name, self.cause = name, cause


class VariableMismatch(TracingError):
    """The model's variables are not those that the checkpoint holds."""

    def __init__(self, cause: str) -> None:
        super().__init__(
            cause, f"Check that this is the class that the agent was trained with. {GIVE_SETTINGS}"
        )


@contextmanager
def report_model_errors(path: Path, what_failed: str) -> Iterator[None]:
    """Turn any exception in the block into a `RayviveError` with the user's file and line."""
    try:
        yield
    except (ModelNotFound, MissingDependency):
        raise
    except (Exception, SystemExit) as error:
        cause, advice, needs = _diagnose(error)
        message = f"{_place(error, path)}: {what_failed}: {cause.rstrip('.')}. {advice}".rstrip()
        raise (MissingInformation(message, needs=needs) if needs else RayviveError(message)) from error


def described(error: BaseException, path: Path) -> str:
    """Describe an exception in the user's code: the place, the cause and the advice."""
    cause, advice, _ = _diagnose(error)
    return f"{_place(error, path)}: {cause.rstrip('.')}. {advice}".rstrip()


def _place(error: BaseException, path: Path) -> str:
    if isinstance(error, SyntaxError) and error.filename and error.lineno:
        return line_in(error.filename, error.lineno)
    frames = [*traceback.extract_tb(error.__traceback__), *getattr(error, "frames", ())]
    for frame in reversed(frames):
        if is_users(frame.filename) or Path(frame.filename) == path.absolute():
            return line_in(frame.filename, frame.lineno)
    return str(path)


def _diagnose(error: BaseException) -> tuple[str, str, tuple[str, ...]]:
    """Return the cause, the advice, and the hints that may mend it."""
    real_ray = active_release.real_ray_advice()
    if isinstance(error, TracingError):
        return str(error), error.advice or real_ray, error.needs
    if isinstance(error, LostNameError):
        return (
            f"it uses {error.name}, which is missing because of {described(error.cause, Path())}",
            "",
            (),
        )
    if isinstance(error, RayviveError | UnsupportedName | UnsupportedAttribute):
        return str(error), "", ()
    if isinstance(error, SyntaxError):
        return f"syntax error ({error.msg})", "Correct it, or name another file.", ()
    if isinstance(error, SystemExit):
        advice = 'Put what it does as a script under `if __name__ == "__main__":`.'
        return f"it exits with status {error.code} when imported", advice, ()
    first_lines = " ".join(str(error).split("\n\n")[0].split())
    cause = f"{type(error).__name__}: {first_lines[:300]}"
    if re.search(r"tensorflow\.contrib|'tensorflow[\w.]*' has no attribute 'contrib'|'contrib' from", cause):
        return "it uses tf.contrib, which no current TensorFlow has", real_ray, ()
    if found := re.search(r"cannot import name '(\w+)' from '(ray\b[\w.]*)'", cause):
        return f"rayvive has no stub for {found[2]}.{found[1]}", real_ray, ()
    if isinstance(error, ModuleNotFoundError):
        return cause, "Install that package, or add its folder to PYTHONPATH.", ()
    if _UNTRACEABLE.search(cause):
        summary = "Python code there depends on a tensor's value, and such control flow cannot be traced"
        return f"{summary} ({type(error).__name__})", real_ray, ()
    if _WRONG_RELEASE.search(cause):
        release = str(active_release.current())
        advice = (
            f"It was run as Ray {release}, and seems written for another release. Use the file that the "
            "agent was trained with, or say which release wrote the checkpoint with release= (--release)."
        )
        return cause, advice, ("release",)
    if isinstance(error, KeyError) or re.search(r"required \S+ argument|original_space", cause):
        return cause, GIVE_SETTINGS, ("config",)
    return cause, f"Check the file, and the config and spaces. {real_ray}", ()
