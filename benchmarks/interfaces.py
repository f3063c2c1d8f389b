"""Every interface beside its floor, on small and large inputs: python -m benchmarks.interfaces

Each figure is a ratio of two things that were timed by turns in this run.
"""

from __future__ import annotations

import os
import shutil
import subprocess
import sys
import tempfile
import time
import timeit
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

import gymnasium
import numpy as np

import rayvive
from benchmarks.loading import SPACES, write_trial
from benchmarks.speed.subjects import ROOT
from rayvive.cli.main import COMMANDS
from rayvive.graph.model import VALUE
from rayvive.graph.preprocessing import from_raw_vector
from rayvive.real_ray.verify.case import Recording, find_cases, read_case
from rayvive.real_ray.verify.replay import load_case_agent
from rayvive.runtime.session import BoundBuffers, Session
from rayvive.spaces import stack

CARTPOLE = ROOT / "agents" / "ray085_ppo_default" / "agent"
Call = Callable[[], Any]


@dataclass(frozen=True)
class Row:
    """`ratios` go from the smallest input to the largest. `target` is the most that they should be."""

    interface: str
    floor: str
    inputs: str
    ratios: list[float]
    target: float | None = None

    def __str__(self) -> str:
        tenth = max(1, len(self.ratios) // 10)
        figures = (
            median(self.ratios[:tenth]),
            median(self.ratios[-tenth:]),
            median(self.ratios),
            max(self.ratios),
        )
        cells = (
            self.interface,
            self.floor,
            self.inputs,
            *(f"{x:.2f}" for x in figures),
            str(self.target or ""),
        )
        return f"| {' | '.join(cells)} |"


def fastest(calls: dict[str, Call], number: int = 1, rounds: int = 5) -> dict[str, float]:
    """Return each call's seconds in the best of some rounds, after one round to warm up."""
    times = [
        {name: timeit.timeit(call, number=number) for name, call in calls.items()} for _ in range(rounds + 1)
    ]
    return {name: min(each[name] for each in times[1:]) for name in calls}


def ratio(call: Call, floor: Call, rounds: int = 3) -> float:
    seconds = fastest({"call": call, "floor": floor}, rounds=rounds)
    return seconds["call"] / seconds["floor"]


def recorded_policies() -> Iterator[tuple[rayvive.Policy, Recording]]:
    """The first policy of every case that needs no framework."""
    for case in map(read_case, find_cases([ROOT / "agents", ROOT / "tests" / "recorded"])):
        if not case.model_file:
            policy_id, recording = next(iter(case.recordings.items()))
            yield load_case_agent(case).policy(policy_id), recording


def acting_calls(policy: rayvive.Policy, recording: Recording) -> dict[str, Call]:
    graph = from_raw_vector(policy.spec)
    session = Session(graph.pruned(name for name in graph.outputs if name != VALUE), batch=1)
    buffers, rng = BoundBuffers(session), np.random.default_rng(0)
    obs, action = recording.obs(1), recording.prev_action(1)
    one = (obs, policy.initial_state(), action, 0.0)
    batch = (stack([obs]), policy.initial_state(1), stack([action]), np.zeros(1))
    state = policy.predict(obs, deterministic=True, reward=0.0)[1]
    calls = {
        "bare": lambda: session.onnxruntime.run_with_iobinding(buffers.binding),
        "act": partial(policy.episode().act, obs, 0.0),
        "predict": partial(policy.predict, obs, state, deterministic=True, reward=0.0),
        "step": partial(policy.step, *one),
        "step_batch": partial(policy.step_batch, *batch),
    }
    try:
        policy.step(*one, True, rng)
    except rayvive.RayviveError:  # its exploration is not reproduced
        return calls
    sampling = partial(policy.episode(0).act, obs, 0.0)
    return {**calls, "sampled act": sampling, "sampled step": partial(policy.step, *one, True, rng)}


def acting_rows() -> Iterator[Row]:
    timed = [fastest(acting_calls(*each), number=100) for each in recorded_policies()]
    timed.sort(key=lambda seconds: seconds["bare"])
    floors = {"bare": "a bare onnxruntime call", "step": "a greedy `step`"}
    for interface, call, floor, target in (
        ("`episode.act`", "act", "bare", None),
        ("`episode.act`, sampled", "sampled act", "bare", 2),
        ("`policy.predict`", "predict", "bare", 2),
        ("`policy.step`, sampled", "sampled step", "step", 1.3),
        ("`step_batch` of one row", "step_batch", "step", 1.3),
    ):
        ratios = [seconds[call] / seconds[floor] for seconds in timed if call in seconds]
        yield Row(interface, floors[floor], f"{len(ratios)} recorded agents", ratios, target)


def plain_loop(policy: rayvive.Policy, steps: int) -> None:
    env, episode = gymnasium.make("CartPole-v1"), policy.episode()
    obs = env.reset(seed=0)[0]
    for _ in range(steps):
        obs, _, terminated, truncated, _ = env.step(episode.act(obs))
        if terminated or truncated:
            obs = env.reset()[0]
            episode.reset()


class Crowd:
    """Many agents, in an environment that costs next to nothing."""

    observation_space, action_space = gymnasium.spaces.Box(-9, 9, (4,)), gymnasium.spaces.Discrete(2)
    steps = 200

    def __init__(self, config: dict[str, int]) -> None:
        self.obs = {agent: np.zeros(4, np.float32) for agent in range(config["agents"])}
        self.rewards, self.step_count = dict.fromkeys(self.obs, 1.0), 0

    def reset(self, **options: Any) -> Any:
        self.step_count = 0
        return self.obs, {}

    def step(self, actions: Any) -> Any:
        self.step_count += 1
        return self.obs, self.rewards, {"__all__": self.step_count == self.steps}, {"__all__": False}, {}


def evaluation_rows() -> Iterator[Row]:
    agent, ratios = rayvive.load(CARTPOLE), defaultdict(list)
    for episodes in (20, 200):
        play = partial(rayvive.evaluate, agent, "CartPole-v1", episodes)
        steps = sum(episode.steps for episode in play().episodes)
        ratios["CartPole"].append(ratio(play, partial(plain_loop, agent.policy(), steps)))
    for agents in (100, 1000):
        batches = [np.zeros((agents, 4), np.float32)] * Crowd.steps
        play = partial(rayvive.evaluate, agent, Crowd, 1, env_config={"agents": agents})
        ratios["crowd"].append(
            ratio(play, lambda batches=batches: [*map(agent.policy().step_batch, batches)])
        )
    yield Row("`evaluate`", "a loop of `act` and `env.step`", "20, 200 episodes", ratios["CartPole"], 1.2)
    yield Row("`evaluate`, one shared policy", "`step_batch`", "100, 1,000 agents", ratios["crowd"], 2)


def python(*arguments: object) -> Call:
    command = [sys.executable, *map(str, arguments)]
    return partial(subprocess.run, command, check=True, capture_output=True)


def command_rows(scratch: Path) -> Iterator[Row]:
    command = partial(python, "-m", "rayvive")
    starts = sorted(
        ratio(command(name, "--help"), python("-c", "import click"), rounds=2) for name in COMMANDS
    )
    yield Row("Each command's start", "`import click`", f"{len(starts)} commands", starts)

    hints = [f"--{name.replace('_', '-')}={space}" for name, space in SPACES.items()]
    hints += ["--release=0.8.5", "--algorithm=PPO"]
    ratios = defaultdict(list)
    for megabytes in (10, 100):
        write_trial(trial := scratch / f"{megabytes}", "tf", megabytes)
        file = max(trial.rglob("checkpoint-*"), key=os.path.getsize)
        floor = python(
            "-c",
            "import pickle, sys, onnxruntime; pickle.loads(pickle.load(open(sys.argv[1], 'rb'))['worker'])",
            file,
        )
        for name, *flags in (
            ["inspect"],
            ["convert", "-o", scratch / "agent"],
            ["export", "-o", scratch / "agent.onnx"],
        ):
            ratios[name].append(ratio(command(name, trial, *flags, *hints), floor, rounds=2))
    for name, each in ratios.items():
        yield Row(f"`{name}`", "importing onnxruntime and unpickling", "10, 100 MB", each)

    loop = (
        "from benchmarks.interfaces import *; plain_loop(rayvive.load(CARTPOLE).policy(), int(sys.argv[1]))"
    )
    rollout = partial(
        command, "rollout", CARTPOLE, "--run=PPO", "--env=CartPole-v1", "--no-render", "--steps"
    )
    each = [ratio(rollout(steps), python("-c", loop, steps), rounds=2) for steps in (5000, 50000)]
    yield Row("`rollout`", "a script with that loop", "5,000, 50,000 steps", each)


def stack_rows(scratch: Path) -> Iterator[Row]:
    """With a warm cache. Every stack ends by starting Ray, which is its floor."""

    def make(release: str, folder: Path) -> None:
        shutil.rmtree(folder, ignore_errors=True)
        python("-m", "rayvive", "stack", folder, "--core=portable", f"--release={release}")()

    ratios = []
    for release in ("0.8.5", "1.13.0"):
        folder = scratch / "stack"
        script = "import ray.rllib, tensorflow; ray.init(num_cpus=1)"
        start = python("-m", "rayvive.isolation", folder / "bin" / "python", "-c", script)
        ratios.append(ratio(partial(make, release, folder), start, rounds=1))
    yield Row("`stack`", "importing RLlib and starting Ray there", "Ray 0.8.5, 1.13", ratios)


def main() -> None:
    began = time.perf_counter()
    warnings.simplefilter("ignore", rayvive.RayviveWarning)
    print("| Interface | Time divided by that of | Inputs | Smallest | Largest | Median | Worst | Target |")
    print("|---" * 8 + "|")
    with tempfile.TemporaryDirectory() as scratch:
        for rows in (
            acting_rows(),
            evaluation_rows(),
            command_rows(Path(scratch)),
            stack_rows(Path(scratch)),
        ):
            for row in rows:
                print(row, flush=True)
    print(f"Measured in {time.perf_counter() - began:.0f} s.", file=sys.stderr)


if __name__ == "__main__":
    main()
