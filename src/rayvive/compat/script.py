"""Runs a script as `python SCRIPT.py` would, with the old API installed."""

from __future__ import annotations

import importlib.util
import os
import signal
import sys
import traceback
from collections.abc import Mapping, Sequence
from types import CodeType, ModuleType
from typing import Any

from rayvive.compat import install
from rayvive.errors import RayviveError, missing_extra
from rayvive.stubs.hook import UnsupportedName

_EXTRA_OF_MODULE = {
    "tensorflow": "tensorflow",
    "tf_keras": "tensorflow",
    "keras": "tensorflow",
    "torch": "torch",
}


def run_script(
    script: str,
    arguments: Sequence[str],
    release: str | None = None,
    allow_metal: bool = False,
    is_module: bool = False,
) -> None:
    """Takes over this process's `__main__`, arguments and import path."""
    source, path = b"" if is_module else _read(script), script if is_module else os.path.abspath(script)
    folder = os.getcwd() if is_module else os.path.dirname(os.path.realpath(script))
    sys.argv[:] = [script, *arguments]
    sys.path.insert(0, folder)
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")  # tracing makes TensorFlow warn at length
    main = sys.modules["__main__"] = ModuleType("__main__")
    install(release, allow_metal=allow_metal)
    try:
        if is_module:
            source_code = _find_module(script, main)
        else:
            main.__file__, source_code = path, compile(source, path, "exec", dont_inherit=True)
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


def run_rollout(
    checkpoint: str, release: str | None, modules: Sequence[str], flags: Mapping[str, Any]
) -> None:
    """The old API is installed as the release that saved the checkpoint."""
    from rayvive.loading import read_saved

    saved = read_saved(checkpoint, release=release)
    install(saved.release if saved else release)  # type: ignore[arg-type]
    sys.path.append(os.getcwd())
    for module in modules:
        try:
            if module.endswith(".py"):
                _read(module)
                sys.path.append(os.path.dirname(os.path.abspath(module)))
            importlib.import_module(os.path.basename(module).removesuffix(".py"))
        except ImportError as error:
            raise _as_refusal(error) or RayviveError(f"--import {module} failed: {error}.") from error
    importlib.import_module("rayvive.compat.rollout").run(checkpoint, **flags)


def _find_module(name: str, main: ModuleType) -> CodeType:
    """`runpy` would run it in a `__main__` that is gone before the program's threads are."""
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
        return _find_module(f"{name}.__main__", main)
    vars(main).update(__spec__=spec, __loader__=spec.loader, __package__=spec.parent, __file__=spec.origin)
    sys.argv[0] = spec.origin or name
    code: CodeType = spec.loader.get_code(name)  # type: ignore[union-attr]
    return code


def _read(script: str) -> bytes:
    try:
        with open(script, "rb") as file:
            source = file.read()
    except OSError as error:
        raise RayviveError(f"{script}: cannot be read ({error.strerror}). Name a Python script.") from error
    if b"\0" in source or script.endswith(".ipynb"):
        raise RayviveError(
            f"{script} is not a Python script. Name the .py file that loads the agent; in a notebook, call "
            "rayvive.compat.install() before the first import of ray."
        )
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
