"""One build of a model with the saved weights in it, called as the old policy called it."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from rayvive.capture import arguments
from rayvive.capture.failures import ModelFault, WeightsDoNotFit
from rayvive.capture.torch.old_habits import warn_of_dropout
from rayvive.capture.torch.unrolling import longest_sequence_known
from rayvive.capture.trace import named_outputs, optional_value
from rayvive.graph.custom_model import ModelRequest
from rayvive.releases import chosen


class Step(nn.Module):
    """Takes the step graph's inputs in order, and returns its outputs by name."""

    def __init__(self, cls: Any, request: ModelRequest, obs_dtype: str) -> None:
        super().__init__()
        self.model: Any = arguments.construct_model(cls, request)
        if not isinstance(self.model, nn.Module):
            raise ModelFault("it is not an nn.Module, so it has no weights to load")
        self._request, self._obs_dtype = request, obs_dtype
        self.has_value = request.role == "policy"
        if request.role == "lstm_input":
            _drop_overwritten_layers(self.model, request)
        self.claimed = _load_weights(self.model, request)
        if chosen.current().torch_acts_in_eval_mode:
            self.eval()
        for module in self.modules():
            if isinstance(module, nn.RNNBase) and module.training and module.dropout:
                module.dropout = 0.0
                warn_of_dropout()

    def initial_state(self) -> list[Any]:
        states = [] if self._request.role == "lstm_input" else self.model.get_initial_state()
        return [np.array(s.detach() if isinstance(s, Tensor) else s, np.float32) for s in states or ()]

    def forward(self, *inputs: Tensor) -> dict[str, Tensor]:
        obs, prev_action, prev_reward, *state = (x.clone() for x in inputs)  # models write to them
        input_dict = arguments.input_dict(
            self._request, _cast(obs, self._obs_dtype), prev_action, prev_reward, _cast
        )
        seq_lens = torch.ones(obs.shape[0], dtype=torch.int32)
        with longest_sequence_known(seq_lens):
            logits, next_state = arguments.call_model(self.model, input_dict, state, seq_lens)
        value = optional_value(type(self.model), self.model.value_function) if self.has_value else None
        outputs = named_outputs(logits, value, next_state)
        return {name: torch.as_tensor(output).float() for name, output in outputs.items()}


def _cast(tensor: Tensor, dtype: str) -> Tensor:
    return tensor.to(getattr(torch, dtype))


def _drop_overwritten_layers(model: nn.Module, request: ModelRequest) -> None:
    """The wrapper and the model were one object, on which the wrapper's layers were set last."""
    core = "lstm" if request.model_config.get("use_lstm") else "gtrxl"
    for name in {core, "_logits_branch", "_value_branch"} & dict(model.named_children()).keys():
        delattr(model, name)


def _load_weights(model: nn.Module, request: ModelRequest) -> frozenset[str]:
    own = model.state_dict()
    for name, tensor in own.items():
        saved = request.weights.get(name)
        if saved is None and not name.endswith("num_batches_tracked"):
            raise WeightsDoNotFit(f"the checkpoint has no weight {name}, of shape {tuple(tensor.shape)}")
        if saved is not None and saved.shape != tensor.shape:
            raise WeightsDoNotFit(
                f"the weight {name} has shape {saved.shape}, where the model has {tuple(tensor.shape)}"
            )
    found = {
        name: torch.from_numpy(np.array(request.weights[name])) for name in own if name in request.weights
    }
    model.load_state_dict(found, strict=False)
    return frozenset(found)
