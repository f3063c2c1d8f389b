"""Cuts a batch into the minibatches of RLlib's `MiniBatchCyclicIterator`, with one lookup for each column."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import torch
from ray.rllib.core.columns import Columns
from ray.rllib.policy.sample_batch import MultiAgentBatch, SampleBatch
from ray.rllib.utils.minibatch_utils import MiniBatchCyclicIterator
from torch import Tensor


class Minibatches:
    """Dicts of columns by module. Each module gets the minibatches that RLlib would give it alone.

    So each takes `epochs` epochs, as on the old Ray, where today's RLlib lets the one with the most steps set
    the number for all. One with fewer joins late, since the last minibatch gives every module's metrics.
    """

    def __init__(self, batch: Mapping[str, SampleBatch], size: int, epochs: int, shuffles: bool) -> None:
        self._batch, self._size, self._shuffles = batch, size, shuffles and epochs > 1
        self._counts: dict[str, int] = {
            name: MiniBatchCyclicIterator.num_minibatches(
                MultiAgentBatch({name: own}, 0), minibatch_size=size, num_epochs=epochs
            )
            for name, own in batch.items()
        }

    def __len__(self) -> int:
        return max(self._counts.values(), default=0)

    def __iter__(self) -> Iterator[dict[str, Any]]:
        parts = {name: self._of_module(own) for name, own in self._batch.items()}
        for left in range(len(self), 0, -1):
            yield {name: next(parts[name]) for name, count in self._counts.items() if count >= left}

    def _of_module(self, batch: SampleBatch) -> Iterator[dict[str, Any]]:
        """A recurrent module's rows are sequences. An epoch's last minibatch is filled up from the next."""
        columns = {name: column for name, column in batch.items() if name != Columns.INFOS}
        count = len(columns.get(Columns.SEQ_LENS, batch))
        step = int(count * (self._size / len(batch))) if Columns.SEQ_LENS in columns else self._size
        order = waiting = np.arange(count)
        while True:
            while len(waiting) <= step:
                order = order[np.random.permutation(count)] if self._shuffles else order
                waiting = np.concatenate([waiting, order])
            yield _rows(columns, torch.as_tensor(waiting[:step], device=columns[Columns.ADVANTAGES].device))
            waiting = waiting[step:]


def _rows(column: Any, indices: Tensor) -> Any:
    if isinstance(column, Tensor):
        return column.index_select(0, indices)
    if isinstance(column, dict):
        return {key: _rows(member, indices) for key, member in column.items()}
    if isinstance(column, tuple):
        return tuple(_rows(member, indices) for member in column)
    return column[indices.cpu().numpy()]
