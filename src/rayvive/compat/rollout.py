"""`rllib rollout`, later `rllib evaluate`: its functions, and the files that it writes."""

from __future__ import annotations

import argparse
import copy
import dbm
import functools
import json
import pickle
import re
import shutil
import tempfile
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any, Self

from rayvive.checkpoint import config_from_json
from rayvive.compat.algorithms import get_agent_class
from rayvive.compat.checkpoints import Checkpoint, open_checkpoint
from rayvive.compat.config import DEFAULT_POLICY_ID, merge_dicts
from rayvive.compat.rollout_flags import FLAGS
from rayvive.compat.sampling import Episode
from rayvive.compat.trainer import Trainer, saved_env
from rayvive.compat.worker import RolloutWorker
from rayvive.envs.api import check_spaces
from rayvive.envs.mapping import PolicyMapping
from rayvive.envs.recipe import EnvRecipe
from rayvive.envs.rendering import require_library, video_writer
from rayvive.envs.user_code import report_failures
from rayvive.errors import MissingInformation, RayviveError, RayviveWarning
from rayvive.loading import read_agent
from rayvive.outputs import (
    SCRATCH_PREFIX,
    anything,
    check_writable,
    nothing,
    signed,
    staged,
    user_path,
    write_whole,
)
from rayvive.releases.algorithms import REPRODUCED
from rayvive.runtime.policy import Policy
from rayvive.runtime.stored_config import evaluation_settings, trained_policy_ids
from rayvive.signals import defer_signals, unwind_on_signal
from rayvive.stubs import active_release

# It ends a pickle, where no reader looks, so that a later run knows the file for one that it may replace.
_SIGNATURE = b"\nthe steps of a rollout\n"
_VIDEO_SIGNATURE = "Made by rayvive rollout"
_SHELF_SUFFIXES = ("", ".db", ".dat", ".dir", ".bak", ".pag")
_SHELF_FILES = {"dbm.dumb": (".dat", ".dir", ".bak"), "dbm.ndbm": (".db", ".dir", ".pag")}
# The settings that still have an effect on a converted agent.
_PLAYING_KEYS = {
    *("env", "env_config", "explore", "horizon", "soft_horizon", "seed", "evaluation_config"),
    *("image_library", "observation_fn"),
}


def create_parser(
    parser_creator: Callable[..., argparse.ArgumentParser] | None = None,
) -> argparse.ArgumentParser:
    """Return a parser with the flags of every release."""
    parser = parser_creator() if parser_creator else argparse.ArgumentParser("rllib rollout")
    parser.add_argument("checkpoint")
    for flag in FLAGS:
        kind = {"N": int, "JSON": json.loads}.get(flag.metavar or "", str)
        value: dict[str, Any] = {"metavar": flag.metavar, "type": kind, "default": flag.default}
        options = value if flag.metavar else {"action": "store_true"}
        parser.add_argument(*flag.names.split(), help=flag.help or argparse.SUPPRESS, **options)
    parser.set_defaults(config={})
    return parser


def main(arguments: Sequence[str] | None = None) -> None:
    """Run `python -m ray.rllib.rollout`."""
    run(create_parser().parse_args(arguments))


def run(args: Any = None, parser: Any = None, **options: Any) -> None:
    """Restore a checkpoint and play it. Takes parsed flags, or from Ray 2.1 the checkpoint and keywords."""
    given = vars(args) if hasattr(args, "checkpoint") else {"checkpoint": args, "run": parser, **options}
    flags = argparse.Namespace(**{**vars(create_parser().parse_args([""])), **given})
    if (flags.use_shelve or flags.track_progress) and not flags.out:
        raise RayviveError("--use-shelve and --track-progress need a file to write. Pass --out FILE.")
    if (
        flags.out
        and flags.video_dir
        and user_path(flags.out).resolve() == user_path(flags.video_dir).resolve()
    ):
        raise RayviveError("--out and --video-dir have the same name. Give each its own.")
    steps, episodes = int(flags.steps), int(flags.episodes)
    by_default = active_release.script().rollout_renders and not flags.video_dir
    is_shown = (flags.render or by_default) and not flags.no_render
    saver = RolloutSaver(flags.out, flags.use_shelve, flags.track_progress, steps, episodes, flags.save_info)
    with unwind_on_signal(), ExitStack() as stack:
        with report_failures("The trainer or its environment cannot be made:"):
            trainer = _make_trainer(flags)
            stack.callback(report_failures("The environment cannot be closed:")(trainer.stop))
            trainer.restore(flags.checkpoint)
        stack.enter_context(saver)
        rollout(trainer, flags.env, steps, episodes, saver, not is_shown, flags.video_dir, flags.monitor)


