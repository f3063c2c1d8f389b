"""The spaces that gymnasium builds or unpickles otherwise than gym did."""

from __future__ import annotations

from abc import ABCMeta
from typing import Any

import gymnasium
import numpy as np


class _StandsForItsBase(ABCMeta):
    """gymnasium's own spaces count as instances: rayvive hands those to models and scripts."""

    def __instancecheck__(cls, instance: object) -> bool:
        return (
            isinstance(instance, cls.__bases__)
            if cls.__module__ == __name__
            else super().__instancecheck__(instance)
        )


class Box(gymnasium.spaces.Box, metaclass=_StandsForItsBase):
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


class Dict(gymnasium.spaces.Dict, metaclass=_StandsForItsBase):
    """gym sorted members that came as keywords too. Their order is that of the network's inputs."""

    def __init__(self, spaces: Any = None, seed: Any = None, **members: Any) -> None:
        super().__init__(members if spaces is None else spaces, seed)


class MultiDiscrete(gymnasium.spaces.MultiDiscrete, metaclass=_StandsForItsBase):
    def __setstate__(self, state: Any) -> None:
        super().__setstate__({"_shape": np.shape(state["nvec"]), **state})
