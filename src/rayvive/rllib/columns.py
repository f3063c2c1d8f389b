"""Reads a step graph's inputs from the columns of RLlib's batches."""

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
from rayvive.graph.preprocessing import add_network_input, add_raw_vector, raw_vector_dtype
from rayvive.spaces import Box, Space, categories, leaves, member_at, one_hot_size, to_vector

PREV_ACTIONS = "prev_actions"
PREV_REWARDS = "prev_rewards"
# RLlib rounds every column to float32, and a filter or preprocessor can magnify what that drops.
# This column carries it.
OBS_REMAINDER = "obs_remainder"


def obs_shape(space: Space) -> tuple[int, ...]:
    """Return the shape of one row of the column `obs`."""
    return space.shape if isinstance(space, Box) else (one_hot_size(space),)


def flat_observation(space: Space, value: Any) -> Array:
    """A Box as it is, and any other space as `gymnasium.spaces.flatten` gives it. Batch axes may lead."""
    if isinstance(space, Box):
        return np.asarray(value)
    parts = []
    for path, leaf in leaves(space):
        numbers = to_vector(leaf, member_at(value, path), np.float64)
        one_hots = [numbers[..., [i]] == np.arange(count) for i, count in enumerate(categories(leaf))]
        parts += one_hots or [numbers]
    return np.concatenate(parts, axis=-1, dtype=np.float64)


def needs_float64(spec: PolicySpec) -> bool:
    """Return whether a filter or a traced preprocessor reads the observation in float64."""
    return raw_vector_dtype(spec) == "float64"


def observation_graph(spec: PolicySpec) -> Graph:
    """From rows of the column `obs` to the step graph's input: the old preprocessing, then the filter."""
    builder, dtype, space = GraphBuilder(), raw_vector_dtype(spec), spec.observation_space
    column = builder.input("column", (math.prod(obs_shape(space)),), dtype)
    raw_vector = add_raw_vector(builder, column, space, dtype)
    builder.output(OBS, add_network_input(builder, raw_vector, spec), spec.graph.inputs[OBS].shape)
    return builder.graph()


def state_key(index: int) -> str:
    return f"state_{index}"


class BatchReader:
    """Checks a batch, and reads its columns as tensors with one row for each step.

    Attributes:
        axes: The batch's leading sizes, [B] or [B, T].
    """

    def __init__(self, spec: PolicySpec, batch: Mapping[str, Any], device: torch.device) -> None:
        self._spec, self._batch, self._device = spec, batch, device
        column, shape = self._column(Columns.OBS), obs_shape(spec.observation_space)
        if isinstance(column, Mapping | tuple):  # read by name, so that no order can be mistaken
            column = flat_observation(spec.observation_space, column)
            self._batch = {**batch, Columns.OBS: column}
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
        is_exact = needs_float64(self._spec)
        dtype = torch.float64 if is_exact else torch.float32
        rows = self._tensor(self._batch[Columns.OBS], dtype)
        if is_exact and OBS_REMAINDER in self._batch:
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
        return torch.cat(
            [self._per_step(name, member_at(column, path), leaf.size) for path, leaf in parts], 1
        )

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
