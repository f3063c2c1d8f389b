"""`rllib rollout`, later `rllib evaluate`: its flags, its module, and the file that `--out` writes."""

from __future__ import annotations

import argparse
import dbm
import functools
import json
import pickle
import re
import shelve
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from typing import Any, Self

from rayvive.compat.algorithms import get_agent_class
from rayvive.compat.config import DEFAULT_POLICY_ID, merge_dicts
from rayvive.compat.sampling import Episode
from rayvive.compat.saved_settings import open_checkpoint
from rayvive.compat.trainer import Trainer, saved_env
from rayvive.errors import MissingInformation, RayviveError
from rayvive.outputs import anything, check_writable, signed, user_path, write_whole
from rayvive.stubs import active_release

# Ends a pickle, where no reader looks, so that a later run knows the file for one that it may replace.
_SIGNATURE = b"\nthe steps of a rollout\n"
_SHELF_SUFFIXES = ("", ".db", ".dat", ".dir", ".bak", ".pag")  # each kind of dbm has its own
_PARSER = functools.partial(argparse.ArgumentParser, "rllib rollout")  # a served module has no file name
_PROGRESS = rb"\d+ / \w+ \w+ completed\n"


def create_parser(
    parser_creator: Callable[..., argparse.ArgumentParser] | None = None,
) -> argparse.ArgumentParser:
    """The flags of every release."""
    parser = (parser_creator or _PARSER)(description="`rayvive rollout --help` explains these.")
    parser.add_argument("checkpoint")
    parser.add_argument("--run", "--algo")
    parser.add_argument("--config", type=json.loads, default={})
    parser.add_argument("--steps", type=int, default=10000)
    parser.add_argument("--episodes", type=int, default=0)
    for name in ("env", "out", "video-dir"):
        parser.add_argument(f"--{name}")
    for name in ("save-info", "use-shelve", "track-progress", "render", "no-render", "monitor", "local-mode"):
        parser.add_argument(f"--{name}", action="store_true")
    return parser


def _is_our_shelf(name: str) -> bool:
    with suppress(*dbm.error, KeyError, ValueError, SyntaxError), dbm.open(name) as shelf:
        return shelf["num_episodes"].endswith(_SIGNATURE)
    return False


def main(arguments: Sequence[str] | None = None) -> None:
    run(create_parser().parse_args(arguments))


def run(args: Any = None, parser: Any = None, **options: Any) -> None:
    """Takes parsed flags, or from Ray 2.1 the checkpoint and keywords."""
    given = vars(args) if hasattr(args, "checkpoint") else {"checkpoint": args, "run": parser, **options}
    flags = argparse.Namespace(**{**vars(create_parser().parse_args([""])), **given})
    _check(flags)
    trainer = _restored_trainer(flags)
    steps, episodes = int(flags.steps), int(flags.episodes)
    is_shown = (flags.render or active_release.script().rollout_renders) and not flags.no_render
    with RolloutSaver(
        flags.out, flags.use_shelve, flags.track_progress, steps, episodes, flags.save_info
    ) as saver:
        rollout(trainer, flags.env, steps, episodes, saver, not is_shown)
    trainer.stop()


def _refuse_video(is_wanted: Any) -> None:
    if is_wanted:
        raise RayviveError(
            "--video-dir and --monitor needed gym's Monitor. `rayvive evaluate` makes pictures."
        )


def _check(flags: argparse.Namespace) -> None:
    _refuse_video(flags.video_dir or flags.monitor)
    if (flags.use_shelve or flags.track_progress) and not flags.out:
        raise RayviveError("--use-shelve and --track-progress need a file to write. Pass --out FILE.")


def _restored_trainer(flags: argparse.Namespace) -> Any:
    try:
        settings = json.loads(flags.config) if isinstance(flags.config, str) else flags.config or {}
    except ValueError:
        settings = flags.config
    if not isinstance(settings, Mapping):
        raise RayviveError(f'--config is {settings!r:.80}. Give a JSON object, such as {{"explore": false}}.')
    opened = open_checkpoint(flags.checkpoint, {})
    if flags.out:
        check_writable(flags.out, anything, inputs=opened.files)
    saved = opened.config
    for_evaluation = settings.get("evaluation_config", saved.get("evaluation_config")) or {}
    config = merge_dicts(merge_dicts(saved, for_evaluation), settings)
    algorithm, env = (
        getattr(flags, "algo", None) or flags.run or opened.algorithm,
        flags.env or settings.get("env"),
    )
    if not (saved or settings or opened.is_converted):
        raise MissingInformation(
            f"{opened.path} has no config beside it. Pass its settings, as --config JSON."
        )
    if not (env := env or saved_env(saved)):
        raise MissingInformation(
            f"{opened.path}: its environment, {saved.get('env')}, is neither a Gym id nor registered. "
            "Pass --env with an id or the dotted path of a class, or --import with a file that registers it."
        )
    trainer = (get_agent_class(algorithm) if algorithm else Trainer)(
        config=config, env=env, pickled=opened.pickled
    )
    trainer.restore(flags.checkpoint)
    return trainer


