"""Train a recurrent CartPole agent part of the way on Ray 0.8.5, and measure its return there.

Usage, with the Python of `rayvive stack DIR --release 0.8.5`, in a network namespace: train.py FOLDER
"""

import json
import shutil
import sys
import tempfile
from pathlib import Path

import gym
import models  # noqa: F401
import numpy as np
import ray
from ray.rllib.agents.ppo import PPOTrainer

STOP_AT_RETURN = 60
EPISODES = 300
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


def play(trainer, env):
    obs, state = env.reset(), trainer.get_policy().get_initial_state()
    action, reward, total, done = 0, 0.0, 0.0, False
    while not done:
        action, state, _ = trainer.compute_action(obs, state, prev_action=action, prev_reward=reward)
        obs, reward, done, _ = env.step(action)
        total += reward
    return total


def main(folder):
    ray.init(num_cpus=1, include_webui=False, object_store_memory=10**8)
    trainer = PPOTrainer(CONFIG)
    while not trainer.train()["episode_reward_mean"] >= STOP_AT_RETURN:
        pass
    env = gym.make(CONFIG["env"])
    env.seed(0)
    returns = [play(trainer, env) for _ in range(EPISODES)]
    with tempfile.TemporaryDirectory() as scratch:
        trainer.save(scratch)
        shutil.copytree(scratch, str(folder / "agent"))
    (folder / "agent" / "params.json").write_text(json.dumps(CONFIG, indent=1) + "\n")
    summary = {"episodes": EPISODES, "mean": np.mean(returns), "standard_deviation": np.std(returns, ddof=1)}
    (folder / "old_return.json").write_text(json.dumps(summary, indent=1) + "\n")
    print(summary)
    ray.shutdown()


if __name__ == "__main__":
    main(Path(sys.argv[1]))
