"""Spaces as JSON and as text.

The JSON form is shared by manifests and recordings. The text form is what users type, what `str(space)`
gives and what gym printed. It is parsed, never evaluated.
"""

from __future__ import annotations

import math
import re
from typing import Any

import numpy as np

from rayvive.errors import MissingInformation, RayviveError
from rayvive.spaces.dict_order import ORDERED, PLAIN
from rayvive.spaces.kinds import (
    MAX_DEPTH,
    Box,
    Dict,
    Discrete,
    MultiBinary,
    MultiDiscrete,
    Repeated,
    Space,
    Tuple,
    sorted_keys,
)


def to_json(space: Space) -> dict[str, Any]:
    """Return the JSON form of a space."""
    if isinstance(space, Box):
        low, high = (None if b is None else _spell_infinity(b.tolist()) for b in (space.low, space.high))
        shape = list(space.shape)
        return {"type": "Box", "shape": shape, "dtype": space.dtype.name, "low": low, "high": high}
    if isinstance(space, Discrete):
        return {"type": "Discrete", "n": space.n}
    if isinstance(space, MultiDiscrete):
        return {"type": "MultiDiscrete", "nvec": list(space.nvec)}
    if isinstance(space, MultiBinary):
        return {"type": "MultiBinary", "n": space.shape[0] if len(space.shape) == 1 else list(space.shape)}
    if isinstance(space, Tuple):
        return {"type": "Tuple", "spaces": [to_json(member) for member in space.spaces]}
    if isinstance(space, Repeated):
        return {"type": "Repeated", "child_space": to_json(space.child), "max_len": space.max_len}
    form: dict[str, Any] = {"type": "Dict", "spaces": {str(k): to_json(member) for k, member in space.items}}
    if not all(isinstance(key, str) for key, _ in space.items):
        form["keys"] = [key for key, _ in space.items]  # JSON's own keys are always text
    return form


def _spell_infinity(bound: Any) -> Any:
    if isinstance(bound, list):
        return [_spell_infinity(entry) for entry in bound]
    return str(bound) if math.isinf(bound) else bound


def from_json(form: Any) -> Space:
    """Read the JSON form of a space. Raises `RayviveError` where it is malformed."""
    try:
        return _from_json(form, depth=0)
    except (KeyError, TypeError, ValueError, AttributeError, OverflowError, IndexError) as error:
        raise RayviveError(f"Not a valid description of a space ({error!r}).") from error


def _from_json(form: Any, depth: int) -> Space:
    if depth > MAX_DEPTH:
        raise ValueError(f"nested more than {MAX_DEPTH} deep")
    kind = form["type"]
    if kind == "Box":
        low, high = (
            None if form[side] is None else np.array(form[side], dtype=object).astype(float)
            for side in ("low", "high")
        )
        return Box(tuple(form["shape"]), low, high, str(form["dtype"]))
    if kind == "Discrete":
        return Discrete(int(form["n"]))
    if kind == "MultiDiscrete":
        return MultiDiscrete(tuple(int(n) for n in form["nvec"]))
    if kind == "MultiBinary":
        return MultiBinary(tuple(int(n) for n in np.atleast_1d(form["n"])))
    if kind == "Tuple":
        return Tuple(tuple(_from_json(member, depth + 1) for member in form["spaces"]))
    if kind == "Repeated":
        return Repeated(_from_json(form["child_space"], depth + 1), int(form["max_len"]))
    if kind == "Dict":
        keys = form.get("keys", list(form["spaces"]))
        return Dict(tuple((key, _from_json(form["spaces"][str(key)], depth + 1)) for key in keys))
    raise ValueError(f"unknown type {kind!r}")


MAX_TEXT = 200_000

_EXAMPLES = (
    "Box(5,4,26), Box(-1,1,(3,)), Discrete(6), MultiDiscrete([3,4]) or Dict(a: Box(3), b: Discrete(2))"
)
_CLOSERS = {"(": ")", "[": "]", "{": "}"}
_SEPARATORS = re.compile(r"[\s,]*")
_NUMBER = re.compile(
    r"[-+]?(?:(?:\d++\.?+\d*+|\.\d++)(?:e[-+]?\d++)?|(?:np\.|math\.)?inf(?:inity)?)(?![\w.])", re.I
)
_WORD = re.compile(r"\.\.\.|[A-Za-z_][\w.]*")
_QUOTED = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
_KEY = re.compile(rf"""({_QUOTED})\s*[:=]|([^,()\[\]{{}}'"=]{{1,200}})[:=]""")
_KEYWORD = re.compile(r"([a-z_]+)\s*=")
_DTYPES = {"float": "float64", "int": "int64", "bool": "bool", "bool_": "bool"} | {
    f"{kind}{bits}": f"{kind}{bits}"
    for kind in ("float", "int", "uint")
    for bits in (8, 16, 32, 64)
    if (kind, bits) != ("float", 8)
}


