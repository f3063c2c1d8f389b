"""Names that a plain `import tensorflow` had only in TensorFlow 1, such as `tf.logging`."""

from __future__ import annotations

from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import ModuleType

_SUBMODULES = ("initializers", "losses", "math", "nn", "random", "summary", "train")


def spec_that_lends_names() -> ModuleSpec | None:
    spec = PathFinder.find_spec("tensorflow")
    if spec is not None and isinstance(spec.loader, SourceFileLoader):
        spec.loader = _LendingLoader(spec.loader.name, spec.loader.path)
    return spec


class _LendingLoader(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        super().exec_module(module)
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
