"""`ray.remote` for a script that runs as a hint: tasks and actors run at once, in this process.

Ray gave each a process of its own, so what one changes must not reach the script.
"""

from __future__ import annotations

import copy
import inspect
from collections.abc import Callable, Sequence
from typing import Any, Self

from rayvive.compat.algorithm_config import AlgorithmConfig
from rayvive.compat.probe.imports import users_globals
from rayvive.compat.trainer import Trainer, trainer_class
from rayvive.releases.algorithms import REPRODUCED


class _Remote:
    """A remote function, an actor class or an actor's method. A result is its own reference."""

    def __init__(self, target: Callable[..., Any]) -> None:
        self._target = target

    def options(self, **options: Any) -> Self:
        return self

    def remote(self, *args: Any, **kwargs: Any) -> Any:
        restore_settings = keep_settings()
        result = self._target(*map(copied, args), **{key: copied(each) for key, each in kwargs.items()})
        result = _Actor(result) if isinstance(self._target, type) else copied(result)
        if inspect.isfunction(self._target):  # an actor keeps its globals from call to call
            restore_settings()
        return result


class _Actor:
    def __init__(self, instance: object) -> None:
        self._instance = instance

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def __getattr__(self, name: str) -> _Remote:
        if name.startswith("__") or name == "_instance":  # as while it is copied or unpickled
            raise AttributeError(name)
        return _Remote(getattr(self._instance, name))


def copied(value: Any) -> Any:
    """`ray.put`. What cannot be copied is shared."""
    try:
        return value if isinstance(value, Trainer) else copy.deepcopy(value)
    except Exception:
        return value


def keep_settings() -> Callable[[], None]:
    """Return a function that undoes changes to the user's global dicts, and to each `DEFAULT_CONFIG`."""
    waiting = [value for names in users_globals() for name, value in names.items() if name[:2] != "__"]
    waiting += [Trainer._default_config, *(trainer_class(name)._default_config for name in REPRODUCED)]
    kept: dict[int, tuple[dict[Any, Any], dict[Any, Any]]] = {}
    while waiting:
        value = waiting.pop()
        if (type(value) is dict or issubclass(type(value), AlgorithmConfig)) and id(value) not in kept:
            kept[id(value)] = value, dict(value)
            waiting += [*value.values(), getattr(value, "__dict__", None)]

    def restore() -> None:
        for settings, before in kept.values():
            dict.clear(settings)
            dict.update(settings, before)

    return restore


def remote(*args: Any, **options: Any) -> Any:
    """The decorator, with or without options."""
    return _Remote(*args) if args else remote


def wait(refs: Sequence[Any], num_returns: int = 1, **options: Any) -> tuple[list[Any], list[Any]]:
    """Every task has ended already."""
    return list(refs[:num_returns]), list(refs[num_returns:])
