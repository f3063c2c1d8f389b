"""Reads a code object of Python 3.6 to 3.10, as a pickle holds it, into named instructions."""

from __future__ import annotations

import inspect
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

_PARTS_OF_37, _PARTS_UP_TO_310 = 15, 16


def _numbered(text: str) -> dict[int, str]:
    """A number sets that of the next name, and the others count on from there."""
    names, number = {}, 0
    for word in text.split():
        if word.isdigit():
            number = int(word)
        else:
            names[number], number = word, number + 1
    return names


_UP_TO_38 = _numbered("""
    1 pop_top rot_two rot_three dup_top dup_top_two rot_four 9 nop unary_pos unary_neg unary_not_
    15 unary_invert binary_matmul binary_imatmul 19 binary_pow binary_mul 22 binary_mod binary_add binary_sub
    binary_getitem binary_floordiv binary_truediv binary_ifloordiv binary_itruediv 53 begin_finally
    55 binary_iadd binary_isub binary_imul 59 binary_imod store_subscr delete_subscr binary_lshift
    binary_rshift binary_and_ binary_xor binary_or_ binary_ipow get_iter get_iter 71 load_build_class
    yield_from 75 binary_ilshift binary_irshift binary_iand binary_ixor binary_ior break_loop
    with_cleanup_start with_cleanup_finish return_value 85 setup_annotations yield_value pop_block end_finally
    pop_except store_name delete_name unpack_sequence for_iter unpack_ex store_attr delete_attr store_global
    delete_global 100 load_const load_name build_tuple build_list build_set build_map load_attr compare_op
    import_name import_from jump_forward jump_if_false_or_pop jump_if_true_or_pop jump_absolute
    pop_jump_if_false pop_jump_if_true load_global 119 continue_loop setup_loop setup_except setup_finally
    124 load_fast store_fast delete_fast 130 raise_varargs call_function make_function build_slice
    135 load_closure load_deref store_deref delete_deref 141 call_function_kw call_function_ex setup_with nop
    list_append set_add map_add load_deref build_list_unpack build_map_unpack build_map_unpack
    build_tuple_unpack build_set_unpack 155 format_value build_const_key_map build_string build_tuple_unpack
    160 load_attr call_function call_finally pop_finally
""")
_SINCE_39 = _UP_TO_38 | _numbered("""
    48 reraise with_except_start 74 load_assertion_error 82 list_to_tuple 99 rot_n 117 is_op contains_op
    reraise 121 jump_if_not_exc_match 129 nop 162 list_extend set_update dict_update dict_update
""")
_EXTENDED_ARG, _WITH_CLEANUP_START, _END_FINALLY, _MATCH_CLASS = 144, 81, 88, 152
_RELATIVE = {
    "for_iter",
    "jump_forward",
    "call_finally",
    "setup_loop",
    "setup_except",
    "setup_finally",
    "setup_with",
}
_ABSOLUTE = {
    "jump_absolute",
    "continue_loop",
    "jump_if_not_exc_match",
    "pop_jump_if_false",
    "pop_jump_if_true",
}
_ABSOLUTE |= {"jump_if_false_or_pop", "jump_if_true_or_pop"}
_DEAD_ENDS = {"return_value", "jump_absolute", "jump_forward", "raise_varargs", "reraise"}


class Instruction(NamedTuple):
    """The argument of a jump is the index of its target."""

    name: str
    argument: int


class OldCode:
    """`parts` are the arguments of that Python's `CodeType`, and `library` is the one that pickled them."""

    def __init__(self, library: str, parts: Sequence[Any]) -> None:
        self.library, self.parts = library, tuple(parts)
        self.is_37 = len(parts) == _PARTS_OF_37
        self.is_old = len(parts) in (_PARTS_OF_37, _PARTS_UP_TO_310)
        self.name, self.flags, self.free_names = str(parts[11]), 0, parts[-2]
        if self.is_old:
            self._positional_count = parts[0]
            self._keyword_count, _, _, self.flags, self._code, self.constants, self.names = parts[-14:-7]
            self.local_names, _, self.name, _, self._lines, _, self.cell_names = parts[-7:]

    @cached_property
    def instructions(self) -> list[Instruction] | None:
        """None for what cannot be followed: `async`, `match`, or the bytecode of a later Python."""
        if not self.is_old or self.flags & (inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR):
            return None
        numbers = self._code[::2]
        # A pickle does not say which Python wrote it. Without these, 3.8's numbers mean the same in 3.9.
        is_early = self.is_37 or _END_FINALLY in numbers or _WITH_CLEANUP_START in numbers
        names, raw, extension = _UP_TO_38 if is_early else _SINCE_39, [], 0
        if not names.keys() >= set(numbers):
            return None
        for number, low in zip(numbers, self._code[1::2], strict=True):
            raw.append(Instruction(names[number], extension | low))
            extension = (extension | low) << 8 if number == _EXTENDED_ARG else 0
        # Jumps count bytes up to 3.9, and instructions in 3.10, whose line table alone spans the whole code.
        units = (2,) if is_early else (1, 2) if sum(self._lines[::2]) == len(self._code) else (2, 1)
        unit = min(units, key=lambda unit: _implausibility(raw, unit))
        return None if unit == 1 and _MATCH_CLASS in numbers else _with_targets(raw, unit)

    def all_names(self) -> set[str]:
        """Those of globals and attributes, here and in the functions that this one defines."""
        constants, names = self.parts[7 - self.is_37 :][:2]
        return set(names).union(*(each.all_names() for each in constants if isinstance(each, OldCode)))

    def signature(self, defaults: Sequence[Any], keyword_defaults: Mapping[str, Any]) -> inspect.Signature:
        kinds = inspect.Parameter
        names = (name.replace(".", "implicit") for name in self.local_names)  # a comprehension takes ".0"
        padded = [kinds.empty] * (self._positional_count - len(defaults)) + list(defaults)
        parameters = [kinds(next(names), kinds.POSITIONAL_OR_KEYWORD, default=value) for value in padded]
        for name in [next(names) for _ in range(self._keyword_count)]:
            parameters.append(
                kinds(name, kinds.KEYWORD_ONLY, default=keyword_defaults.get(name, kinds.empty))
            )
        if self.flags & inspect.CO_VARARGS:
            parameters.insert(len(padded), kinds(next(names), kinds.VAR_POSITIONAL))
        if self.flags & inspect.CO_VARKEYWORDS:
            parameters.append(kinds(next(names), kinds.VAR_KEYWORD))
        return inspect.Signature(parameters)


def _with_targets(raw: list[Instruction], unit: int) -> list[Instruction]:
    return [
        Instruction(name, argument // unit + (index + 1) * (name in _RELATIVE))
        if name in _RELATIVE or name in _ABSOLUTE
        else Instruction(name, argument)
        for index, (name, argument) in enumerate(raw)
    ]


def _implausibility(raw: list[Instruction], unit: int) -> tuple[bool, int]:
    """Whether a jump would miss every instruction, and how many could never be reached."""
    jumps = [index for index, (name, _) in enumerate(raw) if name in _RELATIVE or name in _ABSOLUTE]
    resolved = _with_targets(raw, unit)
    targets = {resolved[index].argument for index in jumps}
    misses = any(raw[index].argument % unit for index in jumps) or max(targets, default=0) >= len(raw)
    return misses, sum(
        name in _DEAD_ENDS and index not in targets for index, (name, _) in enumerate(raw[:-1], 1)
    )
