"""DQN, Ape-X and R2D2: Q-values from an advantage stream and, if dueling, a state-value stream."""

from __future__ import annotations

import numpy as np

from rayvive.graph.builder import int64s
from rayvive.networks import custom
from rayvive.networks.algorithms import companions, exploration, flat_dqn, parts, q_streams
from rayvive.networks.catalog import build_model
from rayvive.networks.context import Context, Model, Network
from rayvive.networks.layers import Tensor
from rayvive.networks.settings import Settings
from rayvive.spaces import Discrete

SCOPE = "q_func"


def build(context: Context) -> Network:
    space = context.action_space
    if not isinstance(space, Discrete):
        raise context.weights.mismatch(f"{context.algorithm} cannot have acted in {space}")
    config = context.config
    heads = q_streams.Heads.of(context, config, space.n)
    companions.set_target_aside(context)
    model, features = _encoder(context, heads)
    encoder, encoder_size = context.weights.declared(), context.weights.declared_size()
    advantages, state_value = q_streams.build(context, heads, model.output, features)
    if advantages.size != heads.actions * heads.atoms:
        raise context.weights.mismatch(f"it has {advantages.size} outputs for {heads.actions} actions")
    if context.weights.layout == "flat":
        flat_dqn.declare_target(context, encoder, context.weights.declared_size() - encoder_size)

    if heads.atoms > 1:
        q_values = _expected_returns(context, config, heads, advantages, state_value)
    elif state_value is not None:
        q_values = _dueling(context, advantages, state_value, may_be_masked=advantages is model.output)
    else:
        q_values = advantages
    q_values = exploration.tempered(context, q_values)
    if heads.is_noisy:
        context.notes.append(
            f"{context.where} has noisy layers. Ray drew fresh noise for them at every step, even with "
            "explore=False; here they use their mean weights."
        )
    description = ", ".join([model.description, *heads.features()])
    return Network(q_values, None, exploration.q_value_rule(context), description, model.next_state)


def _encoder(context: Context, heads: q_streams.Heads) -> tuple[Model, Tensor]:
    """The catalog's model, and what the streams' hidden layers read of it."""
    settings = context.model_settings()
    if context.weights.layout == "flat" and custom.model_name(settings):
        raise context.refuse("a custom model under DQN, in the flat vector of Ray 0.7")
    if context.framework == "tf" and context.release.dqn_reads_last_layer:
        model = parts.model_v1(context, settings, heads.actions, SCOPE)
        assert model.last_layer is not None
        return model, model.last_layer
    size = heads.actions
    if heads.hiddens:
        size = [parts.ENCODER_SIZE, *settings.sizes("fcnet_hiddens")][-1]
        settings = settings.replaced(no_final_linear=True)
    model = build_model(context, settings, size, name=SCOPE, role="encoder")
    if model.next_state and not context.release.has_r2d2:
        raise context.refuse("a recurrent model under DQN")
    return model, model.output


def _dueling(context: Context, advantages: Tensor, state_value: Tensor, may_be_masked: bool) -> Tensor:
    op, axis = context.builder.op, int64s([1])
    if may_be_masked:  # a model's own outputs may mask actions, and the mean left those out
        mask = -np.inf if context.framework == "torch" else float(np.finfo(np.float32).min)
        is_masked = op("Equal", advantages.name, mask)
        total = op("ReduceSum", op("Where", is_masked, 0.0, advantages.name), axis)
        mean = op("Div", total, op("ReduceSum", op("Where", is_masked, 0.0, 1.0), axis))
    else:
        mean = op("Div", op("ReduceSum", advantages.name, axis), float(advantages.size))
    return Tensor(op("Add", state_value.name, op("Sub", advantages.name, mean)), advantages.shape)


def _expected_returns(
    context: Context, config: Settings, heads: q_streams.Heads, advantages: Tensor, state_value: Tensor | None
) -> Tensor:
    """The mean of each action's distribution over evenly spaced returns."""
    if context.framework == "torch":
        faulty = context.release.torch_softmax_spans_batch
        if faulty == "always" or (faulty == "if dueling" and state_value is not None):
            raise context.refuse(
                "num_atoms > 1 in a torch release that took the softmax across the batch, which made all "
                "of one observation's Q-values equal"
            )
    builder, op = context.builder, context.builder.op
    context.weights.require_room(heads.atoms, "its atoms")
    scores = builder.reshape(advantages.name, [-1, heads.actions, heads.atoms])
    if state_value is not None:
        mean = op("Div", op("ReduceSum", scores, int64s([1])), float(heads.actions))
        scores = op(
            "Add", builder.reshape(state_value.name, [-1, 1, state_value.size]), op("Sub", scores, mean)
        )
    with np.errstate(over="ignore"):
        returns = np.linspace(config.number("v_min"), config.number("v_max"), heads.atoms).astype(np.float32)
    weighted = op("Mul", op("Softmax", scores, axis=-1), returns)
    return Tensor(op("ReduceSum", weighted, int64s([2]), keepdims=0), (heads.actions,))
