"""`evaluate`: plays episodes, and keeps the finished ones however it ends."""

from __future__ import annotations

import os
import time
import warnings
from collections.abc import Callable, Generator, Mapping
from contextlib import ExitStack, closing
from dataclasses import replace
from numbers import Integral
from pathlib import Path
from typing import Any

from rayvive.envs.dropped_ids import successor_of
from rayvive.envs.gym_registry import versioned
from rayvive.envs.mapping import PolicyChoice
from rayvive.errors import RayviveError, RayviveWarning
from rayvive.evaluation import pictures, remote
from rayvive.evaluation.play import Evaluation, Runner, Watcher
from rayvive.evaluation.prepare import check_agents, prepare_evaluation
from rayvive.evaluation.report import FORMAT, EpisodeResult, Report
from rayvive.evaluation.workers import play_in_processes
from rayvive.outputs import PathLike, check_writable, signed, user_path, write_whole
from rayvive.runtime.agent import Agent
from rayvive.runtime.policy import Policy
from rayvive.signals import defer_signals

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
    max_steps: int | None = None,
    policy: PolicyChoice = (),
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
    """Play seeded episodes with the saved settings and horizon, as `rayvive evaluate` does.

    Args:
        agent: An agent, one policy, or a path.
        env: What `--env` takes, a function or class that makes an environment, or an environment, which
            is left open. The default is the one that the agent's config names, if it is registered.
        episodes: How many episodes to play.
        env_config: The environment's settings, merged into the saved ones. `{}` passes none.
        seed: The seed from which each episode's is derived.
        explore: Sample actions, and do not take the greedy one.
        max_steps: Cut each episode short after this many steps.
        policy: The policy that plays, a dict from the environment's agents to policies, or a
            `policy_mapping_fn`. By default an agent plays the policy of its name, or the only one.
        workers: Play in this many processes. The report is the same.
        address: Play as tasks on this Ray cluster.
        output: Keep the report in this JSON file.
        plot: Draw the returns in this PNG, SVG or PDF file.
        gif: Save the start of the first episode in this file.
        video: Record the first episode in this MP4 file.
        render: Show the episodes in a window.
        on_episode: Called with the report so far, each time that an episode has finished.
        **hints: With a path, the hints of `load`.

    Returns:
        The report. Printed, it is the command's table.

    Raises:
        MissingInformation: The environment, its settings or who plays is not known.
        RayviveError: An argument is wrong, the spaces differ, or the environment fails.
    """
    _check_counts(episodes=(episodes, 1), seed=(seed, 0), workers=(workers, 1))
    if max_steps is not None:
        _check_counts(max_steps=(max_steps, 1))
    if (workers > 1) + (address is not None) + render > 1 or workers > _MAX_WORKERS:
        raise RayviveError(f"Choose one of --workers (at most {_MAX_WORKERS:,}), --address and --render.")
    files = _check_files({"output": output, "plot": plot, "gif": gif, "video": video})
    pictures.require_libraries([*sorted(files.keys() - {"output"}), *["render"] * render])
    if address is not None:
        remote.check_cluster(address)

    evaluation = prepare_evaluation(agent, hints, env, env_config, policy, int(seed))
    evaluation = replace(evaluation, explore=bool(explore), max_steps=max_steps and int(max_steps))
    report = _new_report(evaluation, int(episodes))

    with ExitStack() as stack:
        stack.callback(_save, report, files)
        window = stack.enter_context(closing(pictures.Window(f"{report.env} - rayvive"))) if render else None
        if "gif" in files:
            pictures.save_gif(evaluation, files["gif"])
        if "video" in files:
            pictures.save_video(evaluation, files["video"])
        results = _play(evaluation, report.episodes_asked, workers, address, window.show if window else None)
        next_save = 0.0
        for result in stack.enter_context(closing(results)):
            report.finished[result.index] = result
            if on_episode:
                on_episode(report)
            # Saved along the way for the ends that no handler sees, in at most a twentieth of the time.
            if "output" in files and (start := time.monotonic()) >= next_save:
                write_whole(files["output"], report.to_json(), _is_earlier_report)
                next_save = start + max(_SAVE_EVERY_SECONDS, 20 * (time.monotonic() - start))
    check_agents(evaluation.mapping, {name for episode in report.episodes for name in episode.returns})
    if cut := sum(episode.hit_step_limit for episode in report.episodes):
        note = f"{cut} of the episodes were cut short at --max-steps {max_steps}."
        warnings.warn(RayviveWarning(note), stacklevel=2)
    return report


def _check_counts(**counts: tuple[object, int]) -> None:
    for name, (count, least) in counts.items():
        if not isinstance(count, Integral) or int(count) < least:
            raise RayviveError(f"{name} is {count!r}. Pass a whole number from {least} up.")


def _check_files(given: Mapping[str, PathLike | None]) -> dict[str, Path]:
    """Refuse now what would otherwise fail after all the episodes."""
    files = {kind: user_path(path) for kind, path in given.items() if path is not None}
    for kind, path in files.items():
        if kind != "output" and path.suffix.lower() not in pictures.SUFFIXES[kind]:
            raise RayviveError(f"{path}: the name must end in {' or '.join(pictures.SUFFIXES[kind])}.")
        check_writable(path, _is_earlier_report if kind == "output" else pictures.is_earlier_picture)
    if len({os.path.realpath(path) for path in files.values()}) < len(files):
        raise RayviveError("Two outputs have the same name. Give each its own.")
    return files


def _new_report(evaluation: Evaluation, episodes: int) -> Report:
    recipe = evaluation.recipe
    successor = None if recipe.registered else successor_of(recipe.name)
    setup = {
        "rules_of": successor and recipe.name,
        "env_config_keys": sorted(map(str, recipe.context())),
        "horizon": recipe.horizon.steps,
        "soft_horizon": bool(recipe.horizon.steps and recipe.horizon.is_soft),
        "max_steps": evaluation.max_steps,
    }
    applied = {key: value for key, value in setup.items() if value}
    is_bare_id = isinstance(recipe.env, str) and not recipe.registered
    name = successor or (versioned(recipe.name) if is_bare_id else recipe.name)
    return Report(name, evaluation.seed, evaluation.explore, episodes, applied)


def _play(
    evaluation: Evaluation, episodes: int, workers: int, address: str | None, watch: Watcher | None
) -> Generator[EpisodeResult]:
    if evaluation.recipe.horizon.is_soft and (address is not None or workers > 1):
        note = "With a soft horizon each episode continues the one before, so all are played in this process."
        warnings.warn(RayviveWarning(note), stacklevel=3)
    elif address is not None:
        return (yield from remote.play_on_cluster(evaluation, episodes, address))
    elif workers > 1:
        return (yield from play_in_processes(evaluation, episodes, workers))
    with closing(Runner(evaluation, watch)) as runner:
        yield from map(runner.play, range(episodes))


def _save(report: Report, files: Mapping[str, Path]) -> None:
    if report.finished and "output" in files:
        with defer_signals():
            write_whole(files["output"], report.to_json(), _is_earlier_report)
    if report.finished and "plot" in files:
        pictures.draw_returns(report, files["plot"])
