"""What `use_attention` put on top of a network: a gated Transformer-XL, for one step."""

from __future__ import annotations

import re

import numpy as np

from rayvive.graph.builder import int64s
from rayvive.networks.context import Context, Model
from rayvive.networks.history import declare_window, encoded_previous_action, last_steps, slide
from rayvive.networks.layers import Tensor
from rayvive.networks.settings import MAX_LAYERS, Settings
from rayvive.networks.weights import Shape
from rayvive.spaces import Box, Discrete

_GATE_MATRICES = ("_w_r", "_w_z", "_w_h", "_u_r", "_u_z", "_u_h")


def wrap(context: Context, inner: Model, settings: Settings, num_outputs: int, prefix: str) -> Model:
    """The states are each unit's memory, then the windows of earlier actions and rewards, if any."""
    layers, is_torch = context.layers, context.framework == "torch"
    if context.weights.layout != "named":
        raise context.refuse("attention under eager TensorFlow, where RLlib saved only some of its weights")
    if context.uses_connectors and not context.release.connectors_keep_memory:
        raise context.refuse(f"attention behind the connectors of Ray {context.release}")
    units, size = settings.integer("attention_num_transformer_units"), settings.integer("attention_dim")
    if units > MAX_LAYERS:
        raise settings.invalid("attention_num_transformer_units", f"at most {MAX_LAYERS}")
    length = settings.integer("attention_memory_inference")
    context.weights.require_room(units * size * size, f"{units} attention units of size {size}")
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
    """The newest row attends to all. With one query, the relative shift and the causal mask do nothing."""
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
    """A GRU's update of the block's input `h` by its result `x`."""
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
        found = self._store.first_free(rf"{scope}{kind}(_\d+)?{weight}")
        if found is None:
            raise self._store.mismatch(f"a weight `{kind}{weight}` of the attention network is missing")
        return found.removesuffix(weight)

    def dense(self, x: Tensor, name: str, size: int, bias: bool = True, keras_kind: str = "dense") -> Tensor:
        if self._is_torch:
            return self._layers.slim_dense(x, self._module + name, size, bias=bias)
        return self._layers.dense(x, self._next(self._scope, keras_kind, "/kernel"), size, bias=bias)

    def layer_norm(self, x: Tensor, name: str) -> Tensor:
        if self._is_torch:
            return self._layers.layer_norm(x, self._module + name, 1e-5)
        return self._layers.layer_norm(x, self._next(self._scope, "layer_normalization", "/gamma"), 1e-3)

    def head_bias(self, name: str, shape: Shape) -> str:
        outside_blocks = re.escape(self._prefix)
        return self._store.take(
            self._module + name if self._is_torch else self._next(outside_blocks, "Variable"), shape
        )

    def of_gate(self, name: str, shape: Shape) -> str:
        torch_name = f"{self._module}_fan_in_layer.{name}"
        return self._store.take(torch_name if self._is_torch else self._next(self._scope, "Variable"), shape)
