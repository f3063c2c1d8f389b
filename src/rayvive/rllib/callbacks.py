"""Runs callbacks that were written for the old API stack, on views of today's runners and episodes.

RLlib's checkpoints name `OldCallbacks` and `make_new_stack_callbacks` by import path, so they never move.
"""

from __future__ import annotations

import functools
import inspect
import warnings
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from types import SimpleNamespace
from typing import Any, NoReturn, TypeAlias

import numpy as np
from ray.rllib.algorithms.algorithm import Algorithm
from ray.rllib.algorithms.ppo import PPOConfig
from ray.rllib.callbacks.callbacks import RLlibCallback
from ray.rllib.core import DEFAULT_MODULE_ID
from ray.rllib.env.env_runner import EnvRunner
from ray.rllib.env.multi_agent_episode import MultiAgentEpisode
from ray.rllib.env.single_agent_episode import SingleAgentEpisode
from ray.rllib.utils import force_list
from ray.rllib.utils.metrics import ENV_RUNNER_RESULTS, EVALUATION_RESULTS, NUM_ENV_STEPS_SAMPLED_LIFETIME
from ray.rllib.utils.metrics.metrics_logger import MetricsLogger

from rayvive.compat.callbacks import EpisodeView, base_env, call_hook, summary
from rayvive.envs.tune_registry import DUMMY_AGENT_ID
from rayvive.errors import RayviveError, RayviveWarning
from rayvive.rllib.environment import Portable, original_env
from rayvive.rllib.module import StepGraphModule, modules_of

Episode: TypeAlias = SingleAgentEpisode | MultiAgentEpisode

_HOOKS = (
    "on_episode_start",
    "on_episode_step",
    "on_episode_end",
    "on_postprocess_trajectory",
    "on_sample_end",
    "on_train_result",
)
_OLD_ARGUMENTS = {"worker", "base_env", "trainer"}
_FINISHED = "old_episodes"


def adapt_callbacks(config: PPOConfig, timesteps_before: int) -> None:
    """Wrap each old callbacks class or dict of `config`. Today's callbacks are left as they are."""
    given = config.callbacks_class
    entries = [given] if isinstance(given, Mapping) else force_list(given)
    if any(map(_is_old, entries)):
        config.callbacks([wrap(Portable(c), timesteps_before) if _is_old(c) else c for c in entries])


def wrap(get_callbacks: Callable[[], Any], timesteps_before: int) -> Callable[[], RLlibCallback]:
    """Return what `config.callbacks` takes, given a picklable function that returns an old class or dict."""
    callbacks = get_callbacks()
    own = callbacks if isinstance(callbacks, Mapping) else _own_hooks(callbacks)
    if isinstance(callbacks, type) and _is_new(_required_arguments(callbacks)):
        return functools.partial(make_new_stack_callbacks, get_callbacks)
    if unused := sorted(set(own) - {*_HOOKS, "on_postprocess_traj"}):
        note = f"Today's RLlib has no counterpart for the old callbacks {unused}, so they are not called."
        warnings.warn(RayviveWarning(note), stacklevel=2)
    return functools.partial(OldCallbacks, get_callbacks, timesteps_before)


def _own_hooks(cls: type) -> dict[str, Callable[..., Any]]:
    """The hooks that the user wrote, by name."""
    hooks = {name: getattr(cls, name) for name in dir(cls) if name.startswith("on_")}
    return {
        name: hook
        for name, hook in hooks.items()
        if inspect.isfunction(hook) and not hook.__module__.startswith(("ray.", "rayvive."))
    }


def _is_old(callbacks: object) -> bool:
    if not isinstance(callbacks, type):
        return isinstance(callbacks, Mapping)
    # The `DefaultCallbacks` of Ray 2 is now another name for `RLlibCallback`, so only arguments can tell.
    return not issubclass(callbacks, RLlibCallback) or bool(_required_arguments(callbacks) & _OLD_ARGUMENTS)


def _is_new(arguments: set[str]) -> bool:
    return not arguments & _OLD_ARGUMENTS and bool(arguments & {"env_runner", "metrics_logger", "rl_module"})


def _required_arguments(cls: type) -> set[str]:
    signatures = map(inspect.signature, _own_hooks(cls).values())
    return {p.name for each in signatures for p in each.parameters.values() if p.default is p.empty}


def make_new_stack_callbacks(get_callbacks: Callable[[], type]) -> RLlibCallback:
    """Make callbacks of the new API stack, whose base class may have been a stub when the script ran."""
    cls = get_callbacks()
    return (cls if issubclass(cls, RLlibCallback) else type(cls.__name__, (cls, RLlibCallback), {}))()


