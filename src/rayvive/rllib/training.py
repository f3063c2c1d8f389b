"""`finetune`: a whole run of PPO, which saves as it goes and can resume."""

from __future__ import annotations

import math
import numbers
import time
from collections.abc import Callable, Collection, Mapping
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import ray
from ray.rllib.algorithms.ppo import PPO, PPOConfig
from ray.rllib.utils.metrics import ENV_RUNNER_RESULTS, LEARNER_RESULTS, NUM_ENV_STEPS_SAMPLED_LIFETIME

from rayvive.checkpoint import is_uri
from rayvive.envs.mapping import PolicyChoice
from rayvive.envs.user_code import report_failures
from rayvive.errors import RayviveError
from rayvive.evaluation import remote
from rayvive.evaluation.play import Evaluation, Runner
from rayvive.evaluation.prepare import prepare_evaluation
from rayvive.evaluation.report import Estimate
from rayvive.outputs import PathLike, user_path
from rayvive.rllib.algorithm import build, digest
from rayvive.rllib.config import to_config
from rayvive.rllib.conversion import to_agent
from rayvive.rllib.run_folder import ITERATION, RETURN, STEPS, Row, RunFolder
from rayvive.runtime.agent import Agent
from rayvive.runtime.policy import Policy

# Saving and drawing each take at most this share of the time.
_OVERHEAD = 0.01
_LEARNER_METRICS = (
    "total_loss policy_loss vf_loss vf_explained_var entropy mean_kl_loss curr_kl_coeff "
    "curr_entropy_coeff default_optimizer_learning_rate"
)


@dataclass(frozen=True)
class Outcome:
    """The result of `finetune`.

    Attributes:
        agent: The trained agent.
        before: The return before any training, with sampled actions. None if no episodes were asked for.
        after: The same at the end.
        rows: The metrics of each iteration, as in `progress.csv`.
    """

    agent: Agent
    before: Estimate | None
    after: Estimate | None
    rows: list[Row]


def finetune(
    agent: Agent | Policy | PathLike,
    output: PathLike,
    iterations: int,
    *,
    env: Any = None,
    env_config: Mapping[str, Any] | None = None,
    policy: PolicyChoice = (),
    frozen: Collection[str] = (),
    settings: Mapping[str, Any] | None = None,
    workers: int | None = None,
    gpus: int = 0,
    address: str | None = None,
    episodes: int = 20,
    on_iteration: Callable[[Row], None] | None = None,
    **hints: Any,
) -> Outcome:
    """Train an agent on with today's PPO and its saved settings, as `rayvive finetune` does.

    Args:
        agent: An agent, one policy, or a path.
        output: A new or empty folder, which `load` then opens. That of an earlier call is resumed.
        iterations: The iteration at which to stop, counting those of earlier calls.
        env: The environment, as `evaluate` takes it. The default is the agent's own, or its script's.
        env_config: Its settings, in place of the saved ones.
        policy: Which policy plays which agent, as `evaluate` takes it. An unknown id starts untrained.
        frozen: The policies that act and are not trained.
        settings: Values in place of the saved settings, by their old names or today's.
        workers: The processes that sample; 0 samples in this one. The default is the saved number.
        gpus: The GPUs to learn on. They share each batch.
        address: The Ray cluster to train on.
        episodes: How many episodes measure the return before and after.
        on_iteration: Called with the metrics of each iteration.
        **hints: With a path, the hints of `load`.

    Raises:
        RayviveError: As for `to_config`; or `output` holds something else, or the training fails.
    """
    for name, count, least in (("iterations", iterations, 1), ("episodes", episodes, 0), ("gpus", gpus, 0)):
        if not isinstance(count, numbers.Integral) or count < least:
            raise RayviveError(f"{name} is {count!r}. Pass a whole number from {least} up.")
    _check_apart(agent, user_path(output))
    folder, settings = RunFolder(user_path(output)), dict(settings or {})
    if address is not None:
        remote.check_cluster(address)
    evaluation = prepare_evaluation(agent, hints, env, env_config, policy, 0, allows_new=True)
    old = evaluation.agent
    folder.check_run(
        {
            "agent": {name: digest(old.policy(name).spec.graph.weights) for name in old.acting_policy_ids},
            "environment": [evaluation.recipe.name, env_config],
            "policies": [sorted(frozen), evaluation.mapping.by_agent, evaluation.mapping.policy_ids],
            "settings": settings,
        }
    )
    if workers is not None:
        settings["num_env_runners"] = workers

    with ExitStack() as stack:
        if address is not None or not ray.is_initialized():
            stack.enter_context(remote.connected(address or "local"))
        config = to_config(
            old, env=evaluation.recipe, policy=evaluation.mapping, frozen=frozen, settings=settings
        )
        _place_learners(config, gpus, on_cluster=address is not None)
        with report_failures("PPO cannot start:", "Check the settings."):
            algorithm = build(config)
            stack.callback(algorithm.stop)
            if folder.iteration is not None:
                algorithm.restore_from_path(str(folder.checkpoint(folder.iteration)))
        if folder.iteration is None:
            folder.before = _play(evaluation, to_agent(algorithm), episodes)
        _train(algorithm, folder, iterations, on_iteration)
        tuned = to_agent(algorithm)
    before, after = (
        Estimate.of(each) if each else None for each in (folder.before, _play(evaluation, tuned, episodes))
    )
    return Outcome(tuned, before, after, folder.rows)


