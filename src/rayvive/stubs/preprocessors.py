"""RLlib's preprocessors, which flattened observations, and the functions that restored their shape."""

from __future__ import annotations

import importlib
import math
import sys
from collections import OrderedDict
from collections.abc import Mapping
from dataclasses import dataclass
from importlib.util import find_spec
from types import ModuleType
from typing import Any

import numpy as np

from rayvive.errors import RayviveError
from rayvive.spaces import flatten_structure
from rayvive.stubs import active_release
from rayvive.stubs.frameworks import tensor_library

_ATARI_SHAPES = ((128,), (210, 160, 3))


def gym_spaces() -> ModuleType:
    """Return `gym.spaces` or `gymnasium.spaces`, whichever the active release's models expect."""
    has_gym = not active_release.current().uses_gymnasium and ("gym" in sys.modules or find_spec("gym"))
    return importlib.import_module("gym.spaces" if has_gym else "gymnasium.spaces")


def kind_of(space: object) -> str:
    """Return the name of a space's kind, such as "Box", whether it is gym's or gymnasium's."""
    kinds = ("Box", "Discrete", "MultiDiscrete", "MultiBinary", "Tuple", "Dict", "Repeated")
    return next((cls.__name__ for cls in type(space).__mro__ if cls.__name__ in kinds), "")


def get_base_struct_from_space(space: Any) -> Any:
    """Turn Dict and Tuple spaces into plain dicts and tuples of their members."""
    if kind_of(space) == "Dict":
        return {key: get_base_struct_from_space(member) for key, member in space.spaces.items()}
    return tuple(map(get_base_struct_from_space, space.spaces)) if kind_of(space) == "Tuple" else space


def flatten_space(space: Any) -> list[Any]:
    """Return the leaves of a nested space."""
    return flatten_structure(get_base_struct_from_space(space))


def categories(space: Any) -> list[int]:
    """Return the sizes of the one-hot vectors that a space can be written as."""
    if kind_of(space) == "MultiDiscrete":
        return [int(n) for n in space.nvec]
    return [int(space.n)] if kind_of(space) == "Discrete" else []


class Preprocessor:
    """Flattens observations. It replaces all of Ray's built-in preprocessors, and is the base of users'."""

    def __init__(self, obs_space: Any, options: Any = None) -> None:
        self._obs_space, self._options = obs_space, options
        self._is_repeated = kind_of(obs_space) == "Repeated"
        members = (
            [obs_space.child_space] * obs_space.max_len
            if self._is_repeated
            else getattr(obs_space, "spaces", {})
        )
        self._members = dict(members) if isinstance(members, Mapping) else dict(enumerate(members))
        self.preprocessors = [Preprocessor(member) for member in self._members.values()]
        is_kept = (
            kind_of(obs_space) == "MultiDiscrete" and not active_release.current().one_hot_multi_discrete
        )
        self._categories = [] if is_kept else categories(obs_space)
        self.shape = tuple(self._init_shape(obs_space, options))
        self.size = self._size = math.prod(self.shape)

    def _init_shape(self, obs_space: Any, options: Any) -> Any:
        if self._members:
            return (self._is_repeated + sum(member.size for member in self.preprocessors),)
        return (sum(self._categories),) if self._categories else obs_space.shape

    def transform(self, observation: Any) -> Any:
        if self._is_repeated:
            entries = (np.ravel(self.preprocessors[0].transform(entry)) for entry in observation)
            written = np.concatenate([[len(observation)], *entries])
            return np.pad(written, (0, self.size - len(written)))
        if self._members:
            if isinstance(observation, Mapping):  # Ray paired by position, and sorted all but an OrderedDict
                keys = list(observation) if isinstance(observation, OrderedDict) else sorted(observation)
                observation = [observation[key] for key in keys]
            pairs = zip(self.preprocessors, observation, strict=True)
            return np.concatenate([np.ravel(member.transform(value)) for member, value in pairs])
        if self._obs_space.shape in _ATARI_SHAPES:
            raise RayviveError(
                f"rayvive has no stub for the preprocessor of {self._obs_space}, which Ray took for "
                "an Atari observation. Pass raw observations to compute_action, which applies it."
            )
        if self._categories:
            indices = zip(self._categories, np.ravel(observation), strict=True)
            return np.concatenate([np.arange(n) == index for n, index in indices]).astype(np.float32)
        return observation

    def check_shape(self, observation: Any) -> None:
        pass

    def write(self, observation: Any, array: Any, offset: int) -> None:
        array[offset : offset + self.size] = np.ravel(self.transform(observation))

    @property
    def observation_space(self) -> Any:
        flat = gym_spaces().Box(-1.0, 1.0, self.shape, np.float32)
        if type(self)._init_shape is not Preprocessor._init_shape:
            return flat
        if not self._members and not self._categories:
            return self._obs_space
        if self._members or active_release.current().one_hot_multi_discrete:
            flat.original_space = self._obs_space
        return flat


