"""How a command ends when it fails or is stopped: one line, the usual exit status, nothing left behind."""

from __future__ import annotations

import io
import os
import signal
import sys
import threading
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from types import FrameType
from typing import Any

import click

from rayvive.errors import MissingDependency, RayviveError, RayviveWarning


@contextmanager
def failures_in_one_line() -> Iterator[None]:
    show_other, shown = warnings.showwarning, set[str]()

    def show(message: Warning | str, category: type[Warning], *place: Any, **more: Any) -> None:
        if not issubclass(category, RayviveWarning):
            show_other(message, category, *place, **more)
        elif str(message) not in shown:  # `verify` reads an agent twice
            shown.add(str(message))
            click.echo(f"note: {message}", err=True)

    warnings.showwarning = show
    try:
        yield
    except RayviveError as error:
        with suppress(OSError):
            click.echo(f"error: {error}", err=True)
        sys.exit(error.exit_status)
    finally:
        warnings.showwarning = show_other


@contextmanager
def system_errors_in_one_line() -> Iterator[None]:
    if isinstance(sys.stdout, io.TextIOWrapper) and sys.stdout.errors == "strict":
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        try:
            yield
        finally:
            _flush_standard_output()
    except BrokenPipeError:
        sys.exit(128 + signal.SIGPIPE)
    except OSError as error:
        place = f"{error.filename}: " if error.filename else ""
        raise RayviveError(f"{place}{error.strerror or error}. Mend that, and try again.") from error
    except MemoryError as error:
        raise MissingDependency("This machine ran out of memory. Free some, and try again.") from error


def _flush_standard_output() -> None:
    try:
        print(end="", flush=True)
    except OSError as error:
        # Or Python tries again as it exits, and prints its own complaint.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        raise OSError(error.errno, error.strerror, "standard output") from error


@contextmanager
def signals_unwind() -> Iterator[None]:
    """A signal that ends the command runs every `finally` on the way, as Ctrl-C does."""
    received: list[int] = []

    def unwind(number: int, frame: FrameType | None) -> None:
        received.append(number)
        if len(received) == 1:  # a second one must not cut the cleaning short
            raise KeyboardInterrupt

    ending = [number for number in signal.Signals if number.name in ("SIGINT", "SIGTERM", "SIGHUP")]
    with ExitStack() as restore:
        for number in ending if threading.current_thread() is threading.main_thread() else ():
            if signal.getsignal(number) is not signal.SIG_IGN:  # as under nohup
                restore.callback(signal.signal, number, signal.signal(number, unwind))
        try:
            yield
        except KeyboardInterrupt:
            received.append(signal.SIGINT)
        finally:
            if received:
                sys.exit(128 + received[0])
