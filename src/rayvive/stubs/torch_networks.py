"""RLlib's built-in networks in torch, for custom models that wrap or subclass them."""

from __future__ import annotations

import math
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn

from rayvive.stubs import active_release
from rayvive.stubs.components import (
    build_components,
    build_post_stack,
    encode,
    input_width,
    lstm_input,
    view_requirements,
)
from rayvive.stubs.modelv2 import dense_stack, get_filter_config, post_fcnet_sizes
from rayvive.stubs.torch_models import (
    AppendBiasLayer,
    RecurrentNetwork,
    SlimConv2d,
    SlimFC,
    TorchNetwork,
    one_hot,
    same_padding,
)


class FullyConnectedNetwork(TorchNetwork):
    """The built-in fully connected network."""

    def __init__(
        self, obs_space: Any, action_space: Any, num_outputs: Any, model_config: dict[str, Any], name: str
    ) -> None:
        super().__init__(obs_space, action_space, num_outputs, model_config, name)
        sizes, activation = dense_stack(model_config)
        in_size = math.prod(obs_space.shape)

        def stack(widths: list[int]) -> nn.Sequential:
            return nn.Sequential(*(SlimFC(m, n, activation_fn=activation) for m, n in pairwise(widths)))

        self.free_log_std = model_config.get("free_log_std") and active_release.current().v2_has_free_log_std
        self.vf_share_layers = (
            model_config.get("vf_share_layers") or not active_release.current().torch_has_value_tower
        )
        if self.free_log_std:
            num_outputs //= 2
            self._append_free_log_std = AppendBiasLayer(num_outputs)
        ends_hidden = (
            model_config.get("no_final_linear")
            and num_outputs
            and active_release.current().torch_has_no_final_linear
        )
        widths = [in_size, *sizes[:-1], num_outputs] if ends_hidden else [in_size, *sizes]
        self._hidden_layers = stack(widths)
        self._logits = SlimFC(widths[-1], num_outputs) if num_outputs and not ends_hidden else None
        self._value_branch_separate = None if self.vf_share_layers else stack([in_size, *sizes])
        self._value_branch = SlimFC(widths[-1], 1)
        self.num_outputs = self.num_outputs or widths[-1]

    def forward(self, input_dict: dict[str, Any], state: list[Tensor], seq_lens: Any) -> tuple[Any, Any]:
        obs = input_dict["obs_flat"].float()
        self._last_flat_in = obs.reshape(obs.shape[0], -1)
        self._features = self._hidden_layers(self._last_flat_in)
        outputs = self._logits(self._features) if self._logits else self._features
        return self._append_free_log_std(outputs) if self.free_log_std else outputs, state

    def value_function(self) -> Any:
        separate = self._value_branch_separate
        return self._value_branch(separate(self._last_flat_in) if separate else self._features).squeeze(1)


class VisionNetwork(TorchNetwork):
    """The built-in convolutional network."""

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
        if not active_release.current().torch_vision_has_options:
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
                "relu" if active_release.current().torch_vision_value_is_rectified else None,
            )
            head = SlimConv2d(width, 1, 1, 1, None, activation_fn=activation)
            self._value_branch_separate = nn.Sequential(*self._tower(width), head)

    def _tower(self, last_width: int) -> list[nn.Module]:
        activation = (
            self.model_config.get("conv_activation")
            if active_release.current().torch_has_conv_activation
            else "relu"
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

    def forward(self, input_dict: dict[str, Any], state: list[Tensor], seq_lens: Any) -> tuple[Any, Any]:
        image = input_dict["obs"].float().permute(0, 3, 1, 2)
        features = self._convs(image)
        self._features = image if self._value_branch_separate else features
        return (self._logits(features) if self._logits else features).flatten(1), state

    def value_function(self) -> Any:
        if self._value_branch_separate:
            return self._value_branch_separate(self._features).reshape(-1)
        assert self._value_branch is not None
        return self._value_branch(self._features.flatten(1)).squeeze(1)


class ComplexInputNetwork(TorchNetwork):
    """The built-in network for nested observations, with a sub-network for each leaf."""

    def __init__(
        self, obs_space: Any, action_space: Any, num_outputs: Any, model_config: dict[str, Any], name: str
    ) -> None:
        self.original_space = getattr(obs_space, "original_space", obs_space)
        super().__init__(self.original_space, action_space, num_outputs, model_config, name)
        self._components = build_components(self.original_space, model_config, "torch")
        if active_release.current().torch_saves_towers_twice:
            for attribute, kind in (("cnns", "cnn"), ("one_hot", "one_hot"), ("flatten", "flatten")):
                nets = {str(i): part.net for i, part in enumerate(self._components) if part.kind == kind}
                self.add_module(attribute, nn.ModuleDict(nets))
        for index, part in enumerate(self._components):
            # From 1.10 to 2.0 the other nets were used but not saved, which capturing then reports.
            if part.kind == "cnn" or active_release.current().torch_saves_towers:
                self.add_module(f"{part.kind}_{index}", part.net)
        self.post_fc_stack = build_post_stack(self._components, model_config, "torch")
        width = self.post_fc_stack.num_outputs
        self.logits_layer = SlimFC(width, num_outputs) if num_outputs else None
        self.value_layer = SlimFC(width, 1) if num_outputs else None
        self.num_outputs = num_outputs or sum(part.num_outputs for part in self._components)
        self._value_out = None

    def forward(self, input_dict: dict[str, Any], state: list[Tensor], seq_lens: Any) -> tuple[Any, Any]:
        parts = encode(self._components, input_dict["obs"], one_hot, "torch")
        features, _ = self.post_fc_stack({"obs": torch.cat([part.float() for part in parts], dim=1)})
        if self.logits_layer is None or self.value_layer is None:
            return features, []
        self._value_out = self.value_layer(features).reshape(-1)
        return self.logits_layer(features), []

    def value_function(self) -> Any:
        return self._value_out


class LSTMWrapper(RecurrentNetwork, nn.Module):
    """The LSTM that `use_lstm` puts on top of a model."""

    def __init__(
        self, obs_space: Any, action_space: Any, num_outputs: Any, model_config: dict[str, Any], name: str
    ) -> None:
        nn.Module.__init__(self)
        super().__init__(obs_space, action_space, None, model_config, name)
        self.cell_size = model_config["lstm_cell_size"]
        self.lstm = nn.LSTM(input_width(self), self.cell_size, batch_first=not self.time_major)
        self._logits_branch = SlimFC(self.cell_size, num_outputs)
        self._value_branch = SlimFC(self.cell_size, 1)
        self.num_outputs = num_outputs
        self.view_requirements.update(view_requirements(self))

    def forward(self, input_dict: dict[str, Any], state: list[Tensor], seq_lens: Any) -> tuple[Any, Any]:
        input_dict["obs_flat"] = lstm_input(self, input_dict, one_hot, Tensor.float)
        return super().forward(input_dict, state, seq_lens)

    def forward_rnn(self, inputs: Tensor, state: list[Tensor], seq_lens: Any) -> tuple[Any, Any]:
        self._features, next_state = self.lstm(inputs, tuple(part.unsqueeze(0) for part in state))
        return self._logits_branch(self._features), [part.squeeze(0) for part in next_state]

    def get_initial_state(self) -> list[Any]:
        return [torch.zeros(self.cell_size) for _ in range(2)]

    def value_function(self) -> Any:
        return self._value_branch(self._features).reshape(-1)
