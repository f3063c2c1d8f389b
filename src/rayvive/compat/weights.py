"""Weights in the forms that `get_weights` gave and `set_weights` took."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from rayvive.checkpoint import (
    FLAT_VECTOR,
    OPTIMIZER_KEY,
    SavedPolicy,
    Unreadable,
    WeightLayout,
    listed_name,
    refuse_non_finite,
)
from rayvive.errors import RayviveError
from rayvive.graph.model import Array


def in_old_form(weights: Mapping[str, Array], layout: WeightLayout) -> Any:
    copies = OrderedDict((name, np.array(array)) for name, array in weights.items())
    return copies if layout == "named" else copies[FLAT_VECTOR] if layout == "flat" else list(copies.values())


def with_weights(saved: SavedPolicy, given: Any) -> SavedPolicy:
    """Named weights that `saved` already has replace just those. Any others replace all."""
    layout: WeightLayout
    if isinstance(given, Mapping):
        layout, named = "named", {name: value for name, value in given.items() if name != OPTIMIZER_KEY}
    elif isinstance(given, list | tuple):
        layout, named = "listed", {listed_name(index): value for index, value in enumerate(given)}
    else:
        layout, named = "flat", {FLAT_VECTOR: given}
    arrays = {name: _as_array(name, value) for name, value in named.items()}
    try:
        refuse_non_finite(arrays)
    except Unreadable as error:
        raise RayviveError(f"set_weights: {error}. {error.advice}") from error
    if layout == "named" and arrays.keys() <= saved.weights.keys():
        arrays = {**saved.weights, **arrays}
    # TensorFlow's names begin with the id of the policy that they came from.
    scopes = {name.partition("/")[0] for name in arrays if "/" in name}
    policy_id = scopes.pop() if len(scopes) == 1 else saved.policy_id
    return replace(saved, policy_id=policy_id, weights=arrays, weight_layout=layout, problem=None)


def _as_array(name: Any, value: Any) -> Array:
    array = np.array(value.detach().cpu().numpy() if hasattr(value, "detach") else value)
    if not isinstance(name, str) or array.dtype.kind not in "biuf":
        raise RayviveError(
            f"set_weights: {name!r} is not an array of numbers. Pass what get_weights returned."
        )
    return array
