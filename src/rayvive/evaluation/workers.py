"""Playing episodes in other processes of this machine."""

from __future__ import annotations

import functools
import multiprocessing
import os
import pickle
import signal
import threading
import time
import warnings
from collections.abc import Generator
from concurrent.futures import ProcessPoolExecutor, as_completed
from concurrent.futures.process import BrokenProcessPool

import cloudpickle

from rayvive import compat
from rayvive.envs.user_code import report_failures
from rayvive.errors import RayviveError, RayviveWarning
from rayvive.evaluation.play import Evaluation, Runner
from rayvive.evaluation.report import EpisodeResult
from rayvive.signals import unwind_on_signal

CLOSING_SECONDS = 10
"""How long a worker that is stopped has to close its environment."""

_pickled = b""


def pickle_evaluation(evaluation: Evaluation) -> bytes:
    """Pickle an evaluation for `play_pickled`. cloudpickle also carries a lambda, or a script's class."""
    if not evaluation.recipe.makes_new_ones:
        raise RayviveError("Workers make their own environments. Pass an id, or a function that makes one.")
    with report_failures("The evaluation cannot be sent to workers:", "Play it in this process."):
        return pickle.dumps((compat.is_in_use(), cloudpickle.dumps(evaluation)))


def play_pickled(pickled: bytes, index: int) -> EpisodeResult | RayviveError:
    """Play an episode in a worker. A failure is returned: one that is raised comes with a traceback."""
    try:
        return _runner(pickled).play(index)
    except RayviveError as error:
        return type(error)(str(error))


@functools.lru_cache(maxsize=1)
def _runner(pickled: bytes) -> Runner:
    needs_old_modules, evaluation = pickle.loads(pickled)
    if needs_old_modules:
        compat.install_for_environment()
    with report_failures("A worker cannot load the environment:"):
        return Runner(pickle.loads(evaluation))


def play_in_processes(evaluation: Evaluation, episodes: int, workers: int) -> Generator[EpisodeResult]:
    """Yield each episode as it finishes. No worker outlives this generator."""
    others = set(multiprocessing.active_children())
    # Not forked: neither onnxruntime's threads nor macOS's frameworks survive that.
    context = multiprocessing.get_context("spawn")
    pool = ProcessPoolExecutor(min(workers, episodes), context, _begin, (pickle_evaluation(evaluation),))
    try:
        # Workers inherit this, so Ctrl-C cannot print a traceback while they start.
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
            "A worker ended unexpectedly. The environment may crash its process: try it without --workers. "
            'In a script, call evaluate under `if __name__ == "__main__":`.'
        ) from error
    finally:
        _stop(set(multiprocessing.active_children()) - others)
        pool.shutdown()


def _stop(workers: set[multiprocessing.process.BaseProcess]) -> None:
    deadline = time.monotonic() + CLOSING_SECONDS
    try:
        for worker in workers:
            worker.terminate()
        for worker in workers:
            worker.join(max(0.0, deadline - time.monotonic()))
    finally:
        for worker in workers:
            worker.kill()


def _begin(pickled: bytes) -> None:
    global _pickled
    _pickled = pickled
    warnings.simplefilter("ignore", RayviveWarning)  # the parent has shown them
    # A handler, since a simulator would inherit a signal that is blocked or ignored.
    signal.signal(signal.SIGINT, lambda number, frame: None)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, {signal.SIGINT})
    threading.Thread(target=_end_with_parent, daemon=True).start()


def _end_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os.kill(os.getpid(), signal.SIGTERM)
        time.sleep(CLOSING_SECONDS)
        os._exit(1)


def _play(index: int) -> EpisodeResult | RayviveError:
    try:
        with unwind_on_signal():
            return play_pickled(_pickled, index)
    except SystemExit:  # the pool would catch it, and start the next episode
        os._exit(1)
