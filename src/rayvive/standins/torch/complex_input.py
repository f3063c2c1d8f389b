"""RLlib's network for Dict and Tuple observations, in torch."""

from __future__ import annotations

from typing import Any

import torch
from torch import nn

from rayvive.releases import chosen
from rayvive.standins.components import build_components, build_post_stack, encode
from rayvive.standins.torch.misc import SlimFC, one_hot
from rayvive.standins.torch.models import TorchNetwork


class ComplexInputNetwork(TorchNetwork):
    def __init__(
        self, obs_space: Any, action_space: Any, num_outputs: Any, model_config: dict[str, Any], name: str
    ) -> None:
        self.original_space = getattr(obs_space, "original_space", obs_space)
        super().__init__(self.original_space, action_space, num_outputs, model_config, name)
        self._components = build_components(self.original_space, model_config, "torch")
        if chosen.current().torch_saves_towers_twice:
            for attribute, kind in (("cnns", "cnn"), ("one_hot", "one_hot"), ("flatten", "flatten")):
                nets = {str(i): part.net for i, part in enumerate(self._components) if part.kind == kind}
                self.add_module(attribute, nn.ModuleDict(nets))
        for index, part in enumerate(self._components):
            # From 1.10 to 2.0 the other nets were used but not saved, which capturing then reports.
            if part.kind == "cnn" or chosen.current().torch_saves_towers:
                self.add_module(f"{part.kind}_{index}", part.net)
        self.post_fc_stack = build_post_stack(self._components, model_config, "torch")
        width = self.post_fc_stack.num_outputs
        self.logits_layer = SlimFC(width, num_outputs) if num_outputs else None
        self.value_layer = SlimFC(width, 1) if num_outputs else None
        self.num_outputs = num_outputs or sum(part.num_outputs for part in self._components)
        self._value_out = None

    def forward(self, input_dict: Any, state: Any, seq_lens: Any) -> tuple[Any, Any]:
        parts = encode(self._components, input_dict["obs"], one_hot, "torch")
        features, _ = self.post_fc_stack({"obs": torch.cat([part.float() for part in parts], dim=1)})
        if self.logits_layer is None or self.value_layer is None:
            return features, []
        self._value_out = self.value_layer(features).reshape(-1)
        return self.logits_layer(features), []

    def value_function(self) -> Any:
        return self._value_out