def parse_space(text: str, *, printed_by_gym: bool = False, dicts: str | None = None) -> Space:
    """Read a space such as `Box(5,4,26)`, `Box(-1,1,(3,))` or `Dict(a: Box(3), b: Discrete(2))`.

    A Box given by its shape alone has unknown bounds, and so has one whose bounds are shortened with "...".
    `OrderedDict(...)` is a Dict in the order written.

    Args:
        text: The space.
        printed_by_gym: Some gyms printed only the lowest and highest bound, so those count as unknown too.
            A Dict is in the order written.
        dicts: How to take a `Dict(...)` whose keys are not sorted: "ordered" as written, "plain" sorted.

    Raises:
        MissingInformation: There is such a Dict, and `dicts` is None.
        RayviveError: The text is not a space.
    """
    try:
        if len(text) > MAX_TEXT:
            raise ValueError(f"it is longer than {MAX_TEXT:,} characters")
        parser = _Parser(text, printed_by_gym, ORDERED if printed_by_gym else dicts)
        space = parser.value(depth=0)
        if not isinstance(space, Space) or parser.peek():
            raise ValueError("one space was expected")
    except (ValueError, OverflowError) as error:
        raise RayviveError(f"{text[:200]!r} is not a space: {error}. Write it like {_EXAMPLES}.") from None
    return space


