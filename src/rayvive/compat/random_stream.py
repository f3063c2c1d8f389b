"""The random numbers from which a script's policy samples its actions."""

from __future__ import annotations

import functools
import itertools
import os
import weakref

import numpy as np

_streams: weakref.WeakSet[RandomStream] = weakref.WeakSet()
_serial_numbers = itertools.count(1)
# Which child this process is of its parent, and so on up. The last entry is for this process's next child.
_forks = [1]


class RandomStream:
    """Follows the config's seed, or else `np.random.seed`. A forked process gets numbers of its own.

    Two processes share a stream only if each makes a policy with the same seed in its config.
    """

    def __init__(self, seed: int | None, policy_id: str) -> None:
        self._seed, self._policy_id, self._depth = seed, policy_id, len(_forks) - 1
        _streams.add(self)
        count_forks()

    @functools.cached_property
    def generator(self) -> np.random.Generator:
        if self._seed is not None:
            words = [self._seed, *str(self._policy_id).encode(), *_forks[self._depth : -1]]
        else:  # read without drawing, so that the script's own numbers stay the same
            words = [*np.random.get_state()[1][:8].tolist(), next(_serial_numbers), *_forks[:-1]]  # type: ignore[index]
        return np.random.default_rng(words)


def _count_child() -> None:
    _forks[-1] += 1


def _start_child() -> None:
    _forks.append(1)
    for stream in _streams:
        vars(stream).pop("generator", None)


@functools.cache
def count_forks() -> None:
    """Start counting. A script may fork before it has made a policy."""
    os.register_at_fork(after_in_parent=_count_child, after_in_child=_start_child)