def _check_apart(agent: Agent | Policy | PathLike, output: Path) -> None:
    """A checkpoint inside the agent's own folder would change what that folder loads as."""
    if isinstance(agent, Agent | Policy) or is_uri(agent):
        return
    if output.resolve().is_relative_to(user_path(agent).resolve()):
        raise RayviveError(f"{output}: this is inside the agent that is trained. Choose another folder.")


def _place_learners(config: PPOConfig, gpus: int, on_cluster: bool) -> None:
    if gpus:
        config.learners(num_learners=gpus if gpus > 1 or on_cluster else 0, num_gpus_per_learner=1)
        config.training(
            train_batch_size_per_learner=math.ceil(config.train_batch_size_per_learner / gpus),
            minibatch_size=math.ceil(config.minibatch_size / gpus),
        )


def _play(evaluation: Evaluation, agent: Agent, episodes: int) -> list[float]:
    with closing(Runner(replace(evaluation, agent=agent, explore=True))) as runner:
        return [runner.play(index).total for index in range(episodes)]


def _train(algorithm: PPO, folder: RunFolder, iterations: int, report: Callable[[Row], None] | None) -> None:
    save = _Occasional(lambda: folder.save(algorithm.iteration, algorithm.save_to_path))
    draw = _Occasional(folder.draw_curve)
    with folder.open() as record:
        if folder.iteration is None:
            save()
        while algorithm.iteration < iterations:
            with report_failures(f"Iteration {algorithm.iteration + 1} failed:"):
                row = _metrics(algorithm.train())
            record(row)
            is_last = algorithm.iteration == iterations
            save(is_last)
            draw(is_last)
            if report:
                report(row)


class _Occasional:
    """Calls a function unless that would take more than its share of the time."""

    def __init__(self, function: Callable[[], None]) -> None:
        self._function, self._due = function, 0.0

    def __call__(self, is_forced: bool = False) -> None:
        if (start := time.monotonic()) >= self._due or is_forced:
            self._function()
            self._due = start + (time.monotonic() - start) / _OVERHEAD


def _metrics(result: Mapping[str, Any]) -> Row:
    """The finite numbers of a result that say how training goes."""
    sampled = result.get(ENV_RUNNER_RESULTS, {})
    row = {
        ITERATION: result[ITERATION],
        STEPS: result[NUM_ENV_STEPS_SAMPLED_LIFETIME],
        "time_this_iter_s": result["time_this_iter_s"],
        "steps_per_second": sampled.get("num_env_steps_sampled", 0) / result["time_this_iter_s"],
        **{name: sampled.get(name) for name in (RETURN, "episode_len_mean", "num_episodes")},
        **{f"return/{name}": value for name, value in sampled.get("module_episode_returns_mean", {}).items()},
        **{f"custom_metrics/{name}": value for name, value in result.get("custom_metrics", {}).items()},
    }
    for module_id, own in result.get(LEARNER_RESULTS, {}).items():
        row |= {f"{module_id}/{name}": own.get(name) for name in _LEARNER_METRICS.split()}
    finite = {k: float(v) for k, v in row.items() if isinstance(v, numbers.Real) and math.isfinite(v)}
    return {**finite, ITERATION: int(finite[ITERATION]), STEPS: int(finite[STEPS])}
