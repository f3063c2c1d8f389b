"""Opens, and saves again, the pickles that hold functions and classes by value: dill's and cloudpickle's.

Bytecode of another Python becomes an `OldFunction`. Saved again, it is the same bytecode, named as by the
library that first pickled it, so that the file still opens on its old stack.
"""

from __future__ import annotations

import copyreg
import dis
import enum
import functools
import importlib
import io
import operator
import pickle
import types
import weakref
from collections.abc import Callable
from typing import IO, Any

import numpy as np

from rayvive.compat.pickles.bytecode import OldCode
from rayvive.compat.pickles.interpreter import OldFunction
from rayvive.stubs import active_release, hook

DILL, RAY, CLOUDPICKLE = "dill._dill", "ray.cloudpickle.cloudpickle", "cloudpickle.cloudpickle"
_PARTS_SINCE_311 = 18
_LAST_PROTOCOL_OF_37 = 4
_FUNCTION_FIELDS = ("name", "qualname", "module", "doc", "defaults", "kwdefaults")
_classes_by_value: weakref.WeakSet[type] = weakref.WeakSet()


# Opening


def make_code(library: str, *parts: Any) -> Any:
    parts = parts[isinstance(parts[0], bytes) :]  # from 0.3.5, dill may put a second line table first
    return types.CodeType(*parts) if _is_native(parts) else OldCode(library, parts)


def _is_native(parts: tuple[Any, ...]) -> bool:
    """From 3.11 each Python has its own numbers, and its own count of empty slots after each instruction."""
    if len(parts) != _PARTS_SINCE_311 or not all(not isinstance(each, OldCode) for each in parts[7]):
        return False
    slots: Any = dis._inline_cache_entries  # type: ignore[attr-defined]
    numbers, index = parts[6][::2], 0
    while index < len(numbers):
        number, name = numbers[index], dis.opname[numbers[index]]
        count = slots.get(name, 0) if isinstance(slots, dict) else slots[number]
        if name not in dis.opmap or name == "CACHE" or any(numbers[index + 1 : index + 1 + count]):
            return False
        index += 1 + count
    return dis.opmap["RESUME"] in numbers


def make_function(
    code: Any, namespace: Any, name: Any = None, defaults: Any = None, closure: Any = None
) -> Any:
    cls: Any = OldFunction if isinstance(code, OldCode) else types.FunctionType
    return cls(code, namespace, name, defaults, closure)


def make_skeleton_function(code: Any, cell_count: int, namespace: Any = None) -> Any:
    closure = tuple(types.CellType() for _ in range(cell_count)) or None
    return make_function(code, namespace if isinstance(namespace, dict) else {}, closure=closure)


class EmptyCell:
    """Stands for the content of a cell that had none."""


def make_cell(value: Any = EmptyCell) -> types.CellType:
    return types.CellType() if value is EmptyCell else types.CellType(value)


def make_empty_cell() -> types.CellType:
    return types.CellType()


def _type_named(library: str, name: str) -> Any:
    ours = {"FunctionType": make_function, "LambdaType": make_function, "ClassType": type}
    return (
        functools.partial(make_code, library)
        if name == "CodeType"
        else ours.get(name) or getattr(types, name)
    )


def builtin_type(name: str) -> Any:
    return _type_named(RAY, name)


def fill_function(function: Any, state: Any, *more: Any) -> Any:
    """Each cloudpickle spelled the fields in its own way, and the earliest gave them by position."""
    if more:
        state = {"globals": state, "defaults": more[0], "dict": more[1], "closure_values": more[-1]}
    members, fields = state if isinstance(state, tuple) else (state["dict"], state)
    fields = {name.strip("_"): value for name, value in fields.items()}
    vars(function).update(members)
    function.__globals__.update(fields["globals"])
    for name in fields.keys() & _FUNCTION_FIELDS:
        setattr(function, f"__{name}__", fields[name])
    values = fields.get("closure_values") or map(_content, fields.get("closure") or ())
    for cell, value in zip(function.__closure__ or (), values, strict=False):
        if value is not EmptyCell:
            cell.cell_contents = value
    return function


