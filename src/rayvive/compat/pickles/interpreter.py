"""Functions of Python 3.6 to 3.10, run one instruction at a time: their bytecode would crash this one."""

from __future__ import annotations

import builtins
import importlib
import inspect
import operator
import sys
import types
from collections.abc import Callable, Generator, Iterable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from rayvive.compat.pickles.bytecode import OldCode
from rayvive.errors import RayviveError
from rayvive.stubs.active_release import real_ray_advice

_COMPARISONS: Sequence[Callable[[Any, Any], Any]] = (
    *(operator.lt, operator.le, operator.eq, operator.ne, operator.gt, operator.ge),
    *(lambda a, b: a in b, lambda a, b: a not in b, operator.is_, operator.is_not, issubclass),
)
_CONVERSIONS: Sequence[Callable[[Any], Any]] = (lambda value: value, str, repr, ascii)


class OldFunction:
    """Has the attributes of a function, so that picklers can fill it in as they would one."""

    __code__: Any = None
    __qualname__: str

    def __init__(
        self,
        code: OldCode,
        namespace: dict[str, Any],
        name: str | None = None,
        defaults: Any = None,
        closure: Iterable[types.CellType] | None = None,
    ) -> None:
        self.__code__, self.__globals__, self.__closure__ = code, namespace, tuple(closure or ())
        self.__defaults__, self.__kwdefaults__ = defaults, None
        self.__name__ = self.__qualname__ = name or code.name

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    def __copy__(self, memo: Any = None) -> OldFunction:
        return self

    __deepcopy__ = __copy__

    def __repr__(self) -> str:
        return f"<function {getattr(self, '__qualname__', '')}, pickled by an old Python>"

    @property
    def __signature__(self) -> inspect.Signature:
        if self.__code__ is None or self.__code__.instructions is None:
            raise RayviveError(
                f"{self!r} cannot be run by this one: it uses async or match, or is the bytecode of another "
                "Python from 3.11 on. Import it from its source and put it in the config. "
                + real_ray_advice()
            )
        signature: inspect.Signature = self.__code__.signature(
            self.__defaults__ or (), self.__kwdefaults__ or {}
        )
        return signature

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        bound = self.__signature__.bind(*args, **kwargs)
        bound.apply_defaults()
        frame = _Frame(self, {name.replace("implicit0", ".0"): v for name, v in bound.arguments.items()})
        return frame.generator() if self.__code__.flags & inspect.CO_GENERATOR else frame.run()


class _Block(NamedTuple):
    kind: str  # loop, except, finally, or handling while an exception is being handled
    target: int
    depth: int


class _Leaving(NamedTuple):
    """Up to 3.7, what a `finally` interrupted: a return, a break or a continue."""

    how: str
    value: Any = None


