"""Cuts a batch into the minibatches of RLlib's `MiniBatchCyclicIterator`, with one lookup for each column."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from itertools import islice
from typing import Any

import numpy as np
import torch
from ray.rllib.core.columns import Columns
from ray.rllib.policy.sample_batch import MultiAgentBatch, SampleBatch
from ray.rllib.utils.minibatch_utils import MiniBatchCyclicIterator
from torch import Tensor


class Minibatches:
    """Dicts of columns by module. With one seed, they hold the rows that RLlib's would."""

    def __init__(self, batch: Mapping[str, SampleBatch], size: int, epochs: int, shuffles: bool) -> None:
        self._batch, self._size, self._shuffles = batch, size, shuffles and epochs > 1
        self._count: int = MiniBatchCyclicIterator.num_minibatches(
            MultiAgentBatch(dict(batch), 0), minibatch_size=size, num_epochs=epochs
        )

    def __len__(self) -> int:
        return self._count

    def __iter__(self) -> Iterator[dict[str, Any]]:
        by_module = zip(*map(self._of_module, self._batch.values()), strict=True)
        return (dict(zip(self._batch, parts, strict=True)) for parts in islice(by_module, self._count))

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
