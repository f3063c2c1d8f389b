"""The base classes of TensorFlow models."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import tensorflow as tf

from rayvive.releases import chosen
from rayvive.standins.modelv2 import ModelV2, add_time_dimension


class TFModelV2(ModelV2):
    def __init__(
        self, obs_space: Any, action_space: Any, num_outputs: Any, model_config: dict[str, Any], name: str
    ) -> None:
        ModelV2.__init__(self, obs_space, action_space, num_outputs, model_config, name, "tf")
        self.var_list: list[Any] = []
        self.graph = None if tf.executing_eagerly() else tf.compat.v1.get_default_graph()

    def register_variables(self, variables: Any) -> None:
        self.var_list.extend(variables.values() if isinstance(variables, dict) else variables)

    def variables(self, as_dict: bool = False) -> Any:
        """In the order in which an eager checkpoint lists them."""
        found = list(self.var_list)
        if not found and chosen.current().finds_variables:
            found = list(_variables_in(vars(self)))
        return {variable.name: variable for variable in found} if as_dict else found

    def trainable_variables(self, as_dict: bool = False) -> Any:
        found = [variable for variable in self.variables() if variable.trainable]
        return {variable.name: variable for variable in found} if as_dict else found

    def update_ops(self) -> list[Any]:
        return []


def _variables_in(value: Any) -> Iterator[Any]:
    if isinstance(value, tf.Variable):
        yield value
    elif isinstance(value, TFModelV2):
        yield from value.variables()
    elif isinstance(value, tf.keras.Model) or (
        isinstance(value, tf.Module) and chosen.current().finds_variables_in_modules
    ):
        yield from value.variables
    elif isinstance(value, dict | list | tuple):
        for member in value.values() if isinstance(value, dict) else value:
            yield from _variables_in(member)


class RecurrentNetwork(TFModelV2):
    """`RecurrentTFModelV2`, until Ray 0.8.6."""

    def forward(self, input_dict: Any, state: Any, seq_lens: Any) -> tuple[Any, Any]:
        outputs, next_state = self.forward_rnn(add_time_dimension(input_dict["obs_flat"]), state, seq_lens)
        return tf.reshape(outputs, [-1, self.num_outputs]), next_state

    def forward_rnn(self, inputs: Any, state: Any, seq_lens: Any) -> tuple[Any, Any]:
        raise NotImplementedError(f"{type(self).__name__} does not define forward_rnn")


class DistributionalQTFModel(TFModelV2):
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
