"""Spaces in the JSON form of `case.json`: making gym's, and making and taking apart their values."""

from collections import OrderedDict
from typing import Any, Callable, Dict, Iterator, Tuple

import gym
import numpy as np

# Wider bounds than this only stand for "any number", as CartPole's do.
_WIDEST_RANGE = 1e6


def to_gym(form: Dict[str, Any]) -> gym.Space:
    kind = form["type"]
    if kind == "Box":
        dtype, shape = np.dtype(form["dtype"]), form["shape"]
        limits = (-np.inf, np.inf) if dtype.kind == "f" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
        low, high = (
            np.array(limit if form[side] is None else form[side], object).astype(float)
            for side, limit in zip(("low", "high"), limits)
        )
        low, high = (bound.reshape(shape) if bound.ndim else np.full(shape, bound) for bound in (low, high))
        return gym.spaces.Box(low.astype(dtype), high.astype(dtype), dtype=dtype)
    if kind == "Discrete":
        return gym.spaces.Discrete(form["n"])
    if kind == "MultiDiscrete":
        return gym.spaces.MultiDiscrete(form["nvec"])
    if kind == "MultiBinary":
        return gym.spaces.MultiBinary(form["n"])
    if kind == "Tuple":
        return gym.spaces.Tuple([to_gym(member) for member in form["spaces"]])
    keys = form.get("keys", form["spaces"])
    return gym.spaces.Dict(OrderedDict((key, to_gym(form["spaces"][str(key)])) for key in keys))


def fill(space: gym.Space, make_leaf: Callable[[gym.Space], Any]) -> Any:
    if isinstance(space, gym.spaces.Dict):
        return OrderedDict((key, fill(member, make_leaf)) for key, member in space.spaces.items())
    if isinstance(space, gym.spaces.Tuple):
        return tuple(fill(member, make_leaf) for member in space.spaces)
    return make_leaf(space)


def leaves(name: str, space: gym.Space, value: Any) -> Iterator[Tuple[str, np.ndarray]]:
    """The arrays in `value`, each with its name in a recording."""
    if isinstance(space, (gym.spaces.Dict, gym.spaces.Tuple)):
        members = space.spaces.items() if isinstance(space, gym.spaces.Dict) else enumerate(space.spaces)
        for key, member in members:
            yield from leaves(f"{name}/{key}", member, value[key])
    else:
        yield name, np.array(value).reshape(space.shape)


def zeros(space: gym.Space) -> Any:
    return fill(space, lambda leaf: np.zeros(leaf.shape, leaf.dtype)[()])


def sample(space: gym.Space, rng: np.random.RandomState) -> Any:
    """Unlike gym's own sampling, this is the same on every gym, and keeps to sizes that a network meets."""
    return fill(space, lambda leaf: _sample_leaf(leaf, rng))


def _sample_leaf(space: gym.Space, rng: np.random.RandomState) -> Any:
    if isinstance(space, gym.spaces.Discrete):
        return int(rng.randint(space.n))
    if isinstance(space, gym.spaces.MultiDiscrete):
        return rng.randint(space.nvec)
    if isinstance(space, gym.spaces.MultiBinary):
        return rng.randint(2, size=space.shape).astype(np.int8)
    low, high = space.low.astype(float), space.high.astype(float)
    has_low, has_high = np.abs(low) < _WIDEST_RANGE, np.abs(high) < _WIDEST_RANGE
    low = np.where(has_low, low, np.where(has_high, high - 2, -2))
    high = np.where(has_high, high, np.where(has_low, low + 2, 2))
    if space.dtype.kind == "f":
        return np.asarray(rng.uniform(low, high), space.dtype)
    return np.asarray(np.floor(rng.uniform(low, high + 1)), space.dtype)
