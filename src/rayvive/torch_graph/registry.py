"""The table of operators.

An operator is a function whose positional parameters are the node's inputs, with None for one that is left
out, and whose keywords are its attributes. It raises NotImplementedError for a setting that it lacks.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

Function = TypeVar("Function", bound=Callable[..., Any])


@dataclass(frozen=True)
class Operator:
    """The inputs at the positions `plain` are sizes, axes and the like, and arrive as Python values."""

    function: Callable[..., Any]
    plain: Sequence[int] = ()


OPERATORS: dict[str, Operator] = {}


def operator(name: str, plain: Sequence[int] = ()) -> Callable[[Function], Function]:
    def register(function: Function) -> Function:
        OPERATORS[name] = Operator(function, plain)
        return function

    return register
