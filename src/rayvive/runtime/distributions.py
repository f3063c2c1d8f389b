"""From logits to actions, greedy or sampled. Logits may have a leading batch axis."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from rayvive.graph.actions import ActionHead, action_heads
from rayvive.graph.model import LOGITS, Array
from rayvive.graph.policy_spec import ActionRule
from rayvive.graph.traced import NOISE, Traced
from rayvive.runtime.inputs import as_numbers
from rayvive.runtime.session import Session
from rayvive.spaces import Box, Discrete, Space, nest

# RLlib kept a Beta's inputs within the logarithm of this, and its negative.
BETA_INPUT_LIMIT = float(-np.log(1e-6))


def raw_bounds(head: ActionHead) -> tuple[Array, Array]:
    """To which a deterministic actor's noisy action was clipped."""
    assert isinstance(head.leaf, Box)
    low, high = (bound.ravel() for bound in head.leaf.bounds())
    return (np.minimum(low, -1), np.maximum(high, 1)) if head.scaling == "unsquash" else (low, high)


class ActionChooser:
    def __init__(self, space: Space, rule: ActionRule) -> None:
        self._space, self._traced = space, rule.traced
        self._leaves = [_LeafChooser(head, rule) for head in action_heads(space, rule)]

    def choose(self, logits: Array, rng: np.random.Generator | None) -> tuple[Any, Any]:
        """The environment's action and the raw one. Greedy where `rng` is None."""
        if self._traced:
            logits = _traced_raw_vector(self._traced, logits, rng)
        if self._space is self._leaves[0].head.leaf:
            return self._leaves[0].choose(logits, rng)
        pairs = [leaf.choose(logits[..., leaf.head.start : leaf.head.stop], rng) for leaf in self._leaves]
        actions, raw_actions = zip(*pairs, strict=True)
        return nest(self._space, iter(actions)), nest(self._space, iter(raw_actions))


def _traced_raw_vector(traced: Traced, logits: Array, rng: np.random.Generator | None) -> Array:
    feeds = {LOGITS: np.ascontiguousarray(logits.reshape(-1, logits.shape[-1]))}
    if rng is not None:
        feeds[NOISE] = rng.random((len(feeds[LOGITS]), traced.noise_size()), np.float32)
    (actions,) = _traced_session(traced, rng is not None).run(feeds).values()
    return as_numbers(actions, f"The action from {traced.name}").reshape(*logits.shape[:-1], -1)


@functools.lru_cache(maxsize=64)
def _traced_session(traced: Traced, samples: bool) -> Session:
    return Session(traced.action_graph(samples), is_capped=True)


class _LeafChooser:
    def __init__(self, head: ActionHead, rule: ActionRule) -> None:
        self.head, self._rule = head, rule
        leaf = head.leaf
        self._shape, self._size = leaf.shape, leaf.size
        ends = np.cumsum(head.categories).tolist()
        self._groups = [slice(end - count, end) for count, end in zip(head.categories, ends, strict=True)]
        if isinstance(leaf, Box):
            dtype = np.float64 if leaf.dtype == np.float64 or head.categories else np.float32
            bounds: list[Array] = [bound.astype(dtype) for bound in leaf.bounds()]
            self._low, self._high = bounds
        if head.scaling == "unsquash":
            self._half_range = (self._high - self._low) / 2

    def choose(self, logits: Array, rng: np.random.Generator | None) -> tuple[Any, Any]:
        if self.head.kind == "traced":
            dtype = np.float32 if self.head.leaf.dtype.kind == "f" else self.head.leaf.dtype
            raw_action = logits.astype(dtype).reshape(logits.shape[:-1] + self._shape)
            return self._scaled(raw_action)[()], raw_action[()]
        if isinstance(self.head.leaf, Discrete):
            index = self._perturbed(logits, rng).argmax(-1)
            return index, index
        flat = self._categories(logits, rng) if self._groups else self._continuous(logits, rng)
        raw_action = flat.reshape(logits.shape[:-1] + self._shape)
        return self._scaled(raw_action), raw_action

    def _perturbed(self, logits: Array, rng: np.random.Generator | None) -> Array:
        """Scores whose argmax is a sample."""
        if rng is None:
            return logits
        noise = rng.gumbel(size=logits.shape)
        if self.head.kind == "categorical":
            # Shifted first: beside a mask's -3.4e38 on every action, the noise would be lost.
            shifted: Array = logits.astype(np.float64) - logits.max(-1, keepdims=True) + noise
            return shifted
        is_allowed = logits > np.finfo(np.float32).min
        is_random = rng.random((*logits.shape[:-1], 1)) < self._rule.epsilon
        return np.where(is_random & is_allowed, noise, logits)

    def _categories(self, logits: Array, rng: np.random.Generator | None) -> Array:
        indices = np.empty((*logits.shape[:-1], self._size), self.head.leaf.dtype)
        for position, group in enumerate(self._groups):
            indices[..., position] = self._perturbed(logits[..., group], rng).argmax(-1)
        return indices

    def _continuous(self, logits: Array, rng: np.random.Generator | None) -> Array:
        kind, size = self.head.kind, self._size
        action: Array
        if kind == "beta":
            concentrations = np.log1p(np.exp(logits.clip(-BETA_INPUT_LIMIT, BETA_INPUT_LIMIT))) + 1
            alpha, beta = concentrations[..., :size], concentrations[..., size:]
            action = alpha / (alpha + beta) if rng is None else rng.beta(alpha, beta)
            return np.asarray(action, np.float32)
        action = logits[..., :size].copy()
        if rng is not None:
            action += self._stddev(logits[..., size:]) * rng.standard_normal(action.shape)
            if kind == "deterministic":
                action = action.clip(*raw_bounds(self.head)).astype(np.float32)
        is_squashed = kind == "squashed_gaussian" and (rng is not None or self._rule.squashes_greedy)
        return np.tanh(action) if is_squashed else action

    def _stddev(self, log_std: Array) -> Array | float:
        if self.head.kind == "deterministic":
            return self._rule.noise_stddev
        if self.head.kind == "squashed_gaussian":
            log_std = log_std.clip(*self._rule.log_std_range)
        stddev: Array = np.exp(log_std)
        return stddev

    def _scaled(self, raw_action: Array) -> Array:
        scaling = self.head.scaling
        if scaling == "none":
            return raw_action.copy()
        action: Array = raw_action
        if scaling == "unsquash":
            if self._groups:
                return np.asarray(self._low + raw_action, raw_action.dtype)
            if self._rule.clips_first:
                action = self._clipped(action)
            action = self._low + (action + 1) * self._half_range
        action = self._clipped(action)
        return np.asarray(action, raw_action.dtype) if self._groups else action

    def _clipped(self, action: Array) -> Array:
        clipped: Array = np.minimum(np.maximum(action, self._low), self._high)
        return clipped
