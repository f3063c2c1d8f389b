"""The wrappers of gym, or of gymnasium 0.26, and the ways in which scripts reached through them.

Usage: gym_wrappers.py   (expected/gym_wrappers-<release>.json)
"""

import importlib
import json

import numpy as np
import ray

HAS_FIVE = tuple(int(part) for part in ray.__version__.split(".")) >= (2, 3)
gym = importlib.import_module("gymnasium" if HAS_FIVE else "gym")
wrappers = importlib.import_module(gym.__name__ + ".wrappers")


class Screen(gym.Env):
    observation_space, action_space = gym.spaces.Box(0, 255, (3, 4, 3), np.uint8), gym.spaces.Discrete(2)

    def reset(self):
        return np.random.RandomState(0).randint(0, 256, (3, 4, 3)).astype(np.uint8)


def car():
    """Its observation has two numbers, and so can be taken for an observation with its info."""
    return gym.make("MountainCarContinuous-v0")


def played(env):
    first = env.reset()
    env.unwrapped.state = np.array([-0.4, 0.01])
    steps = [env.step(np.float32([push])) for push in (0.5, -3, 0.25)]
    shape = np.shape(first[0] if HAS_FIVE else first)
    return [shape, np.array(steps[-1][0]).tolist(), [[float(step[1]), *step[2:-1]] for step in steps]]


found = {
    "flat": played(wrappers.FlattenObservation(car())),
    "stacked": played(wrappers.FrameStack(car(), 2)),
    "doubled": played(wrappers.TransformObservation(car(), f=lambda obs: 2 * obs)),
    "paid": played(wrappers.TransformReward(car(), f=lambda reward: reward + 1)),
    "scaled": played(wrappers.ClipAction(wrappers.RescaleAction(car(), -2, 2))),
    "bare": played(car().unwrapped),
    "unlimited": played(car().env),
    "limit": car().spec.max_episode_steps,
}
shortened = car()
shortened._max_episode_steps = 3
found["shortened"] = played(shortened)
if not HAS_FIVE:
    seeding = importlib.import_module("gym.utils.seeding")
    found["seeds"] = [seeding.hash_seed(8), seeding.create_seed(2**64 + 3), seeding.np_random(7)[0].rand()]
    found["grey"] = wrappers.GrayScaleObservation(Screen(), keep_dim=True).reset().tolist()
print(json.dumps(found))
