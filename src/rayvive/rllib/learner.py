"""Today's PPO learner, with the parts of the old PPO that RLlib has dropped.

RLlib's checkpoints name this class by import path, so it never moves.
"""

from __future__ import annotations

import math
from typing import Any

import torch
from ray.rllib.algorithms.ppo import PPOConfig
from ray.rllib.algorithms.ppo.torch.ppo_torch_learner import PPOTorchLearner
from ray.rllib.connectors.connector_v2 import ConnectorV2
from ray.rllib.connectors.learner import GeneralAdvantageEstimation
from ray.rllib.core.columns import Columns
from ray.rllib.core.rl_module.multi_rl_module import MultiRLModule
from ray.rllib.utils.metrics import NUM_ENV_STEPS_SAMPLED_LIFETIME, WEIGHTS_SEQ_NO
from torch import Tensor

from rayvive.rllib.loss import clip_values, ppo_loss
from rayvive.rllib.minibatches import Minibatches
from rayvive.rllib.module import Batch, StepGraphModule
from rayvive.rllib.settings import VF_CHANGE_CLIP

_KL_COEFFS = "kl_coeffs"


class OldPPOLearner(PPOTorchLearner):  # type: ignore[misc]
    """Applies `clip_rewards` and the old value clipping, and saves the adaptive KL coefficients.

    RLlib computes its metrics for every minibatch, and keeps those of the last. Here the earlier minibatches
    take the same gradient steps without them.
    """

    _epochs: tuple[int, int, bool] | None = None
    _is_reporting = True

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

    def update(self, *args: Any, **options: Any) -> Any:
        # Several learners must agree on the number of minibatches, which RLlib's own loop sees to.
        is_counted = self.config.num_learners > 1 or {"num_iters", "num_total_minibatches"} & options.keys()
        if options.get("minibatch_size") and not is_counted:
            self._epochs = (
                options.pop("minibatch_size"),
                options.pop("num_epochs", 1),
                options.pop("shuffle_batch_per_epoch", False),
            )
        try:
            return super().update(*args, **options)
        finally:
            self._epochs, self._is_reporting = None, True

    def _update(self, batch: dict[str, Any]) -> Any:
        if self._epochs is None:
            return super()._update(batch)
        minibatches = Minibatches(batch, *self._epochs)
        for number, minibatch in enumerate(minibatches, 1):
            self._is_reporting = number == len(minibatches)
            for columns in () if self._is_reporting else minibatch.values():
                columns.pop(WEIGHTS_SEQ_NO, None)  # only a metric reads it
            results = super()._update(minibatch)
        return results

    def compute_loss_for_module(
        self, *, module_id: str, config: PPOConfig, batch: Batch, fwd_out: Batch
    ) -> Tensor:
        module, limit = self.module[module_id].unwrapped(), config.learner_config_dict.get(VF_CHANGE_CLIP)
        if limit is not None and isinstance(module, StepGraphModule):
            values = clip_values(
                fwd_out[Columns.VF_PREDS], batch[Columns.VF_PREDS], batch[Columns.VALUE_TARGETS], limit
            )
            fwd_out = {**fwd_out, Columns.EMBEDDINGS: values[..., None]}
        if not self._is_reporting:
            entropy_coeff = self.entropy_coeff_schedulers_per_module[module_id].get_current_value()
            kl_coeff = self.curr_kl_coeffs_per_module[module_id]
            return ppo_loss(module, config, batch, fwd_out, entropy_coeff, kl_coeff)
        loss: Tensor = super().compute_loss_for_module(
            module_id=module_id, config=config, batch=batch, fwd_out=fwd_out
        )
        return loss

    def apply_gradients(self, gradients_dict: dict[Any, Tensor]) -> None:
        """One test of all the gradients spares RLlib's two of each. It still handles those that fail."""
        is_plain = not (self._is_reporting or self._grad_scalers or self._lr_scheduler_classes)
        sums = [gradient.sum() for gradient in gradients_dict.values()] if is_plain else []
        if not (sums and math.isfinite(torch.stack(sums).sum())):
            super().apply_gradients(gradients_dict)
            return
        for parameter, gradient in gradients_dict.items():
            parameter.grad = gradient
        for module_id in self.module.keys():  # noqa: SIM118 (it is no dict)
            for _, optimizer in self.get_optimizers_for_module(module_id):
                optimizer.step()

    def get_state(self, *args: Any, **kwargs: Any) -> dict[str, Any]:
        kl_coeffs = {module_id: value.item() for module_id, value in self.curr_kl_coeffs_per_module.items()}
        return {**super().get_state(*args, **kwargs), _KL_COEFFS: kl_coeffs}

    def set_state(self, state: dict[str, Any]) -> None:
        super().set_state(state)
        for module_id, value in state.get(_KL_COEFFS, {}).items():
            self.curr_kl_coeffs_per_module[module_id].data.fill_(value)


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
