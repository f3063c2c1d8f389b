"""Clipping and rescaling actions to the bounds of their space, as RLlib did."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from rayvive.spaces.gym import from_gym
from rayvive.spaces.kinds import Box, Dict, Space, Tuple, leaves
from rayvive.spaces.nested import leaf_values, nest

Method = Literal["none", "clip", "unsquash", "normalize"]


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


@functools.lru_cache(maxsize=256)
def action_scaler(space: Space, method: Method) -> Callable[[Any], Any]:
    """Return a function that applies `BoxScaler`'s `method` to each Box of an action, or of a batch."""
    if isinstance(space, Tuple | Dict) and method != "none":
        scalers = [action_scaler(leaf, method) for _, leaf in leaves(space)]

        def scale_nested(action: Any) -> Any:
            scaled = nest(space, map(operator.call, scalers, leaf_values(space, action)))
            return list(scaled) if isinstance(action, list) and isinstance(space, Tuple) else scaled

        return scale_nested
    scaler = BoxScaler(space) if isinstance(space, Box) and method != "none" else None
    if scaler is None or (method == "unsquash" and not scaler.is_bounded):
        return lambda action: action
    scale = getattr(scaler, method)
    return lambda action: scale(np.asarray(action))


def clip_action(action: Any, action_space: Any) -> Any:
    """Clip each Box of `action` to its bounds.

    Args:
        action: One action or a batch, nested like the space.
        action_space: One of our spaces, one of gym's, or dicts and tuples of those (RLlib's "struct").
    """
    return action_scaler(_as_space(action_space), "clip")(action)


def unsquash_action(action: Any, action_space_struct: Any) -> Any:
    """Map each bounded Box of `action` from [-1, 1] to its bounds. Arguments as for `clip_action`."""
    return action_scaler(_as_space(action_space_struct), "unsquash")(action)


def normalize_action(action: Any, action_space_struct: Any) -> Any:
    """Map each Box of `action` from its bounds to [-1, 1]. Arguments as for `clip_action`."""
    return action_scaler(_as_space(action_space_struct), "normalize")(action)


def _as_space(space: Any) -> Space:
    if type(space) is dict:
        return Dict(tuple((key, _as_space(member)) for key, member in space.items()))
    return Tuple(tuple(map(_as_space, space))) if type(space) is tuple else from_gym(space)
