"""Parses a pickle of any protocol into an inert tree. Nothing is imported, and nothing is called.

The standard unpicklers cannot be made safe by `find_class` alone: they size the memo and buffers from the
file's claims and hash whatever it gives as a key. They also copy every buffer, where we keep a view.
"""

from __future__ import annotations

import codecs
import struct
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from rayvive.checkpoint.limits import OverLimit, ReadBudget, Unreadable
from rayvive.checkpoint.saved import Named

_MAPPINGS = {"OrderedDict", "defaultdict", "dict", "Counter"}
_RECONSTRUCTORS = {"_reconstructor", "__newobj__", "__newobj_ex__"}
# How cloudpickle and dill begin a class that they store by value: its name is an argument.
_CLASS_MAKERS = {"_make_skeleton_class", "_make_skeleton_enum", "_create_type"}
_CLASS_FILLERS = {"_rehydrate_skeleton_class", "_fill_function"}
_FUNCTION_MAKERS = {"_make_function", "_make_skel_func", "_create_function"}
_LONGEST_SHOWN_NAME = 256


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
            return Named(node.module[:_LONGEST_SHOWN_NAME], node.name[:_LONGEST_SHOWN_NAME])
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
        module[:_LONGEST_SHOWN_NAME] if isinstance(module, str) else "",
        name[:_LONGEST_SHOWN_NAME] if isinstance(name, str) else otherwise,
    )


_STRETCH = 50_000
_MOST_OUTER_ITEMS = 100
_SMALLEST_VIEW = 4096
_LONGEST_NAME = 4096
_LONGEST_INTEGER = 512
# Only text has a salted hash, so other keys could be chosen to collide.
_MOST_UNSALTED_KEYS = 10_000

_U8, _U16, _U32, _U64, _I32, _F64 = map(struct.Struct, ("<B", "<H", "<I", "<Q", "<i", ">d"))
_STOP = ord(".")


class Cut(Unreadable):
    def __init__(self) -> None:
        super().__init__("it is cut short: it ends before the data that it announces")


def parse(data: bytes | memoryview, budget: ReadBudget, last_key: str | None = None) -> Any:
    """The tree of a buffer that holds exactly one pickle.

    Where the outermost dict has a very long value under `last_key`, it ends there, with the value None.
    """
    tree, rest = parse_first(data, budget, last_key)
    if len(rest) > 2 or bytes(rest).strip():
        raise Unreadable(f"it is damaged: {len(rest):,} stray bytes follow the end of the pickle")
    return tree


def parse_first(
    data: bytes | memoryview, budget: ReadBudget, last_key: str | None = None
) -> tuple[Any, memoryview]:
    """The tree of the first pickle in a buffer, and what follows it."""
    machine = _Machine(memoryview(data))
    try:
        return machine.run(budget, last_key), machine.data[machine.position :]
    except (LookupError, ValueError, TypeError) as error:
        raise Unreadable(f"it is damaged: the pickle makes no sense at byte {machine.position:,}") from error


