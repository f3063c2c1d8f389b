"""Stopping cleanly on Ctrl-C, SIGTERM and SIGHUP."""

from __future__ import annotations

import os
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

_ENDING = [number for number in signal.Signals if number.name in ("SIGINT", "SIGTERM", "SIGHUP")]


@contextmanager
def unwind_on_signal() -> Iterator[None]:
    """Run every `finally` block when a signal ends the process, then exit with 128 plus its number."""
    received: list[int] = []

    def unwind(number: int) -> None:
        received.append(number)
        if len(received) == 1:  # a second one must not cut the cleaning short
            raise KeyboardInterrupt

    with _handled_by(unwind):
        try:
            yield
        except KeyboardInterrupt:
            received.append(signal.SIGINT)
        finally:
            if received:
                sys.exit(128 + received[0])


@contextmanager
def defer_signals() -> Iterator[None]:
    """Hold back a signal that would end the process until the block is over."""
    received: list[int] = []
    try:
        with _handled_by(received.append):
            yield
    finally:
        if received:
            signal.raise_signal(received[0])


@contextmanager
def child_session(command: Sequence[str | Path], **options: Any) -> Iterator[subprocess.Popen[Any]]:
    """Start a process, and end it with all that it started once the block is over. Takes Popen's options."""
    with ExitStack() as stop:
        # A signal between the start and the callbacks would leave the process running.
        with defer_signals():
            process = stop.enter_context(subprocess.Popen(command, start_new_session=True, **options))
            stop.callback(process.wait)
            stop.callback(kill_session, process.pid)
        yield process


def kill_session(leader: int) -> None:
    """End a process of `child_session`, and those that it started."""
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(leader, signal.SIGKILL)


@contextmanager
def _handled_by(handle: Callable[[int], None]) -> Iterator[None]:
    with ExitStack() as restore:
        for number in _ENDING if threading.current_thread() is threading.main_thread() else ():
            if signal.getsignal(number) is not signal.SIG_IGN:  # as under nohup
                restore.callback(signal.signal, number, signal.signal(number, lambda n, frame: handle(n)))
        yield
