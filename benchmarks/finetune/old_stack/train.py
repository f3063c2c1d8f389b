"""Train a recurrent CartPole agent part of the way on Ray 0.8.5.

Usage, with the Python of `rayvive stack DIR --release 0.8.5`, in a network namespace: train.py FOLDER
"""

import json
import shutil
import sys
import tempfile
from pathlib import Path

import models  # noqa: F401
import ray
from ray.rllib.agents.ppo import PPOTrainer

STOP_AT_RETURN = 60
CONFIG = {
    "env": "CartPole-v1",
    "seed": 0,
    "num_workers": 0,
    "num_envs_per_worker": 10,
    "rollout_fragment_length": 100,
    "train_batch_size": 1000,
    "sgd_minibatch_size": 250,
    "num_sgd_iter": 6,
    "lr": 1e-3,
    "lambda": 0.95,
    "vf_share_layers": True,
    "vf_loss_coeff": 0.01,
    "observation_filter": "MeanStdFilter",
    "model": {
        "custom_model": "cartpole_encoder",
        "use_lstm": True,
        "lstm_cell_size": 32,
        "lstm_use_prev_action_reward": True,
    },
}


def main(folder):
    ray.init(num_cpus=1, include_webui=False, object_store_memory=10**8)
    trainer = PPOTrainer(CONFIG)
    while not trainer.train()["episode_reward_mean"] >= STOP_AT_RETURN:
        pass
    with tempfile.TemporaryDirectory() as scratch:
        trainer.save(scratch)
        shutil.copytree(scratch, str(folder / "agent"))
    (folder / "agent" / "params.json").write_text(json.dumps(CONFIG, indent=1) + "\n")
    ray.shutdown()


if __name__ == "__main__":
    main(Path(sys.argv[1]))
