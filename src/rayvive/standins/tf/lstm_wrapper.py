"""What `use_lstm` mixes into a Keras network."""

from __future__ import annotations

from typing import Any

import numpy as np
import tensorflow as tf

from rayvive.releases import chosen
from rayvive.standins.lstm_wrapper import input_width, lstm_input, view_requirements
from rayvive.standins.tf.misc import one_hot
from rayvive.standins.tf.models import RecurrentNetwork


class LSTMWrapper(RecurrentNetwork):
    def __init__(
        self, obs_space: Any, action_space: Any, num_outputs: Any, model_config: dict[str, Any], name: str
    ) -> None:
        super().__init__(obs_space, action_space, None, model_config, name)
        layers = (tf.compat.v1 if chosen.current().keras_lstm_has_hard_gates else tf).keras.layers
        self.cell_size = model_config["lstm_cell_size"]
        inputs = layers.Input((None, input_width(self)))
        state = [layers.Input((self.cell_size,)) for _ in range(2)]
        lstm = layers.LSTM(self.cell_size, return_sequences=True, return_state=True, name="lstm")
        features, *next_state = lstm(inputs, initial_state=state)
        heads = [layers.Dense(num_outputs, name="logits")(features), layers.Dense(1, name="values")(features)]
        self._rnn_model = tf.keras.Model([inputs, *state], heads + next_state)
        self.num_outputs = num_outputs
        self.view_requirements.update(view_requirements(self))
        if not chosen.current().finds_variables:
            self.register_variables(self._rnn_model.variables)

    def forward(self, input_dict: Any, state: Any, seq_lens: Any) -> tuple[Any, Any]:
        input_dict["obs_flat"] = lstm_input(self, input_dict, one_hot, lambda x: tf.cast(x, tf.float32))
        return super().forward(input_dict, state, seq_lens)

    def forward_rnn(self, inputs: Any, state: Any, seq_lens: Any) -> tuple[Any, Any]:
        outputs, self._value_out, *next_state = self._rnn_model([inputs, *state])
        return outputs, next_state

    def get_initial_state(self) -> list[Any]:
        return [np.zeros(self.cell_size, np.float32) for _ in range(2)]

    def value_function(self) -> Any:
        return tf.reshape(self._value_out, [-1])
