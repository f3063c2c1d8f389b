"""Playing episodes in other processes of this machine.

Playing episodes as Ray tasks.
"""

from __future__ import annotations

import logging
import multiprocessing
import os
import signal
import socket
import sys
import threading
import warnings
from collections.abc import Generator, Iterator
from concurrent.futures import ProcessPoolExecutor, as_completed
from concurrent.futures.process import BrokenProcessPool
from contextlib import contextmanager, redirect_stdout
from typing import Any
from urllib.parse import urlsplit

from rayvive._version import __version__
from rayvive.errors import MissingDependency, RayviveError, RayviveWarning, import_extra
from rayvive.evaluation.play import EpisodeResult, Match, episode_seed, play_parcel, to_parcel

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


_ANSWER_SECONDS = 3
_ATTEMPTS = 4
_QUEUED_TASKS = 1000
# HTTP/2's opening, and an empty SETTINGS frame. Ray's servers speak gRPC, and reply with their own.
_HTTP2_GREETING = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\4\0\0\0\0\0"
_SETTINGS_FRAME = b"\4"


def check_cluster(address: str) -> None:
    check_address(address)
    import_extra("ray", "rllib", "Evaluating on a cluster")


def check_address(address: str) -> None:
    """Fail within seconds where no cluster answers: Ray itself keeps trying for minutes."""
    if address in ("auto", "local"):
        return
    try:
        parts = urlsplit(address if "://" in address else f"gcs://{address}")
        host, port = parts.hostname, parts.port
    except ValueError:
        host = port = None
    if not (host and port and parts.scheme in ("gcs", "ray")):
        raise RayviveError(f"--address {address!r} is not HOST:PORT, ray://HOST:PORT, auto or local.")
    try:
        with socket.create_connection((host, port), _ANSWER_SECONDS) as connection:
            if os.environ.get("RAY_USE_TLS", "0").lower() in ("1", "true"):
                return
            connection.sendall(_HTTP2_GREETING)
            if connection.recv(9)[3:4] != _SETTINGS_FRAME:
                raise OSError("something else listens there")
    except (OSError, UnicodeError) as error:
        raise RayviveError(
            f"No Ray cluster answers at {address} ({error}). Give the address that `ray start --head` "
            "printed, or leave out --address to play in this process."
        ) from error


@contextmanager
def connected(address: str) -> Iterator[Any]:
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    ray = import_extra("ray", "rllib", "Evaluating on a cluster")
    options = {"include_dashboard": False} if address == "local" else {}
    try:
        if address == "auto":
            # The file that `auto` is read from outlives its cluster.
            check_address(ray._private.services.canonicalize_bootstrap_address_or_die(address))
        on_termination = signal.getsignal(signal.SIGTERM)
        with redirect_stdout(sys.stderr):
            ray.init(address, logging_level=logging.ERROR, log_to_driver=False, **options)
        if signal.getsignal(signal.SIGTERM) != on_termination:  # Ray's own would lose the report
            signal.signal(signal.SIGTERM, on_termination)
    except RayviveError:
        raise
    except Exception as error:  # Ray raises a bare one where a node does not start
        is_mismatch = "version" in str(error).lower()
        advice = "Run this with the cluster's Python and Ray, as in its own image." if is_mismatch else ""
        message = f"Cannot join the cluster at {address}: {str(error).strip()}\n{advice}"
        raise RayviveError(message.strip()) from error
    # Ray prints its news of lost workers to standard output, where the report goes.
    with redirect_stdout(sys.stderr):
        try:
            yield ray
        finally:
            ray.shutdown()


def play_remotely(ray: Any, match: Match, episodes: int) -> Iterator[EpisodeResult]:
    """Each episode once, as it finishes. Ray plays again those whose worker or node is lost."""
    parcel = ray.put(to_parcel(match))
    task = ray.remote(max_retries=_ATTEMPTS - 1, scheduling_strategy="SPREAD")(_play_remotely)
    waiting = iter(range(episodes))
    running: dict[Any, int] = {}
    while True:
        for _, index in zip(range(_QUEUED_TASKS - len(running)), waiting, strict=False):
            running[task.remote(__version__, parcel, index)] = index
        if not running:
            return
        for finished in ray.wait(list(running), timeout=1)[0]:
            index = running.pop(finished)
            try:
                outcome = ray.get(finished)
            except ray.exceptions.RayError as error:
                raise _explained(error, index, episode_seed(match.seed, index)) from error
            if isinstance(outcome, RayviveError):
                raise outcome
            yield outcome


def _explained(error: Exception, index: int, seed: int) -> RayviveError:
    last_line = str(error).strip().splitlines()[-1]
    if "No module named" in str(error):
        return MissingDependency(
            "A worker lacks rayvive or a package that it needs. Run the rllib image on every node."
        )
    return RayviveError(
        f"Episode {index} (seed {seed}) was lost with its worker, in up to {_ATTEMPTS} attempts: "
        f"{last_line}\n"
        "If the cluster is well, the environment may crash its process: try it without --address."
    )


def _play_remotely(version: str, parcel: bytes, index: int) -> EpisodeResult | RayviveError:
    if version != __version__:
        return RayviveError(
            f"A worker has rayvive {__version__}, and this is {version}. Run one image on every node."
        )
    return play_parcel(parcel, index)
