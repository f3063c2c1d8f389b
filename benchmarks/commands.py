"""Each command beside its floor, as whole processes."""

from __future__ import annotations

import shutil
import subprocess
import sys
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from benchmarks.inputs import CARTPOLE, FLAGS, write_trial
from benchmarks.table import Call, Row, over, show
from rayvive.cli.main import COMMANDS

_UNPICKLE = "import pickle, sys, onnxruntime; pickle.loads(pickle.load(open(sys.argv[1], 'rb'))['worker'])"
_LOOP = "from benchmarks.inputs import *; plain_loop(rayvive.load(CARTPOLE).policy(), {})"


def python(*arguments: object) -> Call:
    return partial(subprocess.run, [sys.executable, *map(str, arguments)], check=True, capture_output=True)


command = partial(python, "-m", "rayvive")


def command_rows(scratch: Path) -> Iterator[Row]:
    starts = sorted(over(command(name, "--help"), python("-c", "import click")) for name in COMMANDS)
    yield Row("Each command's `--help`", "Time over `import click`", f"{len(starts)} commands", starts)

    figures = defaultdict(list)
    outputs = {"inspect": [], "convert": ["-o", scratch / "agent"], "export": ["-o", scratch / "agent.onnx"]}
    for megabytes in (10, 100):
        file = write_trial(scratch / str(megabytes), "tf", megabytes)
        for name, output in outputs.items():
            figures[name].append(over(command(name, file, *output, *FLAGS), python("-c", _UNPICKLE, file)))
    for name, each in figures.items():
        yield Row(f"`{name}`", "Time over unpickling", "10, 100 MB", each)

    flags = "--run=PPO", "--env=CartPole-v1", "--no-render"
    rollouts = [
        over(command("rollout", CARTPOLE, *flags, f"--steps={steps}"), python("-c", _LOOP.format(steps)))
        for steps in (5000, 50000)
    ]
    yield Row("`rollout`", "Time over a plain script", "5,000, 50,000 steps", rollouts)


def stack_rows(folder: Path) -> Iterator[Row]:
    """With a warm cache. Every stack ends by starting Ray, which is its floor."""

    def make(release: str) -> None:
        shutil.rmtree(folder, ignore_errors=True)
        command("stack", folder, "--core=portable", f"--release={release}")()

    script = "import ray.rllib, tensorflow; ray.init(num_cpus=1)"
    start = python("-m", "rayvive.isolation", folder / "bin" / "python", "-c", script)
    figures = [over(partial(make, release), start, rounds=1) for release in ("0.8.5", "1.13.0")]
    yield Row("`stack`", "Time over starting Ray there", "Ray 0.8.5, 1.13", figures)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        show(command_rows(Path(scratch)))
        show(stack_rows(Path(scratch, "stack")))