class _Parser:
    def __init__(self, text: str, printed_by_gym: bool, dicts: str | None) -> None:
        self.text, self.position, self.printed_by_gym, self.dicts = text, 0, printed_by_gym, dicts

    def take(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        if match := pattern.match(self.text, self.position):
            self.position = match.end()
        return match

    def peek(self) -> str:
        self.take(_SEPARATORS)  # NumPy prints arrays without commas
        return self.text[self.position : self.position + 1]

    def value(self, depth: int, keyed: bool = False) -> Any:
        """A number, a word, a space, or a list; in a list, a named item is a (name, value) pair."""
        if depth > MAX_DEPTH:
            raise ValueError(f"it nests more than {MAX_DEPTH} deep")
        if self.peek() in _CLOSERS:
            return self.items(depth, keyed)
        if number := self.take(_NUMBER):
            digits = re.sub("np.|math.", "", number[0].lower())
            return int(digits) if digits.lstrip("+-").isdigit() else float(digits)
        word = self.take(_WORD) or self.take(re.compile(_QUOTED))
        if word is None:
            raise ValueError(f"unexpected {self.peek()!r}" if self.peek() else "it ends too soon")
        name = word[0] if word[0] == "..." else word[0].strip("'\"").rpartition(".")[2].lower()
        if name == "..." or not self.text[self.position : self.position + 8].lstrip().startswith("("):
            return name
        self.peek()
        kind = "dict" if name == "ordereddict" else name
        space = _build(kind, self.items(depth, keyed=kind == "dict"), self.printed_by_gym)
        return self.in_order(space) if name == "dict" and isinstance(space, Dict) else space

    def in_order(self, space: Dict) -> Dict:
        """Gym sorted the keys of a plain dict and kept those of an OrderedDict, and printed both alike."""
        members = dict(space.items)
        keys = sorted_keys(members)
        if self.dicts == PLAIN:
            return Dict(tuple((key, members[key]) for key in keys))
        if space.is_sorted or self.dicts == ORDERED:
            return space
        raise MissingInformation(
            f"The keys {list(members)} of a Dict are not sorted, and the network depends on their order. If "
            f"the environment made the space from a plain dict, gym sorted it: write them as {keys}. If it "
            "used an OrderedDict or pairs, or gym printed this text, write OrderedDict(...) for Dict(...).",
            needs=["observation_space"],
        )

    def items(self, depth: int, keyed: bool) -> list[Any]:
        closer = _CLOSERS[self.text[self.position]]
        self.position += 1
        items: list[Any] = []
        while self.peek() != closer:
            if key := self.take(_KEY if keyed else _KEYWORD):
                items.append((self.key(key) if keyed else key[1], self.value(depth + 1)))
            else:
                items.append(self.value(depth + 1, keyed))
        self.position += 1
        return items

    def key(self, match: re.Match[str]) -> str | int:
        if match[1]:
            return match[1][1:-1].encode("latin-1", "backslashreplace").decode("unicode_escape")
        bare = match[2].strip()
        return int(bare) if re.fullmatch(r"-?\d+", bare) else bare


def _build(kind: str, items: list[Any], printed_by_gym: bool) -> Space:
    plain = [item for item in items if not isinstance(item, tuple)]
    named: dict[Any, Any] = dict(item for item in items if isinstance(item, tuple))
    if kind == "box":
        return _box(plain, named, printed_by_gym)
    if kind in ("dict", "tuple"):
        members = _unwrapped(items)
        if kind == "tuple" and all(isinstance(member, Space) for member in members):
            return Tuple(tuple(members))
        if kind == "dict" and all(isinstance(pair, tuple) and isinstance(pair[1], Space) for pair in members):
            if len(dict(members)) < len(members):
                raise ValueError("a key is repeated")
            return Dict(tuple(members))
        raise ValueError("a Tuple holds spaces, and a Dict holds `key: space` pairs")
    if kind == "repeated":
        arguments = plain + [named.pop(name) for name in ("child_space", "max_len") if name in named]
        if named or len(arguments) != 2 or not isinstance(arguments[0], Space):
            raise ValueError("Repeated takes a space and the greatest length")
        return Repeated(arguments[0], *_sizes(arguments[1:]))
    if kind not in ("discrete", "multidiscrete", "multibinary"):
        raise ValueError(f"{kind[:50]} is not a supported kind")
    start = named.pop("start", 0)
    if start != 0 and not (isinstance(start, list) and all(number == 0 for number in start)):
        raise ValueError("RLlib supported only spaces that start at 0")
    named.pop("dtype", None)
    sizes = _sizes(_unwrapped(plain + [named.pop(name) for name in ("n", "nvec") if name in named]))
    if named or not sizes or (kind == "discrete" and len(sizes) > 1):
        raise ValueError("its arguments do not fit its kind")
    return (
        Discrete(sizes[0])
        if kind == "discrete"
        else MultiBinary(sizes)
        if "binary" in kind
        else MultiDiscrete(sizes)
    )


def _unwrapped(items: list[Any]) -> list[Any]:
    return items[0] if len(items) == 1 and isinstance(items[0], list) else items


def _sizes(items: Any, least: int = 1) -> tuple[int, ...]:
    items = items if isinstance(items, list) else [items]
    if not all(isinstance(item, int) and least <= item < 2**31 for item in items):
        raise ValueError("sizes must be whole numbers from 1 up, and a shape after bounds needs brackets")
    return tuple(items)


def _box(plain: list[Any], named: dict[Any, Any], printed_by_gym: bool) -> Box:
    dtype = plain.pop() if plain and isinstance(plain[-1], str) else named.pop("dtype", "float32")
    if not isinstance(dtype, str) or dtype not in _DTYPES:
        raise ValueError("its dtype is not one such as float32 or uint8")
    has_lists = any(isinstance(item, list) for item in plain)
    if not named and not (has_lists and len(plain) > 1):
        return Box(_sizes(_unwrapped(plain), least=0), dtype=_DTYPES[dtype])
    fields = dict(zip(("low", "high", "shape"), plain, strict=False))
    if len(plain) > 3 or fields.keys() & named.keys() or named.keys() - {"low", "high", "shape"}:
        raise ValueError("a Box takes low, high, shape and dtype")
    fields |= named
    if ("low" in fields) != ("high" in fields):
        raise ValueError("a Box needs both bounds or neither")
    low, high = (_bound(fields.get(side, "...")) for side in ("low", "high"))
    shapes = [bound.shape for bound in (low, high) if bound is not None and bound.ndim]
    if "shape" not in fields and not shapes:
        raise ValueError("its shape is missing")
    box = Box(_sizes(fields["shape"], least=0) if "shape" in fields else shapes[0], low, high, _DTYPES[dtype])
    if printed_by_gym and box.size > 1 and not shapes:
        return Box(box.shape, dtype=box.dtype)
    return box


def _bound(value: Any) -> Any:
    """An array, or None where some of it was left out."""
    if isinstance(value, list):
        parts = [_bound(item) for item in value]
        return None if any(part is None for part in parts) else np.array(parts, dtype=float)
    if value == "...":
        return None
    if isinstance(value, int | float) or value in ("true", "false"):
        return np.array(value == "true" if isinstance(value, str) else value, dtype=float)
    raise ValueError("bounds must be numbers")
