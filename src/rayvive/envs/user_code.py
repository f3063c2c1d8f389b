"""Importing the file or module that defines an environment, and reporting its failures."""

from __future__ import annotations

import functools
import importlib.util
import os
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType
from typing import NoReturn

from rayvive.errors import MissingDependency, RayviveError
from rayvive.outputs import user_path


def read_source(path: str) -> bytes:
    """Read a Python file that the user named."""
    try:
        return user_path(path).read_bytes()
    except OSError as error:
        raise RayviveError(f"{path}: cannot be read ({error.strerror}). Name a Python file.") from error


@functools.cache
def import_once(name: str, source: bytes | None = None) -> ModuleType:
    """Import a module from the working folder or the path, or run `source` as the file `name`.

    A file becomes the module of its own name, so that pickles and dotted paths find its classes, unless
    another module has that name.
    """
    folder = os.getcwd() if source is None else str(Path(name).resolve().parent)
    if folder not in sys.path:
        sys.path.append(folder)
    if source is None:
        return importlib.import_module(name)
    path = Path(name).resolve()
    module = ModuleType(path.stem if _has_a_free_name(path) else f"rayvive_environment_{path.stem}")
    module.__file__ = name
    sys.modules[module.__name__] = module
    try:
        exec(compile(source, name, "exec", dont_inherit=True), vars(module))
    except BaseException:
        del sys.modules[module.__name__]
        raise
    return module


def _has_a_free_name(path: Path) -> bool:
    if not path.stem.isidentifier() or path.stem in sys.modules:
        return False
    spec = importlib.util.find_spec(path.stem)
    return bool(spec and spec.origin and Path(spec.origin).resolve() == path)


@contextmanager
def report_failures(subject: str, advice: str = "") -> Iterator[None]:
    """Turn what the user's code raises into one line: `subject`, the cause and its place, and `advice`.

    A call of `sys.exit` is a failure too, whatever its status.
    """
    try:
        yield
    except RayviveError:
        raise
    except ModuleNotFoundError as error:
        raise MissingDependency(
            f"{subject} a module cannot be imported ({error}). Install that package on every machine that "
            "plays, or name a single file as FILE.py:factory, which is sent along."
        ) from error
    except (Exception, SystemExit) as error:
        raise RayviveError(f"{subject} {_describe(error)}. {advice}".strip()) from error


@contextmanager
def hard_exit_fails() -> Iterator[None]:
    """Give `os._exit` a message and the status of a failure, for a command that plays in its own process."""
    hard_exit, pid = os._exit, os.getpid()

    def fail(status: int) -> NoReturn:
        if os.getpid() == pid:  # not in a child that the environment forked
            print(
                f"error: the environment ended the process with os._exit({status}).",
                file=sys.stderr,
                flush=True,
            )
            status = RayviveError.exit_status
        hard_exit(status)

    os._exit = fail
    try:
        yield
    finally:
        os._exit = hard_exit


def _describe(error: BaseException) -> str:
    frames = [f for f in traceback.extract_tb(error.__traceback__) if not f.filename.startswith("<")]
    is_ours = not frames or Path(frames[-1].filename).is_relative_to(Path(__file__).parents[1])
    place = "" if is_ours else f" (at {frames[-1].filename}, line {frames[-1].lineno})"
    if isinstance(error, SystemExit):
        return f"it called sys.exit({'' if error.code is None else repr(error.code)}){place}"
    return f"{type(error).__name__}: {error}{place}"
