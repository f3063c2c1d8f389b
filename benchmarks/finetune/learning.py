"""The returns and the speed of training on, with the agent's saved settings."""

from __future__ import annotations

import json
import subprocess
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

import rayvive
from rayvive.evaluation.report import Estimate

HERE = Path(__file__).resolve().parent
STEPS_PER_ITERATION = json.loads((HERE / "agent" / "params.json").read_bytes())["train_batch_size"]
ITERATIONS_PER_POINT = 10

Run = list[list[float]]  # for each iteration: the episodes that ended, their mean return, and CPU seconds


def train_in_turns(
    agent: rayvive.Agent, old_python: Path, seeds: int, iterations: int
) -> dict[str, list[Run]]:
    """The trainers take turns, so that other work on the machine slows both alike."""
    runs: dict[str, list[Run]] = {}
    for seed in range(seeds):
        run = run_on_old_ray(old_python, HERE / "old_stack" / "train_on.py", iterations, seed)
        runs.setdefault("Ray 0.8.5", []).append(run)
        pairs = zip(*timed_finetune(agent, iterations, seed), strict=True)
        run = [[row["num_episodes"], row.get("episode_return_mean", 0), seconds] for row, seconds in pairs]
        runs.setdefault("rayvive finetune", []).append(run)
    return runs


def run_on_old_ray(old_python: Path, *arguments: object) -> Any:
    """The JSON that a script of `old_stack` prints last."""
    printed = subprocess.run([old_python, *map(str, arguments)], capture_output=True, check=True).stdout
    return json.loads(printed.splitlines()[-1])


def timed_finetune(agent: rayvive.Agent, iterations: int, seed: int) -> tuple[list[Any], list[float]]:
    """Each iteration's metrics and CPU seconds. Unlike the old Ray's, these include saving and logging."""
    clock = [time.process_time()]
    with tempfile.TemporaryDirectory() as folder:
        outcome = rayvive.rllib.finetune(
            agent,
            folder,
            iterations,
            settings={"seed": seed},
            episodes=0,
            on_iteration=lambda row: clock.append(time.process_time()),
        )
    return outcome.rows, np.diff(clock).tolist()


def _curve(runs: list[Run]) -> dict[int, Estimate]:
    """By steps: the mean return of the episodes since the last point, with its interval over the seeds."""
    episodes, returns, _ = np.nan_to_num(np.array(runs)).transpose(2, 0, 1)
    curve = {}
    for end in range(ITERATIONS_PER_POINT, episodes.shape[1] + 1, ITERATIONS_PER_POINT):
        span = slice(end - ITERATIONS_PER_POINT, end)
        means = np.average(returns[:, span], 1, episodes[:, span])
        curve[end * STEPS_PER_ITERATION] = Estimate.of(means.tolist())
    return curve


def steps_a_second(runs: list[Run]) -> float:
    """Without the first iteration, which also builds the trainer."""
    return float(STEPS_PER_ITERATION / np.array(runs)[:, 1:, 2].mean())


def table(runs: dict[str, list[Run]]) -> str:
    def cell(estimate: Estimate) -> str:
        return f"{estimate.mean:.0f}" + (
            f" ± {estimate.interval[1] - estimate.mean:.0f}" if estimate.interval else ""
        )

    curves = {name: _curve(own) for name, own in runs.items()}
    steps = [f"{count:,}" for count in next(iter(curves.values()))]
    lines = [f"| Return up to step | {' | '.join(steps)} | Steps a second |", "|---" * (len(steps) + 2) + "|"]
    for name, curve in curves.items():
        speed = steps_a_second(runs[name])
        lines.append(f"| {name} | {' | '.join(map(cell, curve.values()))} | {speed:,.0f} |")
    return "\n".join(lines)


def draw_chart(runs: dict[str, list[Run]], target: Path) -> None:
    figure = Figure(figsize=(7, 3.6), dpi=120, layout="constrained")
    axes = figure.subplots()
    for name, own in runs.items():
        curve = _curve(own)
        axes.plot(list(curve), [estimate.mean for estimate in curve.values()], "o-", label=name)
        bounds = [estimate.interval or (estimate.mean,) * 2 for estimate in curve.values()]
        axes.fill_between(list(curve), *zip(*bounds, strict=True), alpha=0.15)
    axes.set(xlabel="further environment steps", ylabel="mean return, with its 95% interval", ylim=(0, None))
    axes.set_title("A recurrent CartPole agent of Ray 0.8.5, trained on with its saved settings")
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False, loc="upper left")
    figure.savefig(target)
