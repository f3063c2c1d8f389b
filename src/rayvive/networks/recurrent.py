"""RLlib's recurrent wrappers, LSTM and attention, and the inputs from earlier steps that they read."""

from __future__ import annotations

import re
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from rayvive.graph.actions import action_heads, add_scaling
from rayvive.graph.builder import GraphBuilder, int64s
from rayvive.graph.custom_model import TENSORFLOW_VERSION
from rayvive.graph.model import PREV_ACTION, PREV_REWARD, StepGraph
from rayvive.graph.policy_spec import ActionRule, Preprocessing
from rayvive.graph.preprocessing import add_preprocessing, input_shape
from rayvive.networks.context import Context, Model
from rayvive.networks.layers import (
    HARD_SIGMOID,
    KERAS_NORM_EPSILON,
    TENSORFLOW_ACTIVATIONS,
    TORCH_NORM_EPSILON,
    Activation,
    Tensor,
)
from rayvive.networks.settings import MAX_LAYERS, MAX_SIZE, Settings
from rayvive.networks.weights import Shape
from rayvive.releases.history import is_unset
from rayvive.spaces import Box, Dict, Discrete, Tuple

_SIGMOID = TENSORFLOW_ACTIVATIONS["sigmoid"]


class CellStep(NamedTuple):
    """The result of one step of a recurrent cell."""

    output: Tensor
    next_state: tuple[str, ...]


def keras_lstm(context: Context, x: Tensor, name: str, size: int, gate: Activation) -> CellStep:
    """Write one step of Keras's LSTM. Its state is (h, c)."""
    take, affine = context.weights.take, context.layers.affine
    kernel = take(f"{name}/kernel", (x.size, 4 * size))
    recurrent = take(f"{name}/recurrent_kernel", (size, 4 * size))
    from_input = affine(x, kernel, take(f"{name}/bias", (4 * size,)), 4 * size)
    h, c = _states(context, size)
    h, c = _advance(context, affine(h, recurrent, from_input.name, 4 * size), c, "ifgo", gate)
    return CellStep(h, (h.name, c.name))


def torch_lstm(context: Context, x: Tensor, name: str, size: int) -> CellStep:
    """Write one step of torch's LSTM. Its state is (h, c)."""
    take, affine = context.weights.take, context.layers.affine
    kernel = take(f"{name}.weight_ih_l0", (4 * size, x.size))
    recurrent = take(f"{name}.weight_hh_l0", (4 * size, size))
    bias = context.builder.op("Add", *(take(f"{name}.bias_{part}_l0", (4 * size,)) for part in ("ih", "hh")))
    h, c = _states(context, size)
    sums = affine(h, recurrent, affine(x, kernel, bias, 4 * size).name, 4 * size)
    h, c = _advance(context, sums, c, "ifgo", _SIGMOID)
    return CellStep(h, (h.name, c.name))


def v1_lstm(context: Context, x: Tensor, name: str, size: int) -> CellStep:
    """Write one step of TensorFlow 1's `LSTMCell`.

    Its state is (c, h); its forget bias of 1 is not saved.
    """
    take = context.weights.take
    kernel, saved_bias = take(f"{name}/kernel", (x.size + size, 4 * size)), take(f"{name}/bias", (4 * size,))
    c, h = _states(context, size)
    bias = context.builder.op("Add", saved_bias, np.repeat(np.array([0, 0, 1, 0], np.float32), size))
    sums = context.layers.affine(context.layers.concat([x, h]), kernel, bias, 4 * size)
    h, c = _advance(context, sums, c, "igfo", _SIGMOID)
    return CellStep(h, (c.name, h.name))


def _states(context: Context, size: int) -> tuple[Tensor, Tensor]:
    context.weights.check_layer_size(size * size, f"an LSTM of {size} units")
    first, second = (Tensor(context.builder.state(np.zeros(size, np.float32)), (size,)) for _ in range(2))
    return first, second


