"""Observation filters, for scripts that apply one themselves or unpickle one. Their statistics are frozen."""

from __future__ import annotations

from types import SimpleNamespace
from typing import Any

import numpy as np

from rayvive.checkpoint import SavedFilter
from rayvive.compat.restoring import note
from rayvive.graph.model import Array
from rayvive.graph.policy_spec import ObservationFilter

_EPSILON = 1e-8


class NoFilter:
    def __init__(self, *args: Any) -> None:
        pass

    def __call__(self, x: Any, update: bool = True) -> Any:
        return x if isinstance(x, dict | tuple) else np.asarray(x)


class RunningStat:
    """Only ever unpickled. Ray 2.1 renamed its fields."""

    def _field(self, old: str, new: str) -> Any:
        return vars(self)[old if old in vars(self) else new]

    @property
    def n(self) -> Any:
        return self._field("_n", "num_pushes")

    @property
    def mean(self) -> Any:
        return self._field("_M", "mean_array")

    @property
    def var(self) -> Any:
        return self._field("_S", "std_array") / (self.n - 1) if self.n > 1 else np.square(self.mean)

    @property
    def std(self) -> Any:
        return np.sqrt(self.var)


class MeanStdFilter:
    demean = destd = True
    clip: float | None = None

    def __setstate__(self, fields: dict[str, Any]) -> None:
        vars(self).update(fields)
        self.rs = self.running_stats = fields.get("rs") or fields["running_stats"]

    def __call__(self, x: Any, update: bool = True) -> Array:
        if update:
            note("The observation filter is frozen: update=True does not move its statistics.")
        result = np.asarray(x) - (self.rs.mean if self.demean else 0)
        result = result / (self.rs.std + _EPSILON) if self.destd else result
        return np.clip(result, -self.clip, self.clip) if self.clip else np.asarray(result)

    def as_saved(self) -> SavedFilter:
        return SavedFilter(np.ravel(self.rs.mean), np.ravel(self.rs.std), self.demean, self.destd, self.clip)


def old_filter(frozen: ObservationFilter | None, shape: tuple[int, ...]) -> NoFilter | MeanStdFilter:
    if frozen is None:
        return NoFilter()
    statistics = SimpleNamespace(
        mean=frozen.mean.reshape(shape), std=frozen.divisor.reshape(shape) - _EPSILON
    )
    made = MeanStdFilter()
    made.__setstate__({"rs": statistics, "clip": frozen.clip, "shape": shape})
    return made
