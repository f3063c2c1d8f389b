"""Loads a recurrent agent in the way that Overcooked's demo does, and prints its logits.

Usage: kitchen_loader.py CASE_FOLDER   (tests/recorded/ray085_ppo_custom_conv_lstm)
"""

import json
import os
import sys
import tempfile

import dill
import gym
import numpy as np
import ray
from ray.rllib.agents.callbacks import DefaultCallbacks
from ray.rllib.agents.ppo.ppo import PPOTrainer
from ray.rllib.env.multi_agent_env import MultiAgentEnv
from ray.rllib.models import ModelCatalog
from ray.rllib.policy import Policy
from ray.tune.logger import UnifiedLogger
from ray.tune.registry import register_env
from ray.tune.result import DEFAULT_RESULTS_DIR

CASE = sys.argv[1]
sys.path.append(CASE)
from models import KitchenLSTM  # noqa: E402

MOVES = ["north", "south", "east", "west", "stay", "interact"]


class Kitchen(MultiAgentEnv):
    def __init__(self, width, height):
        self.ppo_observation_space = gym.spaces.Box(0.0, np.inf, (width, height, 26), dtype=np.float32)
        self.bc_observation_space = gym.spaces.Box(-10.0, 10.0, (8,), dtype=np.float32)
        self.action_space = gym.spaces.Discrete(len(MOVES))

    def featurize(self, tick):
        grid = np.random.RandomState(tick).rand(*self.ppo_observation_space.shape)
        return (grid > 0.8).astype(np.float32)


class StandStill(Policy):
    """In the place of the partner that was cloned from people's play."""

    def __init__(self, observation_space, action_space, config):
        super().__init__(observation_space, action_space, config)
        self.move = MOVES.index(config["move"])

    def compute_actions(self, obs_batch, state_batches=None, *args, **kwargs):
        return np.full(len(obs_batch), self.move), [], {}

    def get_weights(self):
        pass

    def set_weights(self, weights):
        pass


class ShapedRewardCallbacks(DefaultCallbacks):
    def on_train_result(self, trainer, result, **kwargs):
        trainer.workers.foreach_worker(lambda worker: worker.foreach_env(lambda env: env.anneal(result)))


def make_trainer(saved_config):
    if not ray.is_initialized():
        ray.init(
            ignore_reinit_error=True,
            include_webui=False,
            temp_dir=tempfile.mkdtemp(),
            num_cpus=1,
            object_store_memory=10**8,
        )
    register_env("kitchen_multi_agent", lambda env_config: Kitchen(**env_config))
    ModelCatalog.register_custom_model("MyPPOModel", KitchenLSTM)
    env_config = {"width": 5, "height": 4}
    env = Kitchen(**env_config)
    model = {"custom_model": "MyPPOModel", "custom_options": saved_config["model"]["custom_options"]}

    def logger_creator(config):
        return UnifiedLogger(
            config, tempfile.mkdtemp(prefix=os.path.basename(DEFAULT_RESULTS_DIR)), loggers=None
        )

    config = {
        "multiagent": {
            "policies": {
                "ppo": (None, env.ppo_observation_space, env.action_space, {"model": model}),
            },
            "policy_mapping_fn": lambda agent_id: agent_id.split("_")[0],
            "policies_to_train": "ppo",
        },
        "callbacks": ShapedRewardCallbacks,
        "custom_eval_function": lambda trainer, workers: {},
        "env_config": env_config,
        "eager": False,
        "num_workers": 0,
        "num_gpus": 0,
        "lr": 1e-3,
        "vf_share_layers": True,
    }
    return PPOTrainer(env="kitchen_multi_agent", config=config, logger_creator=logger_creator)


class Player:
    def __init__(self, policy, featurize):
        self.policy, self.featurize = policy, featurize
        holder = policy.model if getattr(policy, "model", None) else policy
        self.state = [np.expand_dims(member, axis=0) for member in holder.get_initial_state()]

    def act(self, tick):
        [index], self.state, info = self.policy.compute_actions(np.array([self.featurize(tick)]), self.state)
        return MOVES[index], info


def load_players():
    with open(os.path.join(CASE, "agent", "config.pkl"), "rb") as file:
        trainer = make_trainer(dill.load(file))
    trainer.restore(os.path.join(CASE, "agent", "checkpoint_1", "checkpoint-1"))
    env = trainer.env_creator(trainer.config["env_config"])
    partner = StandStill(env.bc_observation_space, env.action_space, {"move": "stay"})
    return Player(trainer.get_policy("ppo"), env.featurize), Player(partner, np.ones)


cook, partner = load_players()
ray.shutdown()
logits = [cook.act(tick)[1]["action_dist_inputs"][0].tolist() for tick in range(12)]
print(json.dumps({"logits": logits, "partner": partner.act(8)[0]}))
