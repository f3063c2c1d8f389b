"""From logits to actions, greedy or sampled, in NumPy. Logits may have a leading batch axis."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable
from typing import Any

import numpy as np

from rayvive.errors import RayviveError
from rayvive.graph.actions import BETA_INPUT_LIMIT, ActionHead, action_heads, raw_bounds
from rayvive.graph.model import LOGITS, Array
from rayvive.graph.policy_spec import ActionRule, PolicySpec
from rayvive.graph.traced import NOISE, Traced
from rayvive.runtime.inputs import as_numbers
from rayvive.runtime.session import BoundBuffers, Session
from rayvive.spaces import Box, Dict, Discrete, Space, Tuple, leaf_values, nest
from rayvive.spaces.scaling import BoxScaler

# Each takes logits and a generator, and is greedy where that is None.
Sampler = Callable[[Array, "np.random.Generator | None"], Any]  # gives the raw action of one leaf
Chooser = Callable[[Array, "np.random.Generator | None"], tuple[Any, Any]]  # gives the action and the raw one

# Logits beyond this size, such as a mask's -3.4e38 on every action, would absorb the noise.
LARGEST_UNSHIFTED = 1e6
_MASKED = np.finfo(np.float32).min
_FEW_BETAS = 16  # NumPy's checks of an array of parameters take as long as this many single draws


def action_chooser(space: Space, rule: ActionRule) -> Chooser:
    """Return the function that gives the environment's action and the raw one."""
    heads, traced = action_heads(space, rule), rule.traced
    parts = [(slice(head.start, head.stop), _sampler(head, rule), _scaler(head, rule)) for head in heads]
    _, sample_leaf, scale_leaf = parts[0]

    def choose_leaf(logits: Array, rng: np.random.Generator | None) -> tuple[Any, Any]:
        raw_action = sample_leaf(logits, rng)
        return scale_leaf(raw_action), raw_action

    def choose_nested(logits: Array, rng: np.random.Generator | None) -> tuple[Any, Any]:
        actions, raw_actions = [], []
        for columns, sample, scale in parts:
            raw_actions.append(raw_action := sample(logits[..., columns], rng))
            actions.append(scale(raw_action))
        return arrange(iter(actions)), arrange(iter(raw_actions))

    arrange = _nester(space)
    choose = choose_nested if isinstance(space, Tuple | Dict) else choose_leaf
    if traced is None and not rule.unsupported_exploration:
        return choose

    @functools.cache
    def distribution(samples: bool) -> _TracedDistribution:
        assert traced is not None
        return _TracedDistribution(traced, samples)

    def choose_custom(logits: Array, rng: np.random.Generator | None) -> tuple[Any, Any]:
        if rng is not None:
            rule.check_can_sample()
        return choose(distribution(rng is not None).raw_vector(logits, rng) if traced else logits, rng)

    return choose_custom


def environment_action(spec: PolicySpec, raw_action: Any) -> Any:
    """Clip or rescale a raw action, or a batch of them, as the policy's release did."""
    space = spec.action_space
    pairs = zip(_scalers(space, spec.action_rule), leaf_values(space, raw_action), strict=True)
    return nest(space, (scale(np.asarray(member, dtype))[()] for (scale, dtype), member in pairs))


@functools.lru_cache(maxsize=64)
def _scalers(space: Space, rule: ActionRule) -> list[tuple[Callable[[Any], Any], np.dtype[Any] | None]]:
    return [
        (_scaler(head, rule), head.leaf.dtype if head.categories else None)
        for head in action_heads(space, rule)
    ]


def _nester(space: Space) -> Callable[[Any], Any]:
    """`nest` for one space, which walks the space only once."""
    if isinstance(space, Tuple):
        members = list(map(_nester, space.spaces))
        return lambda values: tuple([member(values) for member in members])
    if isinstance(space, Dict):
        items = [(key, _nester(member)) for key, member in space.items]
        return lambda values: {key: member(values) for key, member in items}
    return next


def _scaler(head: ActionHead, rule: ActionRule) -> Callable[[Any], Any]:
    if head.scaling == "none" or not isinstance(head.leaf, Box):
        return lambda action: action.copy() if type(action) is np.ndarray else action
    scaler = BoxScaler(head.leaf)
    if head.scaling == "clip":
        return scaler.clip
    if rule.clips_first and not head.categories:
        return lambda action: scaler.unsquash(scaler.clip(action))
    return scaler.unsquash


def _sampler(head: ActionHead, rule: ActionRule) -> Sampler:
    shape = head.leaf.shape
    if head.kind == "traced":
        dtype = np.float32 if head.leaf.dtype.kind == "f" else head.leaf.dtype
        if len(shape) == 1:
            return lambda vector, _: vector.astype(dtype, copy=False)
        return lambda vector, _: vector.astype(dtype).reshape(vector.shape[:-1] + shape)[()]
    if head.categories:
        flat = _categorical_sampler(head, rule)
        if isinstance(head.leaf, Discrete):
            return flat
    else:
        flat = _continuous_sampler(head, rule)
    if len(shape) == 1:
        return flat
    return lambda logits, rng: flat(logits, rng).reshape(logits.shape[:-1] + shape)