def _advance(
    context: Context, sums: Tensor, c: Tensor, order: str, gate: Activation
) -> tuple[Tensor, Tensor]:
    """Compute the next (h, c).

    `order` spells the order of the gates i, f, o and the candidate g in `sums`.
    """
    builder, size = context.builder, c.size
    gates = dict(zip(order, builder.split(gate(builder, sums.name), [size] * 4), strict=True))
    start = order.index("g") * size
    candidate = builder.op("Tanh", builder.slice(sums.name, start, start + size))
    cell = builder.op("Add", builder.op("Mul", gates["f"], c.name), builder.op("Mul", gates["i"], candidate))
    return Tensor(builder.op("Mul", gates["o"], builder.op("Tanh", cell)), c.shape), Tensor(cell, c.shape)


_ONE_HOT = Preprocessing(one_hot_multi_discrete=True)


def encoded_previous_action(context: Context, raw: Tensor) -> Tensor:
    """Encode an action's raw vector as the release's ModelV2 wrappers did."""
    space, rule = context.action_space, context.release.previous_action_one_hot
    if rule == "none" or (rule == "not nested" and isinstance(space, Tuple | Dict)):
        return raw
    encoded = add_preprocessing(context.builder, raw.name, space, _ONE_HOT)
    return Tensor(encoded, (int(np.prod(input_shape(space, _ONE_HOT))),))


def declare_window(context: Context, steps: int, size: int, is_memory: bool = False) -> Tensor:
    """Declare a state that holds a row for each of the last `steps` steps, zeros at first."""
    if steps * size > MAX_SIZE:
        raise context.refuse(f"a window of {steps:,} steps of {size:,} numbers")
    return Tensor(context.builder.state(np.zeros((steps, size), np.float32), is_memory), (steps, size))


def slide(context: Context, window: Tensor, newest: Tensor) -> tuple[Tensor, str]:
    """Return the window's rows followed by `newest`, and the window for the next step."""
    rows = context.builder.concat([window.name, context.layers.reshape(newest, (1, newest.size)).name])
    return Tensor(rows, (window.shape[0] + 1, newest.size)), context.builder.slice(rows, 1)


def last_steps(context: Context, newest: Tensor, steps: int, kept: int) -> tuple[Tensor, tuple[str, ...]]:
    """Return an input's last `steps` values, a row for each, and the state that holds them, if any.

    Connectors read their buffer of `kept` steps one place too far back, so that its oldest was the newest.
    """
    ages = np.arange(steps, 0, -1) % kept if context.uses_connectors else np.arange(steps)[::-1]
    if not (oldest := int(ages.max())):
        return context.layers.reshape(newest, (1, newest.size)), ()
    rows, next_window = slide(context, declare_window(context, oldest, newest.size), newest)
    if context.uses_connectors:
        rows = Tensor(context.builder.op("Gather", rows.name, oldest - ages, axis=1), (steps, newest.size))
    return rows, (next_window,)


def add_connector_inputs(context: Context, rule: ActionRule, graph: StepGraph) -> StepGraph:
    """Add what connectors did to the previous action and reward. The plain sampler left both alone."""
    if not context.uses_connectors:
        return graph
    if graph.initial_state and not context.release.connectors_keep_state:
        raise context.refuse(f"a recurrent model behind the connectors of Ray {context.release}")
    builder = GraphBuilder(graph.opset)
    inputs = {name: builder.input(name, port.shape) for name, port in graph.inputs.items()}
    if PREV_REWARD in inputs:
        inputs[PREV_REWARD] = _clipped_reward(context, builder)
    if PREV_ACTION in inputs and rule.scaling != "none" and context.release.connectors_feed_scaled_action:
        inputs[PREV_ACTION] = _scaled_action(context, builder, rule)
    if all(name == value for name, value in inputs.items()):
        return graph
    builder.end_with(graph, inputs)
    whole = builder.graph()
    return replace(graph, nodes=whole.nodes, constants=whole.constants)


def _clipped_reward(context: Context, builder: GraphBuilder) -> str:
    """Clip the previous reward if `clip_rewards` is True or a float. RLlib ignored an int such as 1."""
    setting = context.config.get("clip_rewards")
    if setting is True:
        return builder.op("Sign", PREV_REWARD)
    if isinstance(setting, float) and setting:
        limit = min(abs(context.config.number("clip_rewards")), float(np.finfo(np.float32).max))
        return builder.op("Clip", PREV_REWARD, -limit, limit)
    return PREV_REWARD


