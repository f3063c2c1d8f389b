"""Loops and branches written out in Python, so that none is left in the graph."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from itertools import accumulate
from typing import Any
from unittest.mock import patch

import tensorflow as tf

from rayvive.capture.tf.internals import simple_keras_layers

tf1 = tf.compat.v1
each = tf.nest.map_structure


@contextmanager
def unrolled() -> Iterator[None]:
    with ExitStack() as stack:
        stack.enter_context(simple_keras_layers(_keras_rnn))
        stack.enter_context(patch.object(tf1.nn, "dynamic_rnn", _dynamic_rnn))
        for module in (tf, tf1):
            stack.enter_context(patch.object(module, "scan", _scan))
            stack.enter_context(patch.object(module, "map_fn", _map_fn))
        yield


@contextmanager
def known_branches_taken() -> Iterator[None]:
    """`tf.cond(is_training, ...)` is known to go one way."""
    with ExitStack() as stack:
        for module in (tf, tf1):
            stack.enter_context(patch.object(module, "cond", _deciding(module.cond)))
        yield


def _deciding(cond: Callable[..., Any]) -> Callable[..., Any]:
    def decide(pred: Any, true_fn: Any = None, false_fn: Any = None, *args: Any, **kwargs: Any) -> Any:
        known = tf.get_static_value(pred)
        if known is None or true_fn is None:
            return cond(pred, true_fn, false_fn, *args, **kwargs)
        if_true, if_false = true_fn(), false_fn()  # either may create variables that the other reuses
        return if_true if known else if_false

    return decide


def _times(sequence: Any, axis: int) -> range:
    """An unknown length is that of acting, 1. If it is not, the comparison with the real loop fails."""
    return range(tf.nest.flatten(sequence)[0].shape.as_list()[axis] or 1)


def _at(sequence: Any, time: int, axis: int) -> Any:
    return each(lambda x: x[:, time] if axis else x[time], sequence)


def _select(mask: Any, new: Any, old: Any) -> Any:
    def select(a: Any, b: Any) -> Any:
        return tf.where(tf.reshape(mask, [-1] + [1] * (a.shape.rank - 1)), a, b)

    pairs = zip(tf.nest.flatten(new), tf.nest.flatten(old), strict=True)
    return tf.nest.pack_sequence_as(new, [select(a, b) for a, b in pairs])


def _scan(
    fn: Any, elems: Any, initializer: Any = None, *args: Any, reverse: bool = False, **kwargs: Any
) -> Any:
    order = -1 if reverse else 1
    items = [_at(elems, time, 0) for time in _times(elems, 0)[::order]]
    results = list(accumulate(items, fn, initial=initializer))[-len(items) :]
    return each(lambda *steps: tf.stack(steps[::order]), *results)


def _map_fn(fn: Any, elems: Any, *args: Any, **kwargs: Any) -> Any:
    if tf.nest.flatten(elems)[0].shape.as_list()[0] is None:  # the batch
        return tf.vectorized_map(fn, elems)
    return each(lambda *rows: tf.stack(rows), *(fn(_at(elems, row, 0)) for row in _times(elems, 0)))


def _keras_rnn(
    step_function: Any,
    inputs: Any,
    initial_states: Any,
    go_backwards: bool = False,
    mask: Any = None,
    constants: Any = None,
    unroll: bool = False,
    input_length: Any = None,
    time_major: bool = False,
    zero_output_for_mask: bool = False,
    return_all_outputs: bool = True,
) -> tuple[Any, Any, Any]:
    axis = 0 if time_major else 1
    states = tuple(initial_states)
    outputs: list[Any] = []
    for time in _times(inputs, axis)[:: -1 if go_backwards else 1]:
        output, new_states = step_function(_at(inputs, time, axis), states + tuple(constants or ()))
        if mask is not None:  # it can depend on the data, so it stays
            is_live = tf.cast(_at(mask, time, axis), tf.bool)
            held = outputs[-1] if outputs and not zero_output_for_mask else each(tf.zeros_like, output)
            output, new_states = _select(is_live, output, held), _select(is_live, new_states, states)
        states = tf.nest.pack_sequence_as(states, tf.nest.flatten(new_states))
        outputs.append(output)
    kept = outputs if return_all_outputs else outputs[-1:]
    return outputs[-1], each(lambda *steps: tf.stack(steps, axis), *kept), states


def _dynamic_rnn(
    cell: Any,
    inputs: Any,
    sequence_length: Any = None,
    initial_state: Any = None,
    dtype: Any = None,
    parallel_iterations: Any = None,
    swap_memory: bool = False,
    time_major: bool = False,
    scope: Any = None,
) -> tuple[Any, Any]:
    axis = 0 if time_major else 1
    state, outputs = initial_state, []
    with tf1.variable_scope(scope or "rnn"):
        if state is None:
            batch = tf.shape(tf.nest.flatten(inputs)[0])[1 - axis]
            state = cell.get_initial_state(inputs=None, batch_size=batch, dtype=dtype)
        for time in _times(inputs, axis):
            output, new_state = cell(_at(inputs, time, axis), state)
            if sequence_length is not None:
                is_live = tf.cast(sequence_length, tf.int32) > time
                output = _select(is_live, output, each(tf.zeros_like, output))
                new_state = _select(is_live, new_state, state)
            state = new_state
            outputs.append(output)
    return each(lambda *steps: tf.stack(steps, axis), *outputs), state
