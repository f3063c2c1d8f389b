"""PPO learns CartPole in each of Ray 0.8.5's two stacks, by turns. Needs Linux on x86-64.

The exit status is 1 if a seed does not learn on the portable core.
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.table import Figure, Row
from rayvive.isolation import isolated
from rayvive.real_ray.stacks import cached_stack

SCRIPT = Path(__file__).parent / "old_stack" / "learn_cartpole.py"
SEEDS = (1, 2, 3)
REWARD, MOST_STEPS, LEAST_RATIO = 150, 60_000, 0.9


def learn(python: Path, seed: int) -> dict[str, float]:
    command = isolated([python, SCRIPT, *map(str, (seed, REWARD, MOST_STEPS))])
    if command is None:
        sys.exit("This system gives no network namespace, and Ray is not started outside one.")
    with tempfile.TemporaryDirectory() as home:
        done = subprocess.run(command, env={**os.environ, "HOME": home}, capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)
    return dict(json.loads(done.stdout.splitlines()[-1]))


def speed(runs: list[dict[str, float]]) -> float:
    return sum(run["timed_steps"] for run in runs) / sum(run["seconds"] for run in runs)


def main() -> None:
    pythons = {core: cached_stack("0.8.5", "tf", core) for core in ("original", "portable")}
    runs: dict[str, list[dict[str, float]]] = {core: [] for core in pythons}
    for seed in SEEDS:
        for core in sorted(pythons, reverse=seed % 2 == 0):
            runs[core].append(run := learn(pythons[core], seed))
            learned = f"mean reward {run['reward']:.0f} after {run['steps']} steps"
            print(f"{core}, seed {seed}: {learned}, {speed([run]):.0f} samples a second", flush=True)
    original, portable = speed(runs["original"]), speed(runs["portable"])
    figures, ratio = [Figure(portable / original, portable)], "Speed over the original core's"
    print(
        Row("Training on the portable core", ratio, "CartPole", figures, LEAST_RATIO, True, "steps a second")
    )
    sys.exit(any(run["reward"] < REWARD for run in runs["portable"]))


if __name__ == "__main__":
    main()