class _Machine:
    def __init__(self, data: memoryview) -> None:
        self.data = data
        self.position = 0
        self.stack: list[Any] = []
        self.marks: list[int] = []
        self.memo: list[Any] = []
        self.unsalted_keys = 0

    def run(self, budget: ReadBudget, last_key: str | None) -> Any:
        while not self.run_stretch(budget):
            if last_key and (items := self.outer_items_up_to(last_key)):
                self.position = len(self.data)
                return self.set_items([*items, None], self.stack[0])
            if budget.instructions <= 0:
                raise OverLimit("its pickles hold millions of instructions")
        (tree,) = self.stack
        return tree

    def run_stretch(self, budget: ReadBudget) -> bool:
        """Whether the pickle ended."""
        data, size, count = self.data, len(self.data), 0
        try:
            for count in range(min(budget.instructions, _STRETCH)):  # noqa: B007
                if self.position >= size:
                    raise Cut
                opcode = data[self.position]
                self.position += 1
                if opcode == _STOP:
                    return True
                _INSTRUCTIONS[opcode](self)
        finally:
            budget.instructions -= count + 1
        return False

    def outer_items_up_to(self, key: str) -> list[Any]:
        """The keys and values that wait to be put into the outermost dict, if `key` is among them."""
        if self.marks[:1] == [1]:
            for index in range(1, min(len(self.stack), *self.marks[1:2], _MOST_OUTER_ITEMS), 2):
                if self.stack[index] == key:
                    return self.stack[1 : index + 1]
        return []

    def take(self, size: int) -> memoryview:
        start, end = self.position, self.position + size
        if end > len(self.data):
            raise Cut
        self.position = end
        return self.data[start:end]

    def number(self, form: struct.Struct) -> Any:
        return form.unpack(self.take(form.size))[0]

    def line(self) -> bytes:
        window = 64
        while (length := bytes(self.data[self.position : self.position + window]).find(b"\n")) < 0:
            if self.position + window >= len(self.data):
                raise Cut
            window *= 4
        return bytes(self.take(length + 1)[:-1])

    def since_mark(self) -> list[Any]:
        start = self.marks.pop()
        items = self.stack[start:]
        del self.stack[start:]
        return items

    def last(self, count: int) -> list[Any]:
        return [self.stack.pop() for _ in range(count)][::-1]

    def pop(self) -> None:
        (self.marks if self.marks and self.marks[-1] == len(self.stack) else self.stack).pop()

    def put(self, index: int) -> None:
        # Picklers count up from 0 or 1, so a leap is damage.
        if not 0 <= index <= len(self.memo) + 1:
            raise ValueError(index)
        self.memo.extend([None] * (index + 1 - len(self.memo)))
        self.memo[index] = self.stack[-1]

    def protocol(self) -> None:
        if self.number(_U8) > 5:
            raise ValueError

    def frame(self) -> None:
        if self.number(_U64) > len(self.data) - self.position:
            raise Cut

    def text(self, form: struct.Struct, encoding: str = "utf-8") -> str:
        return str(self.take(self.number(form)), encoding, "replace")

    def buffer(self, form: struct.Struct) -> bytes | memoryview:
        view = self.take(self.number(form))
        return view if len(view) >= _SMALLEST_VIEW else bytes(view)

    def integer(self, form: struct.Struct) -> int | Global:
        view = self.take(self.number(form))
        if len(view) > _LONGEST_INTEGER:
            return Global("builtins", "int")
        return int.from_bytes(view, "little", signed=True)

    def decimal(self) -> int:
        digits = self.line().removesuffix(b"L")
        return digits == b"01" if digits in (b"00", b"01") else int(digits[: _LONGEST_INTEGER + 1])

    def name(self, module: object, name: object) -> Global:
        if not (isinstance(module, str) and isinstance(name, str)) or len(module) + len(name) > _LONGEST_NAME:
            raise ValueError
        return Global(module, name)

    def name_in_lines(self) -> Global:
        return self.name(self.line().decode(), self.line().decode())

    def call(self, function: Any, arguments: Any, keywords: Any = None) -> Call:
        if type(arguments) is not tuple:
            raise TypeError
        match function, arguments:  # cloudpickle fills a function by a call whose result it throws away
            case Global(name="_function_setstate"), (Call() as made, contents):
                made.members = [contents]
        return Call(function, arguments)

    def call_since_mark(self) -> Call:
        function, *arguments = self.since_mark()
        return Call(function, tuple(arguments))

    def build(self) -> None:
        state = self.stack.pop()
        if isinstance(self.stack[-1], Call):
            self.stack[-1].state = state

    def append(self, items: list[Any]) -> None:
        target = self.stack[-1]
        if isinstance(target, Call):
            target.members = target.members or []
            target = target.members
        if not isinstance(target, list):
            raise TypeError
        target.extend(items)

    def set_items(self, items: list[Any], target: Any) -> Any:
        if isinstance(target, Call):
            target.entries = target.entries or {}
            target = target.entries
        if not isinstance(target, dict):
            raise TypeError
        for index in range(0, len(items), 2):
            target[self.key(items[index])] = items[index + 1]
        return target

    def key(self, key: Any) -> Any:
        """`key` where hashing it is cheap, or else a placeholder that holds it."""
        if type(key) is Call or (type(key) is str and len(key) <= _LONGEST_NAME):
            return key
        self.unsalted_keys += 1
        parts = key if type(key) is tuple and len(key) <= 8 else (key,)
        if self.unsalted_keys <= _MOST_UNSALTED_KEYS and all(map(_is_small, parts)):
            return key
        return Call(None, (key,))


def _is_small(value: Any) -> bool:
    if type(value) in (str, bytes):
        return len(value) <= 256
    return value is None or type(value) in (bool, float) or (type(value) is int and abs(value) < 2**64)


