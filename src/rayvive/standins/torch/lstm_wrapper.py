"""What `use_lstm` mixes into a torch network."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor, nn

from rayvive.standins.lstm_wrapper import input_width, lstm_input, view_requirements
from rayvive.standins.torch.misc import SlimFC, one_hot
from rayvive.standins.torch.models import RecurrentNetwork


class LSTMWrapper(RecurrentNetwork, nn.Module):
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

    def forward(self, input_dict: Any, state: Any, seq_lens: Any) -> tuple[Any, Any]:
        input_dict["obs_flat"] = lstm_input(self, input_dict, one_hot, Tensor.float)
        return super().forward(input_dict, state, seq_lens)

    def forward_rnn(self, inputs: Any, state: Any, seq_lens: Any) -> tuple[Any, Any]:
        self._features, next_state = self.lstm(inputs, tuple(part.unsqueeze(0) for part in state))
        return self._logits_branch(self._features), [part.squeeze(0) for part in next_state]

    def get_initial_state(self) -> list[Any]:
        return [torch.zeros(self.cell_size) for _ in range(2)]

    def value_function(self) -> Any:
        return self._value_branch(self._features).reshape(-1)