def _scaled_action(context: Context, builder: GraphBuilder, rule: ActionRule) -> str:
    """Scale the previous action. Refuses bounds that would change the first step's unscaled zeros."""
    heads = action_heads(context.action_space, rule)
    values = list(builder.split(PREV_ACTION, [head.leaf.size for head in heads]))
    for index, head in enumerate(heads):
        if head.scaling == "none" or not isinstance(head.leaf, Box):
            continue
        low, high = (bound.astype(np.float32).ravel() for bound in head.leaf.bounds())
        keeps_zero = low == -high if head.scaling == "unsquash" else (low <= 0) & (high >= 0)
        if head.categories or not keeps_zero.all():
            raise context.refuse(f"the connectors of Ray {context.release} to feed back {head.leaf}")
        values[index] = add_scaling(builder, values[index], head, rule)
    return builder.concat(values)


_BOTH = "lstm_use_prev_action_reward"


def wrap_v1_in_lstm(
    context: Context, inner: Model, settings: Settings, num_outputs: int, scope: str
) -> Model:
    """Put `use_lstm` on top of a ModelV1's last layer."""
    assert inner.last_layer is not None
    previous = [context.prev_action, context.prev_reward] if settings.flag(_BOTH) else []
    x = context.layers.concat([inner.last_layer, *previous])
    step = v1_lstm(context, x, f"{scope}rnn/lstm_cell", settings.integer("lstm_cell_size"))
    logits = context.layers.linear_v1(step.output, f"{scope}action", num_outputs)
    return Model(logits, None, f"{inner.description} with LSTM", step.next_state, last_layer=step.output)


def wrap_in_lstm(context: Context, inner: Model, settings: Settings, num_outputs: int, prefix: str) -> Model:
    """Put `use_lstm` on top of a ModelV2."""
    layers, weights = context.layers, context.weights
    x = layers.concat([inner.output, *_previous_step(context, settings)])
    size = settings.integer("lstm_cell_size")
    if context.framework == "torch":
        step = torch_lstm(context, x, f"{prefix}lstm", size)
        logits = layers.slim_dense(step.output, f"{prefix}_logits_branch", num_outputs)
        value = layers.slim_dense(step.output, f"{prefix}_value_branch", 1)
    else:
        step = keras_lstm(
            context,
            x,
            weights.unique(f"{prefix}lstm"),
            size,
            keras_gate(_wrapper_tensorflow_version(context)),
        )
        logits = layers.dense(step.output, weights.unique(f"{prefix}logits"), num_outputs)
        value = layers.dense(step.output, weights.unique(f"{prefix}values"), 1)
    return Model(logits, value, f"{inner.description} with LSTM", step.next_state)


def _previous_step(context: Context, settings: Settings) -> list[Tensor]:
    both = not is_unset(settings.get(_BOTH)) and settings.flag(_BOTH)
    action, reward = (both or settings.flag(f"lstm_use_prev_{part}") for part in ("action", "reward"))
    if not (action or reward):
        return []
    if context.release.lstm_previous_step != "two keys":
        action = reward = both and context.release.lstm_previous_step == "one key"
    parts = [encoded_previous_action(context, context.prev_action)] if action else []
    return parts + ([context.prev_reward] if reward else [])


def keras_gate(version: int | None) -> Activation:
    """Return the default gate of Keras's LSTM on this major version of TensorFlow."""
    return HARD_SIGMOID if version == 1 else _SIGMOID


def _wrapper_tensorflow_version(context: Context) -> int | None:
    stated = context.tensorflow_version
    if context.release.keras_lstm_has_hard_gates:  # Ray took the layer from `tf.compat.v1`
        return 1
    if any("/lstm_cell" in name and name.endswith("/recurrent_kernel") for name in context.saved.weights):
        if stated == 1:
            raise context.config.invalid(TENSORFLOW_VERSION, "2, since only 2.2 and later named weights so")
        return 2
    if stated is None:
        context.ask(
            TENSORFLOW_VERSION,
            "has a Keras LSTM, whose gates were hard sigmoids on TensorFlow 1 and sigmoids on TensorFlow 2. "
            "No file says which was installed; the project's requirements may",
            2,
            1,
        )
    return stated


_GATE_MATRICES = ("_w_r", "_w_z", "_w_h", "_u_r", "_u_z", "_u_h")


