"""The base classes of torch models."""

from __future__ import annotations

from typing import Any

from torch import nn

from rayvive.standins.modelv2 import ModelV2, add_time_dimension


class TorchModelV2(ModelV2):
    """A subclass also derives from `nn.Module`, and calls both constructors."""

    def __init__(
        self, obs_space: Any, action_space: Any, num_outputs: Any, model_config: dict[str, Any], name: str
    ) -> None:
        ModelV2.__init__(self, obs_space, action_space, num_outputs, model_config, name, "torch")
        self.tower_stats: dict[str, Any] = {}

    def variables(self: Any, as_dict: bool = False) -> Any:
        return self.state_dict() if as_dict else list(self.parameters())

    def trainable_variables(self: Any, as_dict: bool = False) -> Any:
        found = {name: weight for name, weight in self.named_parameters() if weight.requires_grad}
        return found if as_dict else list(found.values())


class TorchNetwork(TorchModelV2, nn.Module):
    """Both bases at once, as the built-in networks have them."""

    def __init__(
        self, obs_space: Any, action_space: Any, num_outputs: Any, model_config: dict[str, Any], name: str
    ) -> None:
        nn.Module.__init__(self)
        TorchModelV2.__init__(self, obs_space, action_space, num_outputs, model_config, name)


class RecurrentNetwork(TorchModelV2):
    def forward(self, input_dict: Any, state: Any, seq_lens: Any) -> tuple[Any, Any]:
        time_major = bool(self.model_config.get("_time_major"))
        inputs = add_time_dimension(input_dict["obs_flat"].float(), seq_lens, "torch", time_major)
        outputs, next_state = self.forward_rnn(inputs, state, seq_lens)
        return outputs.reshape(-1, self.num_outputs), next_state

    def forward_rnn(self, inputs: Any, state: Any, seq_lens: Any) -> tuple[Any, Any]:
        raise NotImplementedError(f"{type(self).__name__} does not define forward_rnn")


class RecurrentTorchModel(RecurrentNetwork, TorchNetwork):
    """Ray 0.8.5's, which was already an `nn.Module`."""


class DQNTorchModel(TorchNetwork):
    """Only the part before the Q heads, which rayvive adds itself."""

    def __init__(
        self,
        obs_space: Any,
        action_space: Any,
        num_outputs: Any,
        model_config: dict[str, Any],
        name: str,
        **head_settings: Any,
    ) -> None:
        super().__init__(obs_space, action_space, num_outputs, model_config, name)
