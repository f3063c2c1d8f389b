"""Stubs of the spaces that gymnasium builds, samples or unpickles otherwise than gym did."""

from __future__ import annotations

import copyreg
import functools
import importlib
from abc import ABCMeta
from collections import OrderedDict
from typing import Any

import gymnasium
import numpy as np

from rayvive.stubs import active_release, hook

MODULE_OF_KIND = {
    "Box": "box",
    "Dict": "dict",
    "Discrete": "discrete",
    "MultiBinary": "multi_binary",
    "MultiDiscrete": "multi_discrete",
    "Tuple": "tuple",
}


class _MatchesItsBase(ABCMeta):
    """gymnasium's own spaces count as instances: rayvive hands those to models and scripts."""

    def __instancecheck__(cls, instance: object) -> bool:
        is_ours = _Pickled in cls.__bases__
        return isinstance(instance, cls.__bases__[1]) if is_ours else super().__instancecheck__(instance)


class _Pickled:
    def __setstate__(self, state: Any) -> None:
        """gym's generator has not the methods that gymnasium samples with."""
        state = dict(state)
        generator, drawn = state.pop("np_random", state.get("_np_random")), state.pop("generator_state", None)
        if drawn is not None:
            generator = np.random.Generator(getattr(np.random, drawn["bit_generator"])())
            generator.bit_generator.state = drawn
        state["_np_random"] = generator if isinstance(generator, np.random.Generator) else None
        super().__setstate__(state)  # type: ignore[misc]


def reduce_as_gym(space: Any) -> tuple[Any, ...]:
    """Return a pickled form that any gym opens, with the fields under both the names that they have had."""
    kind = next(cls.__name__ for cls in type(space).__mro__ if cls.__name__ in MODULE_OF_KIND)
    state = {**vars(space), "shape": space.shape, "_np_random": None, "np_random": _NewGenerator()}
    if space._np_random is not None:
        state["generator_state"] = space._np_random.bit_generator.state
    cls = getattr(importlib.import_module(f"gym.spaces.{MODULE_OF_KIND[kind]}"), kind)
    return copyreg._reconstructor, (cls, object, None), state  # type: ignore[attr-defined]


class _NewGenerator:
    def __reduce__(self) -> tuple[Any, ...]:
        return np.random.RandomState, ()


class Box(_Pickled, gymnasium.spaces.Box, metaclass=_MatchesItsBase):
    """gym took bounds beyond the dtype's range, and `contains` did not mind the dtype."""

    def __init__(
        self, low: Any, high: Any, shape: Any = None, dtype: Any = np.float32, seed: Any = None
    ) -> None:
        shape = (
            np.broadcast_shapes(np.shape(low), np.shape(high)) if shape is None else tuple(map(int, shape))
        )
        low, high = (
            np.broadcast_to(_in_range(bound, np.dtype(dtype)), shape).copy() for bound in (low, high)
        )
        super().__init__(low, high, shape, dtype, seed)

    def __setstate__(self, state: Any) -> None:
        bounded = {"bounded_below": state["low"] > -np.inf, "bounded_above": state["high"] < np.inf}
        super().__setstate__({**bounded, **state})

    def contains(self, x: Any) -> bool:
        x = np.asarray(x)
        return x.shape == self.shape and bool(np.all(x >= self.low) and np.all(x <= self.high))


def _in_range(bound: Any, dtype: np.dtype[Any]) -> Any:
    bound = np.asarray(bound)
    if dtype.kind in "iu":
        limits = np.iinfo(dtype)
        return np.array(np.clip(bound.astype(object), limits.min, limits.max), dtype)
    with np.errstate(over="ignore"):
        return bound.astype(dtype)


class Dict(_Pickled, gymnasium.spaces.Dict, metaclass=_MatchesItsBase):
    """gym sorted members that came as keywords too. Their order is that of the network's inputs."""

    def __init__(self, spaces: Any = None, seed: Any = None, **members: Any) -> None:
        super().__init__(members if spaces is None else spaces, seed)
        restore_ordered_dicts()
        self.spaces = OrderedDict(self.spaces)


@functools.cache
def restore_ordered_dicts() -> None:
    """Make a Dict space that old code builds hold and return OrderedDicts, as it did before gymnasium 1.0.

    RLlib's preprocessor sorted any other dict, so the type decides which input each member reaches.
    Spaces that other code builds, such as today's Ray, stay as they are.
    """
    cls: Any = gymnasium.spaces.Dict
    unflatten: Any = gymnasium.spaces.unflatten
    initialize = cls.__init__

    @functools.wraps(initialize)
    def initialize_ordered(space: Any, *args: Any, **kwargs: Any) -> None:
        initialize(space, *args, **kwargs)
        if (hook.is_installed() or active_release.stated) and active_release.script().ordered_dict_spaces:
            space.spaces = OrderedDict(space.spaces)

    def keeping_type(function: Any) -> Any:
        return functools.wraps(function)(
            lambda space, *args, **kwargs: type(space.spaces)(function(space, *args, **kwargs))
        )

    cls.__init__, cls.sample = initialize_ordered, keeping_type(cls.sample)
    unflatten.register(cls, keeping_type(unflatten.dispatch(cls)))


class MultiDiscrete(_Pickled, gymnasium.spaces.MultiDiscrete, metaclass=_MatchesItsBase):
    def __setstate__(self, state: Any) -> None:
        super().__setstate__({"_shape": np.shape(state["nvec"]), **state})


# Only pickles ask for these, by the modules in which gym defined them.
class Discrete(_Pickled, gymnasium.spaces.Discrete, metaclass=_MatchesItsBase):  # type: ignore[type-arg]
    pass


class MultiBinary(_Pickled, gymnasium.spaces.MultiBinary, metaclass=_MatchesItsBase):
    pass


class Tuple(_Pickled, gymnasium.spaces.Tuple, metaclass=_MatchesItsBase):
    pass
