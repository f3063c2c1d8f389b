"""A training script for Ray 0.8.5, whose environment and mapping no checkpoint holds."""

import gym
from old_world import Pair
from ray import tune

SPACES = gym.spaces.Box(-1, 1, (4,)), gym.spaces.Discrete(2)

tune.register_env("prized", lambda config: Pair({"prize": config["prize"](config["bonus"])}))
tune.run(
    "PPO",
    config={
        "env": "prized",
        "env_config": {"prize": lambda bonus: 5 + bonus, "bonus": 2},
        "multiagent": {
            "policies": {name: (None, *SPACES, {}) for name in ("even", "odd")},
            "policy_mapping_fn": lambda agent: ("even", "odd")[agent],
        },
    },
)