def _categorical_sampler(head: ActionHead, rule: ActionRule) -> Sampler:
    groups, dtype = None, head.leaf.dtype
    if not isinstance(head.leaf, Discrete):
        # A row of columns for each choice. A short row repeats its last column, which argmax never prefers.
        counts = np.array(head.categories)[:, None]
        ends = counts.cumsum(0)
        groups = np.minimum(ends - counts + np.arange(counts.max()), ends - 1)

    def softmax(logits: Array, rng: np.random.Generator | None) -> Any:
        """The argmax of logits plus Gumbel noise is a sample of their softmax."""
        scores = logits if groups is None else logits.take(groups, -1)
        if rng is not None:
            noise = rng.gumbel(0.0, 1.0, logits.shape)
            noise = noise if groups is None else noise.take(groups, -1)
            extreme = abs(logits.item(logits.argmax()))
            if scores.ndim > 1:  # any one of several choices may have nothing but masked logits
                extreme = max(extreme, -logits.item(logits.argmin()))
            if extreme > LARGEST_UNSHIFTED:
                scores = scores.astype(np.float64) - scores.max(-1, keepdims=True)
            scores = np.add(noise, scores, out=noise)
        return scores.argmax(-1) if groups is None else scores.argmax(-1).astype(dtype, copy=False)

    def epsilon_greedy(logits: Array, rng: np.random.Generator | None) -> Any:
        """With probability epsilon, any action that is not masked."""
        if rng is None or not rule.epsilon or (logits.ndim == 1 and rng.random() >= rule.epsilon):
            return softmax(logits, None)
        is_random = logits.ndim == 1 or rng.random((len(logits), 1)) < rule.epsilon
        return softmax(np.where(is_random & (logits > _MASKED), rng.random(logits.shape), logits), None)

    return epsilon_greedy if head.kind == "q_values" else softmax


def _continuous_sampler(head: ActionHead, rule: ActionRule) -> Sampler:
    kind, size = head.kind, head.leaf.size
    first, second = (..., slice(size)), (..., slice(size, None))
    lowest, highest = (np.array(bound, np.float32) for bound in rule.log_std_range)
    low, high = raw_bounds(head)
    # NumPy combines an array with another faster than with a Python number.
    one, limit, stddev = (np.array(x, np.float32) for x in (1, BETA_INPUT_LIMIT, rule.noise_stddev))
    least = np.array(-limit)

    def beta(logits: Array, rng: np.random.Generator | None) -> Array:
        clipped = np.minimum(np.maximum(logits, least), limit)
        concentrations = np.log1p(np.exp(clipped)) + one
        a, b = concentrations[first], concentrations[second]
        if rng is None:
            return np.asarray(a / (a + b))
        is_few = a.ndim == 1 and size <= _FEW_BETAS
        return np.array(list(map(rng.beta, a.data, b.data)) if is_few else rng.beta(a, b), np.float32)

    def gaussian(logits: Array, rng: np.random.Generator | None) -> Any:
        mean = logits[first]
        if rng is None:
            return np.tanh(mean) if kind == "squashed_gaussian" and rule.squashes_greedy else mean.copy()
        noise = rng.standard_normal(mean.shape).astype(np.float32)
        if kind == "gaussian":
            return noise * np.exp(logits[second]) + mean
        if kind == "deterministic":
            return np.minimum(np.maximum(noise * stddev + mean, low), high)
        return np.tanh(noise * np.exp(np.minimum(np.maximum(logits[second], lowest), highest)) + mean)

    return beta if kind == "beta" else gaussian


class _TracedDistribution:
    """Runs the graph of a user's distribution: one row through bound buffers, or a batch."""

    def __init__(self, traced: Traced, samples: bool) -> None:
        self._what = f"The action from {traced.name}"
        self._session = Session(traced.action_graph(samples), is_capped=True)
        self._idle: list[BoundBuffers] = []

    def raw_vector(self, logits: Array, rng: np.random.Generator | None) -> Array:
        session = self._session
        if logits.ndim > 1:
            feeds = {LOGITS: logits}
            if rng is not None:
                feeds[NOISE] = rng.random((len(logits), *session.inputs[NOISE].shape), np.float32)
            return as_numbers(session.run(feeds)["action"], self._what)
        try:
            buffers = self._idle.pop()
        except IndexError:
            buffers = BoundBuffers(session)
        try:
            buffers.rows[LOGITS][:] = logits
            if rng is not None:
                rng.random(None, np.float32, buffers.rows[NOISE])
            buffers.run()
            return as_numbers(buffers.rows["action"].copy(), self._what)
        finally:
            self._idle.append(buffers)


def as_generator(seed: np.random.Generator | int | None) -> np.random.Generator:
    """Return a generator as it is, a new one for a seed, and that of this process for None."""
    if seed is None:
        return _process_generator(os.getpid())
    if type(seed) is np.random.Generator:
        return seed
    try:
        return np.random.default_rng(seed)
    except (TypeError, ValueError) as error:
        raise RayviveError(
            f"{seed!r} is no seed. Pass a NumPy Generator, or an integer from 0 up."
        ) from error


@functools.lru_cache(maxsize=1)
def _process_generator(process_id: int) -> np.random.Generator:
    """One for each process, so that forked workers do not draw the same numbers."""
    return np.random.default_rng()


def global_generator() -> np.random.Generator:
    """Return NumPy's global stream if it was seeded, as stable-baselines3's `set_random_seed` does."""
    bits = np.random.get_bit_generator()  # type: ignore[attr-defined]
    return _wrap(bits) if bits.seed_seq is None else as_generator(None)


@functools.lru_cache(maxsize=1)
def _wrap(bits: np.random.BitGenerator) -> np.random.Generator:
    return np.random.Generator(bits)
