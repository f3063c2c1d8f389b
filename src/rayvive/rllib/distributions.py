"""Action distributions over a policy's logits. They give raw actions: a connector then scales those."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

import torch
from ray.rllib.core.distribution.distribution import Distribution
from ray.rllib.core.distribution.torch.torch_distribution import TorchCategorical, TorchDiagGaussian
from torch import Tensor, distributions
from torch.nn import functional

from rayvive.graph.actions import BETA_INPUT_LIMIT, ActionHead, action_heads, raw_bounds
from rayvive.graph.policy_spec import ActionRule
from rayvive.spaces import Box, Discrete, Space, from_gym, member_at, nest

# Keeps an action off the ends of its range, where the density is not finite.
_MARGIN = 1e-6


class Head:
    """The distribution of one leaf. Every result has a last axis with the leaf's numbers."""

    def __init__(self, distribution: Any, greedy: Tensor) -> None:
        self._distribution, self._greedy = distribution, greedy

    def greedy(self) -> Tensor:
        return self._greedy

    def sample(self) -> Tensor:
        draw = self._distribution.rsample if self._distribution.has_rsample else self._distribution.sample
        action: Tensor = draw()
        return action

    def logp(self, action: Tensor) -> Tensor:
        logp: Tensor = self._distribution.log_prob(action)
        return logp

    def entropy(self) -> Tensor:
        entropy: Tensor = self._distribution.entropy()
        return entropy

    def kl(self, other: Head) -> Tensor:
        return distributions.kl_divergence(self._distribution, other._distribution)


class _SquashedHead(Head):
    """tanh of a Gaussian. The entropy has no closed form, and is estimated from one sample."""

    def sample(self) -> Tensor:
        return super().sample().tanh()

    def logp(self, action: Tensor) -> Tensor:
        unsquashed = action.clamp(_MARGIN - 1, 1 - _MARGIN).atanh()
        return super().logp(unsquashed) - _log_slope_of_tanh(unsquashed)

    def entropy(self) -> Tensor:
        return super().entropy() + _log_slope_of_tanh(super().sample())


class _BetaHead(Head):
    def logp(self, action: Tensor) -> Tensor:
        return super().logp(action.clamp(_MARGIN, 1 - _MARGIN))


class _NoisyHead(Head):
    """DDPG's exploration: the action plus noise, kept within bounds. It has no density to learn from."""

    def __init__(self, place: ActionHead, rule: ActionRule, action: Tensor) -> None:
        super().__init__(_normal(action, torch.full_like(action, rule.noise_stddev)), action)
        self._low, self._high = raw_bounds(place)

    def sample(self) -> Tensor:
        return super().sample().clamp(self._greedy.new_tensor(self._low), self._greedy.new_tensor(self._high))

    def logp(self, action: Tensor) -> Tensor:
        return torch.zeros_like(action)


def make_head(place: ActionHead, rule: ActionRule, logits: Tensor) -> Head:
    if place.categories:
        scores = _grouped(logits, place.categories)
        # Shifted first: beside a mask's -3.4e38 on every action, torch's normalising would be lost.
        weights = scores - scores.amax(-1, keepdim=True).detach()
        if place.kind == "q_values":
            weights = _epsilon_greedy(scores, rule.epsilon).log()
        return Head(distributions.Categorical(logits=weights, validate_args=False), scores.argmax(-1))
    if place.kind == "deterministic":
        return _NoisyHead(place, rule, logits)
    if place.kind == "beta":
        alpha, beta = (functional.softplus(logits.clamp(-BETA_INPUT_LIMIT, BETA_INPUT_LIMIT)) + 1).chunk(
            2, -1
        )
        return _BetaHead(distributions.Beta(alpha, beta, validate_args=False), alpha / (alpha + beta))
    mean, log_std = logits.chunk(2, -1)
    if place.kind == "squashed_gaussian":
        greedy = mean.tanh() if rule.squashes_greedy else mean
        return _SquashedHead(_normal(mean, log_std.clamp(*rule.log_std_range).exp()), greedy)
    return Head(_normal(mean, log_std.exp()), mean)


