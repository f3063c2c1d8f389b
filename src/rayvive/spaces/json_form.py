"""Spaces as JSON, in the one form that manifests and recordings share."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from rayvive.errors import RayviveError
from rayvive.spaces.kinds import (
    MAX_DEPTH,
    Box,
    Dict,
    Discrete,
    MultiBinary,
    MultiDiscrete,
    Repeated,
    Space,
    Tuple,
)


def to_json(space: Space) -> dict[str, Any]:
    if isinstance(space, Box):
        low, high = (None if b is None else _spell_infinity(b.tolist()) for b in (space.low, space.high))
        shape = list(space.shape)
        return {"type": "Box", "shape": shape, "dtype": space.dtype.name, "low": low, "high": high}
    if isinstance(space, Discrete):
        return {"type": "Discrete", "n": space.n}
    if isinstance(space, MultiDiscrete):
        return {"type": "MultiDiscrete", "nvec": list(space.nvec)}
    if isinstance(space, MultiBinary):
        return {"type": "MultiBinary", "n": space.shape[0] if len(space.shape) == 1 else list(space.shape)}
    if isinstance(space, Tuple):
        return {"type": "Tuple", "spaces": [to_json(member) for member in space.spaces]}
    if isinstance(space, Repeated):
        return {"type": "Repeated", "child_space": to_json(space.child), "max_len": space.max_len}
    form: dict[str, Any] = {"type": "Dict", "spaces": {str(k): to_json(member) for k, member in space.items}}
    if not all(isinstance(key, str) for key, _ in space.items):
        form["keys"] = [key for key, _ in space.items]  # JSON's own keys are always text
    return form


def _spell_infinity(bound: Any) -> Any:
    if isinstance(bound, list):
        return [_spell_infinity(entry) for entry in bound]
    return str(bound) if math.isinf(bound) else bound


def from_json(form: Any) -> Space:
    try:
        return _from_json(form, depth=0)
    except (KeyError, TypeError, ValueError, AttributeError, OverflowError, IndexError) as error:
        raise RayviveError(f"Not a valid description of a space ({error!r}).") from error


def _from_json(form: Any, depth: int) -> Space:
    if depth > MAX_DEPTH:
        raise ValueError(f"nested more than {MAX_DEPTH} deep")
    kind = form["type"]
    if kind == "Box":
        low, high = (
            None if form[side] is None else np.array(form[side], dtype=object).astype(float)
            for side in ("low", "high")
        )
        return Box(tuple(form["shape"]), low, high, str(form["dtype"]))
    if kind == "Discrete":
        return Discrete(int(form["n"]))
    if kind == "MultiDiscrete":
        return MultiDiscrete(tuple(int(n) for n in form["nvec"]))
    if kind == "MultiBinary":
        return MultiBinary(tuple(int(n) for n in np.atleast_1d(form["n"])))
    if kind == "Tuple":
        return Tuple(tuple(_from_json(member, depth + 1) for member in form["spaces"]))
    if kind == "Repeated":
        return Repeated(_from_json(form["child_space"], depth + 1), int(form["max_len"]))
    if kind == "Dict":
        keys = form.get("keys", list(form["spaces"]))
        return Dict(tuple((key, _from_json(form["spaces"][str(key)], depth + 1)) for key in keys))
    raise ValueError(f"unknown type {kind!r}")
