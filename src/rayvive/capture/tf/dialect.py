"""Which TensorFlow a plain `import tensorflow` meant. Keras's recurrent layers had other defaults in 1.x."""

from __future__ import annotations

import ast
import functools
import inspect
import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from types import ModuleType
from typing import Any
from unittest.mock import patch

import numpy as np
import tensorflow as tf

from rayvive.capture.user_code import Namespace, rebound

_LSTM_IN_V1: dict[str, Any] = {"recurrent_activation": "hard_sigmoid"}
_GRU_IN_V1 = {**_LSTM_IN_V1, "reset_after": False}
_DEFAULTS_IN_V1 = {"LSTM": _LSTM_IN_V1, "LSTMCell": _LSTM_IN_V1, "GRU": _GRU_IN_V1, "GRUCell": _GRU_IN_V1}


@dataclass
class Dialect:
    """`defaulted` collects the layer settings that the model left to a default that depends on `is_v1`."""

    namespaces: list[Namespace]
    is_v1: bool
    was_eager: bool
    has_dimension_objects: bool = False
    defaulted: set[str] = field(default_factory=set)

    @contextmanager
    def spoken(self) -> Iterator[None]:
        with ExitStack() as stack:
            for name, defaults in _DEFAULTS_IN_V1.items():
                layer = getattr(tf.keras.layers, name)
                stack.enter_context(patch.object(layer, "__init__", self._noting(layer.__init__, defaults)))
            if self.is_v1:
                stack.enter_context(rebound(self.namespaces, {id(tf): tf.compat.v1}))
            if self.has_dimension_objects and isinstance(tf.TensorShape([1])[0], int):
                tf.compat.v1.disable_v2_tensorshape()
                stack.callback(tf.compat.v1.enable_v2_tensorshape)
            if self.was_eager:
                for method, compare in (("__eq__", tf.equal), ("__ne__", tf.not_equal)):
                    stack.enter_context(patch.object(tf.Tensor, method, _elementwise(method, compare)))
            yield

    def _noting(self, constructor: Any, defaults: dict[str, Any]) -> Any:
        @functools.wraps(constructor)
        def construct(*args: Any, **kwargs: Any) -> None:
            given = inspect.signature(constructor).bind(*args, **kwargs).arguments
            missing = {name: value for name, value in defaults.items() if name not in given}
            self.defaulted.update(missing)
            constructor(*args, **kwargs, **(missing if self.is_v1 else {}))

        return construct


def _elementwise(method: str, compare: Any) -> Any:
    """`x == 0` compared elements in eager mode; in a graph it is just False."""
    original = getattr(tf.Tensor, method)
    return lambda x, y: compare(x, y) if isinstance(y, int | float | np.ndarray) else original(x, y)


def needs_v1(namespaces: list[Namespace]) -> bool:
    """Whether the source, run or not, uses a name or keyword that plain `tensorflow` lost in 2.0."""
    for namespace in namespaces:
        with suppress(KeyError, OSError, SyntaxError):
            nodes = _unguarded(ast.parse(Path(namespace["__file__"]).read_bytes()))
            if any(_is_v1_only(node, namespace) for node in nodes):
                return True
    return False


def _unguarded(node: ast.AST) -> Iterator[ast.AST]:
    """Leaves out code that may be there to suit either version."""
    test = ast.unparse(node.test) if isinstance(node, ast.If | ast.IfExp) else ""
    if not isinstance(node, ast.Try) and not re.search(r"(?i)version|tfv|hasattr", test):
        yield node
        for child in ast.iter_child_nodes(node):
            yield from _unguarded(child)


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
