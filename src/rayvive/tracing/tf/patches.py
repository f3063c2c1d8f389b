"""Temporary changes to TensorFlow and Keras: unrolled loops and branches, and TensorFlow 1's defaults.

Only this module uses tf-keras's private modules. It was checked on 2.18 and 2.22.
"""

from __future__ import annotations

import ast
import functools
import inspect
import re
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from itertools import accumulate
from types import ModuleType
from typing import Any
from unittest.mock import patch

import numpy as np
import tensorflow as tf
from tf_keras.src import backend
from tf_keras.src.layers.normalization.layer_normalization import LayerNormalization
from tf_keras.src.utils import generic_utils, version_utils

from rayvive.tracing.source import parse_python
from rayvive.tracing.user_code import Namespace, swap_globals

layer_name: Callable[[str], str] = generic_utils.to_snake_case


@contextmanager
def simple_keras_layers(rnn: Callable[..., Any]) -> Iterator[None]:
    """Make recurrent layers loop through `rnn`, and turn off fused layer normalization."""
    with (
        patch.object(backend, "rnn", rnn),
        patch.object(LayerNormalization, "_fused_can_be_used", lambda *_: False),
    ):
        yield


@contextmanager
def restore_keras_bases() -> Iterator[None]:
    """Undo the changes that graph mode makes to Keras's base classes, which break eager models."""
    swap, calls = version_utils.swap_class, set()

    def noting(cls: type, v2_class: type, v1_class: type, use_v2: bool) -> Any:
        calls.add((cls, v2_class, v1_class))
        return swap(cls, v2_class, v1_class, use_v2)

    try:
        with patch.object(version_utils, "swap_class", noting):
            yield
    finally:
        for call in calls:
            swap(*call, version_utils.should_use_v2())


tf1 = tf.compat.v1
each = tf.nest.map_structure


@contextmanager
def unrolled() -> Iterator[None]:
    """Write loops out in Python, so that none is left in the graph."""
    with ExitStack() as stack:
        stack.enter_context(simple_keras_layers(_keras_rnn))
        stack.enter_context(patch.object(tf1.nn, "dynamic_rnn", _dynamic_rnn))
        for module in (tf, tf1):
            stack.enter_context(patch.object(module, "scan", _scan))
            stack.enter_context(patch.object(module, "map_fn", _map_fn))
        yield


@contextmanager
def resolve_static_conds() -> Iterator[None]:
    """Replace `tf.cond` by one of its branches where the condition is constant, as `is_training` is."""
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
    """Return the time steps. An unknown length is taken as 1; if that is wrong, verification fails."""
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


_LSTM_IN_V1: dict[str, Any] = {"recurrent_activation": "hard_sigmoid"}
_GRU_IN_V1 = {**_LSTM_IN_V1, "reset_after": False}
_DEFAULTS_IN_V1 = {"LSTM": _LSTM_IN_V1, "LSTMCell": _LSTM_IN_V1, "GRU": _GRU_IN_V1, "GRUCell": _GRU_IN_V1}


@dataclass
class TensorFlowMode:
    """The TensorFlow version that a model was written for.

    `defaulted` collects the recurrent layers that the model left to a default that depends on `is_v1`.
    `has_gru_bias` says that one has a bias whose shape depends on it, and so tells the version.
    """

    namespaces: list[Namespace]
    is_v1: bool
    was_eager: bool
    has_dimension_objects: bool = False
    has_gru_bias: bool = False
    defaulted: set[str] = field(default_factory=set)

    @contextmanager
    def applied(self) -> Iterator[None]:
        """Make TensorFlow behave as this version for the model's code."""
        with ExitStack() as stack:
            for name, defaults in _DEFAULTS_IN_V1.items():
                layer = getattr(tf.keras.layers, name)
                stack.enter_context(
                    patch.object(layer, "__init__", self._noting(name, layer.__init__, defaults))
                )
            if self.is_v1:
                stack.enter_context(swap_globals(self.namespaces, {id(tf): tf.compat.v1}))
            if self.has_dimension_objects and isinstance(tf.TensorShape([1])[0], int):
                tf.compat.v1.disable_v2_tensorshape()
                stack.callback(tf.compat.v1.enable_v2_tensorshape)
            if self.was_eager:
                for method, compare in (("__eq__", tf.equal), ("__ne__", tf.not_equal)):
                    stack.enter_context(patch.object(tf.Tensor, method, _elementwise(method, compare)))
            yield

    def _noting(self, layer: str, constructor: Any, defaults: dict[str, Any]) -> Any:
        @functools.wraps(constructor)
        def construct(*args: Any, **kwargs: Any) -> None:
            given = inspect.signature(constructor).bind(*args, **kwargs).arguments
            missing = {name: value for name, value in defaults.items() if name not in given}
            self.defaulted.update([layer] if missing else [])
            self.has_gru_bias |= "reset_after" in missing and bool(given.get("use_bias", True))
            constructor(*args, **kwargs, **(missing if self.is_v1 else {}))

        return construct


def _elementwise(method: str, compare: Any) -> Any:
    """Make `x == 0` compare elements in a graph, as it did in eager mode."""
    original = getattr(tf.Tensor, method)
    return lambda x, y: compare(x, y) if isinstance(y, int | float | np.ndarray) else original(x, y)


def uses_v1_names(namespaces: list[Namespace], in_functions: bool) -> bool:
    """Return whether the source uses a name or keyword that plain `tensorflow` lost in 2.0.

    Without `in_functions`, only the code that an import runs is searched.
    """
    for namespace in namespaces:
        with suppress(KeyError, OSError, SyntaxError):
            nodes = _unguarded(parse_python(namespace["__file__"]), in_functions)
            if any(_is_v1_only(node, namespace) for node in nodes):
                return True
    return False


def _unguarded(node: ast.AST, in_functions: bool) -> Iterator[ast.AST]:
    """Yield the nodes of a syntax tree, except those that may be there to suit either version."""
    test = ast.unparse(node.test) if isinstance(node, ast.If | ast.IfExp) else ""
    if not in_functions and isinstance(node, ast.FunctionDef | ast.Lambda | ast.If):
        return
    if not isinstance(node, ast.Try) and not re.search(r"(?i)version|tfv|hasattr", test):
        yield node
        for child in ast.iter_child_nodes(node):
            yield from _unguarded(child, in_functions)


def _is_v1_only(node: ast.AST, namespace: Namespace) -> bool:
    keywords = {keyword.arg for keyword in node.keywords} if isinstance(node, ast.Call) else set()
    target = node.func if isinstance(node, ast.Call) else node
    if not isinstance(target, ast.Attribute):
        return False
    root, *names = ast.unparse(target).split(".")
    if namespace.get(root) is not tf or names[0] in ("keras", "compat"):
        return False
    new: Any = tf
    old = new.compat.v1
    for name in names:
        if type(new) is not ModuleType or not hasattr(old, name):
            return False
        if name not in dir(new):
            return True
        new, old = getattr(new, name), getattr(old, name)
    if not keywords or not inspect.isfunction(new) or not inspect.isfunction(old):
        return False
    return bool(
        keywords & (inspect.signature(old).parameters.keys() - inspect.signature(new).parameters.keys())
    )
