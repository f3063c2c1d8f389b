"""Stopping cleanly on Ctrl-C, SIGTERM and SIGHUP."""

from __future__ import annotations

import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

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
def _handled_by(handle: Callable[[int], None]) -> Iterator[None]:
    with ExitStack() as restore:
        for number in _ENDING if threading.current_thread() is threading.main_thread() else ():
            if signal.getsignal(number) is not signal.SIG_IGN:  # as under nohup
                restore.callback(signal.signal, number, signal.signal(number, lambda n, frame: handle(n)))
        yield
