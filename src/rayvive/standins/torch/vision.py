"""RLlib's vision network in torch."""

from __future__ import annotations

from itertools import pairwise
from typing import Any

import torch
from torch import nn

from rayvive.releases import chosen
from rayvive.standins.modelv2 import get_filter_config, post_fcnet_sizes
from rayvive.standins.torch.misc import SlimConv2d, SlimFC, same_padding
from rayvive.standins.torch.models import TorchNetwork


class VisionNetwork(TorchNetwork):
    def __init__(
        self, obs_space: Any, action_space: Any, num_outputs: Any, model_config: dict[str, Any], name: str
    ) -> None:
        super().__init__(obs_space, action_space, num_outputs, model_config, name)
        self._filters = model_config.get("conv_filters") or get_filter_config(obs_space.shape)
        width = self._filters[-1][0]
        self.last_layer_is_flattened = not num_outputs
        self._logits: nn.Module | None = None
        self._value_branch: nn.Module | None = None
        self._value_branch_separate: nn.Module | None = None
        if not chosen.current().torch_vision_has_options:
            self._convs = nn.Sequential(*self._tower(width), nn.Flatten())
            self._logits, self._value_branch = SlimFC(width, num_outputs), SlimFC(width, 1)
            return
        self._convs = nn.Sequential(*self._policy_layers(width))
        if model_config.get("no_final_linear") and num_outputs:
            width = num_outputs
        if not num_outputs:
            self.num_outputs = self._convs(torch.zeros(1, *obs_space.shape).permute(0, 3, 1, 2)).shape[1]
        if model_config.get("vf_share_layers"):
            self._value_branch = SlimFC(width, 1)
        else:
            width, activation = (
                self._filters[-1][0],
                "relu" if chosen.current().torch_vision_value_is_rectified else None,
            )
            head = SlimConv2d(width, 1, 1, 1, None, activation_fn=activation)
            self._value_branch_separate = nn.Sequential(*self._tower(width), head)

    def _tower(self, last_width: int) -> list[nn.Module]:
        activation = (
            self.model_config.get("conv_activation") if chosen.current().torch_has_conv_activation else "relu"
        )
        *size, channels = self.obs_space.shape
        layers: list[nn.Module] = []
        for width, kernel, stride in self._filters[:-1]:
            padding, size[:] = same_padding(size, kernel, stride)
            layers.append(SlimConv2d(channels, width, kernel, stride, padding, activation_fn=activation))
            channels = width
        _, kernel, stride = self._filters[-1]
        return [*layers, SlimConv2d(channels, last_width, kernel, stride, None, activation_fn=activation)]

    def _policy_layers(self, width: int) -> list[nn.Module]:
        later, size = post_fcnet_sizes(self.model_config), self.num_outputs
        activation = self.model_config.get("post_fcnet_activation")
        if not size:
            return [*self._tower(width), nn.Flatten()]
        if self.model_config.get("no_final_linear"):
            widths = [width, *later[:-1], size] if later else [size]
            return [*self._tower(widths[0]), *(SlimFC(m, n, None, activation) for m, n in pairwise(widths))]
        if not later:
            self._logits = SlimConv2d(width, size, 1, 1, (0, 0, 0, 0), activation_fn=None)
            return self._tower(width)
        self._logits = SlimFC(later[-1], size)
        activations = [activation] * (len(later) - 1) + [None]  # Ray left the last hidden layer linear
        dense = (
            SlimFC(m, n, None, fn) for (m, n), fn in zip(pairwise([width, *later]), activations, strict=True)
        )
        return [*self._tower(width), nn.Flatten(), *dense]

    def _hidden_layers(self, obs: Any) -> Any:
        return self._convs(obs.permute(0, 3, 1, 2)).flatten(1)

    def forward(self, input_dict: Any, state: Any, seq_lens: Any) -> tuple[Any, Any]:
        image = input_dict["obs"].float().permute(0, 3, 1, 2)
        features = self._convs(image)
        self._features = image if self._value_branch_separate else features
        return (self._logits(features) if self._logits else features).flatten(1), state

    def value_function(self) -> Any:
        if self._value_branch_separate:
            return self._value_branch_separate(self._features).reshape(-1)
        assert self._value_branch is not None
        return self._value_branch(self._features.flatten(1)).squeeze(1)
