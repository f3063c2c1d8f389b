"""What the sampler did to the previous action and reward before a network read them."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from rayvive.graph.actions import action_heads
from rayvive.graph.builder import GraphBuilder
from rayvive.graph.model import PREV_ACTION, PREV_REWARD, StepGraph
from rayvive.graph.policy_spec import ActionRule
from rayvive.networks.context import Context
from rayvive.spaces import Box


def with_sampler(context: Context, graph: StepGraph, rule: ActionRule) -> StepGraph:
    """Without connectors the network read both as they were; rewards were clipped for the loss alone."""
    if not context.uses_connectors:
        return graph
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
