"""Today's PPO learner, with the parts of the old PPO that RLlib has dropped.

RLlib's checkpoints name this class by import path, so it never moves.
"""

from __future__ import annotations

from typing import Any

import torch
from ray.rllib.algorithms.ppo import PPOConfig
from ray.rllib.algorithms.ppo.torch.ppo_torch_learner import PPOTorchLearner
from ray.rllib.connectors.connector_v2 import ConnectorV2
from ray.rllib.connectors.learner import GeneralAdvantageEstimation
from ray.rllib.core.columns import Columns
from ray.rllib.core.rl_module.multi_rl_module import MultiRLModule
from ray.rllib.utils.metrics import NUM_ENV_STEPS_SAMPLED_LIFETIME
from torch import Tensor

from rayvive.rllib.module import Batch, StepGraphModule
from rayvive.rllib.settings import VF_CHANGE_CLIP

_KL_COEFFS = "kl_coeffs"


class OldPPOLearner(PPOTorchLearner):  # type: ignore[misc]
    """Applies `clip_rewards` and the old value clipping, and saves the adaptive KL coefficients."""

    def build(self) -> None:
        super().build()
        if self.config.clip_rewards:
            clip = _ClipRewards(self.config.clip_rewards)
            self._learner_connector.insert_before(GeneralAdvantageEstimation, clip)
        self._learner_connector.append(_AddEstimates())

    def configure_optimizers_for_module(self, module_id: str, config: PPOConfig) -> None:
        parameters = self.get_parameters(self.module[module_id])
        optimizer = torch.optim.Adam(parameters, fused=True)
        self.register_optimizer(
            module_id=module_id, optimizer=optimizer, params=parameters, lr_or_lr_schedule=config.lr
        )

    def before_gradient_based_update(self, *, timesteps: dict[str, int]) -> None:
        super().before_gradient_based_update(timesteps=timesteps)
        # RLlib moves the schedule after an update, so a restored run would begin at its first value.
        for module_id in self.module.keys():  # noqa: SIM118 (it is no dict)
            schedule = self.entropy_coeff_schedulers_per_module[module_id]
            schedule.update(timesteps.get(NUM_ENV_STEPS_SAMPLED_LIFETIME, 0))

    def compute_loss_for_module(
        self, *, module_id: str, config: PPOConfig, batch: Batch, fwd_out: Batch
    ) -> Tensor:
        limit = config.learner_config_dict.get(VF_CHANGE_CLIP)
        if limit is not None and isinstance(self.module[module_id].unwrapped(), StepGraphModule):
            values = clip_values(
                fwd_out[Columns.VF_PREDS], batch[Columns.VF_PREDS], batch[Columns.VALUE_TARGETS], limit
            )
            fwd_out = {**fwd_out, Columns.EMBEDDINGS: values[..., None]}
        loss: Tensor = super().compute_loss_for_module(
            module_id=module_id, config=config, batch=batch, fwd_out=fwd_out
        )
        return loss

    def get_state(self, *args: Any, **kwargs: Any) -> dict[str, Any]:
        kl_coeffs = {module_id: value.item() for module_id, value in self.curr_kl_coeffs_per_module.items()}
        return {**super().get_state(*args, **kwargs), _KL_COEFFS: kl_coeffs}

    def set_state(self, state: dict[str, Any]) -> None:
        super().set_state(state)
        for module_id, value in state.get(_KL_COEFFS, {}).items():
            self.curr_kl_coeffs_per_module[module_id].data.fill_(value)


def clip_values(values: Tensor, before: Tensor, targets: Tensor, limit: float) -> Tensor:
    """Return each value, or that value kept within `limit` of `before`: whichever has the larger error."""
    clipped = values.clamp(before - limit, before + limit)
    return torch.where((values - targets).abs() >= (clipped - targets).abs(), values, clipped)


class _ClipRewards(ConnectorV2):  # type: ignore[misc]
    """True keeps a reward's sign, and a number is a bound. Reported returns stay unclipped."""

    def __init__(self, limit: bool | float) -> None:
        super().__init__()
        self._limit = limit

    def __call__(self, *, batch: dict[str, Any], **kwargs: Any) -> dict[str, Any]:
        for columns in batch.values():
            rewards, limit = columns[Columns.REWARDS], abs(self._limit)
            columns[Columns.REWARDS] = rewards.sign() if self._limit is True else rewards.clamp(-limit, limit)
        return batch


class _AddEstimates(ConnectorV2):  # type: ignore[misc]
    """Adds each old policy's values from before the update, and any missing log-probabilities."""

    @torch.no_grad()
    def __call__(self, *, rl_module: MultiRLModule, batch: dict[str, Any], **kwargs: Any) -> dict[str, Any]:
        for module_id, columns in batch.items():
            if isinstance(module := rl_module[module_id].unwrapped(), StepGraphModule):
                columns[Columns.VF_PREDS] = module.compute_values(columns)
                if Columns.ACTION_LOGP not in columns:
                    old = module.get_exploration_action_dist_cls().from_logits(
                        columns[Columns.ACTION_DIST_INPUTS]
                    )
                    columns[Columns.ACTION_LOGP] = old.logp(columns[Columns.ACTIONS])
        return batch
