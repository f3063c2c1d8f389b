"""The return while the agent is fine-tuned."""

from __future__ import annotations

import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import rayvive
from benchmarks.finetune.subject import ENV, OLD_RETURN, STEPS_PER_ITERATION, ppo_config
from rayvive.envs.make import EnvRecipe
from rayvive.evaluation.lineup import Lineup
from rayvive.evaluation.play import Match, play_episode
from rayvive.evaluation.report import Estimate, student_quantile

EPISODES = 60
ITERATIONS_PER_POINT = 3


@dataclass(frozen=True)
class Curve:
    """`points` are by environment steps."""

    seed: int
    points: dict[int, Estimate]


def fine_tune(agent: rayvive.Agent, seed: int, iterations: int) -> Curve:
    algorithm = rayvive.rllib.build_algorithm(agent, ppo_config(seed))
    points = {0: _return_of(algorithm, seed)}
    for iteration in range(1, iterations + 1):
        algorithm.train()
        if iteration % ITERATIONS_PER_POINT == 0 or iteration == iterations:
            estimate = points[iteration * STEPS_PER_ITERATION] = _return_of(algorithm, seed)
            print(f"seed {seed}, iteration {iteration}: {estimate.mean:.0f}", file=sys.stderr)
    algorithm.stop()
    return Curve(seed, points)


def _return_of(algorithm: Any, seed: int) -> Estimate:
    """With sampled actions, as the old return was measured."""
    match = Match(rayvive.rllib.to_agent(algorithm), EnvRecipe(ENV), Lineup(), seed, explore=True)
    return Estimate.of([play_episode(match, index).total for index in range(EPISODES)])


def return_in_runner(agent: rayvive.Agent) -> Estimate:
    """As RLlib's own runner plays, before any update."""
    # One environment: of several side by side, the short episodes would finish first.
    config = ppo_config(0).env_runners(num_envs_per_env_runner=1)
    algorithm = rayvive.rllib.build_algorithm(agent, config)
    episodes = algorithm.env_runner.sample(num_episodes=EPISODES)
    algorithm.stop()
    return Estimate.of([episode.get_return() for episode in episodes])


def _old_margin() -> float:
    count = OLD_RETURN["episodes"]
    return student_quantile(count - 1) * OLD_RETURN["standard_deviation"] / count**0.5


def table(curves: list[Curve], in_runner: Estimate) -> str:
    def cell(estimate: Estimate) -> str:
        return f"{estimate.mean:.0f} ± {estimate.interval[1] - estimate.mean:.0f}"

    last = max(curves[0].points)
    lines = [
        f"On Ray 0.8.5: {OLD_RETURN['mean']:.0f} ± {_old_margin():.0f}",
        f"Before, in RLlib's runner: {cell(in_runner)}",
        "",
        f"| Seed | Before | After {last:,} steps |",
        "|---|---|---|",
        *(f"| {curve.seed} | {cell(curve.points[0])} | {cell(curve.points[last])} |" for curve in curves),
    ]
    return "\n".join(lines)


def draw_chart(curves: list[Curve], target: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(7, 3.6), dpi=120, layout="constrained")
    axes = figure.subplots()
    for curve in curves:
        steps, estimates = list(curve.points), curve.points.values()
        axes.plot(steps, [estimate.mean for estimate in estimates], "o-", label=f"seed {curve.seed}")
        axes.fill_between(steps, *zip(*(e.interval for e in estimates), strict=True), alpha=0.15)
    axes.axhline(OLD_RETURN["mean"], color="0.3", linestyle="--", label="on Ray 0.8.5")
    axes.set(xlabel="environment steps under today's PPO", ylabel=f"mean return of {EPISODES} episodes")
    axes.set(title=f"A recurrent Ray 0.8.5 agent, fine-tuned on {ENV}", ylim=(0, None))
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False, loc="upper left")
    figure.savefig(target)
