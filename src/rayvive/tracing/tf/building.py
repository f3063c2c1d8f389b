"""Build a TensorFlow model in a graph of its own, as the old policy did."""

from __future__ import annotations

import copy
from dataclasses import dataclass
from typing import Any

import numpy as np
import tensorflow as tf

from rayvive.graph.custom_model import ModelRequest
from rayvive.graph.model import OBS, PREV_ACTION, PREV_REWARD, state_in
from rayvive.stubs.tf_models import Model, linear
from rayvive.tracing import arguments
from rayvive.tracing.tf.patches import resolve_static_conds
from rayvive.tracing.trace import input_shapes, named_outputs, optional_value

tf1 = tf.compat.v1

SCOPE = "policy"


@dataclass
class Build:
    """A model that has been built for one step, with its session.

    `variables` are those that the model lists. `value_variables` were created by its value function.
    """

    session: tf.compat.v1.Session
    inputs: dict[str, tf.Tensor]
    outputs: dict[str, tf.Tensor]
    initial_state: list[Any]
    variables: list[tf.Variable]
    value_variables: list[tf.Variable]

    def all_variables(self) -> list[tf.Variable]:
        """Return every variable of the graph, whether or not the model lists it."""
        return list(self.session.graph.get_collection(tf1.GraphKeys.GLOBAL_VARIABLES))


def build(cls: Any, request: ModelRequest, obs_dtype: str) -> Build:
    """Construct the model in a new graph, and call it for one step."""
    config = tf1.ConfigProto(device_count={"GPU": 0}, allow_soft_placement=True)
    session = tf1.Session(graph=tf.Graph(), config=config)
    with session.graph.as_default(), session.as_default(), tf.device("/CPU:0"), resolve_static_conds():
        tf1.keras.backend.set_learning_phase(0)
        inputs = {name: _placeholder(name, shape) for name, shape in input_shapes(request, ()).items()}
        input_dict = arguments.input_dict(
            request, tf.cast(inputs[OBS], obs_dtype), inputs[PREV_ACTION], inputs[PREV_REWARD], tf.cast
        )
        seq_lens = tf.ones(tf.shape(inputs[OBS])[:1], tf.int32)
        with tf1.variable_scope(SCOPE):
            model = (
                _ModelV1(cls, request) if issubclass(cls, Model) else arguments.construct_model(cls, request)
            )
            initial_state = [] if request.role == "lstm_input" else list(model.get_initial_state() or ())
            with tf.name_scope("/"):
                state = [
                    _placeholder(state_in(i), tuple(_shape(part))) for i, part in enumerate(initial_state)
                ]
            logits, next_state = arguments.call_model(model, input_dict, state, seq_lens)
            count = len(tf1.global_variables())
            has_value = request.role == "policy" or (request.role == "lstm_input" and issubclass(cls, Model))
            value = optional_value(cls, model.value_function) if has_value else None
        inputs |= {state_in(index): part for index, part in enumerate(state)}
        named = named_outputs(logits, value, next_state)
        outputs = {name: tf.identity(tf.cast(tensor, tf.float32), name) for name, tensor in named.items()}
        return Build(
            session, inputs, outputs, initial_state, model.variables(), tf1.global_variables()[count:]
        )


def _placeholder(name: str, shape: tuple[int, ...]) -> tf.Tensor:
    return tf1.placeholder(tf.float32, (None, *shape), name)


def _shape(state: Any) -> Any:
    return state.shape.as_list() if tf.is_tensor(state) else np.shape(state)


class _ModelV1:
    """A ModelV1 class behind ModelV2's methods, with the value head that the policy gave it."""

    def __init__(self, cls: Any, request: ModelRequest) -> None:
        self._cls, self._request = cls, request
        self._config = arguments.model_config(cls, request)
        self._obs_space = arguments.model_observation_space(request)
        self._action_space = arguments.gym_space(request.action_space)

    def get_initial_state(self) -> list[Any]:
        return [np.zeros(shape, np.float32) for shape in self._config.get("state_shape") or ()]

    def variables(self) -> list[tf.Variable]:
        return []

    def __call__(self, input_dict: Any, state: list[Any], seq_lens: Any) -> tuple[Any, list[Any]]:
        self._input_dict, size = input_dict, self._request.num_outputs
        with tf1.variable_scope("default_model") as self._scope:
            self._model = self._cls(
                input_dict,
                self._obs_space,
                self._action_space,
                size,
                self._config,
                state_in=state,
                seq_lens=seq_lens,
            )
        is_wrapped = self._request.role == "lstm_input"
        return self._model.last_layer if is_wrapped else self._model.outputs, self._model.state_out

    def value_function(self) -> Any:
        is_wrapped, last_layer = self._request.role == "lstm_input", self._model.last_layer
        with tf1.variable_scope(self._scope), tf1.variable_scope("value_function", reuse=tf1.AUTO_REUSE):
            if self._config["vf_share_layers"]:
                return None if is_wrapped else linear(last_layer, 1, "value_function")
            input_dict, space = self._input_dict, self._obs_space
            if is_wrapped:  # the second network read the first one's last layer
                input_dict, space = {**input_dict, "obs": last_layer}, copy.copy(space)
                vars(space).pop("original_space", None)
            config = {**self._config, "free_log_std": False, "use_lstm": False}
            return self._cls(
                input_dict, space, self._action_space, 1, config, state_in=None, seq_lens=None
            ).outputs
