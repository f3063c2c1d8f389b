"""Inputs from earlier steps, as the sampler gave them: the previous action and reward, and windows."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from rayvive.graph.actions import action_heads
from rayvive.graph.builder import GraphBuilder
from rayvive.graph.model import PREV_ACTION, PREV_REWARD, StepGraph
from rayvive.graph.policy_spec import ActionRule, Preprocessing
from rayvive.graph.preprocessing import add_preprocessing, input_shape
from rayvive.networks.context import Context
from rayvive.networks.layers import Tensor
from rayvive.networks.settings import MAX_SIZE
from rayvive.spaces import Box, Dict, Tuple

_ONE_HOT = Preprocessing(one_hot_multi_discrete=True)


def encoded_previous_action(context: Context, raw: Tensor) -> Tensor:
    """An action's raw vector, as a ModelV2 wrapper read it."""
    space, rule = context.action_space, context.release.previous_action_one_hot
    if rule == "none" or (rule == "not nested" and isinstance(space, Tuple | Dict)):
        return raw
    encoded = add_preprocessing(context.builder, raw.name, space, _ONE_HOT)
    return Tensor(encoded, (int(np.prod(input_shape(space, _ONE_HOT))),))


def declare_window(context: Context, steps: int, size: int, is_memory: bool = False) -> Tensor:
    """A state that holds a row for each of the last `steps` steps, zeros at first."""
    if steps * size > MAX_SIZE:
        raise context.refuse(f"a window of {steps:,} steps of {size:,} numbers")
    return Tensor(context.builder.state(np.zeros((steps, size), np.float32), is_memory), (steps, size))


def slide(context: Context, window: Tensor, newest: Tensor) -> tuple[Tensor, str]:
    """The window's rows followed by `newest`, and the window for the next step."""
    rows = context.builder.concat([window.name, context.layers.reshape(newest, (1, newest.size)).name])
    return Tensor(rows, (window.shape[0] + 1, newest.size)), context.builder.slice(rows, 1)


def last_steps(context: Context, newest: Tensor, steps: int, kept: int) -> tuple[Tensor, tuple[str, ...]]:
    """This input over the last `steps` steps, a row for each, and the state that holds them, if any.

    Connectors read their buffer of `kept` steps one place too far back, so that its oldest was the newest.
    """
    ages = np.arange(steps, 0, -1) % kept if context.uses_connectors else np.arange(steps)[::-1]
    if not (oldest := int(ages.max())):
        return context.layers.reshape(newest, (1, newest.size)), ()
    rows, next_window = slide(context, declare_window(context, oldest, newest.size), newest)
    if context.uses_connectors:
        rows = Tensor(context.builder.op("Gather", rows.name, oldest - ages, axis=1), (steps, newest.size))
    return rows, (next_window,)


def with_sampler(context: Context, graph: StepGraph, rule: ActionRule) -> StepGraph:
    """Without connectors the network read both as they were; rewards were clipped for the loss alone."""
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
    for name, value in builder.inline(graph, inputs).items():
        builder.output(name, value, graph.outputs[name].shape)
    whole = builder.graph()
    return replace(graph, nodes=whole.nodes, constants=whole.constants)


def _clipped_reward(context: Context, builder: GraphBuilder) -> str:
    """Only True and a float made a connector: a whole number such as 1 did not."""
    setting = context.config.get("clip_rewards")
    if setting is True:
        return builder.op("Sign", PREV_REWARD)
    if isinstance(setting, float) and setting:
        limit = min(abs(context.config.number("clip_rewards")), float(np.finfo(np.float32).max))
        return builder.op("Clip", PREV_REWARD, -limit, limit)
    return PREV_REWARD


def _scaled_action(context: Context, builder: GraphBuilder, rule: ActionRule) -> str:
    """The first step's zeros were not scaled, and a graph cannot tell them from an action."""
    heads = action_heads(context.action_space, rule)
    values = list(builder.split(PREV_ACTION, [head.leaf.size for head in heads]))
    for index, head in enumerate(heads):
        if head.scaling == "none" or not isinstance(head.leaf, Box):
            continue
        low, high = (bound.astype(np.float32).ravel() for bound in head.leaf.bounds())
        keeps_zero = low == -high if head.scaling == "unsquash" else (low <= 0) & (high >= 0)
        if head.categories or not keeps_zero.all():
            raise context.refuse(f"the connectors of Ray {context.release} to feed back {head.leaf}")
        value = builder.op("Mul", values[index], high) if head.scaling == "unsquash" else values[index]
        values[index] = builder.op("Min", builder.op("Max", value, low), high)
    return builder.concat(values)
