"""Pickles filters, spaces, tensors and classes on a real old stack, each with what that stack says of it.

Run on a stack of tools/recording, in a network namespace: python record_parts.py ../data
"""

import pickle
import sys
from collections import OrderedDict
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import ray
import torch
from ray import cloudpickle
from ray.rllib.utils.filter import MeanStdFilter

VERSION = tuple(int(part) for part in ray.__version__.split(".")[:2])
if VERSION >= (2, 3):
    import gymnasium as gym
else:
    import gym

spaces = gym.spaces
rng = np.random.RandomState(0)
STANDARD_IDS = "CartPole MountainCar MountainCarContinuous Pendulum Acrobot FrozenLake FrozenLake8x8 Taxi"
STANDARD_IDS += " CliffWalking NChain Roulette Blackjack"


def describe(space):
    kind = type(space).__name__
    if kind == "Box":
        bounds = {side: getattr(space, side).astype(float).tolist() for side in ("low", "high")}
        return dict(bounds, type=kind, shape=list(space.shape), dtype=space.dtype.name)
    if kind == "Tuple":
        return {"type": kind, "spaces": [describe(member) for member in space.spaces]}
    if kind == "Dict":
        return {"type": kind, "spaces": {key: describe(member) for key, member in space.spaces.items()}}
    if kind == "MultiDiscrete":
        return {"type": kind, "nvec": space.nvec.tolist()}
    return {"type": kind, "n": int(space.n)}


def record_spaces():
    uneven = spaces.Box(np.float32([-1, 0, -np.inf]), np.float32([0.325, 2, 5]))
    pair = spaces.Tuple([spaces.MultiDiscrete([2, 3]), spaces.MultiBinary(4)])
    nested = spaces.Dict(OrderedDict([("z far", uneven), ("a-b", pair), ("n", spaces.Discrete(3))]))
    for space in (uneven, spaces.Box(0, 255, (2, 2, 3), np.uint8), nested):
        forms = [cloudpickle.dumps(space)]
        if VERSION >= (2, 3):
            from ray.rllib.utils.serialization import space_to_dict

            forms.append(pickle.dumps(space_to_dict(space)))
        yield {"pickles": forms, "text": repr(space), "space": describe(space)}


def record_standard_ids():
    for name in STANDARD_IDS.split():
        for env_id in (f"{name}-v{number}" for number in range(4)):
            try:
                env = gym.make(env_id)
            except (gym.error.Error, ImportError):
                continue
            yield env_id, (describe(env.observation_space), describe(env.action_space))


def record_filters():
    for pushes, clip in ((0, None), (1, None), (9, None), (9, 0.5)):
        # One input barely varies, so that epsilon shows in the result.
        samples = rng.randn(10, 3) * [5, 1, 1e-6]
        moving = MeanStdFilter((3,), clip=clip)
        for sample in samples[:pushes]:
            moving(sample)
        yield {
            "pickle": pickle.dumps(moving),
            "input": samples[9].tolist(),
            "output": moving(samples[9], False).tolist(),
        }


def record_leaf_filter():
    """The filter of a policy whose preprocessor is off, with the result laid out as rayvive flattens it."""
    space = spaces.Dict(
        OrderedDict(z=spaces.Box(-9, 9, (2,)), n=spaces.Discrete(3), a=spaces.Box(-9, 9, (1,)))
    )
    samples = [{"z": rng.randn(2) * 3, "n": np.int64(1), "a": rng.randn(1) + 4} for _ in range(10)]
    if VERSION >= (2, 3):
        from ray.rllib.connectors.agent.mean_std_filter import MeanStdObservationFilterAgentConnector

        connector = MeanStdObservationFilterAgentConnector(
            SimpleNamespace(observation_space=space), clip=None
        )
        moving, saved = connector.filter, lambda: connector.to_state()[1]
    else:
        moving = MeanStdFilter({"z": np.array([2]), "n": None, "a": np.array([1])}, clip=None)
        saved = lambda: moving  # noqa: E731
    for sample in samples[:9]:
        moving(sample)
    both = (samples[9], moving(samples[9], False))
    flat = [[*value["z"].tolist(), 0, 1, 0, *value["a"].tolist()] for value in both]
    return {"pickle": pickle.dumps(saved()), "input": flat[0], "output": flat[1], "space": describe(space)}


def record_tensors():
    grid = torch.arange(12.0).reshape(3, 4)
    for tensor in (grid, grid.t(), grid[1:, ::2], grid.half(), torch.tensor(7), torch.nn.Parameter(grid)):
        yield {"pickle": pickle.dumps(tensor), "values": tensor.tolist(), "dtype": str(tensor.dtype)[6:]}


def record_classes():
    import dill

    model = type("KitchenNet", (dict,), {"size": 3})
    return [cloudpickle.dumps(model), dill.dumps(model)]


parts = {
    "spaces": list(record_spaces()),
    "ids": dict(record_standard_ids()),
    "filters": list(record_filters()) + ([record_leaf_filter()] if VERSION >= (1, 10) else []),
    "tensors": list(record_tensors()),
    "classes": record_classes(),
}
(Path(sys.argv[1]) / f"parts-{ray.__version__}.pkl").write_bytes(pickle.dumps(parts, 4))
