"""Stopping cleanly on Ctrl-C, SIGTERM and SIGHUP."""

from __future__ import annotations

import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from types import FrameType


@contextmanager
def unwind_on_signal() -> Iterator[None]:
    """Run every `finally` block when a signal ends the process, then exit with 128 plus its number."""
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
