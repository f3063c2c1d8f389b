"""Evaluates the small functions that configs hold, above all `policy_mapping_fn`, from Python 3.6 to 3.10.

This Python cannot run their bytecode. Expressions, calls, branches and local names are followed one
instruction at a time. A function with anything else, such as a loop, is refused before it starts.
"""

from __future__ import annotations

import builtins
import inspect
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

_UNARY: Mapping[int, Callable[[Any], Any]] = {11: operator.neg, 12: operator.not_}
_BINARY: Mapping[int, Callable[[Any, Any], Any]] = {
    19: operator.pow,
    20: operator.mul,
    22: operator.mod,
    23: operator.add,
    24: operator.sub,
    25: operator.getitem,
    26: operator.floordiv,
    27: operator.truediv,
}
_COMPARISONS: Sequence[Callable[[Any, Any], Any]] = (
    *(operator.lt, operator.le, operator.eq, operator.ne, operator.gt, operator.ge),
    *(lambda a, b: a in b, lambda a, b: a not in b, operator.is_, operator.is_not),
)
_CONVERSIONS: Sequence[Callable[[Any], Any]] = (lambda value: value, str, repr, ascii)

POP_TOP, RETURN_VALUE, LOAD_CONST, BUILD_TUPLE, BUILD_LIST, LOAD_ATTR = 1, 83, 100, 102, 103, 106
COMPARE_OP, JUMP_FORWARD, JUMP_IF_FALSE_OR_POP, JUMP_IF_TRUE_OR_POP, JUMP_ABSOLUTE = 107, 110, 111, 112, 113
POP_JUMP_IF_FALSE, POP_JUMP_IF_TRUE, LOAD_GLOBAL, IS_OP, CONTAINS_OP = 114, 115, 116, 117, 118
LOAD_FAST, STORE_FAST, CALL_FUNCTION, BUILD_SLICE, LOAD_DEREF = 124, 125, 131, 133, 136
CALL_FUNCTION_KW, FORMAT_VALUE, BUILD_CONST_KEY_MAP, BUILD_STRING = 141, 155, 156, 157
LOAD_METHOD, CALL_METHOD = 160, 161
_JUMPS = range(JUMP_FORWARD, POP_JUMP_IF_TRUE + 1)
_KNOWN = {
    *(*_UNARY, *_BINARY, *_JUMPS, POP_TOP, RETURN_VALUE, COMPARE_OP, IS_OP, CONTAINS_OP, STORE_FAST),
    *(LOAD_CONST, LOAD_ATTR, LOAD_GLOBAL, LOAD_FAST, LOAD_DEREF, LOAD_METHOD, FORMAT_VALUE),
    *(BUILD_TUPLE, BUILD_LIST, BUILD_SLICE, BUILD_CONST_KEY_MAP, BUILD_STRING),
    *(CALL_FUNCTION, CALL_FUNCTION_KW, CALL_METHOD),
}
_PARTS_UP_TO_37, _PARTS_UP_TO_310 = 15, 16


