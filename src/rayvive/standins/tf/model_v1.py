"""ModelV1, whose constructor writes the graph, and its two built-in networks."""

from __future__ import annotations

from typing import Any

import tensorflow as tf

from rayvive.standins.frameworks import get_activation_fn
from rayvive.standins.modelv2 import flatten, get_filter_config
from rayvive.standins.preprocessors import restore_original_dimensions

tf1 = tf.compat.v1


class Model:
    def __init__(
        self,
        input_dict: Any,
        obs_space: Any,
        action_space: Any,
        num_outputs: int,
        options: dict[str, Any],
        state_in: Any = None,
        seq_lens: Any = None,
    ) -> None:
        self.input_dict, self.obs_space, self.action_space = input_dict, obs_space, action_space
        self.num_outputs, self.options, self.seq_lens = num_outputs, options, seq_lens
        self.state_in = state_in or []
        self.state_init: list[Any] = []
        self.state_out: list[Any] = []
        self.scope = tf1.get_variable_scope()
        size = num_outputs // 2 if options.get("free_log_std") else num_outputs
        nested = {**input_dict, "obs": restore_original_dimensions(input_dict["obs"], obs_space)}
        self.outputs, self.last_layer = self._build_layers_v2(nested, size, options)
        if options.get("free_log_std"):
            log_std = tf.zeros_like(self.outputs) + tf1.get_variable("log_std", [size])
            self.outputs = tf.concat([self.outputs, log_std], axis=1)

    def _build_layers_v2(self, input_dict: Any, num_outputs: int, options: dict[str, Any]) -> tuple[Any, Any]:
        return self._build_layers(self.input_dict["obs"], num_outputs, options)

    def _build_layers(self, inputs: Any, num_outputs: int, options: dict[str, Any]) -> tuple[Any, Any]:
        raise NotImplementedError(f"{type(self).__name__} does not define _build_layers_v2")

    def value_function(self) -> Any:
        """Never asked for: the policy made a value head of its own."""
        raise NotImplementedError


class FullyConnectedNetwork(Model):
    def _build_layers(self, inputs: Any, num_outputs: int, options: dict[str, Any]) -> tuple[Any, Any]:
        activation, sizes = get_activation_fn(options.get("fcnet_activation")), options["fcnet_hiddens"]
        ends_hidden = bool(options.get("no_final_linear") and sizes)
        x = flatten(inputs)
        for number, size in enumerate(sizes[:-1] if ends_hidden else sizes, 1):
            x = tf1.layers.dense(x, size, activation, name=f"fc{number}")
        outputs = tf1.layers.dense(x, num_outputs, activation if ends_hidden else None, name="fc_out")
        return outputs, outputs if ends_hidden else x


class VisionNetwork(Model):
    def _build_layers_v2(self, input_dict: Any, num_outputs: int, options: dict[str, Any]) -> tuple[Any, Any]:
        x, activation = input_dict["obs"], get_activation_fn(options.get("conv_activation"))
        *padded, (width, *window) = options.get("conv_filters") or get_filter_config(x.shape.as_list()[1:])
        for number, layer in enumerate(padded, 1):
            x = tf1.layers.conv2d(x, *layer, padding="same", activation=activation, name=f"conv{number}")
        if options.get("no_final_linear"):
            x = flatten(tf1.layers.conv2d(x, num_outputs, *window, activation=activation, name="fc_out"))
            return x, x
        x = tf1.layers.conv2d(x, width, *window, activation=activation, name="fc1")
        return flatten(tf1.layers.conv2d(x, num_outputs, 1, name="fc2")), flatten(x)
