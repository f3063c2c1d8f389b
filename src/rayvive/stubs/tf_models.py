"""The old API's base classes, helpers and action distributions in TensorFlow, including ModelV1."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

import tensorflow as tf

from rayvive.stubs import active_release
from rayvive.stubs.frameworks import get_activation_fn
from rayvive.stubs.modelv2 import (
    ActionDistribution,
    ModelV2,
    OneLogitPerCategory,
    OneLogitPerDimension,
    TwoLogitsPerDimension,
    add_time_dimension,
    flatten,
    get_filter_config,
)
from rayvive.stubs.preprocessors import categories, flatten_inputs, kind_of, restore_original_dimensions


class TFModelV2(ModelV2):
    """The base of the old API stack's TensorFlow models."""

    def __init__(
        self, obs_space: Any, action_space: Any, num_outputs: Any, model_config: dict[str, Any], name: str
    ) -> None:
        ModelV2.__init__(self, obs_space, action_space, num_outputs, model_config, name, "tf")
        self.var_list: list[Any] = []
        self.graph = None if tf.executing_eagerly() else tf.compat.v1.get_default_graph()

    def register_variables(self, variables: Any) -> None:
        self.var_list.extend(variables.values() if isinstance(variables, dict) else variables)

    def variables(self, as_dict: bool = False) -> Any:
        """Return the model's variables, in the order in which an eager checkpoint lists them."""
        found = list(self.var_list)
        if not found and active_release.current().finds_variables:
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
        isinstance(value, tf.Module) and active_release.current().finds_variables_in_modules
    ):
        yield from value.variables
    elif isinstance(value, dict | list | tuple):
        for member in value.values() if isinstance(value, dict) else value:
            yield from _variables_in(member)


class RecurrentNetwork(TFModelV2):
    """The base of models that define `forward_rnn`. It was `RecurrentTFModelV2` until Ray 0.8.6."""

    def forward(self, input_dict: dict[str, Any], state: list[tf.Tensor], seq_lens: Any) -> tuple[Any, Any]:
        outputs, next_state = self.forward_rnn(add_time_dimension(input_dict["obs_flat"]), state, seq_lens)
        return tf.reshape(outputs, [-1, self.num_outputs]), next_state

    def forward_rnn(self, inputs: tf.Tensor, state: list[tf.Tensor], seq_lens: Any) -> tuple[Any, Any]:
        raise NotImplementedError(f"{type(self).__name__} does not define forward_rnn")


class DistributionalQTFModel(TFModelV2):
    """The base of DQN's models, without the Q heads, which rayvive adds itself."""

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


tf1 = tf.compat.v1


def normc_initializer(std: float = 1.0) -> Any:
    """Return an initializer that gives each column the norm `std`."""

    def initializer(shape: Any, dtype: Any = None, partition_info: Any = None) -> Any:
        return std * tf.math.l2_normalize(tf.random.normal(shape, dtype=dtype or tf.float32), axis=0)

    return initializer


def linear(x: tf.Tensor, size: int, name: str, initializer: Any = None, bias_init: float = 0) -> Any:
    """Apply a dense layer with the variables `name/w` and `name/b`."""
    kernel = tf1.get_variable(f"{name}/w", [x.shape[1], size], initializer=initializer)
    return x @ kernel + tf1.get_variable(f"{name}/b", [size], initializer=tf1.constant_initializer(bias_init))


def conv2d(
    x: tf.Tensor,
    num_filters: int,
    name: str,
    filter_size: Any = (3, 3),
    stride: Any = (1, 1),
    pad: str = "SAME",
    dtype: Any = None,
    collections: Any = None,
) -> Any:
    """Apply a convolution with the variables `name/W` and `name/b`."""
    kernel = tf1.get_variable(f"{name}/W", [*filter_size, x.shape[3], num_filters])
    return tf.nn.conv2d(x, kernel, list(stride), pad) + tf1.get_variable(f"{name}/b", [1, 1, 1, num_filters])


def one_hot(x: tf.Tensor, space: Any) -> Any:
    """One-hot encode a batch of Discrete or MultiDiscrete values."""
    x = tf.cast(x, tf.int64)
    if kind_of(space) == "Discrete":
        return tf.one_hot(x, int(space.n))
    return tf.concat([tf.one_hot(x[:, column], n) for column, n in enumerate(categories(space))], -1)


def flatten_inputs_to_1d_tensor(inputs: Any, spaces_struct: Any = None, time_axis: bool = False) -> Any:
    """Flatten and concatenate nested inputs, with discrete leaves one-hot."""
    return flatten_inputs(inputs, spaces_struct, time_axis, one_hot, "tf")