@dataclass
class RepeatedValues:
    """A batch of lists, each padded to `max_len` along the axis that follows the batch."""

    values: Any
    lengths: Any
    max_len: int

    def unbatch_repeat_dim(self) -> Any:
        def unbatched(value: Any) -> Any:
            if isinstance(value, dict):
                return {key: unbatched(member) for key, member in value.items()}
            if isinstance(value, RepeatedValues):
                entries = enumerate(unbatched(value.values))
                return [RepeatedValues(entry, value.lengths[:, i], value.max_len) for i, entry in entries]
            return [value[:, index] for index in range(self.max_len)]

        return unbatched(self.values)

    def unbatch_all(self) -> Any:
        raise RayviveError(
            "RepeatedValues.unbatch_all makes lists whose length is data, which cannot be traced."
        )


def get_preprocessor(space: Any, include_multi_binary: bool = False) -> type[Preprocessor]:
    """Return the preprocessor class for a space, which here is the same for all."""
    return Preprocessor


def restore_original_dimensions(obs: Any, obs_space: Any, tensorlib: str | ModuleType = "tf") -> Any:
    """Give a flattened observation the nested structure of its original space."""
    if hasattr(obs_space, "original_space"):
        return unpack_obs(obs, obs_space.original_space, tensorlib)
    is_nested = kind_of(obs_space) in ("Dict", "Tuple")
    return (
        unpack_obs(obs, obs_space, tensorlib)
        if is_nested and active_release.current().restores_nested_observations
        else obs
    )


def unpack_obs(obs: Any, space: Any, tensorlib: str | ModuleType = "tf") -> Any:
    """Cut the last axis of `obs` into the members of a nested space."""
    if kind_of(space) not in ("Dict", "Tuple", "Repeated") or isinstance(obs, Mapping | tuple | list):
        return obs
    library, whole = tensor_library(tensorlib), Preprocessor(space)
    if obs.shape[-1] != whole.size:
        raise ValueError(f"{space} flattens to {whole.size} numbers, but the observation has {obs.shape[-1]}")
    leading = [-1, *(int(n) for n in obs.shape[1:-1])]
    if kind_of(space) == "Repeated":  # a Box among the entries stays flat
        entries = library.reshape(obs[..., 1:], [*leading, space.max_len, whole.preprocessors[0].size])
        return RepeatedValues(unpack_obs(entries, space.child_space, library), obs[..., 0], space.max_len)
    parts, start = [], 0
    for member in whole.preprocessors:
        part = library.reshape(obs[..., start : start + member.size], [*leading, *member.shape])
        parts.append(unpack_obs(part, member._obs_space, library))
        start += member.size
    return OrderedDict(zip(space.spaces, parts, strict=True)) if kind_of(space) == "Dict" else parts


def flatten_inputs(inputs: Any, spaces_struct: Any, time_axis: bool, one_hot: Any, framework: str) -> Any:
    """Flatten and concatenate nested inputs, with the framework's `one_hot` for discrete leaves."""
    library, leaves = tensor_library(framework), flatten_structure(inputs)
    spaces: list[Any] = [None] * len(leaves) if spaces_struct is None else flatten_structure(spaces_struct)
    columns = []
    for leaf, space in zip(leaves, spaces, strict=True):
        rows = library.reshape(leaf, [-1, math.prod(int(n) for n in leaf.shape[1 + time_axis :])])
        if categories(space):
            rows = one_hot(library.reshape(rows, [-1, *space.shape]), space)
        columns.append(rows.float() if framework == "torch" else library.cast(rows, "float32"))
    joined = library.concat(columns, 1)
    return library.reshape(joined, [-1, leaves[0].shape[1], joined.shape[1]]) if time_axis else joined
