"""The agent that `old_stack/train.py` trained part of the way, and the PPO that goes on from it."""

from __future__ import annotations

import json
from pathlib import Path

from ray.rllib.algorithms.ppo import PPOConfig

import rayvive

HERE = Path(__file__).resolve().parent
ENV = "CartPole-v1"
STEPS_PER_ITERATION = 2000
MINIBATCH = 250
MAX_SEQ_LEN = 20
OLD_RETURN = json.loads((HERE / "old_return.json").read_text())


def load_agent() -> rayvive.Agent:
    return rayvive.load(HERE / "agent", model_file=HERE / "old_stack" / "models.py")


def ppo_config(seed: int) -> PPOConfig:
    return (
        PPOConfig()
        .environment(ENV)
        .env_runners(num_env_runners=0, num_envs_per_env_runner=10)
        .rl_module(model_config={"max_seq_len": MAX_SEQ_LEN})
        .training(
            train_batch_size_per_learner=STEPS_PER_ITERATION,
            minibatch_size=MINIBATCH,
            num_epochs=6,
            lr=1e-3,
            lambda_=0.95,
            # The value shares the policy's layers. At the old 0.01, its errors first undo the policy.
            vf_loss_coeff=1e-4,
            # Today this caps the squared error. At its default of 10, the value function would not learn.
            vf_clip_param=float("inf"),
        )
        .debugging(seed=seed)
    )
