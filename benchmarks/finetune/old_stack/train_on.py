"""Train the saved agent on with Ray 0.8.5. Prints each iteration's episodes, mean return and CPU seconds.

Usage, with the Python of a 0.8.5 stack, in a network namespace: train_on.py ITERATIONS SEED
"""

import json
import sys
import time
from pathlib import Path

import models  # noqa: F401
import ray
from ray.rllib.agents.ppo import PPOTrainer

AGENT = Path(__file__).resolve().parents[1] / "agent"


def train_on(iterations, seed):
    config = json.loads((AGENT / "params.json").read_text())
    trainer = PPOTrainer({**config, "seed": seed, "metrics_smoothing_episodes": 1})
    trainer.restore(str(AGENT / "checkpoint_19" / "checkpoint-19"))
    rows = []
    for _ in range(iterations):
        start = time.process_time()
        result = trainer.train()
        seconds = time.process_time() - start
        rows.append(
            [result["episodes_this_iter"], round(result["episode_reward_mean"], 2), round(seconds, 3)]
        )
    trainer.stop()
    return rows


if __name__ == "__main__":
    ray.init(num_cpus=1, include_webui=False, object_store_memory=10**8)
    rows = train_on(*map(int, sys.argv[1:]))
    ray.shutdown()
    print(json.dumps(rows))