def wrap_in_attention(
    context: Context, inner: Model, settings: Settings, num_outputs: int, prefix: str
) -> Model:
    """Put `use_attention`, a gated Transformer-XL, on top of a ModelV2.

    The states are each unit's memory, and then the windows of earlier actions and rewards, if any.
    """
    layers, is_torch = context.layers, context.framework == "torch"
    if context.weights.layout != "named":
        raise context.refuse("attention under eager TensorFlow, where RLlib saved only some of its weights")
    if context.uses_connectors and not context.release.connectors_keep_memory:
        raise context.refuse(f"attention behind the connectors of Ray {context.release}")
    units, size = settings.integer("attention_num_transformer_units"), settings.integer("attention_dim")
    if units > MAX_LAYERS:
        raise settings.invalid("attention_num_transformer_units", f"at most {MAX_LAYERS}")
    length = settings.integer("attention_memory_inference")
    context.weights.check_layer_size(units * size * size, f"{units} attention units of size {size}")
    memories = [declare_window(context, length, size, is_memory=True) for _ in range(units)]
    previous, next_windows = _previous_steps(context, settings)
    x = layers.concat([inner.output if context.release.attention_reads_encoder else context.obs, *previous])

    weights = _Weights(context, prefix)
    x = weights.dense(x, "gtrxl.linear_layer", size)
    next_memories = []
    for unit, memory in enumerate(memories):
        rows, next_memory = slide(context, memory, x)
        next_memories.append(next_memory)
        weights.enter(f"mha_{unit + 1}", 2 * unit)
        x = _gate(context, weights, x, _attend(context, weights, rows, settings))
        weights.enter(f"pos_wise_mlp_{unit + 1}", 2 * unit + 1)
        hidden = weights.layer_norm(x, "_layer.0")
        for index, width in enumerate([settings.integer("attention_position_wise_mlp_dim"), size], 1):
            hidden = layers.activate(
                weights.dense(hidden, f"_layer.{index}", width, bias=not is_torch), "relu"
            )
        x = _gate(context, weights, x, hidden)
    weights.leave()
    logits, value = weights.dense(x, "_logits_branch", num_outputs), weights.dense(x, "_value_branch", 1)
    return Model(logits, value, f"{inner.description} with attention", (*next_memories, *next_windows))


def _previous_steps(context: Context, settings: Settings) -> tuple[list[Tensor], tuple[str, ...]]:
    actions, rewards = (
        settings.integer(f"attention_use_n_prev_{what}", least=0) for what in ("actions", "rewards")
    )
    kept = max(actions, rewards, settings.integer("attention_memory_inference"))
    layers, parts, states = context.layers, [], tuple[str, ...]()
    if actions:
        is_flattened = not context.config.flag("_disable_action_flattening")
        if is_flattened and not isinstance(context.action_space, Discrete | Box):
            raise context.refuse(f"attention_use_n_prev_actions with {context.action_space}")
        rows, states = last_steps(context, context.prev_action, actions, kept)
        # Encode each step's action as a row of the batch, so that the zeros at the start mean action 0.
        each = Tensor(context.builder.reshape(rows.name, [-1, rows.shape[1]]), rows.shape[1:])
        encoded = encoded_previous_action(context, each)
        parts.append(layers.reshape(Tensor(encoded.name, (actions, encoded.size)), (actions * encoded.size,)))
    if rewards:
        rows, reward_states = last_steps(context, context.prev_reward, rewards, kept)
        parts.append(layers.reshape(rows, (rewards,)))
        states += reward_states
    return parts, states