class Model:
    """The base of ModelV1 classes, which build their layers in the constructor."""

    def __init__(
        self,
        input_dict: dict[str, Any],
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

    def _build_layers_v2(
        self, input_dict: dict[str, Any], num_outputs: int, options: dict[str, Any]
    ) -> tuple[Any, Any]:
        return self._build_layers(self.input_dict["obs"], num_outputs, options)

    def _build_layers(self, inputs: tf.Tensor, num_outputs: int, options: dict[str, Any]) -> tuple[Any, Any]:
        raise NotImplementedError(f"{type(self).__name__} does not define _build_layers_v2")

    def value_function(self) -> tf.Tensor:
        """Raise `NotImplementedError`. The policy made its own value head and never called this."""
        raise NotImplementedError


class FullyConnectedNetwork(Model):
    """The built-in fully connected ModelV1."""

    def _build_layers(self, inputs: tf.Tensor, num_outputs: int, options: dict[str, Any]) -> tuple[Any, Any]:
        activation, sizes = get_activation_fn(options.get("fcnet_activation")), options["fcnet_hiddens"]
        ends_hidden = bool(options.get("no_final_linear") and sizes)
        x = flatten(inputs)
        for number, size in enumerate(sizes[:-1] if ends_hidden else sizes, 1):
            x = tf1.layers.dense(x, size, activation, name=f"fc{number}")
        outputs = tf1.layers.dense(x, num_outputs, activation if ends_hidden else None, name="fc_out")
        return outputs, outputs if ends_hidden else x


class VisionNetwork(Model):
    """The built-in convolutional ModelV1."""

    def _build_layers_v2(
        self, input_dict: dict[str, Any], num_outputs: int, options: dict[str, Any]
    ) -> tuple[Any, Any]:
        x, activation = input_dict["obs"], get_activation_fn(options.get("conv_activation"))
        *padded, (width, *window) = options.get("conv_filters") or get_filter_config(x.shape.as_list()[1:])
        for number, layer in enumerate(padded, 1):
            x = tf1.layers.conv2d(x, *layer, padding="same", activation=activation, name=f"conv{number}")
        if options.get("no_final_linear"):
            x = flatten(tf1.layers.conv2d(x, num_outputs, *window, activation=activation, name="fc_out"))
            return x, x
        x = tf1.layers.conv2d(x, width, *window, activation=activation, name="fc1")
        return flatten(tf1.layers.conv2d(x, num_outputs, 1, name="fc2")), flatten(x)


class TFActionDistribution(ActionDistribution):
    """The base of TensorFlow's action distributions, which draw one sample when constructed."""

    def __init__(self, inputs: tf.Tensor, model: ModelV2 | None = None) -> None:
        super().__init__(inputs, model)
        self.sample_op = self._build_sample_op()

    def _build_sample_op(self) -> tf.Tensor:
        raise NotImplementedError(f"{type(self).__name__} does not define _build_sample_op")

    def sample(self) -> tf.Tensor:
        return self.sample_op

    def logp(self, x: tf.Tensor) -> tf.Tensor:
        raise NotImplementedError(f"{type(self).__name__} does not define logp")

    def sampled_action_logp(self) -> tf.Tensor:
        return self.logp(self.sample_op)


class Categorical(OneLogitPerCategory, TFActionDistribution):
    """A categorical distribution, for Discrete actions."""

    def __init__(self, inputs: tf.Tensor, model: ModelV2 | None = None, temperature: float = 1.0) -> None:
        super().__init__(inputs / temperature, model)

    def _build_sample_op(self) -> tf.Tensor:
        return tf.random.categorical(self.inputs, 1)[:, 0]

    def deterministic_sample(self) -> tf.Tensor:
        return tf.argmax(self.inputs, 1)

    def logp(self, x: tf.Tensor) -> tf.Tensor:
        return tf.gather(tf.nn.log_softmax(self.inputs), tf.cast(x, tf.int32), batch_dims=1)

    def entropy(self) -> tf.Tensor:
        return -tf.reduce_sum(tf.nn.softmax(self.inputs) * tf.nn.log_softmax(self.inputs), 1)


class MultiCategorical(OneLogitPerCategory, TFActionDistribution):
    """Independent categorical distributions, for MultiDiscrete actions."""

    def __init__(
        self, inputs: tf.Tensor, model: ModelV2 | None, input_lens: Any, action_space: Any = None
    ) -> None:
        self.cats = [Categorical(logits, model) for logits in tf.split(inputs, list(input_lens), 1)]
        super().__init__(inputs, model)

    def _build_sample_op(self) -> tf.Tensor:
        return tf.stack([cat.sample() for cat in self.cats], 1)

    def deterministic_sample(self) -> tf.Tensor:
        return tf.stack([cat.deterministic_sample() for cat in self.cats], 1)

    def logp(self, x: tf.Tensor) -> tf.Tensor:
        return sum(cat.logp(x[:, index]) for index, cat in enumerate(self.cats))


class DiagGaussian(TwoLogitsPerDimension, TFActionDistribution):
    """A diagonal Gaussian distribution, for Box actions."""

    def __init__(self, inputs: tf.Tensor, model: ModelV2 | None = None, *, action_space: Any = None) -> None:
        self.mean, self.log_std = tf.split(inputs, 2, 1)
        self.std = tf.exp(self.log_std)
        super().__init__(inputs, model)

    def _build_sample_op(self) -> tf.Tensor:
        return self.mean + self.std * tf.random.normal(tf.shape(self.mean))

    def deterministic_sample(self) -> tf.Tensor:
        return self.mean

    def logp(self, x: tf.Tensor) -> tf.Tensor:
        squares = tf.square((x - self.mean) / self.std)
        return -tf.reduce_sum((squares + math.log(2 * math.pi)) / 2 + self.log_std, 1)


class Deterministic(OneLogitPerDimension, TFActionDistribution):
    """A distribution whose action is its input."""

    def deterministic_sample(self) -> tf.Tensor:
        return self.inputs

    def _build_sample_op(self) -> tf.Tensor:
        return self.inputs
