"""Fine-tune a recurrent Ray 0.8.5 agent under today's PPO. Needs `rayvive[rllib,tensorflow,plot]`."""

from __future__ import annotations

import argparse
from pathlib import Path

import ray
import torch

from benchmarks.finetune import learning, step_time
from benchmarks.finetune.subject import load_agent


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.finetune", description=__doc__)
    parser.add_argument("--seeds", type=int, default=3, help="runs of fine-tuning; 0 for none")
    parser.add_argument("--iterations", type=int, default=9, help="PPO iterations in each run")
    parser.add_argument("--rounds", type=int, default=21, help="turns of each module when timed; 0 for none")
    parser.add_argument("--chart", type=Path, help="the image to draw")
    arguments = parser.parse_args()

    torch.set_num_threads(1)
    agent = load_agent()
    ray.init("local", num_cpus=1, include_dashboard=False)
    if arguments.rounds:
        print(step_time.table(agent, arguments.rounds), end="\n\n", flush=True)
    if curves := [learning.fine_tune(agent, seed, arguments.iterations) for seed in range(arguments.seeds)]:
        print(learning.table(curves, learning.return_in_runner(agent)))
        if arguments.chart:
            learning.draw_chart(curves, arguments.chart)


main()
