"""`policy.model`: the step graph behind the few methods that scripts call on a ModelV2."""

from __future__ import annotations

import importlib
import importlib.util
from collections.abc import Callable, Mapping
from typing import Any, Self

import numpy as np

from rayvive.compat.actions import get_input_states
from rayvive.compat.network import Network
from rayvive.errors import RayviveError
from rayvive.graph.model import LOGITS
from rayvive.stubs import active_release
from rayvive.stubs.active_release import real_ray_advice


class UnsupportedModelAttribute(RayviveError, AttributeError):
    """Scripts ask a model what it has."""


class ModelView:
    """`described` gives a network of the right form even before there are weights, `acting` only after."""

    def __init__(self, policy: Any, described: Callable[[], Network], acting: Callable[[], Network]) -> None:
        self._described, self._acting, self._get_weights = described, acting, policy.get_weights
        self.obs_space, self.action_space = policy.observation_space, policy.action_space
        self.model_config, self.view_requirements = policy.config["model"], {}  # type: ignore[var-annotated]

    def __getattr__(self, name: str) -> Any:
        raise UnsupportedModelAttribute(
            f"policy.model has no {name}: it is a traced graph, not the old Keras or torch object. "
            f"policy.get_weights() has its weights. {real_ray_advice(active_release.script())}"
        )

    @property
    def num_outputs(self) -> int:
        return self._described().spec.graph.outputs[LOGITS].shape[0]

    def get_initial_state(self) -> list[Any]:
        return list(self._described().policy.initial_state())

    def __call__(self, input_dict: Mapping[str, Any], state: Any = None, seq_lens: Any = None) -> Any:
        spec = self._acting().spec
        if spec.action_rule.distribution not in ("default", "traced"):
            raise RayviveError(
                f"The model of {spec.origin.algorithm} gave features, which rayvive does not keep. "
                "policy.compute_actions returns the outputs as action_dist_inputs."
            )
        if seq_lens is not None and (np.asarray(seq_lens) != 1).any():
            raise RayviveError("policy.model takes one step of each sequence. Call it once for each step.")
        previous = input_dict.get("prev_actions"), input_dict.get("prev_rewards")
        step = self._acting().step_batch(
            input_dict.get("obs_flat", input_dict["obs"]), state, *previous, rng=None
        )
        return self.tensor_of(step.logits), [self.tensor_of(member) for member in step.state]

    forward = __call__

    def from_batch(self, train_batch: Mapping[str, Any], is_training: bool = True) -> Any:
        return self(train_batch, get_input_states(train_batch), train_batch.get("seq_lens"))

    def value_function(self) -> Any:
        if (value := self._acting().last_value) is None:
            raise RayviveError(
                "There is no value yet. Call the model first, or read vf_preds from the policy."
            )
        return self.tensor_of(np.atleast_1d(np.asarray(value, np.float32)))

    def tensor_of(self, array: Any) -> Any:
        """Of the old framework, where that is installed."""
        is_torch = self._described().spec.origin.framework == "torch"
        module, maker = ("torch", "tensor") if is_torch else ("tensorflow", "constant")
        return (
            getattr(importlib.import_module(module), maker)(array)
            if importlib.util.find_spec(module)
            else array
        )

    def state_dict(self) -> Any:
        return {name: self.tensor_of(array) for name, array in self._get_weights().items()}

    def named_parameters(self) -> Any:
        return iter(self.state_dict().items())

    def parameters(self) -> Any:
        return iter(self.state_dict().values())

    def variables(self, as_dict: bool = False) -> Any:
        return self.state_dict() if as_dict else list(self.parameters())

    trainable_variables = variables

    def eval(self, *args: Any, **kwargs: Any) -> Self:
        return self

    to = cpu = eval

    @property
    def base_model(self) -> _Summary:
        return _Summary(self)

    rnn_model = base_model

    def __repr__(self) -> str:
        spec = self._described().spec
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