def _make_trainer(flags: argparse.Namespace) -> Trainer:
    settings = flags.config
    if isinstance(settings, str):
        try:
            settings = config_from_json(settings, "--config")
        except RayviveError as error:
            raise RayviveError(f"{error} Give a JSON object.") from error
    if not isinstance(settings := settings or {}, Mapping):
        raise RayviveError(f'--config is {settings!r:.80}. Give a JSON object, such as {{"explore": false}}.')
    opened = open_checkpoint(flags.checkpoint, {})
    saved = opened.config
    if flags.out:
        check_writable(flags.out, anything, inputs=opened.files)
    if not (saved or settings or opened.is_converted):
        raise MissingInformation(
            f"{opened.path} has no config beside it. Pass its settings, as --config JSON.", needs=["config"]
        )
    for_evaluation = settings.get("evaluation_config", saved.get("evaluation_config")) or {}
    config = merge_dicts(merge_dicts(saved, for_evaluation), settings)
    if not (env := flags.env or settings.get("env") or saved_env(config)):
        raise MissingInformation(
            f"{opened.path}: its environment, {config.get('env')}, is neither a Gym id nor registered. "
            "Pass --env with an id or the dotted path of a class, or --import with a file that registers it."
        )
    if settings or opened.is_converted:
        _check_settings(flags.checkpoint, settings, env, opened.is_converted)
    # A converted agent acts alike under any trainer, and may name several algorithms that it can be of.
    is_open = opened.is_converted and opened.algorithm not in REPRODUCED
    algorithm = getattr(flags, "algo", None) or flags.run or (None if is_open else opened.algorithm)
    config = _with_usable_policies(config, opened)
    return (get_agent_class(algorithm) if algorithm else Trainer)(config, env, pickled=opened.pickled)


def _with_usable_policies(config: dict[str, Any], opened: Checkpoint) -> dict[str, Any]:
    """A converted agent has no policy mapping, and params.json has only the text of a policy's spaces."""
    section = dict(config.get("multiagent") or {})
    if isinstance(policies := section.get("policies"), Mapping):
        section["policies"] = {
            name: [None if type(part) is str else part for part in entry] if type(entry) is list else entry
            for name, entry in policies.items()
        }
    if opened.is_converted:
        section["policy_mapping_fn"] = _mapping_by_name(opened)
    return {**config, "multiagent": section} if section else config


def _mapping_by_name(converted: Checkpoint) -> Callable[..., str]:
    """Return a `policy_mapping_fn` that chooses a policy and checks its spaces as `evaluate` does."""
    trained = trained_policy_ids(converted.config)

    @functools.cache
    def choose(agent_id: Any, worker: RolloutWorker) -> str:
        try:
            policy_id = PolicyMapping().policy_id(agent_id, converted.policies, trained=trained)
        except MissingInformation:
            raise MissingInformation(
                f"{converted.path} does not say which of {list(converted.policies)} played {agent_id!r}. "
                "Give its checkpoint, or use `rayvive evaluate --policy AGENT=POLICY`."
            ) from None
        if isinstance(policy := converted.only([policy_id]).policies[policy_id], Policy):
            check_spaces(policy_id, policy.spec, worker.adapter.spaces(agent_id))
        return policy_id

    return lambda agent_id, episode, worker: choose(agent_id, worker)


