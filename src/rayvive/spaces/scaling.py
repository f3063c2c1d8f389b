"""Clipping and rescaling actions to the bounds of their space, as RLlib did."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rayvive.spaces.gym import from_gym
from rayvive.spaces.kinds import Box, Dict, Leaf, Space, Tuple
from rayvive.spaces.nested import map_leaves


class BoxScaler:
    """Scales the actions of one Box. Batch axes may lead, and each result is a new array."""

    def __init__(self, box: Box) -> None:
        self._exact_bounds = box.bounds()
        self._is_integer = box.dtype.kind in "iu"
        dtype = np.float64 if box.dtype == np.float64 else np.float32
        bounds: list[NDArray[Any]] = [bound.astype(dtype) for bound in self._exact_bounds]
        self._low, self._high = bounds
        self.is_bounded = bool(np.isfinite(self._exact_bounds).all())
        with np.errstate(over="ignore"):
            self._half_range = (self._high - self._low) / 2
        self._one = np.ones((), np.float32)  # NumPy adds an array faster than a Python number

    def clip(self, action: NDArray[Any]) -> NDArray[Any]:
        if self._is_integer and action.dtype.kind in "iu":
            return np.asarray(np.clip(action, *self._exact_bounds), action.dtype)
        clipped: NDArray[Any] = np.minimum(np.maximum(action, self._low), self._high)
        return clipped

    def unsquash(self, action: NDArray[Any]) -> NDArray[Any]:
        """Map [-1, 1] to the bounds, or count an integer action from the lower bound."""
        if self._is_integer and action.dtype.kind in "iu":
            return np.asarray(self._exact_bounds[0] + action, action.dtype)
        return self.clip(self._low + (action + self._one) * self._half_range)

    def normalize(self, action: NDArray[Any]) -> NDArray[Any]:
        """Map the bounds to [-1, 1]. RLlib left an integer Box alone."""
        return action if self._is_integer else (action - self._low) / self._half_range - 1


_cached_scaler = functools.lru_cache(maxsize=256)(BoxScaler)


def clip_action(action: Any, action_space: Any) -> Any:
    """Clip each Box of `action` to its bounds.

    Args:
        action: One action or a batch, nested like the space.
        action_space: One of our spaces, one of gym's, or dicts and tuples of those (RLlib's "struct").
    """
    return _scale(BoxScaler.clip, action, action_space)


def unsquash_action(action: Any, action_space_struct: Any) -> Any:
    """Map each bounded Box of `action` from [-1, 1] to its bounds. Arguments as for `clip_action`."""
    return _scale(BoxScaler.unsquash, action, action_space_struct)


def normalize_action(action: Any, action_space_struct: Any) -> Any:
    """Map each Box of `action` from its bounds to [-1, 1]. Arguments as for `clip_action`."""
    return _scale(BoxScaler.normalize, action, action_space_struct)


def _scale(method: Callable[[BoxScaler, NDArray[Any]], NDArray[Any]], action: Any, space: Any) -> Any:
    def scale_leaf(value: Any, leaf: Leaf) -> Any:
        if not isinstance(leaf, Box):
            return value
        scaler = _cached_scaler(leaf)
        is_left_alone = method is BoxScaler.unsquash and not scaler.is_bounded
        return value if is_left_alone else method(scaler, np.asarray(value))

    return map_leaves(scale_leaf, action, _as_space(space))


def _as_space(space: Any) -> Space:
    if type(space) is dict:
        return Dict(tuple((key, _as_space(member)) for key, member in space.items()))
    return Tuple(tuple(map(_as_space, space))) if type(space) is tuple else from_gym(space)
