"""Spaces in the JSON form of `case.json`: to and from gym's, and making and taking apart their values."""

import importlib
from collections import OrderedDict
from typing import Any, Callable, Dict, Iterator, List, Tuple

import numpy as np

from rayvive_recorder import release

IS_GYMNASIUM = release.version() >= (2, 3)
gym = importlib.import_module("gymnasium" if IS_GYMNASIUM else "gym")

# Wider bounds than this only stand for "any number", as CartPole's do.
_WIDEST_RANGE = 1e6
_WIDEST_INDEX = 2**13  # the same for signed integers, where half the range of an int16 is common


def to_gym(form: Dict[str, Any]) -> Any:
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
    if kind == "Tuple":
        return gym.spaces.Tuple([to_gym(member) for member in form["spaces"]])
    if kind == "Dict":
        keys = form.get("keys", form["spaces"])
        return gym.spaces.Dict(OrderedDict((key, to_gym(form["spaces"][str(key)])) for key in keys))
    if kind == "Repeated":
        home = "models.extra_spaces" if release.version() < (0, 8, 7) else "utils.spaces.repeated"
        return importlib.import_module(f"ray.rllib.{home}").Repeated(
            to_gym(form["child_space"]), form["max_len"]
        )
    return getattr(gym.spaces, kind)(form["nvec" if kind == "MultiDiscrete" else "n"])


def to_json(space: Any) -> Dict[str, Any]:
    kind = type(space).__name__
    if kind == "Box":
        bounds = {"low": _bound(space.low), "high": _bound(space.high)}
        return {"type": kind, "shape": list(space.low.shape), "dtype": np.dtype(space.dtype).name, **bounds}
    if kind == "Tuple":
        return {"type": kind, "spaces": [to_json(member) for member in space.spaces]}
    if kind == "Dict":
        form = {"type": kind, "spaces": {str(key): to_json(member) for key, member in space.spaces.items()}}
        return form if list(form["spaces"]) == list(space.spaces) else {**form, "keys": list(space.spaces)}
    if kind == "Repeated":
        return {"type": kind, "child_space": to_json(space.child_space), "max_len": int(space.max_len)}
    key = "nvec" if kind == "MultiDiscrete" else "n"
    return {"type": kind, key: np.asarray(getattr(space, key)).tolist()}


def _bound(bound: np.ndarray) -> Any:
    if len(np.unique(bound)) > 1:
        return [_bound(row) for row in bound]
    number = float(bound.flat[0]) if bound.size else 0.0
    return str(number) if np.isinf(number) else number


def fill(space: Any, make_leaf: Callable[[Any], Any]) -> Any:
    if isinstance(space, gym.spaces.Dict):
        return OrderedDict((key, fill(member, make_leaf)) for key, member in space.spaces.items())
    if isinstance(space, gym.spaces.Tuple):
        return tuple(fill(member, make_leaf) for member in space.spaces)
    return make_leaf(space)


def leaves(name: str, space: Any, value: Any) -> Iterator[Tuple[str, np.ndarray]]:
    """The arrays in `value`, which may be a batch of one, each with its name in a recording."""
    if isinstance(space, (gym.spaces.Dict, gym.spaces.Tuple)):
        members = space.spaces.items() if isinstance(space, gym.spaces.Dict) else enumerate(space.spaces)
        value = getattr(value, "batches", value)  # the TupleActions of early releases
        for key, member in members:
            yield from leaves(f"{name}/{key}", member, value[key])
    elif _is_repeated(space):
        yield name, _as_vector(space, value)
    else:
        yield name, np.array(value).reshape(space.shape)


def _is_repeated(space: Any) -> bool:
    return type(space).__name__ == "Repeated"


def _as_vector(space: Any, entries: List[Any]) -> np.ndarray:
    """A `Repeated` value: its length, each entry's numbers, and zeros for the entries that it lacks."""
    padded = [*entries, *[zeros(space.child_space)] * (space.max_len - len(entries))]
    parts = [leaf.ravel() for entry in padded for _, leaf in leaves("", space.child_space, entry)]
    return np.concatenate([[len(entries)], *parts]).astype(np.float32)


def zeros(space: Any) -> Any:
    return fill(space, lambda leaf: [] if _is_repeated(leaf) else np.zeros(leaf.shape, leaf.dtype)[()])


def sample(space: Any, rng: np.random.RandomState) -> Any:
    """Unlike gym's own sampling, this is the same on every gym, and keeps to sizes that a network meets."""
    return fill(space, lambda leaf: _sample_leaf(leaf, rng))


def _sample_leaf(space: Any, rng: np.random.RandomState) -> Any:
    if _is_repeated(space):
        return [sample(space.child_space, rng) for _ in range(rng.randint(space.max_len + 1))]
    if isinstance(space, gym.spaces.Discrete):
        return int(rng.randint(space.n))
    if isinstance(space, gym.spaces.MultiDiscrete):
        return np.floor(rng.uniform(0, space.nvec)).astype(np.int64)
    if isinstance(space, gym.spaces.MultiBinary):
        flags = rng.randint(2, size=space.shape).astype(np.int8)
        flags.flat[rng.randint(flags.size)] = 1  # it may be an action mask
        return flags
    low, high = space.low.astype(float), space.high.astype(float)
    has_low, has_high = np.abs(low) < _WIDEST_RANGE, np.abs(high) < _WIDEST_RANGE
    if space.dtype.kind == "i":  # with no real bounds, the values may still index an embedding
        is_open = (low < -_WIDEST_INDEX) & (high > _WIDEST_INDEX)
        low, has_low, has_high = np.where(is_open, 0, low), has_low | is_open, has_high & ~is_open
    low = np.where(has_low, low, np.where(has_high, high - 2, -2))
    high = np.where(has_high, high, np.where(has_low, low + 2, 2))
    if space.dtype.kind == "f":
        return np.asarray(rng.uniform(low, high), space.dtype)
    values = np.floor(rng.uniform(low, high + 1))
    if values.ndim == 3:  # a picture is made of blocks, which compress well
        block = max(1, len(values) // 10)
        blocks = values[::block, ::block].repeat(block, 0).repeat(block, 1)
        values = np.clip(blocks[: values.shape[0], : values.shape[1]], low, high)
    return np.asarray(values, space.dtype)