def _normal(mean: Tensor, stddev: Tensor) -> distributions.Normal:
    return distributions.Normal(mean, stddev, validate_args=False)


def _log_slope_of_tanh(x: Tensor) -> Tensor:
    return 2 * (math.log(2) - x - functional.softplus(-2 * x))


def _grouped(logits: Tensor, categories: Sequence[int]) -> Tensor:
    """One row of scores for each choice; the shorter rows end in scores that are never chosen."""
    lowest, longest = torch.finfo(logits.dtype).min, max(categories)
    groups = torch.split(logits.clamp(min=lowest), list(categories), -1)
    return torch.stack([functional.pad(g, (0, longest - g.shape[-1]), value=-math.inf) for g in groups], -2)


def _epsilon_greedy(q_values: Tensor, epsilon: float) -> Tensor:
    is_best = torch.arange(q_values.shape[-1], device=q_values.device) == q_values.argmax(-1, keepdim=True)
    is_allowed = is_best | (q_values > torch.finfo(q_values.dtype).min)
    return is_best * (1 - epsilon) + is_allowed * (epsilon / is_allowed.sum(-1, keepdim=True))


@functools.lru_cache(maxsize=64)
def distribution_class(space: Space, rule: ActionRule) -> Any:
    """Return RLlib's own class where it does the same, and otherwise an `ActionDistribution`."""
    kind = action_heads(space, rule)[0].kind
    if isinstance(space, Discrete) and kind == "categorical":
        return TorchCategorical
    if isinstance(space, Box) and len(space.shape) == 1 and kind == "gaussian":
        return TorchDiagGaussian
    return type(ActionDistribution.__name__, (ActionDistribution,), {"space": space, "rule": rule})


class ActionDistribution(Distribution):  # type: ignore[misc]
    """One independent head for each leaf of `space`. `distribution_class` binds that and `rule`."""

    space: Space
    rule: ActionRule

    def __init__(self, logits: Tensor, is_greedy: bool = False) -> None:
        self._logits, self._is_greedy = logits, is_greedy
        self._places = action_heads(self.space, self.rule)
        self._heads: list[Head] = [
            make_head(p, self.rule, logits[..., p.start : p.stop]) for p in self._places
        ]

    @classmethod
    def from_logits(cls, logits: Tensor, **kwargs: Any) -> ActionDistribution:
        return cls(logits)

    @classmethod
    def required_input_dim(cls, space: Any, **kwargs: Any) -> int:
        return action_heads(from_gym(space), cls.rule)[-1].stop

    def to_deterministic(self) -> ActionDistribution:
        return type(self)(self._logits, is_greedy=True)

    def sample(self, *, sample_shape: Any = None, **kwargs: Any) -> Any:
        with torch.no_grad():
            return self.rsample(sample_shape=sample_shape)

    def rsample(self, *, sample_shape: Any = None, **kwargs: Any) -> Any:
        """Gradients pass through the continuous leaves."""
        if sample_shape:
            return type(self)(
                self._logits.expand(*sample_shape, *self._logits.shape), self._is_greedy
            ).rsample()
        flat = [head.greedy() if self._is_greedy else head.sample() for head in self._heads]
        shapes = [(*self._logits.shape[:-1], *place.leaf.shape) for place in self._places]
        return nest(self.space, map(torch.reshape, flat, shapes))

    def logp(self, value: Any, **kwargs: Any) -> Tensor:
        axes = self._logits.shape[:-1]
        if self._is_greedy:
            return self._logits.new_zeros(axes)
        pairs = zip(self._heads, self._places, strict=True)
        return _total([head.logp(member_at(value, place.path).reshape(*axes, -1)) for head, place in pairs])

    def entropy(self, **kwargs: Any) -> Tensor:
        return _total([head.entropy() for head in self._heads])

    def kl(self, other: ActionDistribution, **kwargs: Any) -> Tensor:
        return _total([ours.kl(theirs) for ours, theirs in zip(self._heads, other._heads, strict=True)])


def _total(terms: list[Tensor]) -> Tensor:
    return torch.cat(terms, -1).sum(-1)
