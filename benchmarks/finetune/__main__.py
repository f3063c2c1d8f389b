"""Train a recurrent Ray 0.8.5 agent on, with that Ray and with `finetune`. Needs `[rllib,tensorflow]`."""

from __future__ import annotations

import argparse
import os
import subprocess
import sys
import textwrap
import warnings
from pathlib import Path

import torch

import rayvive
from benchmarks.finetune import learning, speed, step_time
from benchmarks.table import show
from rayvive.isolation import isolated
from rayvive.real_ray.stacks import cached_stack


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.finetune", description=__doc__)
    parser.add_argument("--old-python", type=Path, help=argparse.SUPPRESS)
    parser.add_argument("--seeds", type=int, default=3, help="runs of training; 0 for none")
    parser.add_argument("--iterations", type=int, default=30, help="PPO iterations in each run")
    parser.add_argument("--rounds", type=int, default=101, help="turns of each module when timed; 0 for none")
    parser.add_argument("--turns", type=int, default=3, help="turns on each other kind of agent; 0 for none")
    parser.add_argument("--gpu", action="store_true", help="time the gradient step on a GPU")
    parser.add_argument("--chart", type=Path, help="the image to draw")
    arguments = parser.parse_args()
    if arguments.old_python is None:  # the stack needs the network, and Ray must have none
        again = ["-m", __package__, "--old-python", cached_stack("0.8.5"), *sys.argv[1:]]
        command = isolated([sys.executable, *again])
        sys.exit(subprocess.call(command) if command else "This system gives no network namespace for Ray.")

    if hasattr(os, "sched_setaffinity"):  # one core, for the old Ray too
        os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    torch.set_num_threads(1)
    warnings.simplefilter("ignore", rayvive.RayviveWarning)
    agent = rayvive.load(learning.HERE / "agent", model_file=learning.HERE / "old_stack" / "models.py")
    if arguments.rounds:
        show(step_time.rows(agent, arguments.rounds, arguments.gpu))
    if arguments.seeds:
        runs = learning.train_in_turns(agent, arguments.old_python, arguments.seeds, arguments.iterations)
        print(textwrap.indent(learning.table(runs), "  "))  # no rows of the main table
        show([speed.row("recurrent CartPole", *map(learning.steps_a_second, runs.values()))])
        if arguments.chart:
            learning.draw_chart(runs, arguments.chart)
    if arguments.turns:  # last, since a script makes this process serve old modules
        show(speed.rows(arguments.old_python, arguments.turns))


main()