class OldCode:
    """Takes what an old Python's code type took."""

    def __init__(self, *parts: Any) -> None:
        self.is_simple = False
        if len(parts) not in (_PARTS_UP_TO_37, _PARTS_UP_TO_310):
            return
        self._positional_count = parts[0]
        self._keyword_count, _, _, self._flags, code, self._constants, self._names, *rest = parts[-14:]
        self._local_names, _, _, _, lines, _, cell_names = rest
        # Only from 3.10 does the line table span the whole code, and only there do jumps count instructions.
        self._jump_unit = 1 if sum(lines[::2]) == len(code) else 2
        self._instructions = list(zip(code[::2], code[1::2], strict=False))
        is_plain = not cell_names and not self._flags & (inspect.CO_GENERATOR | inspect.CO_COROUTINE)
        self.is_simple = is_plain and all(
            op in _KNOWN and (op not in _JUMPS or self._target(index, op, argument) > index)
            for index, (op, argument) in enumerate(self._instructions)
        )

    def _target(self, index: int, op: int, argument: int) -> int:
        return (index + 1 if op == JUMP_FORWARD else 0) + argument // self._jump_unit

    def signature(self, defaults: Sequence[Any], keyword_defaults: Mapping[str, Any]) -> inspect.Signature:
        kinds, names = inspect.Parameter, iter(self._local_names)
        padded = [kinds.empty] * (self._positional_count - len(defaults)) + list(defaults)
        parameters = [kinds(next(names), kinds.POSITIONAL_OR_KEYWORD, default=value) for value in padded]
        for name in [next(names) for _ in range(self._keyword_count)]:
            parameters.append(
                kinds(name, kinds.KEYWORD_ONLY, default=keyword_defaults.get(name, kinds.empty))
            )
        if self._flags & inspect.CO_VARARGS:
            parameters.insert(len(padded), kinds(next(names), kinds.VAR_POSITIONAL))
        if self._flags & inspect.CO_VARKEYWORDS:
            parameters.append(kinds(next(names), kinds.VAR_KEYWORD))
        return inspect.Signature(parameters)

    def evaluate(self, local: dict[str, Any], known: Mapping[str, Any], closure: Sequence[Any]) -> Any:
        stack: list[Any] = []
        index = 0
        while (instruction := self._instructions[index])[0] != RETURN_VALUE:
            op, argument = instruction
            if op in _JUMPS:
                index = self._target(index, op, argument) if _takes_jump(op, stack) else index + 1
                continue
            index += 1
            if op == POP_TOP:
                stack.pop()
            elif op == STORE_FAST:
                local[self._local_names[argument]] = stack.pop()
            elif op == LOAD_FAST:
                stack.append(local[self._local_names[argument]])
            elif op == LOAD_DEREF:
                stack.append(closure[argument])
            elif op == LOAD_CONST:
                stack.append(self._constants[argument])
            elif op == LOAD_GLOBAL:
                name = self._names[argument]
                stack.append(known[name] if name in known else getattr(builtins, name))
            elif op in (LOAD_ATTR, LOAD_METHOD):
                stack.append(getattr(stack.pop(), self._names[argument]))
            else:
                stack.append(_computed(op, argument, stack))
        return stack.pop()


def _takes_jump(op: int, stack: list[Any]) -> bool:
    if op in (JUMP_FORWARD, JUMP_ABSOLUTE):
        return True
    is_taken = bool(stack[-1]) == (op in (JUMP_IF_TRUE_OR_POP, POP_JUMP_IF_TRUE))
    if not is_taken or op in (POP_JUMP_IF_FALSE, POP_JUMP_IF_TRUE):
        stack.pop()
    return is_taken


def _computed(op: int, argument: int, stack: list[Any]) -> Any:
    def take(count: int) -> list[Any]:
        return [stack.pop() for _ in range(count)][::-1]

    if op in _UNARY:
        return _UNARY[op](*take(1))
    if op in _BINARY:
        return _BINARY[op](*take(2))
    if op in (COMPARE_OP, CONTAINS_OP, IS_OP):
        return _COMPARISONS[{COMPARE_OP: 0, CONTAINS_OP: 6, IS_OP: 8}[op] + argument](*take(2))
    if op == FORMAT_VALUE:
        form = stack.pop() if argument & 4 else ""
        return format(_CONVERSIONS[argument & 3](stack.pop()), form)
    keys = stack.pop() if op in (CALL_FUNCTION_KW, BUILD_CONST_KEY_MAP) else ()
    named = dict(zip(keys, take(len(keys)), strict=True))
    values = take(argument - len(keys))
    if op in (CALL_FUNCTION, CALL_FUNCTION_KW, CALL_METHOD):
        return stack.pop()(*values, **named)
    if op == BUILD_STRING:
        return "".join(values)
    if op == BUILD_SLICE:
        return slice(*values)
    return named if op == BUILD_CONST_KEY_MAP else tuple(values) if op == BUILD_TUPLE else values