def _attend(context: Context, weights: _Weights, rows: Tensor, settings: Settings) -> Tensor:
    """Attend from the newest row to all. With one query, the relative shift and causal mask do nothing."""
    builder, layers, (length, size) = context.builder, context.layers, rows.shape
    heads, depth = settings.integer("attention_num_heads"), settings.integer("attention_head_dim")
    width = heads * depth
    content_bias, position_bias = (
        weights.head_bias(f"_layer.{name}", (heads, depth)) for name in ("_uvar", "_vvar")
    )
    projected = weights.dense(
        weights.layer_norm(rows, "_layer._input_layernorm"), "_layer._qkv_layer", 3 * width, False
    )
    parts = builder.split(projected.name, [width] * 3, axis=2)
    queries, keys, values = (builder.reshape(part, [-1, length, heads, depth]) for part in parts)
    query = builder.slice(queries, length - 1)

    frequencies = 10000.0 ** -(np.arange(0, size, 2) / size)
    angles = np.arange(length - 1, -1, -1)[:, None] * frequencies
    sinusoids = np.concatenate([np.sin(angles), np.cos(angles)], axis=1).astype(np.float32)
    context.weights.ignore(r".*\._rel_pos_embedding\.inverse_freq")
    positions = weights.dense(
        Tensor(builder.constant(sinusoids), sinusoids.shape[1:]), "_layer._pos_proj", width, False
    )

    by_content = builder.op("Mul", builder.op("Add", query, content_bias), keys)
    by_position = builder.op(
        "Mul",
        builder.op("Add", query, position_bias),
        builder.reshape(positions.name, [1, length, heads, depth]),
    )
    scores = builder.op("ReduceSum", builder.op("Add", by_content, by_position), int64s([3]), keepdims=1)
    shares = builder.op("Softmax", builder.op("Mul", scores, depth**-0.5), axis=1)
    mixed = builder.op("ReduceSum", builder.op("Mul", shares, values), int64s([1]), keepdims=1)
    merged = Tensor(builder.reshape(mixed, [-1, width]), (width,))
    return layers.activate(
        weights.dense(merged, "_layer._linear_layer", size, False, "time_distributed"), "relu"
    )


def _gate(context: Context, weights: _Weights, h: Tensor, x: Tensor) -> Tensor:
    """Write a GRU gate, which updates the block's input `h` with its result `x`."""
    op = context.builder.op
    w_r, w_z, w_h, u_r, u_z, u_h = (weights.of_gate(name, (h.size, h.size)) for name in _GATE_MATRICES)
    bias = weights.of_gate("_bias_z", h.shape)

    def mix(w: str, state: str, u: str) -> str:
        return op("Gemm", state, u, op("MatMul", x.name, w))

    reset = op("Sigmoid", mix(w_r, h.name, u_r))
    update = op("Sigmoid", op("Sub", mix(w_z, h.name, u_z), bias))
    candidate = op("Tanh", mix(w_h, op("Mul", h.name, reset), u_h))
    return Tensor(op("Add", h.name, op("Mul", update, op("Sub", candidate, h.name))), h.shape)


class _Weights:
    """Finds a block's weights: by name in torch; by kind and order in TensorFlow, which numbered them."""

    def __init__(self, context: Context, prefix: str) -> None:
        self._store, self._layers = context.weights, context.layers
        self._is_torch = context.framework == "torch"
        self._prefix = prefix
        self.leave()

    def enter(self, keras_block: str, torch_index: int) -> None:
        self._module = f"{self._prefix}gtrxl.attention_layers.{torch_index}."
        self._scope = rf"{re.escape(self._prefix)}{keras_block}(_\d+)?/.*"

    def leave(self) -> None:
        self._module, self._scope = self._prefix, re.escape(self._prefix)

    def _next(self, scope: str, kind: str, weight: str = "") -> str:
        found = self._store.first_unused(rf"{scope}{kind}(_\d+)?{weight}")
        if found is None:
            raise self._store.mismatch(f"a weight `{kind}{weight}` of the attention network is missing")
        return found.removesuffix(weight)

    def dense(self, x: Tensor, name: str, size: int, bias: bool = True, keras_kind: str = "dense") -> Tensor:
        if self._is_torch:
            return self._layers.slim_dense(x, self._module + name, size, bias=bias)
        return self._layers.dense(x, self._next(self._scope, keras_kind, "/kernel"), size, bias=bias)

    def layer_norm(self, x: Tensor, name: str) -> Tensor:
        if self._is_torch:
            return self._layers.layer_norm(x, self._module + name, TORCH_NORM_EPSILON)
        return self._layers.layer_norm(
            x, self._next(self._scope, "layer_normalization", "/gamma"), KERAS_NORM_EPSILON
        )

    def head_bias(self, name: str, shape: Shape) -> str:
        outside_blocks = re.escape(self._prefix)
        return self._store.take(
            self._module + name if self._is_torch else self._next(outside_blocks, "Variable"), shape
        )

    def of_gate(self, name: str, shape: Shape) -> str:
        torch_name = f"{self._module}_fan_in_layer.{name}"
        return self._store.take(torch_name if self._is_torch else self._next(self._scope, "Variable"), shape)
