"""Playing episodes in other processes of this machine."""

from __future__ import annotations

import multiprocessing
import os
import signal
import threading
import warnings
from collections.abc import Generator
from concurrent.futures import ProcessPoolExecutor, as_completed
from concurrent.futures.process import BrokenProcessPool

from rayvive.errors import RayviveError, RayviveWarning
from rayvive.evaluation.playing import EpisodeResult, Match, play_parcel, to_parcel

_parcel = b""


def play_in_processes(match: Match, episodes: int, workers: int) -> Generator[EpisodeResult, None, None]:
    """Each episode as it finishes. No worker outlives this generator."""
    others = set(multiprocessing.active_children())
    # Not forked: neither onnxruntime's threads nor macOS's frameworks survive that.
    context = multiprocessing.get_context("spawn")
    pool = ProcessPoolExecutor(min(workers, episodes), context, _begin, (to_parcel(match),))
    try:
        # Workers inherit this, and so leave Ctrl-C to the process that keeps the report.
        blocked = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
        try:
            tasks = [pool.submit(_play, index) for index in range(episodes)]
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, blocked)
        for task in as_completed(tasks):
            if isinstance(outcome := task.result(), RayviveError):
                raise outcome
            yield outcome
    except (BrokenProcessPool, BrokenPipeError) as error:
        raise RayviveError(
            "A worker ended without a word. The environment may crash its process: try it without --workers. "
            'In a script, call evaluate under `if __name__ == "__main__":`.'
        ) from error
    finally:
        for worker in set(multiprocessing.active_children()) - others:
            worker.kill()
        pool.shutdown()


def _begin(parcel: bytes) -> None:
    global _parcel
    _parcel = parcel
    warnings.simplefilter("ignore", RayviveWarning)  # the parent has shown them
    threading.Thread(target=_end_with_parent, daemon=True).start()


def _end_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


def _play(index: int) -> EpisodeResult | RayviveError:
    return play_parcel(_parcel, index)
