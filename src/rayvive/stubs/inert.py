"""Placeholders for names that a file imports but its model does not need, such as trainers."""

from __future__ import annotations

import pkgutil
from typing import NoReturn

from rayvive.errors import RayviveError


class PlaceholderBase:
    """The real base of a class that names a placeholder as its base."""

    stands_for: Placeholder

    def __init__(self, *args: object, **kwargs: object) -> None:
        pass


class Placeholder:
    """A placeholder that can be imported, subclassed and named in annotations.

    Any real use raises `reason`.
    """

    def __init__(self, name: str, reason: RayviveError, home: str = "") -> None:
        """With `home`, the module that holds it, it is pickled by its name."""
        self._name, self._home = name, home
        self.reason = reason
        if home:
            self.__module__ = home

    def __reduce__(self) -> str:
        return self._name.removeprefix(f"{self._home}.")

    def _use(self, *args: object, **kwargs: object) -> NoReturn:
        raise self.reason

    __call__ = __setitem__ = __add__ = __radd__ = __iter__ = _use

    def __getattr__(self, name: str) -> Placeholder:
        if name.startswith("__"):
            raise AttributeError(name)
        member: Placeholder = vars(self).setdefault(
            name, Placeholder(f"{self._name}.{name}", self.reason, self._home)
        )
        return member

    def __getitem__(self, key: object) -> Placeholder:
        return self

    def __or__(self, other: object) -> Placeholder:
        return self

    __ror__ = __or__

    def __bool__(self) -> bool:
        raise self.reason  # `if activation:` must not pass over one in silence

    def as_base(self) -> type:
        """Return the class that it is as a base. Scripts check that what they register is a `ModelV2`."""
        is_model = self._name.startswith("ray.rllib.") and self._name.endswith(("Model", "Network", "Net"))
        bases = [pkgutil.resolve_name("rayvive.stubs.modelv2:ModelV2")] if is_model else []
        return type(self._name.rpartition(".")[2], (PlaceholderBase, *bases), {"stands_for": self})

    def __mro_entries__(self, bases: tuple[object, ...]) -> tuple[type]:
        return (self.as_base(),)

    def __subclasscheck__(self, cls: type) -> bool:
        return any(vars(base).get("stands_for") is self for base in cls.__mro__)

    def __instancecheck__(self, instance: object) -> bool:
        return self.__subclasscheck__(type(instance))

    def __repr__(self) -> str:
        return f"<{self._name}, which has no stub>"


class AbsentFramework(Placeholder):
    """A placeholder for a framework that is not installed. It is falsy, like the None that Ray gave."""

    def __bool__(self) -> bool:
        return False
