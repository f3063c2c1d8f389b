"""A whole evaluation, whose finished episodes are kept however it ends."""

from __future__ import annotations

import os
import time
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, closing
from numbers import Integral
from pathlib import Path
from typing import Any

from rayvive.errors import RayviveError, RayviveWarning
from rayvive.evaluation import pictures, remote
from rayvive.evaluation.lineup import Lineup
from rayvive.evaluation.opening import open_for_environment
from rayvive.evaluation.playing import DEFAULT_MAX_STEPS, EpisodeResult, Match, play_episode
from rayvive.evaluation.report import FORMAT, Report
from rayvive.evaluation.workers import play_in_processes
from rayvive.outputs import PathLike, check_writable, signed, user_path, write_whole
from rayvive.runtime.agent import Agent
from rayvive.runtime.policy import Policy

_SAVE_EVERY_SECONDS = 2.0
_MAX_WORKERS = 1024
_is_earlier_report = signed(f'"format": "{FORMAT}"'.encode())


def evaluate(
    agent: Agent | Policy | PathLike,
    env: Any = None,
    episodes: int = 20,
    *,
    env_config: Mapping[str, Any] | None = None,
    seed: int = 0,
    explore: bool = False,
    max_steps: int = DEFAULT_MAX_STEPS,
    policy: str | Iterable[str] | Mapping[Any, str] = (),
    workers: int = 1,
    address: str | None = None,
    output: PathLike | None = None,
    plot: PathLike | None = None,
    gif: PathLike | None = None,
    video: PathLike | None = None,
    render: bool = False,
    on_episode: Callable[[Report], None] | None = None,
    **hints: Any,
) -> Report:
    """Play seeded episodes, as `rayvive evaluate` does. Each keyword is one of that command's flags.

    Args:
        agent: An agent, one policy, or a path. With a path, `hints` are those of `load`.
        env: What `--env` takes, a function or class that makes an environment, or an environment.
            By default, the standard id that the agent's config names.
        policy: The policy that plays, or a dict from the environment's agents to their policies.
        on_episode: Called with the report so far, each time that an episode has finished.
    """
    _check_counts(episodes=(episodes, 1), seed=(seed, 0), max_steps=(max_steps, 1), workers=(workers, 1))
    if (workers > 1) + (address is not None) + render > 1 or workers > _MAX_WORKERS:
        raise RayviveError(f"Choose one of --workers (at most {_MAX_WORKERS:,}), --address and --render.")
    files = _checked_files({"output": output, "plot": plot, "gif": gif, "video": video})
    pictures.require_libraries([*sorted(files.keys() - {"output"}), *["render"] * render])
    if address is not None:
        remote.check_cluster(address)

    lineup = Lineup.parse(policy)
    loaded, recipe = open_for_environment(agent, hints, env, env_config, lineup, int(seed))
    match = Match(loaded, recipe, lineup, int(seed), bool(explore), max_steps)
    report = Report(recipe.name, match.seed, match.explore, int(episodes))
    window = pictures.Window(f"{recipe.name} - rayvive") if render else None
    with ExitStack() as stack:
        stack.callback(_keep, report, files, max_steps)
        if window:
            stack.callback(window.close)
        if "gif" in files:
            pictures.save_gif(match, files["gif"])
        if "video" in files:
            pictures.save_video(match, files["video"])
        results: Iterator[EpisodeResult]
        if address is not None:
            results = remote.play_remotely(stack.enter_context(remote.connected(address)), match, episodes)
        elif workers > 1:
            results = stack.enter_context(closing(play_in_processes(match, episodes, workers)))
        else:
            results = (
                play_episode(match, index, window.show if window else None) for index in range(episodes)
            )
        next_save = 0.0
        for result in results:
            report.finished[result.index] = result
            if on_episode:
                on_episode(report)
            # Saved along the way, for the ends that no handler sees.
            if "output" in files and time.monotonic() >= next_save:
                write_whole(files["output"], report.to_json(), _is_earlier_report)
                next_save = time.monotonic() + _SAVE_EVERY_SECONDS
    return report


def _check_counts(**counts: tuple[Any, int]) -> None:
    for name, (count, least) in counts.items():
        if not isinstance(count, Integral) or int(count) < least:
            raise RayviveError(f"{name} is {count!r}. Pass a whole number from {least} up.")


def _checked_files(given: Mapping[str, PathLike | None]) -> dict[str, Path]:
    """Refuse now what would otherwise fail after all the episodes."""
    files = {kind: user_path(path) for kind, path in given.items() if path is not None}
    for kind, path in files.items():
        if kind != "output" and path.suffix.lower() not in pictures.SUFFIXES[kind]:
            raise RayviveError(f"{path}: the name must end in {' or '.join(pictures.SUFFIXES[kind])}.")
        check_writable(path, _is_earlier_report if kind == "output" else pictures.is_earlier_picture)
    if len({os.path.realpath(path) for path in files.values()}) < len(files):
        raise RayviveError("Two outputs have the same name. Give each its own.")
    return files


def _keep(report: Report, files: Mapping[str, Path], max_steps: int) -> None:
    if not report.finished:
        return
    if "output" in files:
        write_whole(files["output"], report.to_json(), _is_earlier_report)
    if "plot" in files:
        pictures.draw_returns(report, files["plot"])
    if cut := sum(episode.hit_step_limit for episode in report.episodes):
        note = f"{cut} of the episodes were cut short at --max-steps {max_steps}."
        warnings.warn(RayviveWarning(note), stacklevel=4)
