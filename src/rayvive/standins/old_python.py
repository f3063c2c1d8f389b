"""Aliases that NumPy and the standard library have dropped since. Each meant just what it maps to."""

from __future__ import annotations

import collections
import collections.abc
import math

import numpy as np

_NUMPY_ALIASES = {
    "bool": bool,
    "int": int,
    "float": float,
    "complex": complex,
    "object": object,
    "str": str,
    "bool8": np.bool_,
    "float_": np.float64,
    "product": np.prod,
    "cumproduct": np.cumprod,
    "alltrue": np.all,
    "sometrue": np.any,
    "round_": np.round,
    "row_stack": np.vstack,
    "asscalar": lambda array: array.item(),
    "Inf": np.inf,
    "Infinity": np.inf,
    "infty": np.inf,
    "PINF": np.inf,
    "NINF": -np.inf,
    "NaN": np.nan,
    "NAN": np.nan,
    "math": math,
}
_COLLECTIONS_ALIASES = ("Callable", "Hashable", "Iterable", "Mapping", "MutableMapping", "Sequence")


def restore_aliases() -> None:
    for name, value in _NUMPY_ALIASES.items():
        vars(np).setdefault(name, value)
    for name in _COLLECTIONS_ALIASES:
        vars(collections).setdefault(name, getattr(collections.abc, name))
