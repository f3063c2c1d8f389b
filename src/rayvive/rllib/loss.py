"""PPO's loss in few operations. On a small network, RLlib's form of it costs more than the network does."""

from __future__ import annotations

import math
from typing import Any

import torch
from ray.rllib.algorithms.ppo import PPOConfig
from ray.rllib.core.columns import Columns
from ray.rllib.core.distribution.torch.torch_distribution import TorchCategorical, TorchDiagGaussian
from ray.rllib.core.rl_module.rl_module import RLModule
from torch import Tensor
from torch.nn import functional

from rayvive.rllib.module import Batch

_LOG_SQRT_2PI = 0.5 * math.log(2 * math.pi)


def ppo_loss(
    module: RLModule, config: PPOConfig, batch: Batch, outputs: Batch, entropy_coeff: Any, kl_coeff: Tensor
) -> Tensor:
    """Return the loss of `PPOTorchLearner`, without its metrics and the terms that count for nothing."""
    new = _distribution(module.get_train_action_dist_cls(), outputs[Columns.ACTION_DIST_INPUTS])
    ratio = (new.logp(batch[Columns.ACTIONS]) - batch[Columns.ACTION_LOGP]).exp()
    advantages, unclipped = batch[Columns.ADVANTAGES], ratio.detach()
    # Choosing the branch outside autograd spares the backward pass of a clamp and a minimum.
    clipped = advantages * unclipped.clamp(1 - config.clip_param, 1 + config.clip_param)
    loss = -torch.where(clipped < advantages * unclipped, clipped, advantages * ratio)
    if config.use_critic:
        values = module.compute_values(batch, embeddings=outputs.get(Columns.EMBEDDINGS))
        errors = functional.mse_loss(values, batch[Columns.VALUE_TARGETS], reduction="none")
        capped = errors if config.vf_clip_param == math.inf else errors.clamp(max=config.vf_clip_param)
        loss = loss.add(capped, alpha=config.vf_loss_coeff)
    if entropy_coeff:
        loss = loss - entropy_coeff * new.entropy()
    if config.use_kl_loss:
        old = _distribution(module.get_exploration_action_dist_cls(), batch[Columns.ACTION_DIST_INPUTS])
        loss = loss.addcmul(old.kl(new), kl_coeff.detach())
    mask = batch.get(Columns.LOSS_MASK)
    return loss.mean() if mask is None else (loss * (mask / mask.sum())).sum()


def clip_values(values: Tensor, before: Tensor, targets: Tensor, limit: float) -> Tensor:
    """Return each value, or that value kept within `limit` of `before`: whichever has the larger error."""
    plain = values.detach()
    clipped = plain.clamp(before - limit, before + limit)
    return torch.where((plain - targets).abs_() >= (clipped - targets).abs_(), values, clipped)


class _Categorical:
    def __init__(self, logits: Tensor) -> None:
        # A mask's -inf would make 0 * inf of an action that is never chosen.
        self._logps = logits.log_softmax(-1).clamp(min=torch.finfo(logits.dtype).min)

    def logp(self, actions: Tensor) -> Tensor:
        return self._logps.gather(-1, actions.long().unsqueeze(-1)).squeeze(-1)

    def entropy(self) -> Tensor:
        return -(self._logps.exp() * self._logps).sum(-1)

    def kl(self, other: _Categorical) -> Tensor:
        return (self._logps.exp() * (self._logps - other._logps)).sum(-1)


class _Gaussian:
    def __init__(self, logits: Tensor) -> None:
        self._mean, self._log_std = logits.chunk(2, -1)
        self._precision = (-2 * self._log_std).exp()

    def _cross_entropy(self, squares: Tensor) -> Tensor:
        """Without its constant, for these expected squares of the distance from the mean."""
        return self._log_std.addcmul(squares, self._precision, value=0.5).sum(-1)

    def logp(self, actions: Tensor) -> Tensor:
        return -_LOG_SQRT_2PI * actions.shape[-1] - self._cross_entropy(_squared(self._mean, actions))

    def entropy(self) -> Tensor:
        return (self._log_std + (0.5 + _LOG_SQRT_2PI)).sum(-1)

    def kl(self, other: _Gaussian) -> Tensor:
        squares = _squared(other._mean, self._mean) + self._precision.reciprocal()
        return other._cross_entropy(squares) - (self._log_std + 0.5).sum(-1)


def _squared(x: Tensor, y: Tensor) -> Tensor:
    return functional.mse_loss(x, y, reduction="none")


_SHORT_FORMS = {TorchCategorical: _Categorical, TorchDiagGaussian: _Gaussian}


def _distribution(cls: Any, logits: Tensor) -> Any:
    return _SHORT_FORMS.get(cls, cls.from_logits)(logits)
