"""What `ray.cloudpickle` must hold for a script to unpickle its own `params.pkl`.

Such a file keeps lambdas and local classes as bytecode, which would crash another Python. They come back
as `OldFunction`, which can be called if it is simple, and everything around them as it was.
"""

from __future__ import annotations

import functools
import importlib
import importlib.util
import types
from typing import Any

import numpy as np

from rayvive.compat.old_bytecode import OldCode
from rayvive.errors import RayviveError

_PARTS_OF_CURRENT_CODE = 18  # up to Python 3.10, a code object had at most 17


class OldFunction:
    def __init__(
        self,
        code: Any = None,
        namespace: Any = None,
        name: Any = None,
        defaults: Any = None,
        closure: Any = None,
    ) -> None:
        self._code = code
        self._fields: dict[str, Any] = {"closure": closure}
        self.__name__ = self.__qualname__ = "<function>"

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        code, fields = self._code, self._fields
        if not (isinstance(code, OldCode) and code.is_simple and "globals" in fields):
            raise RayviveError(
                f"{self.__qualname__} was pickled as the bytecode of an old Python, which this one cannot "
                "run. Import it from its source and put it in the config, or use the legacy image."
            )
        bound = code.signature(fields.get("defaults") or (), fields.get("kwdefaults") or {}).bind(
            *args, **kwargs
        )
        bound.apply_defaults()
        closure = fields.get("closure_values") or [cell.value for cell in fields.get("closure") or ()]
        return code.evaluate(bound.arguments, fields["globals"], closure)

    def __repr__(self) -> str:
        return f"<{self.__qualname__}, pickled by an old Python>"


class Cell:
    def __init__(self, value: Any = None) -> None:
        self.value = value


def builtin_type(name: str) -> Any:
    ours = {"FunctionType": OldFunction, "LambdaType": OldFunction, "CodeType": OldCode, "CellType": Cell}
    return {**ours, "ClassType": type}.get(name) or getattr(types, name)


def fill_function(function: OldFunction, state: Any = None, *older_parts: Any) -> OldFunction:
    """Each cloudpickle spelled the fields in its own way."""
    fields = state[-1] if isinstance(state, tuple) else state
    if isinstance(fields, dict) and not older_parts:
        function._fields |= {name.strip("_"): value for name, value in fields.items()}
        function.__qualname__ = function._fields.get("qualname") or function.__qualname__
    return function


def make_class(metaclass: type, name: str, bases: tuple[type, ...], namespace: Any, *tracking: Any) -> type:
    return types.new_class(name, bases, {"metaclass": metaclass}, lambda body: body.update(namespace))


def fill_class(cls: type, state: Any) -> type:
    for name, value in (state[0] if isinstance(state, tuple) else state).items():
        if name != "_abc_impl":
            setattr(cls, name, value)
    return cls


def subimport(name: str, *contents: Any) -> types.ModuleType | None:
    """A module that old bytecode referred to need not exist."""
    try:
        return importlib.import_module(name)
    except ImportError:
        return None


def numpy_frombuffer(buffer: Any, dtype: Any, shape: tuple[int, ...], order: Any) -> Any:
    return np.frombuffer(buffer, dtype).reshape(shape, order=order).copy()


def guard_dill() -> None:
    """dill would fail on the bytecode of an old Python, or else build a function that crashes this one."""
    if importlib.util.find_spec("dill") is None:
        return
    internals: Any = importlib.import_module("dill._dill")
    create_code, create_function = internals._create_code, internals._create_function

    def code_if_current(*parts: Any) -> Any:
        return None if len(parts) < _PARTS_OF_CURRENT_CODE else create_code(*parts)

    def function_if_current(code: Any, namespace: Any, name: Any = None, *parts: Any) -> Any:
        if code is not None:
            return create_function(code, namespace, name, *parts)
        return fill_function(OldFunction(), {"qualname": name})

    # dill writes these two by name, and checks that the name leads to the same object.
    internals._create_code = functools.wraps(create_code)(code_if_current)
    internals._create_function = functools.wraps(create_function)(function_if_current)
    internals._reverse_typemap["CodeType"] = code_if_current