def _check_settings(checkpoint: str, settings: Mapping[str, Any], env: Any, is_converted: bool) -> None:
    """Check `--config` as every other command does."""
    hint = {key: value for key, value in settings.items() if not (is_converted and key in _PLAYING_KEYS)}
    source = read_agent(checkpoint, config=hint)
    for note in source.notes:
        warnings.warn(RayviveWarning(note), stacklevel=2)
    if source.converted:  # ask for the environment's settings that it does not hold
        EnvRecipe.from_agent(source.converted, env, settings.get("env_config")).context()
        missing = set(evaluation_settings(source.config)).difference(settings.get("env_config") or ())
        if missing and "evaluation_config" not in settings:
            raise MissingInformation(
                f"A converted agent does not hold the settings {sorted(missing)} that its evaluation_config "
                """gave the environment. Pass them as --config '{"env_config": JSON}', or play the game of """
                """training with --config '{"evaluation_config": {}}'.""",
                needs=["env_config"],
            )


def keep_going(steps: int, num_steps: int, episodes: int, num_episodes: int) -> bool:
    """Return whether neither limit is reached. A limit of 0 is none."""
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
    """Play episodes with a restored trainer, and print the return of each."""
    if monitor:
        raise RayviveError("--monitor needed gym's Monitor. Pass --video-dir FOLDER.")
    worker, saver = agent.workers.local_worker(), saver or RolloutSaver()
    uses_gymnasium = active_release.script().uses_gymnasium
    snapshot = _copy if getattr(saver, "outfile", True) else None
    steps = episodes = 0
    with _video_folder(video_dir) if video_dir else nullcontext() as folder:
        while keep_going(steps, num_steps, episodes, num_episodes):
            episode = Episode(worker, {"explore": agent.config.get("explore")}, snapshot)
            saver.begin_rollout()
            advice = "" if no_render else "If it cannot be shown here, pass --no-render."
            with ExitStack() as stack:
                add_frame = folder and stack.enter_context(_video(folder / f"episode_{episodes:06}.mp4"))
                stack.enter_context(report_failures(f"Episode #{episodes}: the environment failed:", advice))
                for *parts, terminated, truncated, info in episode.play():
                    ends = [terminated, truncated] if uses_gymnasium else [terminated or truncated]
                    if add_frame:
                        add_frame(worker.env)
                    elif not no_render:
                        worker.env.render()
                    saver.append_step(*parts, *ends, info)
                    steps += 1
                    if not keep_going(steps, num_steps, episodes, num_episodes):
                        break
            saver.end_rollout()
            print(f"Episode #{episodes}: reward: {episode.total_reward}")
            episodes += 1


def _copy(value: Any) -> Any:
    """Copy what an environment may change in place later. What cannot be copied fails when it is saved."""
    with suppress(Exception):
        return copy.deepcopy(value)
    return value


@contextmanager
def _video_folder(target: str) -> Iterator[Path]:
    """Yield the folder for the videos. It appears however the rollout ends, if it holds one."""
    require_library("av", "--video-dir")
    is_ours = signed(_VIDEO_SIGNATURE.encode())
    with ExitStack() as staging:
        folder = staging.enter_context(
            staged(target, lambda path: path.is_file() and is_ours(path), is_folder=True)
        )
        folder.mkdir()
        try:
            yield folder
        finally:
            if any(folder.glob("*.mp4")):
                with defer_signals():
                    staging.close()


@contextmanager
def _video(target: Path) -> Iterator[Callable[[Any], None]]:
    with staged(target) as path, video_writer(path, _VIDEO_SIGNATURE) as add_frame:
        yield add_frame


