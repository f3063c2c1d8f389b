"""Run a function on a library when, and only if, something imports it."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

_waiting: dict[str, list[Callable[[ModuleType], None]]] = {}


def after_import(name: str, adjust: Callable[[ModuleType], None]) -> None:
    """Call `adjust` with the module `name` as soon as it has been imported, which may be now."""
    if sys.modules.get(name) is not None:
        adjust(sys.modules[name])
        return
    _waiting.setdefault(name, []).append(adjust)
    if _watcher in sys.meta_path:
        sys.meta_path.remove(_watcher)
    sys.meta_path.insert(0, _watcher)


class _Watcher(MetaPathFinder):
    def find_spec(
        self, fullname: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if fullname not in _waiting:
            return None
        others = (finder.find_spec(fullname, path, target) for finder in sys.meta_path if finder is not self)
        spec = next(filter(None, others), None)
        if spec is not None and spec.loader is not None:
            spec.loader = _AdjustingLoader(spec.loader)
        return spec


class _AdjustingLoader(Loader):
    def __init__(self, loader: Loader) -> None:
        self._loader = loader

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: Any) -> None:
        name = module.__name__
        module.__loader__ = module.__spec__.loader = self._loader
        self._loader.exec_module(module)
        for adjust in _waiting.pop(name, ()):
            adjust(sys.modules[name])


_watcher = _Watcher()
