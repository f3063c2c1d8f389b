"""Writes the logs of two trials, and asks Tune's analysis for the best of them. Needs pandas.

Usage: find_checkpoints.py   (expected/find_checkpoints-<release>.json)
"""

import json
import os
import tempfile
from pathlib import Path

import ray
from ray import tune

RELEASE = tuple(int(part) for part in ray.__version__.split("."))
REWARDS = {"PPO_peaks": [1.0, 9.0, 2.0, 3.0], "PPO_climbs": [float("nan"), 4.0, 5.0, 6.0]}
METRIC = "episode_reward_mean"

with tempfile.TemporaryDirectory() as root:
    for name, rewards in REWARDS.items():
        trial = Path(root, name)
        for iteration in (2, 3, 4):
            folder = trial / f"checkpoint_{iteration}"
            folder.mkdir(parents=True)
            for file in (
                ".is_checkpoint",
                f"checkpoint-{iteration}",
                f"checkpoint-{iteration}.tune_metadata",
            ):
                (folder / file).touch()
        rows = [f"{iteration},{reward}" for iteration, reward in enumerate(rewards, 1)]
        (trial / "progress.csv").write_text("\n".join([f"training_iteration,{METRIC}", *rows]))
        (trial / "params.json").write_text(json.dumps({"lr": len(name)}))

    analysis = tune.Analysis(root)
    best = analysis.get_best_logdir(METRIC, "max")
    found = {
        "best": best,
        "config": analysis.get_best_config(METRIC, "min"),
        "checkpoints": sorted(analysis.get_trial_checkpoints_paths(best, METRIC)),
        "last": sorted(analysis.dataframe()[METRIC]),
    }
    if RELEASE >= (1, 3):
        found["lowest"] = analysis.get_best_checkpoint(best, METRIC, "min")
        found["newest"] = analysis.get_last_checkpoint(best)
    print(json.dumps(found).replace(root + os.sep, ""))
