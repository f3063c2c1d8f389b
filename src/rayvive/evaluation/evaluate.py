"""A whole evaluation, whose finished episodes are kept however it ends.

Loading an agent for an environment, which supplies the spaces that the files lack.
"""

from __future__ import annotations

import os
import time
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, closing
from dataclasses import replace
from numbers import Integral
from pathlib import Path
from typing import Any

from rayvive.checkpoint import SavedAgent
from rayvive.envs.make import EnvRecipe
from rayvive.errors import RayviveError, RayviveWarning
from rayvive.evaluation import pictures
from rayvive.evaluation.lineup import SPACE_NAMES, Lineup, agree, declared_space, space_mismatch
from rayvive.evaluation.parallel import check_cluster, connected, play_in_processes, play_remotely
from rayvive.evaluation.play import DEFAULT_MAX_STEPS, EpisodeResult, Match, play_episode, started
from rayvive.evaluation.report import FORMAT, Report
from rayvive.loading import load, read_saved
from rayvive.outputs import PathLike, check_writable, signed, user_path, write_whole
from rayvive.runtime.agent import Agent
from rayvive.runtime.policy import Policy
from rayvive.spaces import Box, Space, leaves

# For each of the environment's agents, its spaces by name.
Declared = dict[str, dict[str, Space | None]]


def open_for_environment(
    source: Agent | Policy | PathLike,
    hints: dict[str, Any],
    given_env: Any,
    env_config: Mapping[str, Any] | None,
    lineup: Lineup,
    seed: int,
) -> tuple[Agent, EnvRecipe]:
    """`hints` are `load`'s. Without `given_env`, the environment is the one that the agent's config names."""
    saved = None
    if isinstance(source, Agent | Policy):
        if hints:
            raise RayviveError(f"The agent is loaded already, so {sorted(hints)} would have no effect.")
        agent = source if isinstance(source, Agent) else Agent({"default_policy": source})
    elif saved := read_saved(source, **hints):
        agent = Agent({}, next(iter(saved.policies.values())).config)
    else:
        agent = load(source, **hints)
    env = EnvRecipe.of_agent(agent, env_config) if given_env is None else EnvRecipe.of(given_env, env_config)
    known = [policy.observation_space for policy in saved.policies.values()] if saved else []
    known += (agent.policy(name).spec.observation_space for name in agent.acting_policy_ids)
    env = replace(env, frames=next((space.shape for space in known if isinstance(space, Box)), None))
    with started(seed, 0, env) as game:
        declared = {
            str(a): {name: declared_space(game, name, a) for name in SPACE_NAMES} for a in game.agent_ids
        }
    if strangers := sorted(set(lineup.by_agent) - set(declared)):
        note = f"--policy names the agents {strangers}, but the environment starts with {list(declared)}."
        warnings.warn(RayviveWarning(note), stacklevel=2)
    if saved and not isinstance(source, Agent | Policy):
        hints = {**hints, **_supplied_spaces(saved, declared, lineup)}
        try:
            agent = load(source, **hints)
        except RayviveError as error:
            if all(policy.observation_space and policy.action_space for policy in saved.policies.values()):
                raise
            shown = {"{observation_space} -> {action_space}".format(**spaces) for spaces in declared.values()}
            raise type(error)(f"{error}\nThe spaces of {env.name} are {'; '.join(sorted(shown))}.") from error
    for policy_id in (*lineup.by_agent.values(), *filter(None, [lineup.others])):
        agent.policy(policy_id)
    return agent, env


def _supplied_spaces(saved: SavedAgent, declared: Declared, lineup: Lineup) -> dict[str, dict[str, Space]]:
    """What the files or the user say stays, so that an environment that differs is noticed."""
    supplied = {
        name: {i: space for i, policy in saved.policies.items() if (space := getattr(policy, name))}
        for name in SPACE_NAMES
    }
    candidates = [policy_id for policy_id, policy in saved.policies.items() if policy.weights]
    for agent, spaces in declared.items():
        policy_id = lineup.policy_id(agent, candidates) if candidates else None
        if policy_id is None or policy_id not in saved.policies:
            continue
        for name, theirs in spaces.items():
            ours = supplied[name].get(policy_id)
            if theirs is None:
                continue
            if ours is not None and not agree(ours, theirs, mind_bounds=name == "action_space"):
                raise space_mismatch(name, policy_id, ours, theirs)
            if ours is None or any(isinstance(leaf, Box) and not leaf.has_bounds for _, leaf in leaves(ours)):
                supplied[name][policy_id] = theirs
    return {name: spaces for name, spaces in supplied.items() if spaces}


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
        check_cluster(address)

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
            results = play_remotely(stack.enter_context(connected(address)), match, episodes)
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
