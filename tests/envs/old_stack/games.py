"""Games for old Ray whose returns show how they were made and where their episodes were ended.

Run on an old Ray, this prints the returns of its sampler, which test_recipe.py holds.
"""

import importlib
import json
from types import SimpleNamespace

import numpy as np

try:
    gym = importlib.import_module("gym")
except ImportError:
    gym = importlib.import_module("gymnasium")


class Stairs(gym.Env):
    """Step n earns n."""

    observation_space, action_space = gym.spaces.Box(-9, 9, (4,)), gym.spaces.Discrete(2)

    def __init__(self, config=None, length=7):
        self.length = (config or {}).get("length", length)

    def reset(self):
        self.steps = 0
        return np.zeros(4, np.float32)

    def step(self, action):
        self.steps += 1
        return np.zeros(4, np.float32), float(self.steps), self.steps >= self.length, {}


class StairsWithSpec(Stairs):
    """It states a limit, and no wrapper applies it."""

    spec = SimpleNamespace(id="StairsWithSpec-v0", max_episode_steps=4)


gym.envs.register("Stairs-v0", entry_point=Stairs)
gym.envs.register("ShortStairs-v0", entry_point=Stairs, max_episode_steps=3)

CONFIGS = {
    "plain": {"env": Stairs},
    "settings of a class": {"env": Stairs, "env_config": {"length": 2}},
    "settings of an id": {"env": "Stairs-v0", "env_config": {"length": 2}},
    "horizon": {"env": Stairs, "horizon": 3},
    "soft horizon": {"env": Stairs, "horizon": 3, "soft_horizon": True},
    "no done at end": {"env": Stairs, "no_done_at_end": True},
    "limit of the spec": {"env": StairsWithSpec},
    "horizon past the limit": {"env": "ShortStairs-v0", "horizon": 5},
}

if __name__ == "__main__":
    import ray
    from ray.rllib.agents.pg import PGTrainer

    ray.init(num_cpus=1, object_store_memory=10**8)
    found = {}
    for name, config in CONFIGS.items():
        try:
            trainer = PGTrainer(
                dict(config, num_workers=0, rollout_fragment_length=40, model={"fcnet_hiddens": [2]})
            )
            worker = trainer.workers.local_worker()
            worker.sample()
            found[name] = [episode.episode_reward for episode in worker.get_metrics()[:4]]
        except ValueError as error:
            found[name] = str(error)
    print(json.dumps(found))
