"""Observation filters, for scripts that apply one themselves or unpickle one."""

from __future__ import annotations

from typing import Any

import numpy as np

from rayvive.checkpoint import SavedFilter
from rayvive.errors import RayviveError
from rayvive.graph.model import Array
from rayvive.graph.policy_spec import ObservationFilter

# The fields of a pickled RunningStat, which Ray 2.1 renamed.
_FIELDS = {"_n": "num_pushes", "_M": "mean_array", "_S": "std_array"}


class NoFilter:
    """Passes observations through."""

    has_moved = False

    def __init__(self, *args: Any) -> None:
        pass

    def __call__(self, x: Any, update: bool = True) -> Any:
        return x if isinstance(x, dict | tuple) else np.asarray(x)


class RunningStat:
    """A mean and a variance. `n` is None where the number of samples was not saved."""

    def __init__(self, n: int | None, mean: Array, var: Array) -> None:
        self.n, self.mean, self.var = n, mean, var

    def __setstate__(self, fields: dict[str, Any]) -> None:
        n, mean, squares = (fields[old if old in fields else new] for old, new in _FIELDS.items())
        self.n, self.mean, self.var = n, mean, squares / (n - 1) if n > 1 else np.square(mean)

    def __getstate__(self) -> dict[str, Any]:
        n = 2 if self.n is None else self.n
        return dict(zip(_FIELDS, (n, self.mean, self.var * max(n - 1, 0)), strict=True))

    @property
    def std(self) -> Array:
        return np.sqrt(self.var)

    def push(self, x: Array) -> None:
        """Add one sample, by Welford's method."""
        if self.n is None:
            raise RayviveError(
                "This filter cannot be updated: its number of samples is not known. Pass update=False."
            )
        delta, squares = x - self.mean, self.var * max(self.n - 1, 0)
        self.n += 1
        self.mean = self.mean + delta / self.n
        squares = squares + delta * (x - self.mean)
        self.var = squares / (self.n - 1) if self.n > 1 else np.square(self.mean)


class MeanStdFilter:
    """`has_moved` is true once a call has updated the statistics."""

    demean = destd = True
    clip: float | None = None
    has_moved = False

    def __setstate__(self, fields: dict[str, Any]) -> None:
        self.epsilon = 1e-6 if "no_preprocessor" in fields else 1e-8  # both came with Ray 1.10
        vars(self).update(fields)
        self.rs = self.running_stats = fields.get("rs") or fields["running_stats"]

    def __call__(self, x: Any, update: bool = True) -> Array:
        x = np.asarray(x)
        if update:
            for sample in x.reshape(-1, *self.rs.mean.shape):
                self.rs.push(sample)
            self.has_moved = True
        result = x - self.rs.mean if self.demean else x
        result = result / (self.rs.std + self.epsilon) if self.destd else result
        return np.clip(result, -self.clip, self.clip) if self.clip else np.asarray(result)

    def has_statistics_of(self, other: NoFilter | MeanStdFilter) -> bool:
        return (
            isinstance(other, MeanStdFilter)
            and np.array_equal(self.rs.mean, other.rs.mean)
            and np.array_equal(self.rs.var, other.rs.var)
        )

    def as_saved(self) -> SavedFilter:
        statistics = np.ravel(self.rs.mean), np.ravel(self.rs.std)
        return SavedFilter(*statistics, self.demean, self.destd, self.clip, self.epsilon, count=self.rs.n)


def old_filter(
    frozen: ObservationFilter | None, saved: SavedFilter | None, shape: tuple[int, ...]
) -> NoFilter | MeanStdFilter:
    """A policy's filter as a script sees it. `saved` is None for a converted agent."""
    if frozen is None:
        return NoFilter()
    saved = saved or SavedFilter(frozen.mean, frozen.divisor, True, True, frozen.clip, epsilon=0.0)
    statistics = RunningStat(saved.count, saved.mean.reshape(shape), np.square(saved.std).reshape(shape))
    settings = {name: getattr(saved, name) for name in ("demean", "destd", "clip", "epsilon")}
    made = MeanStdFilter()
    made.__setstate__({"rs": statistics, "shape": shape, **settings})
    return made