class _Frame:
    """One call. Each instruction is the method of its name, and takes its argument as `n`."""

    def __init__(self, function: OldFunction, local: dict[str, Any]) -> None:
        self.code, self.globals, self.local = function.__code__, function.__globals__, local
        own_cells = (types.CellType(*[local[name]] if name in local else ()) for name in self.code.cell_names)
        self.cells = [*own_cells, *function.__closure__]
        self.stack: list[Any] = []
        self.blocks: list[_Block] = []
        self.handled: list[BaseException] = []
        self.index = 0
        self.outcome: tuple[str, Any] | None = None

    def run(self, thrown: BaseException | None = None) -> Any:
        """Until the function returns or yields."""
        self.outcome = None
        if thrown is not None and not self._catch(thrown):
            raise thrown
        while self.outcome is None:
            name, argument = self.code.instructions[self.index]
            self.index += 1
            kind, _, operation = name.partition("_")
            try:
                if kind in ("unary", "binary"):
                    self.stack.append(getattr(operator, operation)(*self._take(1 if kind == "unary" else 2)))
                else:
                    getattr(self, name)(argument)
            except BaseException as error:
                if not self._catch(error):
                    raise
        return self.outcome[1]

    def generator(self) -> Generator[Any, Any, Any]:
        value = self.run()
        while self.outcome and self.outcome[0] != "return":
            try:
                self.stack.append((yield value) if self.outcome[0] == "yield" else (yield from value))
            except BaseException as error:
                value = self.run(error)
            else:
                value = self.run()
        return value

    def _take(self, count: int) -> list[Any]:
        return [self.stack.pop() for _ in range(count)][::-1]

    def _push(self, value: Any) -> None:
        self.stack.append(value)

    # Blocks

    def _drop_block(self) -> _Block:
        block = self.blocks.pop()
        del self.stack[block.depth :]
        if block.kind == "handling":
            self.handled.pop()
        return block

    def _catch(self, error: BaseException) -> bool:
        while self.blocks:
            block = self._drop_block()
            if block.kind in ("except", "finally"):
                self.blocks.append(_Block("handling", 0, block.depth))
                self.handled.append(error)
                self.stack += [None, None, None, error.__traceback__, error, type(error)]
                self.index = block.target
                return True
        return False

    def _leave(self, leaving: _Leaving) -> None:
        """From 3.8 the compiler has emptied the blocks beforehand."""
        while self.blocks:
            if leaving.how == "continue" and self.blocks[-1].kind == "loop":
                self.index = leaving.value
                return
            block = self._drop_block()
            if block.kind == "finally":
                self._push(leaving)
            if block.kind == "finally" or (block.kind == "loop" and leaving.how == "break"):
                self.index = block.target
                return
        self.outcome = leaving

    def setup_loop(self, n: int) -> None:
        self.blocks.append(_Block("loop", n, len(self.stack)))

    def setup_except(self, n: int) -> None:
        self.blocks.append(_Block("except", n, len(self.stack)))

    def setup_finally(self, n: int) -> None:
        self.blocks.append(_Block("finally", n, len(self.stack)))

    def pop_block(self, n: int) -> None:
        self._drop_block() if self.code.is_37 else self.blocks.pop()

    def pop_except(self, n: int) -> None:
        if self.code.is_37:
            self._drop_block()
        else:  # a value that is being returned lies below these
            del self.stack[-3:], self.blocks[-1], self.handled[-1]

    def return_value(self, n: int) -> None:
        if not self.code.is_37:
            self.blocks.clear()
        self._leave(_Leaving("return", self.stack.pop()))

    def break_loop(self, n: int) -> None:
        self._leave(_Leaving("break"))

    def continue_loop(self, n: int) -> None:
        self._leave(_Leaving("continue", n))

    def begin_finally(self, n: int) -> None:
        self._push(None)

    def call_finally(self, n: int) -> None:
        self._push(self.index)
        self.index = n

    def end_finally(self, n: int) -> None:
        reason = self.stack.pop()
        if isinstance(reason, type):
            raise self.stack.pop()
        if isinstance(reason, _Leaving):
            self._leave(reason)
        elif reason is not None:
            self.index = reason

    def pop_finally(self, n: int) -> None:
        kept = self._take(n)
        if isinstance(self.stack.pop(), type):
            self._drop_block()
        self.stack += kept

    def reraise(self, n: int) -> None:
        raise self._take(3)[1]

    def raise_varargs(self, n: int) -> None:
        error, *cause = self._take(n) or self.handled[-1:] or [sys.exception()]
        if cause:
            raise error from cause[0]
        raise error

    def setup_with(self, n: int) -> None:
        manager = self.stack.pop()
        self._push(manager.__exit__)
        entered = manager.__enter__()
        self.setup_finally(n)
        self._push(entered)

    def with_except_start(self, n: int) -> None:
        self._push(self.stack[-7](*self.stack[:-4:-1]))

    def with_cleanup_start(self, n: int) -> None:
        failed = isinstance(self.stack[-1], type)
        leave = self.stack.pop(-7 if failed else -2)
        if failed:
            self.blocks[-1] = self.blocks[-1]._replace(depth=self.blocks[-1].depth - 1)
        is_silenced = leave(*(self.stack[:-4:-1] if failed else [None] * 3))
        self._push(failed and is_silenced)

    def with_cleanup_finish(self, n: int) -> None:
        if self.stack.pop():
            self._drop_block()
            self._push(None)

    # Jumps

    def jump_absolute(self, n: int) -> None:
        self.index = n

    jump_forward = jump_absolute

    def pop_jump_if_false(self, n: int) -> None:
        self.index = self.index if self.stack.pop() else n

    def pop_jump_if_true(self, n: int) -> None:
        self.index = n if self.stack.pop() else self.index

    def jump_if_false_or_pop(self, n: int) -> None:
        self.stack.pop() if self.stack[-1] else self.jump_absolute(n)

    def jump_if_true_or_pop(self, n: int) -> None:
        self.jump_absolute(n) if self.stack[-1] else self.stack.pop()

    def jump_if_not_exc_match(self, n: int) -> None:
        self.index = self.index if issubclass(*self._take(2)) else n

    def get_iter(self, n: int) -> None:
        self._push(iter(self.stack.pop()))

    def for_iter(self, n: int) -> None:
        try:
            self._push(next(self.stack[-1]))
        except StopIteration:
            self.stack.pop()
            self.index = n

    def yield_value(self, n: int) -> None:
        self.outcome = "yield", self.stack.pop()

    def yield_from(self, n: int) -> None:
        self.outcome = "yield from", self._take(2)[0]

    # The stack

    def nop(self, n: int) -> None:
        pass

    def pop_top(self, n: int) -> None:
        self.stack.pop()

    def rot_n(self, n: int) -> None:
        self.stack.insert(len(self.stack) - n, self.stack.pop())

    def rot_two(self, n: int) -> None:
        self.rot_n(2)

    def rot_three(self, n: int) -> None:
        self.rot_n(3)

    def rot_four(self, n: int) -> None:
        self.rot_n(4)

    def dup_top(self, n: int) -> None:
        self.stack += self.stack[-1:]

    def dup_top_two(self, n: int) -> None:
        self.stack += self.stack[-2:]

    # Names

    def _look_up(self, name: str, *scopes: dict[str, Any]) -> None:
        scope = next((scope for scope in scopes if name in scope), None)
        if scope is None:
            raise NameError(f"name {name!r} is not defined, in the pickled function {self.code.name}")
        self._push(
            self._super if scope[name] is super and "__class__" in self.code.free_names else scope[name]
        )

    def _super(self, *arguments: Any) -> Any:
        """With no arguments, the real one would look for them in our frame."""
        cls = self.cells[len(self.code.cell_names) + self.code.free_names.index("__class__")].cell_contents
        return super(*(arguments or (cls, self.local[self.code.local_names[0]])))

    def load_const(self, n: int) -> None:
        self._push(self.code.constants[n])

    def load_fast(self, n: int) -> None:
        self._look_up(self.code.local_names[n], self.local)

    def load_global(self, n: int) -> None:
        self._look_up(self.code.names[n], self.globals, vars(builtins))

    def load_name(self, n: int) -> None:
        self._look_up(self.code.names[n], self.local, self.globals, vars(builtins))

    def load_closure(self, n: int) -> None:
        self._push(self.cells[n])

    def load_deref(self, n: int) -> None:
        self._push(self.cells[n].cell_contents)

    def load_attr(self, n: int) -> None:
        self._push(getattr(self.stack.pop(), self.code.names[n]))

    def load_assertion_error(self, n: int) -> None:
        self._push(AssertionError)

    def store_fast(self, n: int) -> None:
        self.local[self.code.local_names[n]] = self.stack.pop()

    def store_global(self, n: int) -> None:
        self.globals[self.code.names[n]] = self.stack.pop()

    def store_name(self, n: int) -> None:
        self.local[self.code.names[n]] = self.stack.pop()

    def store_deref(self, n: int) -> None:
        self.cells[n].cell_contents = self.stack.pop()

    def store_attr(self, n: int) -> None:
        setattr(self.stack.pop(), self.code.names[n], self.stack.pop())

    def store_subscr(self, n: int) -> None:
        value, holder, key = self._take(3)
        holder[key] = value

    def delete_fast(self, n: int) -> None:
        del self.local[self.code.local_names[n]]

    def delete_global(self, n: int) -> None:
        del self.globals[self.code.names[n]]

    def delete_name(self, n: int) -> None:
        del self.local[self.code.names[n]]

    def delete_deref(self, n: int) -> None:
        del self.cells[n].cell_contents

    def delete_attr(self, n: int) -> None:
        delattr(self.stack.pop(), self.code.names[n])

    def delete_subscr(self, n: int) -> None:
        operator.delitem(*self._take(2))

    def setup_annotations(self, n: int) -> None:
        self.local.setdefault("__annotations__", {})

    def import_name(self, n: int) -> None:
        level, wanted = self._take(2)
        self._push(__import__(self.code.names[n], self.globals, None, wanted, level))

    def import_from(self, n: int) -> None:
        module, name = self.stack[-1], self.code.names[n]
        with suppress(AttributeError):
            return self._push(getattr(module, name))
        return self._push(importlib.import_module(f"{module.__name__}.{name}"))

    # Values

    def compare_op(self, n: int) -> None:
        self._push(_COMPARISONS[n](*self._take(2)))

    def contains_op(self, n: int) -> None:
        self.compare_op(6 + n)

    def is_op(self, n: int) -> None:
        self.compare_op(8 + n)

    def build_tuple(self, n: int) -> None:
        self._push(tuple(self._take(n)))

    def build_list(self, n: int) -> None:
        self._push(self._take(n))

    def build_set(self, n: int) -> None:
        self._push(set(self._take(n)))

    def build_slice(self, n: int) -> None:
        self._push(slice(*self._take(n)))

    def build_string(self, n: int) -> None:
        self._push("".join(self._take(n)))

    def build_map(self, n: int) -> None:
        items = self._take(2 * n)
        self._push(dict(zip(items[::2], items[1::2], strict=True)))

    def build_const_key_map(self, n: int) -> None:
        *values, keys = self._take(n + 1)
        self._push(dict(zip(keys, values, strict=True)))

    def build_list_unpack(self, n: int) -> None:
        self._push([item for part in self._take(n) for item in part])

    def build_tuple_unpack(self, n: int) -> None:
        self._push(tuple(item for part in self._take(n) for item in part))

    def build_set_unpack(self, n: int) -> None:
        self._push({item for part in self._take(n) for item in part})

    def build_map_unpack(self, n: int) -> None:
        self._push({key: value for part in self._take(n) for key, value in dict(part).items()})

    def list_to_tuple(self, n: int) -> None:
        self.build_tuple_unpack(1)

    def list_append(self, n: int) -> None:
        self.stack[-n - 1].append(self.stack.pop())

    def list_extend(self, n: int) -> None:
        self.stack[-n - 1].extend(self.stack.pop())

    def set_add(self, n: int) -> None:
        self.stack[-n - 1].add(self.stack.pop())

    def set_update(self, n: int) -> None:
        self.stack[-n - 1].update(self.stack.pop())

    dict_update = set_update

    def map_add(self, n: int) -> None:
        key, value = self._take(2)[:: -1 if self.code.is_37 else 1]
        self.stack[-n][key] = value

    def unpack_sequence(self, n: int) -> None:
        items = list(self.stack.pop())
        if len(items) != n:
            raise ValueError(f"expected {n} values to unpack, got {len(items)}")
        self.stack += reversed(items)

    def unpack_ex(self, n: int) -> None:
        items = list(self.stack.pop())
        start, stop = n & 0xFF, len(items) - (n >> 8)
        if stop < start:
            raise ValueError("not enough values to unpack")
        self.stack += reversed([*items[:start], items[start:stop], *items[stop:]])

    def format_value(self, n: int) -> None:
        form = self.stack.pop() if n & 4 else ""
        self._push(format(_CONVERSIONS[n & 3](self.stack.pop()), form))

    # Calls

    def call_function(self, n: int) -> None:
        function, *arguments = self._take(n + 1)
        self._push(function(*arguments))

    def call_function_kw(self, n: int) -> None:
        function, *values, keys = self._take(n + 2)
        self._push(function(*values[: -len(keys)], **dict(zip(keys, values[-len(keys) :], strict=True))))

    def call_function_ex(self, n: int) -> None:
        keywords = self.stack.pop() if n & 1 else {}
        function, arguments = self._take(2)
        self._push(function(*arguments, **keywords))

    def make_function(self, n: int) -> None:
        code, qualified_name = self._take(2)
        closure, _, keyword_defaults, defaults = (
            self.stack.pop() if n & bit else None for bit in (8, 4, 2, 1)
        )
        function = OldFunction(code, self.globals, None, defaults, closure)
        function.__qualname__, function.__kwdefaults__ = qualified_name, keyword_defaults
        self._push(function)

    def load_build_class(self, n: int) -> None:
        def build(body: OldFunction, name: str, *bases: Any, **keywords: Any) -> type:
            body.__signature__  # noqa: B018 (refuses what cannot be run)
            return types.new_class(name, bases, keywords, lambda members: _Frame(body, members).run())

        self._push(build)
