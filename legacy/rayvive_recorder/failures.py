"""What goes wrong on the old stack, in words for the user."""

import traceback
from pathlib import Path
from typing import Optional

from rayvive_legacy.names import UnmatchedVariables

_LONGEST = 1000


class Refusal(Exception):
    """The message is complete. `kind` picks the error that rayvive raises with it."""

    kind = "input"


class Lacking(Refusal):
    kind = "dependency"


class Crash(Refusal):
    """Unforeseen, so the log is kept."""

    kind = "crash"


def describe(error: BaseException, code: Optional[Path]) -> Refusal:
    """`code` is the folder of the author's modules."""
    if isinstance(error, UnmatchedVariables):
        return Refusal(str(error))
    place = ""
    for frame in traceback.extract_tb(error.__traceback__):
        if code in Path(frame.filename).parents and "site-packages" not in frame.filename:
            place = f" in {Path(frame.filename).name}, line {frame.lineno}"
    text = f"{type(error).__name__}{place}: {str(error)[:_LONGEST]}"
    if isinstance(error, ModuleNotFoundError) or (isinstance(error, ImportError) and not place):
        return Lacking(
            f"{text}. Install it in a stack of your own (`rayvive stack`), and name that with --stack."
        )
    return Crash(text)