class OldCallbacks(RLlibCallback):  # type: ignore[misc]
    """Calls old callbacks with the arguments that they expect, and adds the old keys to each result.

    Args:
        get_callbacks: Returns a subclass of the old `DefaultCallbacks`, or a dict of functions.
        timesteps_before: The steps of the old training, from which `timesteps_total` counts on.
    """

    def __init__(self, get_callbacks: Callable[[], Any], timesteps_before: int) -> None:
        callbacks = get_callbacks()
        self._callbacks = callbacks if isinstance(callbacks, Mapping) else callbacks()
        is_current = isinstance(self._callbacks, RLlibCallback)  # its inherited hooks take other arguments
        self._hooks = _own_hooks(callbacks) if is_current else _HOOKS
        self._timesteps_before = timesteps_before
        self._episodes: dict[int, _Episode] = {}
        self._recent: deque[SimpleNamespace] = deque()

    def _call(self, hook: str, **arguments: Any) -> None:
        if hook in self._hooks:
            call_hook(self._callbacks, hook, **arguments)

    def on_episode_start(self, *, episode: Episode, env_runner: EnvRunner, env_index: int, **_: Any) -> None:
        view = self._episodes[env_index] = _Episode(episode, _Worker(env_runner), env_index)
        self._call("on_episode_start", **view.arguments)

    def on_episode_step(self, *, episode: Episode, env_index: int, **_: Any) -> None:
        view = self._episodes[env_index]
        view.advance(episode)
        self._call("on_episode_step", **view.arguments)

    def on_episode_end(self, *, env_index: int, metrics_logger: MetricsLogger, **_: Any) -> None:
        view = self._episodes.pop(env_index)
        self._postprocess(view)
        self._call("on_episode_end", **view.arguments)
        metrics_logger.log_value(_FINISHED, view.totals(), reduce="item_series")

    def on_sample_end(self, *, env_runner: EnvRunner, samples: list[Episode], **_: Any) -> None:
        for view in self._episodes.values():
            self._postprocess(view)
        chunks = [chunk for episode in samples for chunk in _agent_chunks(episode).values()]
        self._call("on_sample_end", worker=_Worker(env_runner), samples=_Batch(chunks))

    def _postprocess(self, view: _Episode) -> None:
        batches = {agent: _Batch([chunk]) for agent, chunk in _agent_chunks(view.chunk).items() if len(chunk)}
        policies = view.arguments["policies"]
        originals = {agent: (policies[view.policy_for(agent)], batch) for agent, batch in batches.items()}
        for agent, batch in batches.items():
            self._call(
                "on_postprocess_trajectory",
                **view.arguments,
                agent_id=agent,
                policy_id=view.policy_for(agent),
                postprocessed_batch=batch,
                original_batches=originals,
            )

    def on_train_result(self, *, algorithm: Algorithm, result: dict[str, Any], **_: Any) -> None:
        evaluation = result.get(EVALUATION_RESULTS, {})
        if finished := _pop_finished(evaluation):
            evaluation.update(_old_results(finished))
        finished = _pop_finished(result)
        self._recent.extend(finished)
        while len(self._recent) > max(len(finished), algorithm.config.metrics_num_episodes_for_smoothing):
            self._recent.popleft()
        result.update(_old_results(list(self._recent)), episodes_this_iter=len(finished))
        result["timesteps_total"] = self._timesteps_before + int(result[NUM_ENV_STEPS_SAMPLED_LIFETIME])
        trainer = _Trainer(algorithm)
        self._call("on_train_result", trainer=trainer, algorithm=trainer, result=result)


def _pop_finished(results: dict[str, Any]) -> list[SimpleNamespace]:
    """RLlib gives a list for several episodes, the episode itself for one, and NaN for none."""
    logged = force_list(results.get(ENV_RUNNER_RESULTS, {}).pop(_FINISHED, None))
    return [episode for episode in logged if isinstance(episode, SimpleNamespace)]


def _old_results(episodes: Sequence[Any]) -> dict[str, Any]:
    if not episodes:
        return {"episode_reward_mean": np.nan, "episode_len_mean": np.nan, "custom_metrics": {}}
    results = summary(episodes)
    return {
        key: results[key] for key in results if key.startswith(("episode_", "policy_", "custom_", "hist_"))
    }


def _agent_chunks(episode: Episode) -> dict[Any, SingleAgentEpisode]:
    return episode.agent_episodes if isinstance(episode, MultiAgentEpisode) else {DUMMY_AGENT_ID: episode}