def keep_going(steps: int, num_steps: int, episodes: int, num_episodes: int) -> bool:
    if num_episodes and not active_release.script().rollout_stops_at_either:
        num_steps = 0
    return not (num_episodes and episodes >= num_episodes) and not (num_steps and steps >= num_steps)


def rollout(
    agent: Any,
    env_name: Any,
    num_steps: int,
    num_episodes: int = 0,
    saver: Any = None,
    no_render: bool = True,
    video_dir: Any = None,
    monitor: bool = False,
) -> None:
    _refuse_video(video_dir or monitor)
    worker, saver = agent.workers.local_worker(), saver or RolloutSaver()
    steps = episodes = 0
    while keep_going(steps, num_steps, episodes, num_episodes):
        episode = Episode(worker, {"explore": agent.config.get("explore")})
        saver.begin_rollout()
        for *parts, terminated, truncated, info in episode.play():
            ends = (
                [terminated, truncated]
                if active_release.script().uses_gymnasium
                else [terminated or truncated]
            )
            if not no_render:
                worker.env.render()
            saver.append_step(*parts, *ends, info)
            steps += 1
            if not keep_going(steps, num_steps, episodes, num_episodes):
                break
        saver.end_rollout()
        print(f"Episode #{episodes}: reward: {episode.total_reward}")
        episodes += 1


class RolloutSaver:
    """A pickle holds a list of episodes. A shelf has each under its number, and `num_episodes`."""

    def __init__(
        self,
        outfile: str | None = None,
        use_shelve: bool = False,
        write_update_file: bool = False,
        target_steps: int | None = None,
        target_episodes: int | None = None,
        save_info: bool = False,
    ) -> None:
        self.outfile, self._save_info = outfile, save_info
        self._use_shelve, self._tracks = use_shelve, bool(outfile and write_update_file)
        self._targets = target_episodes, target_steps
        self._episodes: Any = {}
        self._current: list[list[Any]] = []
        self._step_count = self._episode_count = 0
        self._closing = ExitStack()

    def __enter__(self) -> Self:
        if not self.outfile:
            return self
        out = user_path(self.outfile)
        if self._tracks:
            self._progress = out.with_name(f"__progress_{out.name}")
            check_writable(self._progress, lambda path: bool(re.fullmatch(_PROGRESS, path.read_bytes())))
            self._closing.callback(self._progress.unlink, missing_ok=True)
        if self._use_shelve:
            for suffix in _SHELF_SUFFIXES:
                check_writable(f"{out}{suffix}", lambda _: _is_our_shelf(str(out)))
            out.parent.mkdir(parents=True, exist_ok=True)
            self._episodes = self._closing.enter_context(shelve.open(str(out), "n"))
            self._count_on_shelf()
        else:
            check_writable(out, signed(_SIGNATURE))
        return self

    def __exit__(self, *failure: object) -> None:
        """What was played before a failure or an interrupt is kept."""
        with self._closing:
            if self.outfile and self._episodes and not self._use_shelve:
                content = pickle.dumps(list(self._episodes.values()), 4) + _SIGNATURE
                write_whole(self.outfile, content, signed(_SIGNATURE))

    def _count_on_shelf(self) -> None:
        self._episodes.dict[b"num_episodes"] = pickle.dumps(self._episode_count, 4) + _SIGNATURE

    def begin_rollout(self) -> None:
        self._current = []

    def append_step(self, *parts: Any) -> None:
        """The last part is the info."""
        self._step_count += 1
        if self.outfile:
            self._current.append(list(parts if self._save_info else parts[:-1]))

    def end_rollout(self) -> None:
        if self.outfile:
            self._episodes[str(self._episode_count)] = self._current
        self._episode_count += 1
        if self.outfile and self._use_shelve:
            self._count_on_shelf()
        if self._tracks:
            episodes, steps = self._targets
            done = (
                f"{self._episode_count} / {episodes} episodes"
                if episodes
                else f"{self._step_count} / {steps} steps"
            )
            write_whole(self._progress, f"{done} completed\n", anything)


class DefaultMapping(dict[Any, Any]):
    """Scripts that copied the module's loop import this and the next."""

    def __init__(self, default_factory: Callable[[Any], Any]) -> None:
        self.default_factory = default_factory

    def __missing__(self, key: Any) -> Any:
        return self.setdefault(key, self.default_factory(key))


def default_policy_agent_mapping(agent_id: Any) -> str:
    return DEFAULT_POLICY_ID
