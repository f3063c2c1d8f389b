"""The columns of RLlib's batches, and the way from them to a step graph's inputs."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from ray.rllib.core.columns import Columns
from torch import Tensor

from rayvive.errors import RayviveError
from rayvive.graph.builder import GraphBuilder
from rayvive.graph.model import OBS, PREV_ACTION, PREV_REWARD, Array, Graph, state_in
from rayvive.graph.policy_spec import PolicySpec
from rayvive.graph.preprocessing import add_network_input, add_raw_vector, categories, raw_vector_dtype
from rayvive.spaces import Box, Leaf, Space, leaves, one_hot_size
from rayvive.spaces.kinds import LeafPath

PREV_ACTIONS = "prev_actions"
PREV_REWARDS = "prev_rewards"
# RLlib rounds every column to float32, and a filter can magnify what that drops. This column carries it.
OBS_REMAINDER = "obs_remainder"


def member(value: Any, path: LeafPath) -> Any:
    for key in path:
        value = value[key]
    return value


def obs_shape(space: Space) -> tuple[int, ...]:
    return space.shape if isinstance(space, Box) else (one_hot_size(space),)


def flat_observation(space: Space, value: Any) -> Array:
    """A Box as it is, and any other space as `gymnasium.spaces.flatten` gives it. Batch axes may lead."""
    if isinstance(space, Box):
        return np.asarray(value)
    parts = []
    for path, leaf in leaves(space):
        numbers = _flat_leaf(leaf, member(value, path))
        one_hots = [numbers[..., [i]] == np.arange(count) for i, count in enumerate(categories(leaf))]
        parts += one_hots or [numbers]
    return np.concatenate(parts, axis=-1, dtype=np.float64)


def action_vector(space: Space, action: Any) -> Array:
    """The leaves end to end, a Discrete as its index. Batch axes may lead."""
    parts = [_flat_leaf(leaf, member(action, path)) for path, leaf in leaves(space)]
    return np.concatenate(parts, axis=-1, dtype=np.float32)


def observation_graph(spec: PolicySpec) -> Graph:
    """From rows of the column `obs` to the step graph's input: the old preprocessing, then the filter."""
    builder, dtype, space = GraphBuilder(), raw_vector_dtype(spec), spec.observation_space
    column = builder.input("column", (math.prod(obs_shape(space)),), dtype)
    raw_vector = add_raw_vector(builder, column, space, dtype)
    builder.output(OBS, add_network_input(builder, raw_vector, spec), spec.graph.inputs[OBS].shape)
    return builder.graph()


def _flat_leaf(leaf: Leaf, value: Any) -> Array:
    array = np.asarray(value)
    return array.reshape(*array.shape[: array.ndim - len(leaf.shape)], leaf.size)


def state_key(index: int) -> str:
    return f"state_{index}"


class BatchReader:
    """`axes` are the batch's leading sizes, [B] or [B, T]. Each result has one row for each step."""

    def __init__(self, spec: PolicySpec, batch: Mapping[str, Any], device: torch.device) -> None:
        self._spec, self._batch, self._device = spec, batch, device
        column, shape = self._column(Columns.OBS), obs_shape(spec.observation_space)
        found = tuple(getattr(column, "shape", ()))
        self.axes = found[: len(found) - len(shape)]
        if found != self.axes + shape or len(self.axes) not in (1, 2) or 0 in self.axes:
            raise RayviveError(
                f"The column 'obs' is {found or type(column).__name__}, but {spec.observation_space} needs "
                f"[B] or [B, T] and then {shape}. Pass a Box as it is, and any other space as "
                "gymnasium.spaces.flatten gives it."
            )
        self._rows = math.prod(self.axes)

    def observations(self) -> Tensor:
        dtype = torch.float32 if self._spec.filter is None else torch.float64
        rows = self._tensor(self._batch[Columns.OBS], dtype)
        if self._spec.filter is not None and OBS_REMAINDER in self._batch:
            rows = rows + self._tensor(self._batch[OBS_REMAINDER], dtype)
        return rows.reshape(self._rows, -1)

    def padding(self) -> Tensor | None:
        """Which rows only fill a sequence up, where the batch says so."""
        if len(self.axes) == 1 or self._batch.get(Columns.SEQ_LENS) is None:
            return None
        lengths = self._tensor(self._batch[Columns.SEQ_LENS], torch.int64)
        return (torch.arange(self.axes[1], device=self._device) >= lengths[:, None]).reshape(-1, 1)

    def other_inputs(self) -> dict[str, Tensor]:
        ports, inputs = self._spec.graph.inputs, {}
        if PREV_ACTION in ports:
            inputs[PREV_ACTION] = self._previous_actions(*ports[PREV_ACTION].shape)
        if PREV_REWARD in ports:
            inputs[PREV_REWARD] = self._per_step(PREV_REWARDS, self._column(PREV_REWARDS), 1)[:, 0]
        for index, initial in enumerate(self._spec.graph.initial_state):
            inputs[state_in(index)] = self._state(state_key(index), (self.axes[0], *initial.shape))
        return inputs

    def _previous_actions(self, size: int) -> Tensor:
        name, column = PREV_ACTIONS, self._column(PREV_ACTIONS)
        if not isinstance(column, Mapping | tuple):
            return self._per_step(name, column, size)
        parts = leaves(self._spec.action_space)
        return torch.cat([self._per_step(name, member(column, path), leaf.size) for path, leaf in parts], 1)

    def _per_step(self, name: str, value: Any, size: int) -> Tensor:
        tensor = self._tensor(value)
        if tensor.shape[: len(self.axes)] != self.axes or tensor.numel() != self._rows * size:
            raise RayviveError(
                f"The column {name!r} has shape {tuple(tensor.shape)}, but needs {self.axes} and then "
                f"{size} for each step. A Discrete action is its index, not one-hot."
            )
        return tensor.reshape(self._rows, size)

    def _state(self, key: str, shape: tuple[int, ...]) -> Tensor:
        states = self._column(Columns.STATE_IN)
        state = self._tensor(states[key]) if isinstance(states, Mapping) and key in states else None
        if state is None or state.shape != shape:
            raise RayviveError(
                f"The column 'state_in' needs {key!r} with shape {shape}. Pass the last 'state_out', or "
                "what get_initial_state() gives with a batch axis added."
            )
        return state

    def _column(self, name: str) -> Any:
        if name not in self._batch:
            raise RayviveError(
                f"The batch has no column {name!r}, which this network reads. Add it, or let "
                "rayvive.rllib.build_algorithm set up the connectors."
            )
        return self._batch[name]

    def _tensor(self, value: Any, dtype: torch.dtype = torch.float32) -> Tensor:
        return torch.as_tensor(value, dtype=dtype, device=self._device)
