"""Runs a script as `python SCRIPT.py` would, with the old API installed."""

from __future__ import annotations

import importlib.util
import os
import signal
import sys
import traceback
from collections.abc import Sequence
from types import CodeType, ModuleType
from typing import Any

from rayvive.compat import install
from rayvive.errors import RayviveError, missing_extra
from rayvive.stubs.hook import UnsupportedName
from rayvive.tracing.source import is_notebook, read_python

_EXTRA_OF_MODULE = {
    "tensorflow": "tensorflow",
    "tf_keras": "tensorflow",
    "keras": "tensorflow",
    "torch": "torch",
}


def run_script(script: str, arguments: Sequence[str], is_module: bool = False, **options: Any) -> None:
    """Run a script in this process. Its own exceptions and exit status pass through.

    Args:
        script: A file, or with `is_module` the name of a module.
        arguments: The script's.
        options: Those of `install`.

    Raises:
        RayviveError: The shim refused something. The message gives the script's line.
    """
    path = script if is_module else os.path.abspath(script)
    folder = os.getcwd() if is_module else os.path.dirname(os.path.realpath(script))
    if is_notebook(script):
        raise RayviveError(
            f"{script} is not a Python script. Name the .py file that loads the agent; in a notebook, call "
            "rayvive.compat.install() before the first import of ray."
        )
    source = b"" if is_module else read_source(script)
    main = prepare_main_module(script, arguments, is_module)
    install(**options)
    try:
        source_code = (
            find_module(script, main) if is_module else compile(source, path, "exec", dont_inherit=True)
        )
        exec(source_code, vars(main))
    except SystemExit:
        raise
    except BaseException as error:
        if refusal := _as_refusal(error):
            raise _placed(refusal, error, path, folder) from error
        # Handled here, since click would take an EOFError or an interrupt for its own.
        own_frames = error.__traceback__ and error.__traceback__.tb_next
        sys.excepthook(type(error), error.with_traceback(own_frames), own_frames)
        sys.exit(128 + signal.SIGINT if isinstance(error, KeyboardInterrupt) else 1)


def prepare_main_module(script: str, arguments: Sequence[str], is_module: bool) -> ModuleType:
    """Give this process the script's arguments and import path, and return a new, empty `__main__`."""
    sys.argv[:] = [script, *arguments]
    sys.path.insert(0, os.getcwd() if is_module else os.path.dirname(os.path.realpath(script)))
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")  # tracing makes TensorFlow warn at length
    main = sys.modules["__main__"] = ModuleType("__main__")
    if not is_module:
        main.__file__ = os.path.abspath(script)
    return main


def find_module(name: str, main: ModuleType) -> CodeType:
    """Make `main` that module, and return its code. `runpy` drops its `__main__` while threads run on."""
    parent = name.rpartition(".")[0]
    try:
        spec = importlib.util.find_spec(name) if name and not name.startswith(".") else None
    except ModuleNotFoundError as error:
        if not f"{parent}.".startswith(f"{error.name}."):
            raise
        spec = None
    if spec is None:
        raise RayviveError(f"There is no module {name!r} to run. Name it as you would for `python -m`.")
    if spec.submodule_search_locations is not None:
        return find_module(f"{name}.__main__", main)
    vars(main).update(__spec__=spec, __loader__=spec.loader, __package__=spec.parent, __file__=spec.origin)
    sys.argv[0] = spec.origin or name
    code: CodeType = spec.loader.get_code(name)  # type: ignore[union-attr]
    return code


def read_source(script: str) -> bytes:
    """The content of a Python script, with a clear error for any other file."""
    try:
        source = read_python(script)
    except OSError as error:
        raise RayviveError(f"{script}: cannot be read ({error.strerror}). Name a Python script.") from error
    if b"\0" in source:
        raise RayviveError(f"{script} is not a Python script. Name a .py file.")
    return source


def _as_refusal(error: BaseException) -> RayviveError | None:
    """The failures that are ours to explain. All others are the script's own."""
    if isinstance(error, UnsupportedName):
        return RayviveError(str(error))
    if isinstance(error, ModuleNotFoundError) and error.name in _EXTRA_OF_MODULE:
        return missing_extra(error.name, _EXTRA_OF_MODULE[error.name], "The script")
    return error if isinstance(error, RayviveError) else None


def _placed(refusal: RayviveError, error: BaseException, path: str, folder: str) -> RayviveError:
    """`refusal`, with the innermost line of the user's that led to it."""
    frames = [
        frame
        for frame in traceback.extract_tb(error.__traceback__)
        if frame.filename == path
        or (frame.filename.startswith(folder + os.sep) and not _is_installed(frame.filename))
    ]
    place = f"{frames[-1].filename}, line {frames[-1].lineno}" if frames else path
    placed = RayviveError(f"{place}: {refusal}")
    placed.exit_status = refusal.exit_status
    return placed


def _is_installed(file: str) -> bool:
    return "site-packages" in file or file.startswith(os.path.dirname(os.path.dirname(__file__)) + os.sep)
