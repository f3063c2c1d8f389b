"""Plays seeded episodes as copies of RLlib's rollout tool did, from params.pkl and a class's name.

Usage: cartpole_episode.py CASE_FOLDER   (agents/ray085_ppo_default)
"""

import json
import os
import pickle
import sys

import gym
import ray
from ray.rllib.evaluation.worker_set import WorkerSet
from ray.rllib.policy.sample_batch import DEFAULT_POLICY_ID
from ray.tune.utils import merge_dicts

try:
    from ray.rllib.agents.agent import get_agent_class
except ImportError:
    from ray.rllib.agents.registry import get_agent_class

checkpoint = os.path.join(sys.argv[1], "agent", "checkpoint_1", "checkpoint-1")
with open(os.path.join(os.path.dirname(checkpoint), "..", "params.pkl"), "rb") as file:
    config = merge_dicts(pickle.load(file), {"explore": False})

ray.init(num_cpus=1, object_store_memory=10**8)
agent = get_agent_class("PPO")(env=config["env"], config=config)
agent.restore(checkpoint)
assert isinstance(agent.workers, WorkerSet)
worker = agent.workers.local_worker()
states = {name: policy.get_initial_state() for name, policy in worker.policy_map.items()}

episodes = []
for seed, env in enumerate([worker.env, gym.make("CartPole-v0")]):
    env.seed(seed)
    observation, action, reward, done, actions = env.reset(), env.action_space.sample(), 0.0, False, []
    while not done:
        action = agent.compute_action(
            observation, prev_action=action, prev_reward=reward, policy_id=DEFAULT_POLICY_ID
        )
        observation, reward, done, _ = env.step(action)
        actions.append(int(action))
    episodes.append({"actions": actions, "last observation": observation.tolist()})

weights = agent.get_policy().get_weights()
shapes = {name: list(array.shape) for name, array in weights.items()}
agent.stop()
print(
    json.dumps({"episodes": episodes, "states": states, "multiagent": worker.multiagent, "weights": shapes})
)
