"""Names that a plain `import tensorflow` had only in TensorFlow 1, such as `tf.logging`."""

from __future__ import annotations

from types import ModuleType
from typing import Any

_SUBMODULES = ("initializers", "losses", "math", "nn", "random", "summary", "train")


def lend_old_names(module: Any) -> None:
    _lend(module, module.compat.v1)
    for name in _SUBMODULES:
        if type(vars(module).get(name)) is ModuleType:
            _lend(vars(module)[name], getattr(module.compat.v1, name))


def _lend(module: ModuleType, lender: ModuleType) -> None:
    """`dir(module)` stays as it is, and so still tells which names are TensorFlow 2's own."""

    def borrow(name: str) -> object:
        if name.startswith("_") or not hasattr(lender, name):
            raise AttributeError(f"module {module.__name__!r} has no attribute {name!r}", name=name)
        return getattr(lender, name)

    vars(module).setdefault("__getattr__", borrow)