def _unescape(line: bytes) -> str:
    """A Python 2 string, which may be text or bytes: Latin-1 keeps both."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return codecs.decode(line[1:-1], "unicode_escape")


_VALUES: dict[bytes, Callable[[_Machine], Any]] = {
    b"N": lambda m: None,
    b"\x88": lambda m: True,
    b"\x89": lambda m: False,
    b"K": lambda m: m.number(_U8),
    b"M": lambda m: m.number(_U16),
    b"J": lambda m: m.number(_I32),
    b"G": lambda m: m.number(_F64),
    b"\x8a": lambda m: m.integer(_U8),
    b"\x8b": lambda m: m.integer(_U32),
    b"I": _Machine.decimal,
    b"L": _Machine.decimal,
    b"F": lambda m: float(m.line()),
    b"\x8c": lambda m: m.text(_U8),
    b"X": lambda m: m.text(_U32),
    b"\x8d": lambda m: m.text(_U64),
    b"V": lambda m: m.line().decode("raw_unicode_escape"),
    b"U": lambda m: m.text(_U8, "latin-1"),
    b"T": lambda m: m.text(_U32, "latin-1"),
    b"S": lambda m: _unescape(m.line()),
    b"C": lambda m: m.buffer(_U8),
    b"B": lambda m: m.buffer(_U32),
    b"\x8e": lambda m: m.buffer(_U64),
    b"\x96": lambda m: m.buffer(_U64),
    b")": lambda m: (),
    b"\x85": lambda m: (m.stack.pop(),),
    b"\x86": lambda m: tuple(m.last(2)),
    b"\x87": lambda m: tuple(m.last(3)),
    b"t": lambda m: tuple(m.since_mark()),
    b"]": lambda m: [],
    b"l": _Machine.since_mark,
    b"}": lambda m: {},
    b"d": lambda m: m.set_items(m.since_mark(), {}),
    b"\x8f": lambda m: Members(),
    b"\x91": lambda m: Members(m.since_mark()),
    b"2": lambda m: m.stack[-1],
    b"h": lambda m: m.memo[m.number(_U8)],
    b"j": lambda m: m.memo[m.number(_U32)],
    b"g": lambda m: m.memo[m.decimal()],
    b"c": _Machine.name_in_lines,
    b"\x93": lambda m: m.name(*m.last(2)),
    b"\x82": lambda m: Global("copyreg", f"extension_{m.number(_U8)}"),
    b"\x83": lambda m: Global("copyreg", f"extension_{m.number(_U16)}"),
    b"\x84": lambda m: Global("copyreg", f"extension_{m.number(_I32)}"),
    b"R": lambda m: m.call(*m.last(2)),
    b"\x81": lambda m: m.call(*m.last(2)),
    b"\x92": lambda m: m.call(*m.last(3)),
    b"i": lambda m: Call(m.name_in_lines(), tuple(m.since_mark())),
    b"o": _Machine.call_since_mark,
    b"Q": lambda m: Call(Global("pickle", "persistent_id"), (m.stack.pop(),)),
    b"P": lambda m: Call(Global("pickle", "persistent_id"), (m.line(),)),
}


def _push(make: Callable[[_Machine], Any], machine: _Machine) -> None:
    machine.stack.append(make(machine))


_INSTRUCTIONS: dict[int, Callable[[_Machine], object]] = {
    **{ord(opcode): partial(_push, make) for opcode, make in _VALUES.items()},
    0x80: _Machine.protocol,
    0x95: _Machine.frame,
    0x94: lambda m: m.memo.append(m.stack[-1]),
    0x98: lambda m: None,  # READONLY_BUFFER: ours all are
    0x90: lambda m: m.append(m.since_mark()),
    ord("q"): lambda m: m.put(m.number(_U8)),
    ord("r"): lambda m: m.put(m.number(_U32)),
    ord("p"): lambda m: m.put(m.decimal()),
    ord("("): lambda m: m.marks.append(len(m.stack)),
    ord("0"): _Machine.pop,
    ord("1"): _Machine.since_mark,
    ord("a"): lambda m: m.append(m.last(1)),
    ord("e"): lambda m: m.append(m.since_mark()),
    ord("s"): lambda m: m.set_items(m.last(2), m.stack[-1]),
    ord("u"): lambda m: m.set_items(m.since_mark(), m.stack[-1]),
    ord("b"): _Machine.build,
}
