"""A framework's random functions, rewritten to draw on an input of uniform numbers."""

from __future__ import annotations

import math
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest.mock import patch

_OPEN_INTERVAL = (2.0**-25, 1 - 2.0**-24)
_GAMMA_TRIES = 6  # each fails at most one time in twenty


class Noise:
    """`source` is [batch, many]; `used` counts the columns taken. Every draw leads with the batch."""

    def __init__(self, source: Any, framework: str) -> None:
        self.used = 0
        self._source, self._is_torch = source, framework == "torch"
        self._library: Any = sys.modules["torch" if self._is_torch else "tensorflow"]
        self._math = self._library if self._is_torch else self._library.math

    def uniform(self, like: Any) -> Any:
        start, shape = self.used, [int(size) for size in like.shape[1:]]
        self.used += math.prod(shape)
        clip = self._library.clamp if self._is_torch else self._library.clip_by_value
        return self._library.reshape(clip(self._source[:, start : self.used], *_OPEN_INTERVAL), [-1, *shape])

    def normal(self, like: Any) -> Any:
        radius = self._math.sqrt(-2 * self._math.log(self.uniform(like)))
        return radius * self._math.cos(2 * math.pi * self.uniform(like))

    def category(self, logits: Any) -> Any:
        """Shifted first: beside a mask's -3.4e38 on every action, the noise would be lost."""
        top = logits.amax(1) if self._is_torch else self._math.reduce_max(logits, 1)
        gumbel = -self._math.log(-self._math.log(self.uniform(logits)))
        return self._library.argmax(logits - top[:, None] + gumbel, 1)[:, None]

    def gamma(self, shape: Any) -> Any:
        """Marsaglia and Tsang's method for `shape + 1`, which a power of a uniform number brings down."""
        log, where, scale = self._math.log, self._library.where, shape + 2 / 3
        result = scale
        for _ in range(_GAMMA_TRIES):
            x = self.normal(shape)
            root = 1 + x / self._math.sqrt(9 * scale)
            cube = root * root * root
            is_accepted = log(self.uniform(shape)) < x * x / 2 + scale * (1 - cube + log(cube))
            result = where(is_accepted, scale * cube, result)
        return result * self._math.exp(log(self.uniform(shape)) / shape)

    @contextmanager
    def drawn_on(self) -> Iterator[None]:
        """A function that is not listed stays random, and a trace that has one is refused."""
        with ExitStack() as stack:
            for owner, functions in self._torch() if self._is_torch else self._tensorflow():
                for name, function in functions.items():
                    stack.enter_context(patch.object(owner, name, function, create=True))
            yield

    def _torch(self) -> Iterator[tuple[Any, dict[str, Any]]]:
        torch = self._library
        kinds = torch.distributions

        def categorical(self_: Any, sample_shape: Any = ()) -> Any:
            columns = self_.logits.reshape(self_.logits.shape[0], -1, self_.logits.shape[-1]).unbind(1)
            return torch.cat([self.category(logits) for logits in columns], 1).reshape(self_.batch_shape)

        def dirichlet(self_: Any, sample_shape: Any = ()) -> Any:
            parts = self.gamma(self_.concentration).clamp(min=1e-30)
            return parts / parts.sum(-1, keepdim=True)

        def normal(self_: Any, sample_shape: Any = ()) -> Any:
            return self_.loc + self_.scale * self.normal(self_.loc)

        def bernoulli(self_: Any, sample_shape: Any = ()) -> Any:
            return (self.uniform(self_.probs) < self_.probs).float()

        yield kinds.Categorical, {"sample": categorical}
        yield kinds.Dirichlet, {"sample": dirichlet, "rsample": dirichlet}
        yield kinds.Normal, {"sample": normal, "rsample": normal}
        yield kinds.Bernoulli, {"sample": bernoulli}
        yield torch, {"rand_like": self.uniform, "randn_like": self.normal}

    def _tensorflow(self) -> Iterator[tuple[Any, dict[str, Any]]]:
        tf = self._library

        def normal(shape: Any, mean: Any = 0.0, stddev: Any = 1.0, *args: Any, **kwargs: Any) -> Any:
            return mean + stddev * self.normal(tf.zeros(shape))

        def uniform(shape: Any, minval: Any = 0.0, maxval: Any = None, dtype: Any = tf.float32) -> Any:
            span = (1.0 if maxval is None else maxval) - minval
            return minval + tf.cast(tf.cast(span, tf.float32) * self.uniform(tf.zeros(shape)), dtype)

        def categorical(logits: Any, num_samples: int, dtype: Any = tf.int64) -> Any:
            return tf.cast(tf.concat([self.category(logits) for _ in range(num_samples)], 1), dtype)

        for module in (tf.random, tf.compat.v1.random):
            yield module, {"normal": normal, "uniform": uniform, "categorical": categorical}
        for module in (tf.compat.v1, tf):
            yield module, {"random_normal": normal, "random_uniform": uniform, "multinomial": categorical}
