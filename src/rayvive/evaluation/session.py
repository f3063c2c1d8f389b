"""A whole evaluation, whose finished episodes are kept however it ends."""

from __future__ import annotations

import signal
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from rayvive.errors import RayviveError, RayviveWarning, import_extra
from rayvive.evaluation import pictures, remote
from rayvive.evaluation.playing import EpisodeResult, Match, play_episode
from rayvive.evaluation.report import FORMAT, Report
from rayvive.outputs import staged, write_whole

_SAVE_EVERY_SECONDS = 2.0


@dataclass(frozen=True)
class Destinations:
    report: Path | None = None
    plot: Path | None = None
    gif: Path | None = None

    def check(self) -> None:
        """Refuse now what would otherwise fail, or harm a file, after all the episodes."""
        for path, suffixes in ((self.plot, pictures.PLOT_SUFFIXES), (self.gif, (".gif",))):
            if path and path.suffix.lower() not in suffixes:
                raise RayviveError(f"{path}: the name must end in {' or '.join(suffixes)}.")
        pictures.require_libraries(self.plot is not None, self.gif is not None)
        for path in filter(None, (self.report, self.plot, self.gif)):
            if path.is_dir():
                raise RayviveError(f"{path}: is a folder. Name a file.")
            _try_writing(path)
        if self.report and self.report.exists() and not _is_report(self.report):
            raise RayviveError(f"{self.report}: exists, and is not an earlier report. Choose another name.")


class _Rehearsal(Exception):
    pass


def _try_writing(target: Path) -> None:
    try:
        with staged(target):
            raise _Rehearsal
    except _Rehearsal:
        pass


def _is_report(path: Path) -> bool:
    try:
        if not path.is_file():
            return False
        with path.open("rb") as file:
            start = file.read(100)
    except OSError:
        return False
    return not start or FORMAT.encode() in start


def check_cluster(address: str | None) -> None:
    if address is not None:
        remote.check_address(address)
        import_extra("ray", "rllib", "Evaluating on a cluster")


def evaluate(
    match: Match,
    report: Report,
    destinations: Destinations,
    address: str | None = None,
    advance: Callable[[], None] = lambda: None,
) -> None:
    """Fill `report`, which holds the finished episodes even where this raises."""
    if destinations.gif:
        pictures.save_gif(match, destinations.gif)
    try:
        with ExitStack() as stack:
            results: Iterator[EpisodeResult]
            if address is None:
                results = (play_episode(match, index) for index in range(report.episodes_asked))
            else:
                ray = stack.enter_context(remote.connected(address))
                results = remote.play_remotely(ray, match, report.episodes_asked)
            stack.enter_context(_termination_as_interrupt())
            next_save = 0.0
            for result in results:
                report.finished[result.index] = result
                advance()
                # Saved along the way, for the ends that no handler sees.
                if destinations.report and time.monotonic() >= next_save:
                    write_whole(destinations.report, report.to_json())
                    next_save = time.monotonic() + _SAVE_EVERY_SECONDS
    finally:
        if report.finished:
            _keep(report, destinations, match.max_steps)


def _keep(report: Report, destinations: Destinations, max_steps: int) -> None:
    if destinations.report:
        write_whole(destinations.report, report.to_json())
    if destinations.plot:
        pictures.draw_returns(report, destinations.plot)
    if cut := sum(episode.hit_step_limit for episode in report.episodes):
        note = f"{cut} of the episodes were cut short at --max-steps {max_steps}."
        warnings.warn(RayviveWarning(note), stacklevel=3)


@contextmanager
def _termination_as_interrupt() -> Iterator[None]:
    """`docker stop` and batch schedulers send SIGTERM."""
    try:
        previous = signal.signal(signal.SIGTERM, signal.default_int_handler)
    except ValueError:  # only the main thread has signals
        yield
        return
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, previous or signal.SIG_DFL)
