"""Find the modules that a model class is written in, and change their globals for the length of a trace."""

from __future__ import annotations

import inspect
import sys
import sysconfig
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any

Namespace = dict[str, Any]


@cache
def _library_folders() -> tuple[Path, ...]:
    folders = (sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))
    return (*(Path(folder).resolve() for folder in folders), Path(__file__).resolve().parents[1])


def is_users(filename: str) -> bool:
    """Return whether a file is the user's own, and not part of Python or of an installed package."""
    path = Path(filename).resolve()
    return not is_installed(path) and path.is_file()


def is_installed(path: Path) -> bool:
    """Return whether a resolved path is part of Python or of an installed package."""
    return "site-packages" in path.parts or any(map(path.is_relative_to, _library_folders()))


def namespaces_of(cls: type) -> list[Namespace]:
    """Return the globals of the class's methods, and of classes that it holds, then of the modules nearby."""
    held = [value for base in cls.__mro__ for value in vars(base).values() if isinstance(value, type)]
    members = (value for each in (cls, *held) for base in each.__mro__ for value in vars(base).values())
    functions = filter(inspect.isfunction, members)
    own = [
        f.__globals__ for f in functions if f.__module__ == cls.__module__ or is_users(f.__code__.co_filename)
    ]
    own = [namespace for namespace in own if not namespace["__name__"].startswith("rayvive.")]
    folders = tuple({str(Path(namespace["__file__"]).parent) for namespace in own if "__file__" in namespace})
    modules = (
        object.__getattribute__(m, "__dict__")
        for m in list(sys.modules.values())
        if issubclass(type(m), ModuleType)
    )
    near = [n for n in modules if str(n.get("__file__")).startswith(folders) and is_users(n["__file__"])]
    return list({id(namespace): namespace for namespace in own + near}.values())


def subclasses(cls: type[object]) -> Iterator[type]:
    """Yield every class that derives from `cls`."""
    for subclass in cls.__subclasses__():
        yield subclass
        yield from subclasses(subclass)


def source_path(cls: type) -> Path:
    """Return the file that defines `cls`."""
    module = sys.modules.get(cls.__module__)
    if file := getattr(module, cls.__name__, None) is cls and getattr(module, "__file__", None):
        return Path(file)
    # A loader of the user's may have run the file without making it a known module.
    methods = (value for base in cls.__mro__ for value in vars(base).values() if inspect.isfunction(value))
    files = (method.__code__.co_filename for method in methods)
    return Path(next(filter(is_users, files), cls.__module__))


@contextmanager
def swap_globals(
    namespaces: list[Namespace], swaps: Mapping[int, Any], added: Namespace | None = None
) -> Iterator[None]:
    """Swap globals by the `id` of their value, which reaches names that `from x import y` has copied."""
    with ExitStack() as undo:
        for namespace in namespaces:
            for name, value in list(namespace.items()):
                if id(value) in swaps:
                    namespace[name] = swaps[id(value)]
                    undo.callback(namespace.__setitem__, name, value)
            for name, value in (added or {}).items():
                if name not in namespace:
                    namespace[name] = value
                    undo.callback(namespace.pop, name)
        yield


@contextmanager
def restore_globals(cls: type, namespaces: list[Namespace]) -> Iterator[None]:
    """Undo, after the block, what a model assigns to its globals and to its class."""
    old_globals, old_attributes = [dict(namespace) for namespace in namespaces], dict(vars(cls))
    try:
        yield
    finally:
        for namespace, old in zip(namespaces, old_globals, strict=True):
            for name in namespace.keys() - old.keys():
                del namespace[name]
            namespace.update(old)
        for name, value in list(vars(cls).items()):
            if name not in old_attributes:
                delattr(cls, name)
            elif value is not old_attributes[name]:
                setattr(cls, name, old_attributes[name])
