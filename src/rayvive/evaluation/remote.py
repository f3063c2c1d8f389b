"""Playing episodes as Ray tasks."""

from __future__ import annotations

import logging
import os
import signal
import socket
import sys
from collections.abc import Generator, Iterator
from contextlib import contextmanager, nullcontext, redirect_stdout, suppress
from itertools import islice
from typing import Any
from urllib.parse import urlsplit

from rayvive._version import __version__
from rayvive.errors import MissingDependency, RayviveError, import_extra
from rayvive.evaluation.play import Evaluation
from rayvive.evaluation.report import EpisodeResult
from rayvive.evaluation.workers import CLOSING_SECONDS, pickle_evaluation, play_pickled

_ANSWER_SECONDS = 3
_ATTEMPTS = 4
_QUEUED_TASKS = 1000
# HTTP/2's opening, and an empty SETTINGS frame. Ray's servers speak gRPC, and reply with their own.
_HTTP2_GREETING = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\4\0\0\0\0\0"
_SETTINGS_FRAME = b"\4"


def check_cluster(address: str) -> None:
    """Raise now if no cluster answers at `address`, or Ray is not installed."""
    _check_address(address)
    import_extra("ray", "rllib", "Evaluating on a cluster")


def _check_address(address: str) -> None:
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


def init_ray(address: str) -> Any:
    """Join the cluster at `address`, or start one on loopback for "local", and return the module `ray`."""
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    ray = import_extra("ray", "rllib", "Evaluating on a cluster")
    options = {"include_dashboard": False} if address == "local" else {}
    try:
        if address == "auto":
            # The file that `auto` is read from outlives its cluster.
            _check_address(ray._private.services.canonicalize_bootstrap_address_or_die(address))
        on_termination = signal.getsignal(signal.SIGTERM)
        with redirect_stdout(sys.stderr), _on_loopback(ray) if address == "local" else nullcontext():
            ray.init(address, logging_level=logging.ERROR, log_to_driver=False, **options)
        if signal.getsignal(signal.SIGTERM) != on_termination:  # Ray's own would lose the report
            signal.signal(signal.SIGTERM, on_termination)
    except RayviveError:
        raise
    except Exception as error:  # Ray raises a bare one where a node does not start
        raise RayviveError(
            f"Cannot join the cluster at {address}: {str(error).strip()}\n"
            "Run this with the cluster's Python and Ray, as in its own image."
        ) from error
    return ray


@contextmanager
def _on_loopback(ray: Any) -> Iterator[None]:
    """Start Ray as it starts on a Mac. On Linux it swaps a loopback address for the machine's own."""
    constants = ray._private.ray_constants
    name = constants.ENABLE_RAY_CLUSTERS_ENV_VAR
    before, setting = constants.ENABLE_RAY_CLUSTER, os.environ.get(name)
    constants.ENABLE_RAY_CLUSTER, os.environ[name] = False, "0"
    try:
        yield
    finally:
        constants.ENABLE_RAY_CLUSTER = before
        del os.environ[name]
        os.environ.update({} if setting is None else {name: setting})


@contextmanager
def connected(address: str) -> Iterator[Any]:
    """Like `init_ray`, but leave the cluster at the end."""
    ray = init_ray(address)
    # Ray prints its news of lost workers to standard output, where the report goes.
    with redirect_stdout(sys.stderr):
        try:
            yield ray
        finally:
            ray.shutdown()


def play_on_cluster(evaluation: Evaluation, episodes: int, address: str) -> Generator[EpisodeResult]:
    """Yield each episode once, as it finishes. Ray plays again those whose worker or node is lost."""
    with connected(address) as ray:
        pickled = ray.put(pickle_evaluation(evaluation))
        task = ray.remote(max_retries=_ATTEMPTS - 1, scheduling_strategy="SPREAD")(_play)
        waiting = iter(range(episodes))
        running: dict[Any, int] = {}
        try:
            while True:
                for index in islice(waiting, _QUEUED_TASKS - len(running)):
                    running[task.remote(__version__, pickled, index)] = index
                if not running:
                    return
                for finished in ray.wait(list(running), timeout=1)[0]:
                    index = running.pop(finished)
                    try:
                        outcome = ray.get(finished)
                    except ray.exceptions.RayError as error:
                        raise _explain(error, index, evaluation.episode_seed(index)) from error
                    if isinstance(outcome, RayviveError):
                        raise outcome
                    yield outcome
        finally:
            # A task that is cancelled closes its environment. One whose driver leaves is killed.
            with suppress(Exception):
                for unfinished in reversed(running):
                    ray.cancel(unfinished)
                ray.wait(list(running), num_returns=len(running), timeout=CLOSING_SECONDS)


def _explain(error: Exception, index: int, seed: int) -> RayviveError:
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


def _play(version: str, pickled: bytes, index: int) -> EpisodeResult | RayviveError:
    if version != __version__:
        return RayviveError(
            f"A worker has rayvive {__version__}, and this is {version}. Run one image on every node."
        )
    return play_pickled(pickled, index)
