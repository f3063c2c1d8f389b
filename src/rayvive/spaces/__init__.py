"""Observation and action spaces as plain data, so that acting never has to import gymnasium."""

from rayvive.spaces.formats import from_json, to_json
from rayvive.spaces.gym import from_gym, to_gymnasium
from rayvive.spaces.kinds import (
    Box,
    Dict,
    Discrete,
    Leaf,
    MultiBinary,
    MultiDiscrete,
    Repeated,
    Space,
    Tuple,
    leaves,
    nest,
    one_hot_size,
    vector_size,
)

__all__ = [
    "Box",
    "Dict",
    "Discrete",
    "Leaf",
    "MultiBinary",
    "MultiDiscrete",
    "Repeated",
    "Space",
    "Tuple",
    "from_gym",
    "from_json",
    "leaves",
    "nest",
    "one_hot_size",
    "to_gymnasium",
    "to_json",
    "vector_size",
]
