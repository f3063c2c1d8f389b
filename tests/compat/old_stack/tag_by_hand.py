"""Two policies from a config written out by hand, on a copy of DEFAULT_CONFIG. Then weights moved by hand.

Usage: tag_by_hand.py CASE_FOLDER   (agents/ray085_ppo_multiagent)
"""

import json
import os
import pickle
import sys

import numpy as np
import ray
from gym.spaces import Box, Discrete
from ray import tune
from ray.rllib.agents import ppo
from ray.rllib.agents.ppo.ppo_tf_policy import PPOTFPolicy
from ray.rllib.env import MultiAgentEnv

HUNTER = Box(-2, 2, (8,)), Discrete(5)
PREY = Box(-2, 2, (6,)), Box(-1, 1, (2,))
CHECKPOINT = os.path.join(sys.argv[1], "agent", "checkpoint_1", "checkpoint-1")


class Tag(MultiAgentEnv):
    def __init__(self, env_config):
        self.worker_index = env_config.worker_index


def make_trainer(prey_activation):
    config = ppo.DEFAULT_CONFIG.copy()
    config["num_workers"] = 0
    config["model"]["fcnet_hiddens"] = [20, 16, 12]
    prey = {"model": {"fcnet_hiddens": [24], "fcnet_activation": prey_activation}}
    config["multiagent"] = {
        "policies": {"hunter": (PPOTFPolicy, *HUNTER, {}), "prey": (None, *PREY, prey)},
        "policy_mapping_fn": tune.function(lambda agent_id: agent_id[:-2]),
    }
    return ppo.PPOTrainer(config, Tag)


def play(trainer):
    observations = {"hunter_0": np.linspace(-2, 2, 8), "prey_0": [2.0, -2.0, 2.0, 2.0, -2.0, 1.0]}
    played = {}
    for agent_id, observation in observations.items():
        policy_id = trainer.config["multiagent"]["policy_mapping_fn"](agent_id)
        action, _, info = trainer.compute_action(
            observation, policy_id=policy_id, full_fetch=True, explore=False
        )
        played[agent_id] = [
            np.asarray(x).tolist() for x in (action, info["action_dist_inputs"], info["vf_preds"])
        ]
    return played


ray.init(num_cpus=1, object_store_memory=10**8)
results = {}
restored = make_trainer("relu")
restored.restore(CHECKPOINT)
results["restored"] = play(restored)

with open(CHECKPOINT, "rb") as file:
    saved = pickle.loads(pickle.load(file)["worker"])["state"]
other = make_trainer("tanh")
other.set_weights(restored.get_weights(["prey"]))
other.get_policy("hunter").set_weights(saved["hunter"])
results["moved, with another activation"] = play(other)

other.restore(CHECKPOINT)
bias = "hunter/fc_out/bias"
other.get_policy("hunter").set_weights({**saved["hunter"], bias: saved["hunter"][bias] + np.arange(5)})
results["restored, with a bias changed"] = play(other)
print(json.dumps(results))
