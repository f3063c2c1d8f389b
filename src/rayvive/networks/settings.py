"""Typed reading of a saved config, which may hold anything."""

from __future__ import annotations

import json
import math
import reprlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import reduce
from typing import Any

import numpy as np

from rayvive.errors import MissingInformation, RayviveError

MAX_SIZE = 2**24
MAX_LAYERS = 256


Consulted = dict[str, tuple[Any, bool]]
"""By a setting's dotted name: the value that was used, and whether the config stated it."""


@dataclass(frozen=True)
class Settings:
    """A config or one of its sections. A value of the wrong kind is an error that names its key."""

    values: Mapping[str, Any]
    _where: str
    consulted: Consulted = field(default_factory=dict)
    _section: str = ""
    _defaulted: frozenset[str] = frozenset()
    _replaced: frozenset[str] = frozenset()

    def __contains__(self, key: str) -> bool:
        return key in self.values

    def get(self, key: str, default: Any = None) -> Any:
        """Return a setting unchecked, and note that it was consulted."""
        value = self.values.get(key, default)
        if key not in self._replaced:
            self.consulted[self._section + key] = value, key in self.values and key not in self._defaulted
        return value

    def section(self, key: str) -> Settings:
        """Return the settings under `key`, which may be absent."""
        values = self.values.get(key)
        if values is not None and not isinstance(values, Mapping):
            raise self.invalid(key, "a dict")
        return Settings(values or {}, self._where, self.consulted, f"{self._section}{key}.")

    def with_defaults(self, defaults: Mapping[str, Any]) -> Settings:
        """Return a copy in which `defaults` fill the absent keys."""
        defaulted = self._defaulted.union(defaults.keys() - self.values.keys())
        return replace(self, values={**defaults, **self.values}, _defaulted=defaulted)

    def replaced(self, **values: Any) -> Settings:
        """Return a copy with these values, which do not count as the config's."""
        return replace(self, values={**self.values, **values}, _replaced=self._replaced.union(values))

    def is_text(self, key: str, *choices: str) -> bool:
        """Return whether the setting is one of these strings."""
        return isinstance(self.get(key), str) and self.get(key) in choices

    def flag(self, key: str, default: bool = False) -> bool:
        """Return a setting that must be true or false. None is false."""
        value = self.get(key, default)
        if value is not None and not isinstance(value, int | np.bool_ | np.integer):
            raise self.invalid(key, "true or false")
        return bool(value)

    def integer(self, key: str, default: int | None = None, least: int = 1) -> int:
        """Return a setting that must be a whole number of at least `least`."""
        return self.as_size(key, self.get(key, default), least)

    def number(self, key: str, default: float | None = None) -> float:
        """Return a setting that must be a finite number."""
        value = self.get(key, default)
        if not isinstance(value, int | float | np.integer | np.floating) or not -math.inf < value < math.inf:
            raise self.invalid(key, "a finite number")
        return float(max(min(value, 1e300), -1e300))

    def sizes(self, key: str, default: list[int] | None = None) -> list[int]:
        """Return a setting that must be a list of layer sizes. None is the empty list."""
        return [self.as_size(key, size) for size in self.as_list(key, self.get(key, default))]

    def as_list(self, key: str, value: Any) -> list[Any]:
        """Check that `value`, found under `key`, is a list, and return it as one."""
        is_list = isinstance(value, list | tuple) or (isinstance(value, np.ndarray) and value.ndim > 0)
        if value is not None and not (is_list and len(value) <= MAX_LAYERS):
            raise self.invalid(key, f"a list of at most {MAX_LAYERS} entries")
        return [] if value is None else list(value)

    def as_size(self, key: str, value: Any, least: int = 1) -> int:
        """Check that `value`, found under `key`, is a whole number, and return it as an int."""
        is_number = isinstance(value, int | float | np.integer | np.floating)
        if not (is_number and least <= value <= MAX_SIZE and value == int(value)):
            raise self.invalid(key, f"made of whole numbers from {least} to {MAX_SIZE:,}")
        return int(value)

    def show(self, key: str) -> str:
        """Write the setting as `key = value`, shortened for a message."""
        value = self.values.get(key)
        shown = "a huge number" if isinstance(value, int) and abs(value) > 2**64 else reprlib.repr(value)
        return f"{self._section}{key} = {shown}"

    def invalid(self, key: str, expected: str) -> RayviveError:
        """Return the error for a setting that is not `expected`."""
        return RayviveError(
            f"{self._where} has the setting {self.show(key)}, which must be {expected}. "
            "Pass the right value with config= (--config FILE)."
        )


def ask_for_setting(key: str, problem: str, choices: Sequence[object]) -> MissingInformation:
    """Ask for the setting with the dotted name `key`. The first of `choices` serves as the example."""
    example = json.dumps(reduce(lambda value, name: {name: value}, reversed(key.split(".")), choices[0]))
    others = " or ".join(map(json.dumps, choices[1:]))
    return MissingInformation(
        f"{problem}. Pass config={example} (--config '{example}'), or the same with {others}.",
        needs=[f"config.{key}"],
    )
