"""Train a recurrent Ray 0.8.5 agent on, with that Ray and with `finetune`. Needs `[rllib,tensorflow]`."""

from __future__ import annotations

import argparse
import os
import warnings
from pathlib import Path

import torch

import rayvive
from benchmarks.finetune import learning, speed, step_time


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.finetune", description=__doc__)
    parser.add_argument("--old-python", type=Path, help="the Python of `rayvive stack DIR --release 0.8.5`")
    parser.add_argument("--seeds", type=int, default=3, help="runs of training; 0 for none")
    parser.add_argument("--iterations", type=int, default=30, help="PPO iterations in each run")
    parser.add_argument("--rounds", type=int, default=21, help="turns of each module when timed; 0 for none")
    parser.add_argument("--turns", type=int, default=3, help="turns on each other kind of agent; 0 for none")
    parser.add_argument("--gpu", action="store_true", help="time the gradient step on a GPU")
    parser.add_argument("--chart", type=Path, help="the image to draw")
    arguments = parser.parse_args()

    if hasattr(os, "sched_setaffinity"):  # one core, for the old Ray too
        os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    torch.set_num_threads(1)
    warnings.simplefilter("ignore", rayvive.RayviveWarning)
    agent = rayvive.load(learning.HERE / "agent", model_file=learning.HERE / "old_stack" / "models.py")
    if arguments.rounds:
        print(step_time.table(agent, arguments.rounds, arguments.gpu), end="\n\n", flush=True)
    if arguments.seeds:
        runs = learning.train_in_turns(agent, arguments.old_python, arguments.seeds, arguments.iterations)
        print(learning.table(runs), end="\n\n", flush=True)
        if arguments.chart:
            learning.draw_chart(runs, arguments.chart)
    if arguments.turns and arguments.old_python:  # last, since a script makes this process serve old modules
        print(speed.table(arguments.old_python, arguments.turns))


main()
