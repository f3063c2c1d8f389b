"""The memory and time that loading takes as checkpoints grow: python -m benchmarks.loading

Each measurement is a fresh process that has already loaded and run a tiny agent, so imports do not count.
Memory is the rise of the peak resident set (Linux only); time is CPU time. Exits 1 where a target is missed.
"""

from __future__ import annotations

import argparse
import json
import multiprocessing
import pickle
import re
import sys
import tempfile
import time
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import rayvive

MEGABYTES = (6, 20, 60)
MOST_MEMORY_PER_BYTE = 4
# Linear growth keeps the cost of a byte level. The margin is for caches and noise; quadratic would be 10.
MOST_GROWTH_PER_BYTE = {"memory": 1.25, "seconds": 2.0}
STAGES = ("load", "first action")
OBSERVATIONS, ACTIONS = 64, 4
SPACES = {"observation_space": f"Box({OBSERVATIONS})", "action_space": f"Discrete({ACTIONS})"}


class Cost(NamedTuple):
    memory: float
    seconds: float


def write_trial(folder: Path, framework: str, megabytes: float) -> int:
    """PPO with two wide layers, as Ray 0.8.5 lays it out. Returns the size of the checkpoint file."""
    width = int((megabytes * 1e6 / 4) ** 0.5) - OBSERVATIONS // 2
    shapes = [*pairwise([OBSERVATIONS, width, width, ACTIONS]), (width, 1)]
    rng, weights = np.random.default_rng(0), {}
    if framework == "tf":
        for layer, shape in zip(("fc_1", "fc_2", "fc_out", "value_out"), shapes, strict=True):
            weights[f"default_policy/{layer}/kernel"] = rng.standard_normal(shape, np.float32)
            weights[f"default_policy/{layer}/bias"] = rng.standard_normal(shape[1], np.float32)
    else:
        layers = ("_hidden_layers.0", "_hidden_layers.1", "_logits", "_value_branch")
        for layer, shape in zip(layers, shapes, strict=True):
            weights[f"{layer}._model.0.weight"] = rng.standard_normal(shape[::-1], np.float32)
            weights[f"{layer}._model.0.bias"] = rng.standard_normal(shape[1], np.float32)
    worker = pickle.dumps({"filters": {}, "state": {"default_policy": weights}}, protocol=3)
    config = {"model": {"fcnet_hiddens": [width, width]}, "vf_share_layers": True}
    folder.mkdir()
    (folder / "params.json").write_text(json.dumps({**config, "use_pytorch": framework == "torch"}))
    return (folder / "checkpoint-1").write_bytes(pickle.dumps({"worker": worker}, protocol=3))


def _status_bytes(field: str) -> int:
    return 1024 * int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0])


def _load(trial: Path) -> rayvive.Policy:
    return rayvive.load(trial, release="0.8.5", algorithm="PPO", **SPACES).policy()


def measure(trial: Path, tiny_trial: Path) -> dict[str, Cost]:
    """What has been spent by the end of each stage."""
    observation = np.zeros(OBSERVATIONS, np.float32)
    _load(tiny_trial).step(observation)
    resident, began = _status_bytes("VmRSS"), time.process_time()

    def spent() -> Cost:
        return Cost(_status_bytes("VmHWM") - resident, time.process_time() - began)

    policy = _load(trial)
    loaded = spent()
    policy.step(observation)
    return dict(zip(STAGES, (loaded, spent()), strict=True))


def costs_per_byte(pool: Any, scratch: Path, framework: str, rounds: int) -> dict[str, list[Cost]]:
    """For each stage, a cost for each size: the most memory and the least time of all rounds."""
    tiny = scratch / f"{framework}-tiny"
    write_trial(tiny, framework, 0.05)
    costs: dict[str, list[Cost]] = {stage: [] for stage in STAGES}
    for megabytes in MEGABYTES:
        trial = scratch / f"{framework}-{megabytes}"
        size = write_trial(trial, framework, megabytes)
        runs = [pool.apply(measure, (trial, tiny)) for _ in range(rounds)]
        for stage in STAGES:
            memory, seconds = max(run[stage].memory for run in runs), min(run[stage].seconds for run in runs)
            costs[stage].append(Cost(memory / size, seconds / size))
            print(
                f"| {framework} | {size / 1e6:.0f} MB | {stage} | {memory / 1e6:.0f} MB "
                f"| {memory / size:.2f} | {seconds * 1e3:.0f} ms |",
                flush=True,
            )
    return costs


def missed_targets(costs: list[Cost]) -> list[str]:
    smallest, largest = costs[0], costs[-1]
    missed = [f"takes {largest.memory:.2f} times its size"] * (largest.memory > MOST_MEMORY_PER_BYTE)
    for name, most in MOST_GROWTH_PER_BYTE.items():
        if (growth := getattr(largest, name) / getattr(smallest, name)) > most:
            missed.append(f"{name} per byte grows {growth:.2f} times")
    return missed


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3, help="fresh processes for each checkpoint")
    rounds = parser.parse_args().rounds
    print(
        "| Framework | Checkpoint | Up to | Added memory | Times its size | CPU time |\n" + "|---" * 6 + "|"
    )
    missed = []
    with (
        tempfile.TemporaryDirectory() as scratch,
        multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool,
    ):
        for framework in ("tf", "torch"):
            for stage, costs in costs_per_byte(pool, Path(scratch), framework, rounds).items():
                missed += (f"Missed: {framework}, up to {stage}: {miss}" for miss in missed_targets(costs))
    print("\n".join(missed) or "Every target is met.")
    return 1 if missed else 0


if __name__ == "__main__":
    sys.exit(main())
