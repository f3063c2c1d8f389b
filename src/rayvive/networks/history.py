"""Inputs from earlier steps: the previous action, and windows that the old sampler kept for a model."""

from __future__ import annotations

import numpy as np

from rayvive.graph.policy_spec import Preprocessing
from rayvive.graph.preprocessing import add_preprocessing, input_shape
from rayvive.networks.context import Context
from rayvive.networks.layers import Tensor
from rayvive.networks.settings import MAX_SIZE
from rayvive.spaces import Dict, Tuple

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