class RolloutSaver:
    """Writes the steps of a rollout, as a context manager.

    A pickle holds a list of episodes. A shelf has each under its number, and `num_episodes`. Either appears
    whole at the end, with the episodes that finished before any failure. With none, nothing is replaced.
    """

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
        self._target_steps, self._target_episodes = target_steps, target_episodes
        self._episodes: list[bytes] = []
        self._current: list[list[Any]] = []
        self._step_count = self._episode_count = 0
        self._closing = ExitStack()

    def __enter__(self) -> Self:
        if not self.outfile:
            return self
        self._out = out = user_path(self.outfile)
        self._progress = out.with_name(f"__progress_{out.name}")
        with ExitStack() as stack:
            if self._tracks:
                check_writable(self._progress, _is_progress_file)
                stack.callback(self._progress.unlink, missing_ok=True)
            if self._use_shelve:
                self._check_shelf()
                home = next(folder for folder in out.resolve().parents if folder.is_dir())
                self._scratch = Path(
                    stack.enter_context(tempfile.TemporaryDirectory("", SCRATCH_PREFIX, home))
                )
                self._shelf = stack.enter_context(dbm.open(str(self._scratch / "shelf"), "n"))
            else:
                check_writable(out, signed(_SIGNATURE))
            self._closing = stack.pop_all()
        return self

    def __exit__(self, *failure: object) -> None:
        with defer_signals(), self._closing:
            if self.outfile and self._episode_count and self._use_shelve:
                self._move_shelf()
            elif self.outfile and self._episode_count:
                with staged(self._out, signed(_SIGNATURE)) as path, path.open("wb") as file:
                    pickle.dump(list(map(pickle.loads, self._episodes)), file, 4)
                    file.write(_SIGNATURE)

    def begin_rollout(self) -> None:
        """Start an episode."""
        self._current = []

    def append_step(self, *parts: Any) -> None:
        """Add a step. The last part is the info."""
        self._step_count += 1
        if self.outfile:
            self._current.append(list(parts if self._save_info else parts[:-1]))

    def end_rollout(self) -> None:
        """Finish an episode. It is pickled now, so that one that cannot be does not lose the others."""
        if self.outfile:
            advice = "Leave out --save-info." if self._save_info else ""
            with report_failures(f"{self.outfile}: episode #{self._episode_count} cannot be saved:", advice):
                self._store(pickle.dumps(self._current, 4))
        else:
            self._episode_count += 1
        if self._tracks:
            done = f"{self._step_count} / {self._target_steps} steps"
            if self._target_episodes:
                done = f"{self._episode_count} / {self._target_episodes} episodes"
            write_whole(self._progress, f"{done} completed\n", _is_progress_file)

    def _store(self, episode: bytes) -> None:
        with defer_signals():
            if self._use_shelve:
                self._shelf[str(self._episode_count).encode()] = episode
                self._shelf[b"num_episodes"] = pickle.dumps(self._episode_count + 1, 4) + _SIGNATURE
            else:
                self._episodes.append(episode)
            self._episode_count += 1

    def _check_shelf(self) -> list[Path]:
        """Return the files that a shelf of this name may have, if none of them is someone else's."""
        is_ours = False
        with suppress(*dbm.error, KeyError, ValueError, SyntaxError), dbm.open(self._out) as shelf:
            is_ours = shelf["num_episodes"].endswith(_SIGNATURE)
        # Only the kind of dbm that wrote a shelf tells which of these files belong to it.
        own = _SHELF_FILES.get(dbm.whichdb(self._out) or "", ("",)) if is_ours else ()
        for suffix in _SHELF_SUFFIXES:
            check_writable(f"{self._out}{suffix}", anything if suffix in own else nothing)
        return [Path(f"{self._out}{suffix}") for suffix in own]

    def _move_shelf(self) -> None:
        self._shelf.close()
        earlier = self._check_shelf()
        targets = {file: Path(f"{self._out}{file.suffix}") for file in sorted(self._scratch.iterdir())}
        for file, target in targets.items():
            with staged(target, anything) as path:
                shutil.move(file, path)
        for file in set(earlier).difference(targets.values()):
            file.unlink(missing_ok=True)


def _is_progress_file(path: Path) -> bool:
    return path.stat().st_size < 100 and bool(re.fullmatch(rb"\d+ / \w+ \w+ completed\n", path.read_bytes()))


class DefaultMapping(dict[Any, Any]):
    """A dict that makes a missing value from its key. Scripts that copied the old loop import it."""

    def __init__(self, default_factory: Callable[[Any], Any]) -> None:
        self.default_factory = default_factory

    def __missing__(self, key: Any) -> Any:
        return self.setdefault(key, self.default_factory(key))


def default_policy_agent_mapping(agent_id: Any) -> str:
    """Map every agent to the default policy."""
    return DEFAULT_POLICY_ID
