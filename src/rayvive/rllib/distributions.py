"""Action distributions over a policy's logits. They give raw actions: a connector then scales those."""

from __future__ import annotations

import functools
from typing import Any

import torch
from ray.rllib.core.distribution.distribution import Distribution
from ray.rllib.core.distribution.torch.torch_distribution import TorchCategorical, TorchDiagGaussian
from torch import Tensor

from rayvive.graph.actions import action_heads
from rayvive.graph.policy_spec import ActionRule
from rayvive.rllib.columns import member
from rayvive.rllib.heads import Head, make_head
from rayvive.spaces import Box, Discrete, Space, from_gym, nest


@functools.lru_cache(maxsize=64)
def distribution_class(space: Space, rule: ActionRule) -> Any:
    """RLlib's own class, where it has one that does the same."""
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
        return _total([head.logp(member(value, place.path).reshape(*axes, -1)) for head, place in pairs])

    def entropy(self, **kwargs: Any) -> Tensor:
        return _total([head.entropy() for head in self._heads])

    def kl(self, other: ActionDistribution, **kwargs: Any) -> Tensor:
        return _total([ours.kl(theirs) for ours, theirs in zip(self._heads, other._heads, strict=True)])


def _total(terms: list[Tensor]) -> Tensor:
    return torch.cat(terms, -1).sum(-1)
