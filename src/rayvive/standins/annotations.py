"""Decorators and type names, which have no effect on what a model computes."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

T = TypeVar("T")

TypeName = TypeVar("TypeName")


def override(base: object) -> Callable[[T], T]:
    return lambda method: method


def marker(*args: Any, **kwargs: Any) -> Any:
    """`@PublicAPI`, with or without arguments."""
    return args[0] if args and callable(args[0]) else marker


def log_once(key: str) -> bool:
    return False


def deprecation_warning(*args: Any, **kwargs: Any) -> None:
    pass