def _content(cell: types.CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return EmptyCell


def make_class(metaclass: type, name: str, bases: tuple[type, ...], namespace: Any, *tracking: Any) -> type:
    cls = types.new_class(name, bases, {"metaclass": metaclass}, lambda body: body.update(namespace))
    return fill_class(cls, {})


def fill_class(cls: type, state: Any) -> type:
    for name, value in (state[0] if isinstance(state, tuple) else state).items():
        if name != "_abc_impl":
            setattr(cls, name, value)
    if "__slots__" not in vars(cls) and not issubclass(cls, enum.Enum):
        _classes_by_value.add(cls)
    return cls


def subimport(name: str, *contents: Any) -> Any:
    """A module that a function refers to need not be installed until the function uses it."""
    try:
        return importlib.import_module(name)
    except ImportError:
        return _AbsentModule(name)


class _AbsentModule:
    def __init__(self, name: str) -> None:
        self.__name__ = name

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        return getattr(importlib.import_module(self.__name__), name)


def numpy_frombuffer(buffer: Any, dtype: Any, shape: tuple[int, ...], order: Any) -> Any:
    return np.frombuffer(buffer, dtype).reshape(shape, order=order).copy()


# Saving


class _Call:
    """Pickles as a call that is made when the file is opened. The result may be called in turn."""

    def __init__(self, function: Any, *arguments: Any) -> None:
        self._reduction = function, arguments

    def __reduce__(self) -> tuple[Any, ...]:
        return self._reduction

    def __call__(self) -> None:
        """Picklers insist that what is to be called is callable."""


def _helper(library: str, name: str) -> Any:
    return getattr(importlib.import_module(library), name)


def _old_type(library: str, name: str) -> _Call:
    return _Call(_helper(library, "_load_type" if library == DILL else "_builtin_type"), name)


def _portable(library: str, value: Any) -> Any:
    """Only dill pickles modules by itself."""
    if not isinstance(value, types.ModuleType | _AbsentModule):
        return value
    return _Call(_helper(library, "_import_module" if library == DILL else "subimport"), value.__name__)


def _reduce_code(code: OldCode) -> tuple[Any, ...]:
    return _old_type(code.library, "CodeType"), code.parts


def _reduce_function(function: OldFunction) -> tuple[Any, ...]:
    """Made empty and then filled, since a function may refer to itself."""
    library, namespace = function.__code__.library, function.__globals__
    new_cell = (
        (_helper(DILL, "_create_cell"), None) if library == DILL else (_helper(library, "_make_empty_cell"),)
    )
    cells = tuple(_Call(*new_cell) for _ in function.__closure__)
    steps = [
        _Call(setattr, cell, "cell_contents", _portable(library, value))
        for cell, value in zip(cells, map(_content, function.__closure__), strict=True)
        if value is not EmptyCell
    ]
    skipped = ("__code__", "__globals__", "__closure__")
    steps += [
        _Call(setattr, function, name, value) for name, value in vars(function).items() if name not in skipped
    ]
    # dill refers to the globals of a module by its name. Any others are the few that the function reads.
    if library != DILL or "__spec__" not in namespace:
        namespace = {"__builtins__": _portable(library, importlib.import_module("builtins"))}
        steps += [
            _Call(operator.setitem, namespace, name, _portable(library, value))
            for name, value in function.__globals__.items()
            if name in ("__name__", "__package__") or name in function.__code__.all_names()
        ]
    make = _helper(DILL, "_create_function") if library == DILL else _old_type(library, "FunctionType")
    return _made_then_filled(
        make, (function.__code__, namespace, function.__name__, None, cells or None), steps
    )


def _made_then_filled(make: Any, arguments: tuple[Any, ...], steps: list[_Call]) -> tuple[Any, ...]:
    """Opening the state takes the steps. `slice` then accepts it and does nothing, on any Python."""
    return make, arguments, steps, None, None, slice


def _reduce_class(cls: type) -> tuple[Any, ...]:
    skipped = ("__dict__", "__weakref__", "_abc_impl", "__orig_bases__")
    members = {name: value for name, value in vars(cls).items() if name not in skipped}
    bases = vars(cls).get("__orig_bases__", cls.__bases__)
    members["__qualname__"] = cls.__qualname__
    steps = [_Call(setattr, cls, name, value) for name, value in members.items()]
    return _made_then_filled(types.new_class, (cls.__name__, bases, {"metaclass": type(cls)}), steps)


copyreg.pickle(OldCode, _reduce_code)
copyreg.pickle(OldFunction, _reduce_function)


def _with_old_names(save: Callable[..., None]) -> Callable[..., None]:
    """For a pickler that is written in Python: stubs are written under their old names."""

    def save_with_old_names(pickler: Any, value: Any, *arguments: Any, **options: Any) -> None:
        if name := hook.old_name_of(value):
            pickler.write(pickle.GLOBAL + "{}\n{}\n".format(*name).encode())
        elif isinstance(value, type) and value in _classes_by_value and id(value) not in pickler.memo:
            pickler.save_reduce(*_reduce_class(value), obj=value)
        elif (
            type(value) is np.ndarray and id(value) not in pickler.memo
        ):  # dill's own form hides it from `load`
            pickler.save_reduce(*value.__reduce__(), obj=value)
        else:
            save(pickler, value, *arguments, **options)

    return save_with_old_names


class _RayPickler(pickle._Pickler):
    save = _with_old_names(pickle._Pickler.save)  # type: ignore[attr-defined]

    def __init__(self, file: IO[bytes], protocol: int | None) -> None:
        from cloudpickle import Pickler

        super().__init__(file, protocol or _LAST_PROTOCOL_OF_37)
        self.reducer_override = Pickler(io.BytesIO(), self.proto).reducer_override  # type: ignore
        self.dispatch_table = Pickler.dispatch_table


def dump(obj: Any, file: IO[bytes], protocol: int | None = None, **options: Any) -> None:
    _RayPickler(file, protocol).dump(obj)


def dumps(obj: Any, protocol: int | None = None, **options: Any) -> bytes:
    dump(obj, file := io.BytesIO(), protocol)
    return file.getvalue()


# The libraries themselves


def keep_old_names() -> None:
    """NumPy 2 names these two in a module that NumPy 1 lacks. It still has them in the old one."""
    for function in (np.empty(0).__reduce__()[0], np.int8().__reduce__()[0]):
        function.__module__ = "numpy.core.multiarray"


def assign_old_name(module: str, name: str) -> None:
    """A stub gets its old name when a script imports it. A config may hold one that no script has."""
    if hook.is_installed():
        home = "algorithms" if active_release.script().has_config_classes else "agents"
        getattr(importlib.import_module(f"ray.rllib.{module.format(home=home)}"), name)


def _replace(module: types.ModuleType, name: str, function: Callable[..., Any]) -> None:
    """A pickler writes these by name, and checks that the name leads to the same object."""

    def replacement(*arguments: Any) -> Any:
        return function(*arguments)

    replacement.__module__, replacement.__qualname__ = module.__name__, name
    setattr(module, name, replacement)


def adjust_dill(dill: Any) -> None:
    """Make dill read and write the functions of older Pythons."""
    internals = dill._dill
    create_function = internals._create_function

    def create_any_function(code: Any, namespace: Any, *parts: Any) -> Any:
        if not isinstance(code, OldCode):
            return create_function(code, namespace, *parts)
        name, defaults, closure, members, keyword_defaults = (*parts, *[None] * 5)[:5]
        function = OldFunction(code, namespace, name, defaults, closure)
        vars(function).update(members or {}, __kwdefaults__=keyword_defaults)
        return function

    _replace(internals, "_create_function", create_any_function)
    _replace(internals, "_create_code", _type_named(DILL, "CodeType"))
    _replace(internals, "_create_type", lambda metaclass, *parts: make_class(metaclass, *parts))
    internals._reverse_typemap["CodeType"] = _type_named(DILL, "CodeType")
    internals.Pickler.save = _with_old_names(internals.Pickler.save)
    dill.settings["protocol"] = min(dill.settings["protocol"], _LAST_PROTOCOL_OF_37)


def adjust_cloudpickle(cloudpickle: Any) -> None:
    """Make cloudpickle read the functions of older Pythons."""
    internals = importlib.import_module(CLOUDPICKLE)
    internals.DEFAULT_PROTOCOL = _LAST_PROTOCOL_OF_37  # type: ignore[attr-defined]
    set_state = internals._function_setstate
    replacements: dict[str, Callable[..., Any]] = {
        "_builtin_type": functools.partial(_type_named, CLOUDPICKLE),
        "_make_function": make_function,
        "_function_setstate": lambda f, state: (fill_function if isinstance(f, OldFunction) else set_state)(
            f, state
        ),
        "_make_skel_func": make_skeleton_function,
        "_fill_function": fill_function,
        "_rehydrate_skeleton_class": fill_class,
    }
    for name, function in replacements.items():
        _replace(internals, name, function)
