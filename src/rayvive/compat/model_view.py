"""`policy.model`: the step graph behind the few methods that scripts call on a ModelV2."""

from __future__ import annotations

import importlib
import importlib.util
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from rayvive.compat.actions import states_in
from rayvive.errors import RayviveError
from rayvive.graph.model import LOGITS

if TYPE_CHECKING:
    from rayvive.compat.policy import NetworkPolicy


class ModelView:
    def __init__(self, policy: NetworkPolicy) -> None:
        self._policy = policy
        self._last_value: Any = None
        self.obs_space, self.action_space = policy.observation_space, policy.action_space
        self.model_config = policy.config["model"]

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(
            f"policy.model has no {name}: it is a traced graph, not the old Keras or torch object. "
            "policy.get_weights() has its weights, and the legacy image has the real model."
        )

    @property
    def num_outputs(self) -> int:
        return self._policy.restored.policy.spec.graph.outputs[LOGITS].shape[0]

    def get_initial_state(self) -> list[Any]:
        return self._policy.get_initial_state()

    def __call__(self, input_dict: Mapping[str, Any], state: Any = None, seq_lens: Any = None) -> Any:
        spec = self._policy.restored.policy.spec
        if spec.action_rule.distribution != "default":
            raise RayviveError(
                f"The model of {spec.origin.algorithm} gave features, which rayvive does not keep. "
                "policy.compute_actions returns the outputs as action_dist_inputs."
            )
        if seq_lens is not None and (np.asarray(seq_lens) != 1).any():
            raise RayviveError("policy.model takes one step of each sequence. Call it once for each step.")
        previous = input_dict.get("prev_actions"), input_dict.get("prev_rewards")
        step = self._policy.step_batch(input_dict["obs"], state, *previous, explore=False)
        self._last_value = step.value
        return self._tensor(step.logits), [self._tensor(member) for member in step.state]

    forward = __call__

    def from_batch(self, train_batch: Mapping[str, Any], is_training: bool = True) -> Any:
        return self(train_batch, states_in(train_batch), train_batch.get("seq_lens"))

    def value_function(self) -> Any:
        if self._last_value is None:
            raise RayviveError(
                "There is no value yet. Call the model first, or read vf_preds from the policy."
            )
        return self._tensor(self._last_value)

    def note_value(self, value: Any) -> None:
        """The policy's calls went through the model, so `value_function` follows them too."""
        self._last_value = None if value is None else np.atleast_1d(np.asarray(value, np.float32))

    def _tensor(self, array: Any) -> Any:
        """Of the old framework, where that is installed."""
        is_torch = self._policy.restored.policy.spec.origin.framework == "torch"
        module, maker = ("torch", "tensor") if is_torch else ("tensorflow", "constant")
        return (
            getattr(importlib.import_module(module), maker)(array)
            if importlib.util.find_spec(module)
            else array
        )

    def state_dict(self) -> Any:
        return {name: self._tensor(array) for name, array in self._policy.get_weights().items()}

    def eval(self) -> Self:
        return self

    @property
    def base_model(self) -> _Summary:
        return _Summary(self)

    rnn_model = base_model

    def __repr__(self) -> str:
        spec = self._policy.restored.policy.spec
        rows = (f"  {name} {array.shape}" for name, array in spec.graph.weights.items())
        return "\n".join([f"{spec.origin.network}, with the weights:", *rows])


class _Summary:
    """Scripts print the Keras model in passing."""

    def __init__(self, model: ModelView) -> None:
        self._model = model

    def summary(self, *args: Any, **kwargs: Any) -> None:
        print(self._model)

    def __getattr__(self, name: str) -> Any:
        return self._model.__getattr__(f"base_model.{name}")
