"""The inert stand-ins for what a pickle names and calls, and ways to look at them."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from rayvive.checkpoint.saved import Named

_MAPPINGS = {"OrderedDict", "defaultdict", "dict", "Counter"}
_RECONSTRUCTORS = {"_reconstructor", "__newobj__", "__newobj_ex__"}
# How cloudpickle and dill begin a class that they store by value: its name is an argument.
_CLASS_MAKERS = {"_make_skeleton_class", "_make_skeleton_enum", "_create_type"}
_CLASS_FILLERS = {"_rehydrate_skeleton_class", "_fill_function"}
_FUNCTION_MAKERS = {"_make_function", "_make_skel_func", "_create_function"}
_LONGEST_NAME = 256


@dataclass(slots=True, eq=False, repr=False)
class Global:
    """A class or function that a pickle names."""

    module: str
    name: str


@dataclass(slots=True, eq=False, repr=False)
class Call:
    """An object that a pickle would have made by calling `function`, with what it then put in it."""

    function: Any
    arguments: tuple[Any, ...]
    state: Any = None
    members: list[Any] | None = None
    entries: dict[Any, Any] | None = None


class Members(list[Any]):
    """A set's members, kept as a list so that none is hashed."""

    __slots__ = ()


def maker(node: Any) -> str:
    """The bare name of the function or class that would have made `node`, or ""."""
    return node.function.name if isinstance(node, Call) and isinstance(node.function, Global) else ""


def argument(node: Call, index: int) -> Any:
    return node.arguments[index] if index < len(node.arguments) else None


def mapping(node: Any) -> dict[Any, Any] | None:
    """The entries of a dict, or of a subclass of dict."""
    if isinstance(node, dict):
        return node
    if not isinstance(node, Call):
        return None
    if node.entries is not None:
        return node.entries
    if maker(node) not in _MAPPINGS:
        return None
    first = argument(node, 0)
    if isinstance(first, list):  # Python 2 gave an OrderedDict its pairs as an argument
        pairs = (pair for pair in first if isinstance(pair, list | tuple) and len(pair) == 2)
        node.entries = {key: value for key, value in pairs if isinstance(key, str)}
        first.clear()  # so that a thousand dicts cannot each be built from one long list
        return node.entries
    return first if isinstance(first, dict) else {}


def entries(node: Any, *path: str) -> dict[Any, Any]:
    """The mapping that `path` leads to, or an empty one."""
    for key in path:
        node = (mapping(node) or {}).get(key)
    return mapping(node) or {}


def attributes(node: Any) -> dict[Any, Any]:
    """An object's `__dict__`, or an empty one."""
    state = node.state if isinstance(node, Call) else None
    return entries(state[0] if isinstance(state, tuple) and state else state)


def name_of(node: Any) -> Named:
    """The name of a class or function, whether named or stored by value, or else of an object's class."""
    filling: dict[Any, Any] = {}
    for _ in range(8):
        if isinstance(node, Global):
            return Named(node.module[:_LONGEST_NAME], node.name[:_LONGEST_NAME])
        if not isinstance(node, Call):
            break
        made_by, inner = maker(node), maker(node.function)
        if made_by in _CLASS_FILLERS:
            filling, node = entries(argument(node, 1)), argument(node, 0)
        elif made_by in _RECONSTRUCTORS:
            node = argument(node, 0)
        elif made_by in _CLASS_MAKERS:
            namespace = entries(argument(node, 3))
            return _named(namespace.get("__module__", filling.get("__module__")), argument(node, 1))
        elif made_by in ("type", "ABCMeta") or (
            inner == "_builtin_type" and isinstance(argument(node, 0), str)
        ):
            namespace = entries(argument(node, 2))
            return _named(namespace.get("__module__", filling.get("__module__")), argument(node, 0))
        elif made_by in _FUNCTION_MAKERS or inner == "_builtin_type":
            module = filling.get("module", entries(argument(node, 1)).get("__name__"))
            return _named(module, filling.get("name", argument(node, 2)), otherwise="function")
        else:
            node = node.function
    return Named("", "object")


def _named(module: object, name: object, otherwise: str = "class") -> Named:
    return Named(
        module[:_LONGEST_NAME] if isinstance(module, str) else "",
        name[:_LONGEST_NAME] if isinstance(name, str) else otherwise,
    )
