"""A user's script of 2020, which knows nothing of rayvive. It prints what happened as JSON.

usage: restore_and_train.py CASE [tensorflow-first] [train] [damage]
"""

import json
import os
import pickle
import sys

if "tensorflow-first" in sys.argv:
    import tensorflow  # noqa: F401

import gym
import numpy as np
import ray
from ray.rllib.agents.ppo import PPOTrainer
from ray.rllib.env.multi_agent_env import MultiAgentEnv
from ray.tune.registry import register_env

CASE = sys.argv[1]
OBSERVATIONS = gym.spaces.Box(0, np.inf, (5, 4, 26), np.float32)
ACTIONS = gym.spaces.Discrete(6)


def make_trainer():
    class Kitchen(MultiAgentEnv):
        def reset(self):
            self.steps = 0
            return {"cook": np.random.rand(5, 4, 26)}

        def step(self, actions):
            self.steps += 1
            reward = float(actions["cook"] == 0)
            return {"cook": np.random.rand(5, 4, 26)}, {"cook": reward}, {"__all__": self.steps == 10}, {}

    with open(os.path.join(CASE, "models.py")) as file:
        exec(file.read(), {"__name__": "__main__"})
    with open(os.path.join(CASE, "agent", "config.pkl"), "rb") as file:
        model = pickle.load(file)["model"]
    register_env("kitchen", lambda _: Kitchen())
    policies = {"policies": {"ppo": (None, OBSERVATIONS, ACTIONS, {})}, "policy_mapping_fn": lambda _: "ppo"}
    brief = {
        "train_batch_size": 40,
        "rollout_fragment_length": 40,
        "sgd_minibatch_size": 20,
        "num_sgd_iter": 1,
    }
    config = {"model": model, "multiagent": policies, "num_workers": 0, "simple_optimizer": True, **brief}
    return PPOTrainer(env="kitchen", config=config)


def logit_error(trainer):
    recorded = np.load(os.path.join(CASE, "expected", "ppo.npz"))
    state, errors = trainer.get_policy("ppo").get_initial_state(), []
    for obs, logits in zip(recorded["obs"], recorded["logits"]):
        _, state, extra = trainer.compute_action(obs, state, policy_id="ppo", explore=False)
        errors.append(np.abs(extra["action_dist_inputs"] - logits).max())
    return float(max(errors))


def refusal(policy, state):
    try:
        policy.set_state(state)
    except ValueError as error:
        return str(error)
    return None


ray.init(num_cpus=1, include_webui=False, object_store_memory=100 * 2**20, redis_max_memory=20 * 2**20)
trainer = make_trainer()
trainer.restore(os.path.join(CASE, "agent", "checkpoint_1", "checkpoint-1"))
report = {"restored": logit_error(trainer)}
policy = trainer.get_policy("ppo")
if "damage" in sys.argv:
    weights = policy.get_weights()
    report["one_more"] = refusal(policy, {**weights, "ppo/extra/kernel": np.zeros(1)})
    report["one_fewer"] = refusal(policy, {k: v for k, v in weights.items() if k != "ppo/logits/bias"})
if "train" in sys.argv:
    report["iteration"] = trainer.train()["training_iteration"]
    report["trained"] = logit_error(trainer)
    checkpoint = trainer.save()
    trainer.train()
    trainer.restore(checkpoint)
    report["restored_again"] = logit_error(trainer)
print(json.dumps(report))
