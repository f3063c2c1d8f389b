"""The old API's action distributions in torch, which a custom one derives from or is put together of."""

from __future__ import annotations

import math
from typing import Any

import torch
from torch import Tensor, distributions

from rayvive.releases import chosen
from rayvive.standins.action_distribution import ActionDistribution, Choice, PerNumber, TwoPerNumber
from rayvive.standins.modelv2 import SMALL_NUMBER


class TorchDistributionWrapper(ActionDistribution):
    dist: Any
    last_sample: Any = None

    def __init__(self, inputs: Any, model: Any = None) -> None:
        super().__init__(torch.as_tensor(inputs), model)

    def sample(self) -> Any:
        self.last_sample = self.dist.sample()
        return self.last_sample

    def sampled_action_logp(self) -> Any:
        return self.logp(self.last_sample)

    def logp(self, actions: Any) -> Any:
        return self.dist.log_prob(actions)

    def entropy(self) -> Any:
        return self.dist.entropy()

    def kl(self, other: Any) -> Any:
        return distributions.kl_divergence(self.dist, other.dist)


class TorchCategorical(Choice, TorchDistributionWrapper):
    def __init__(self, inputs: Any, model: Any = None, temperature: float = 1.0) -> None:
        super().__init__(inputs / temperature, model)
        self.dist = distributions.Categorical(logits=self.inputs)

    def deterministic_sample(self) -> Any:
        self.last_sample = self.dist.probs.argmax(1)
        return self.last_sample


class TorchMultiCategorical(Choice, TorchDistributionWrapper):
    def __init__(self, inputs: Any, model: Any, input_lens: Any, action_space: Any = None) -> None:
        super().__init__(inputs, model)
        groups = self.inputs.split([int(n) for n in input_lens], 1)
        self.cats: list[Any] = [distributions.Categorical(logits=logits) for logits in groups]

    def sample(self) -> Any:
        self.last_sample = torch.stack([cat.sample() for cat in self.cats], 1)
        return self.last_sample

    def deterministic_sample(self) -> Any:
        self.last_sample = torch.stack([cat.probs.argmax(1) for cat in self.cats], 1)
        return self.last_sample

    def logp(self, actions: Any) -> Any:
        return sum(cat.log_prob(actions[:, index]) for index, cat in enumerate(self.cats))

    def entropy(self) -> Any:
        return sum(cat.entropy() for cat in self.cats)


class TorchDiagGaussian(TwoPerNumber, TorchDistributionWrapper):
    def __init__(self, inputs: Any, model: Any = None, *, action_space: Any = None) -> None:
        super().__init__(inputs, model)
        mean, self.log_std = self.inputs.chunk(2, 1)
        self.dist = distributions.Normal(mean, self.log_std.exp())

    def deterministic_sample(self) -> Any:
        self.last_sample = self.dist.mean
        return self.last_sample

    def logp(self, actions: Any) -> Any:
        return super().logp(actions).sum(-1)

    def entropy(self) -> Any:
        return super().entropy().sum(-1)

    def kl(self, other: Any) -> Any:
        return super().kl(other).sum(-1)


class _Squashed(TwoPerNumber, TorchDistributionWrapper):
    low: Any
    high: Any

    def _squash(self, raw_values: Tensor) -> Any:
        return raw_values * (self.high - self.low) + self.low

    def sample(self) -> Any:
        self.last_sample = self._squash(self.dist.rsample())
        return self.last_sample

    def deterministic_sample(self) -> Any:
        self.last_sample = self._squash(self.dist.mean)
        return self.last_sample

    def logp(self, actions: Any) -> Any:
        return self.dist.log_prob((actions - self.low) / (self.high - self.low)).sum(-1)


class TorchSquashedGaussian(_Squashed):
    def __init__(self, inputs: Any, model: Any = None, low: Any = -1.0, high: Any = 1.0) -> None:
        super().__init__(inputs, model)
        self.mean, log_std = self.inputs.chunk(2, -1)
        self.std, self.low, self.high = log_std.clamp(*chosen.current().sac_log_std_range).exp(), low, high
        self.dist = distributions.Normal(self.mean, self.std)

    def _squash(self, raw_values: Tensor) -> Any:
        return super()._squash((raw_values.tanh() + 1) / 2)

    def logp(self, actions: Any) -> Any:
        unit = ((actions - self.low) / (self.high - self.low) * 2 - 1).clamp(
            SMALL_NUMBER - 1, 1 - SMALL_NUMBER
        )
        density = self.dist.log_prob(unit.atanh()).clamp(-100, 100)
        return (density - torch.log(1 - unit**2 + SMALL_NUMBER)).sum(-1)


class TorchBeta(_Squashed):
    def __init__(self, inputs: Any, model: Any = None, low: Any = 0.0, high: Any = 1.0) -> None:
        limit = -math.log(SMALL_NUMBER)
        super().__init__(torch.as_tensor(inputs).clamp(-limit, limit).exp().log1p() + 1, model)
        self.low, self.high = low, high
        self.dist = distributions.Beta(*self.inputs.chunk(2, -1))


class TorchDirichlet(PerNumber, TorchDistributionWrapper):
    def __init__(self, inputs: Any, model: Any = None) -> None:
        self.epsilon = torch.tensor(1e-7)
        super().__init__(torch.exp(inputs) + self.epsilon, model)
        self.dist = distributions.Dirichlet(self.inputs)

    def deterministic_sample(self) -> Any:
        self.last_sample = self.dist.concentration.softmax(1)
        return self.last_sample


class TorchDeterministic(PerNumber, TorchDistributionWrapper):
    def deterministic_sample(self) -> Any:
        return self.inputs

    def sample(self) -> Any:
        return self.deterministic_sample()