class _Episode(EpisodeView):
    """One whole episode, which today's RLlib cuts into chunks. `chunk` is the latest of them."""

    def __init__(self, chunk: Episode, worker: _Worker, env_index: int) -> None:
        super().__init__(self._module_for, worker.preprocess)
        self.chunk, self.env_id = chunk, env_index
        self.arguments: dict[str, Any] = {
            "worker": worker,
            "base_env": worker.async_env,
            "policies": worker.policy_map,
            "episode": self,
            "env_index": env_index,
        }
        self._turns = dict.fromkeys(_agent_chunks(chunk), 0)
        self.note({agent: own.get_observations(-1) for agent, own in _agent_chunks(chunk).items()}, {}, {})

    def _module_for(self, agent_id: Any, _: EpisodeView) -> str:
        is_multi = isinstance(self.chunk, MultiAgentEpisode)
        module_id: str = self.chunk.module_for(agent_id) if is_multi else DEFAULT_MODULE_ID
        return module_id

    def advance(self, chunk: Episode) -> None:
        """Take in the environment's last step."""
        self.chunk = chunk
        self.length += 1
        for agent, own in _agent_chunks(chunk).items():
            if own.t == self._turns.get(agent) or not own.is_reset:
                continue
            self._turns[agent] = own.t
            rewards, actions = (
                {agent: read(-1)} if len(own) else {} for read in (own.get_rewards, own.get_actions)
            )
            self.note({agent: own.get_observations(-1)}, rewards, {agent: own.get_infos(-1)}, actions)

    def totals(self) -> SimpleNamespace:
        """What `summary` reads, without the references that could not leave a worker."""
        names = ("total_reward", "length", "agent_rewards", "custom_metrics", "hist_data")
        return SimpleNamespace(**{name: getattr(self, name) for name in names})


class _Batch:
    """The columns of an old `SampleBatch` that exist before today's learner runs. They are read-only."""

    def __init__(self, chunks: Sequence[SingleAgentEpisode]) -> None:
        self._chunks = chunks
        self.count = sum(map(len, chunks))

    def __len__(self) -> int:
        return self.count

    def __getitem__(self, name: str) -> np.ndarray[Any, Any]:
        if name not in _COLUMNS:
            _refuse(f"reads the column {name!r} of a batch, which has only {', '.join(_COLUMNS)}")
        column = np.array([_COLUMNS[name](chunk, t) for chunk in self._chunks for t in range(len(chunk))])
        column.flags.writeable = False
        return column

    def __setitem__(self, name: str, column: object) -> NoReturn:
        _refuse(f"changes the column {name!r} of a batch")


_COLUMNS: dict[str, Callable[[SingleAgentEpisode, int], Any]] = {
    "obs": lambda chunk, t: chunk.get_observations(t),
    "new_obs": lambda chunk, t: chunk.get_observations(t + 1),
    "actions": lambda chunk, t: chunk.get_actions(t),
    "rewards": lambda chunk, t: chunk.get_rewards(t),
    "dones": lambda chunk, t: chunk.is_done and t == len(chunk) - 1,
    "infos": lambda chunk, t: chunk.get_infos(t + 1),
    "t": lambda chunk, t: chunk.t_started + t,
}


def _refuse(what: str) -> NoReturn:
    raise RayviveError(
        f"An old callback {what}. Today's RLlib builds its batches in the learner: move that code to a "
        "learner connector, or train on the agent's own Ray (rayvive stack)."
    )


class _Worker:
    """A runner as an old `RolloutWorker`. Its policies are today's RLModules."""

    def __init__(self, runner: EnvRunner) -> None:
        self._envs = [] if runner.env is None else [original_env(env) for env in runner.env.unwrapped.envs]
        self.env, self.async_env = next(iter(self._envs), None), base_env(self._envs)
        self.worker_index, self.policy_map = runner.worker_index, modules_of(runner.module)

    def foreach_env(self, func: Callable[[Any], Any]) -> list[Any]:
        return [func(env) for env in self._envs]

    def get_policy(self, policy_id: str = DEFAULT_MODULE_ID) -> Any:
        return self.policy_map.get(policy_id)

    def preprocess(self, policy_id: str, obs: Any) -> Any:
        module = self.policy_map[policy_id]
        return module.preprocess(obs) if isinstance(module, StepGraphModule) else obs


class _Workers:
    """An algorithm's runners as an old `WorkerSet`."""

    def __init__(self, algorithm: Algorithm) -> None:
        self._algorithm = algorithm

    def local_worker(self) -> _Worker:
        return _Worker(self._algorithm.env_runner)

    def foreach_worker(self, func: Callable[[_Worker], Any]) -> list[Any]:
        return list(self._algorithm.env_runner_group.foreach_env_runner(lambda runner: func(_Worker(runner))))

    def foreach_worker_with_index(self, func: Callable[[_Worker, int], Any]) -> list[Any]:
        return self.foreach_worker(lambda worker: func(worker, worker.worker_index))

    def foreach_env(self, func: Callable[[Any], Any]) -> list[list[Any]]:
        return self.foreach_worker(lambda worker: worker.foreach_env(func))


class _Trainer:
    """Today's algorithm, with the old `workers` and `get_policy`."""

    def __init__(self, algorithm: Algorithm) -> None:
        self._algorithm, self.workers = algorithm, _Workers(algorithm)
        self.get_policy = algorithm.get_module

    def __getattr__(self, name: str) -> Any:
        return getattr(self._algorithm, name)
