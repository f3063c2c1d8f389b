"""RLlib's `Repeated` as a gymnasium space. Gymnasium's own `Sequence` has no greatest length."""

from __future__ import annotations

from typing import Any

import gymnasium
import numpy as np


class Repeated(gymnasium.Space[list[Any]]):
    def __init__(self, child_space: gymnasium.Space[Any], max_len: int) -> None:
        super().__init__()
        self.child_space, self.max_len = child_space, max_len

    def seed(self, seed: int | None = None) -> Any:
        self.child_space.seed(seed)
        return super().seed(seed)

    def sample(self, mask: None = None, probability: None = None) -> list[Any]:
        count = self.np_random.integers(1, self.max_len, endpoint=True)
        return [self.child_space.sample() for _ in range(count)]

    def contains(self, x: Any) -> bool:
        is_short_list = isinstance(x, list | np.ndarray) and len(x) <= self.max_len
        return is_short_list and all(entry in self.child_space for entry in x)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Repeated) and (self.child_space, self.max_len) == (
            other.child_space,
            other.max_len,
        )

    def __repr__(self) -> str:
        return f"Repeated({self.child_space}, {self.max_len})"
