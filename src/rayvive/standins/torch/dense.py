"""RLlib's fully connected network in torch."""

from __future__ import annotations

import math
from itertools import pairwise
from typing import Any

from torch import nn

from rayvive.releases import chosen
from rayvive.standins.modelv2 import dense_stack
from rayvive.standins.torch.misc import AppendBiasLayer, SlimFC
from rayvive.standins.torch.models import TorchNetwork


class FullyConnectedNetwork(TorchNetwork):
    def __init__(
        self, obs_space: Any, action_space: Any, num_outputs: Any, model_config: dict[str, Any], name: str
    ) -> None:
        super().__init__(obs_space, action_space, num_outputs, model_config, name)
        sizes, activation = dense_stack(model_config)
        in_size = math.prod(obs_space.shape)

        def stack(widths: list[int]) -> nn.Sequential:
            return nn.Sequential(*(SlimFC(m, n, activation_fn=activation) for m, n in pairwise(widths)))

        self.free_log_std = model_config.get("free_log_std") and chosen.current().v2_has_free_log_std
        self.vf_share_layers = (
            model_config.get("vf_share_layers") or not chosen.current().torch_has_value_tower
        )
        if self.free_log_std:
            num_outputs //= 2
            self._append_free_log_std = AppendBiasLayer(num_outputs)
        ends_hidden = (
            model_config.get("no_final_linear") and num_outputs and chosen.current().torch_has_no_final_linear
        )
        widths = [in_size, *sizes[:-1], num_outputs] if ends_hidden else [in_size, *sizes]
        self._hidden_layers = stack(widths)
        self._logits = SlimFC(widths[-1], num_outputs) if num_outputs and not ends_hidden else None
        self._value_branch_separate = None if self.vf_share_layers else stack([in_size, *sizes])
        self._value_branch = SlimFC(widths[-1], 1)
        self.num_outputs = self.num_outputs or widths[-1]

    def forward(self, input_dict: Any, state: Any, seq_lens: Any) -> tuple[Any, Any]:
        obs = input_dict["obs_flat"].float()
        self._last_flat_in = obs.reshape(obs.shape[0], -1)
        self._features = self._hidden_layers(self._last_flat_in)
        outputs = self._logits(self._features) if self._logits else self._features
        return self._append_free_log_std(outputs) if self.free_log_std else outputs, state

    def value_function(self) -> Any:
        separate = self._value_branch_separate
        return self._value_branch(separate(self._last_flat_in) if separate else self._features).squeeze(1)
