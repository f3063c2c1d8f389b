"""`ray.remote` for a script that runs as a hint: tasks and actors run at once, in this process."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, Self


class _Remote:
    """A remote function, an actor class or an actor's method. A result is its own reference."""

    def __init__(self, target: Callable[..., Any]) -> None:
        self._target = target

    def options(self, **options: Any) -> Self:
        return self

    def remote(self, *args: Any, **kwargs: Any) -> Any:
        result = self._target(*args, **kwargs)
        return _Actor(result) if isinstance(self._target, type) else result


class _Actor:
    def __init__(self, instance: object) -> None:
        self._instance = instance

    def __getattr__(self, name: str) -> _Remote:
        if name.startswith("__") or name == "_instance":  # as while it is copied or unpickled
            raise AttributeError(name)
        return _Remote(getattr(self._instance, name))


def remote(*args: Any, **options: Any) -> Any:
    """The decorator, with or without options."""
    return _Remote(*args) if args else remote


def wait(refs: Sequence[Any], num_returns: int = 1, **options: Any) -> tuple[list[Any], list[Any]]:
    """Every task has ended already."""
    return list(refs[:num_returns]), list(refs[num_returns:])
