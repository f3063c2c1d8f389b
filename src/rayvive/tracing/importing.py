"""Import a user's modules so that a failing statement matters only if the model needs its result.

Such a statement is passed over, and the names that it would have bound or changed are *lost*. No placeholder
takes their place, so nothing can compute with one: reading a lost name fails, with the first cause.
"""

from __future__ import annotations
import __future__

import ast
import builtins
import dis
import importlib.util
import inspect
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib.machinery import SourceFileLoader
from types import CodeType, ModuleType
from typing import Any, NoReturn

from rayvive.tracing.failures import LostNameError
from rayvive.tracing.user_code import is_users

_IMPORTS_RAY = re.compile(rb"^(from|import) ray\b", re.MULTILINE)
_CHANGES_ITS_OBJECT = re.compile(
    "append|extend|insert|update|setdefault|pop|remove|add|clear|sort|set_.*|.*[^_]_"
)
_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)

# Each read of a lost name, noted in case the reader catches the error and carries on in another way.
_reads: list[LostNameError] = []


def import_leniently(rewrite: Callable[[ast.Module], ast.Module] = lambda tree: tree) -> None:
    """From now on, pass over failing statements in the user's modules and in packages that import Ray."""
    execute = SourceFileLoader.exec_module

    def exec_module(self: Any, module: ModuleType) -> None:
        source = self.get_data(self.path)
        if is_users(self.path) or _IMPORTS_RAY.search(source):
            Scope(module, self.path).run(rewrite(ast.parse(source, self.path)))
        else:
            execute(self, module)

    SourceFileLoader.exec_module = exec_module  # type: ignore[method-assign]


@contextmanager
def fail_on_lost_names() -> Iterator[None]:
    """Raise `LostNameError` if the block reads a lost name, even if the block catches that error."""
    count = len(_reads)
    try:
        yield
    finally:
        read, _reads[count:] = _reads[count:], []
        if read:
            raise read[0]


def scope_of(namespace: object) -> Scope | None:
    """Return the `Scope` of a module or of its globals, if it was imported leniently."""
    found = (namespace if isinstance(namespace, dict) else getattr(namespace, "__dict__", {})).get(
        "__builtins__"
    )
    return found if isinstance(found, Scope) else None


def _refuse(name: str, cause: BaseException) -> NoReturn:
    _reads.append(LostNameError(name, cause))
    raise _reads[-1]


class _LostMember:
    def __init__(self, name: str, cause: BaseException) -> None:
        self._loss = name, cause

    def __get__(self, instance: object, owner: type) -> NoReturn:
        _refuse(*self._loss)


class Scope(dict[str, Any]):
    """Runs one module leniently. It is the module's built-ins, and so sees each read of a lost name."""

    def __init__(self, module: ModuleType, path: str) -> None:
        super().__init__(vars(builtins), __lenient__=self._lenient, __reraise__=_reraise)
        self.lost: dict[str, BaseException] = {}
        self.failures: list[tuple[ast.stmt, BaseException]] = []
        self._globals, self.path = vars(module), path
        self._statements: list[tuple[ast.stmt, set[str], bool]] = []
        self._functions: dict[str, ast.AST] = {}

    def __missing__(self, name: str) -> NoReturn:
        if name in self.lost or "*" in self.lost:
            _refuse(name, self.lost.get(name) or self.lost["*"])
        raise KeyError(name)

    def run(self, tree: ast.Module) -> None:
        """Run the module's code, statement by statement."""
        self._globals.update(__builtins__=self, __getattr__=self._attribute)
        exec(self._compiled(self._guarded(tree.body)), self._globals)

    def lose(self, name: str, cause: BaseException) -> None:
        """Remove a name, so that reading it raises `LostNameError` with `cause`."""
        self.lost[name] = cause
        for namespace in (self._globals, self):
            namespace.pop(name, None)

    def _attribute(self, name: str) -> NoReturn:
        if name in self.lost:
            _refuse(name, self.lost[name])
        raise AttributeError(f"module {self._globals['__name__']!r} has no attribute {name!r}")

    def _compiled(self, body: list[ast.stmt]) -> CodeType:
        """Compile statements without evaluating annotations, so that a lost name does no harm there."""
        tree = ast.fix_missing_locations(ast.Module(body, []))
        flags = __future__.annotations.compiler_flag
        code: CodeType = compile(tree, self.path, "exec", flags, dont_inherit=True)
        return code

    def _guarded(self, body: list[ast.stmt], is_class: bool = False) -> list[ast.stmt]:
        """Wrap each statement in `with __lenient__(number):`."""
        guarded: list[ast.stmt] = []
        for statement in (part for whole in body for part in _one_name_each(whole)):
            is_text = isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant)
            is_member = isinstance(statement, (*_DEFINITIONS, ast.Assign, ast.AnnAssign))
            if is_text or getattr(statement, "module", "") == "__future__" or (is_class and not is_member):
                guarded.append(statement)
                continue
            steps = dis.get_instructions(self._compiled([statement]))
            bound = {step.argval for step in steps if step.opname in ("STORE_NAME", "STORE_GLOBAL")}
            if isinstance(statement, ast.If):
                statement.body, statement.orelse = map(self._guarded, (statement.body, statement.orelse))
            elif isinstance(statement, ast.Try) and _IMPORTS_RAY.search(
                ast.unparse(statement.body[0]).encode()
            ):
                # The real Ray may have had that name, in which case the fallback never ran.
                for handler in statement.handlers:
                    handler.body = self._guarded([_unless_an_import(each) for each in handler.body])
            elif isinstance(statement, ast.ClassDef):
                statement.body = self._guarded(statement.body, is_class=True)
            elif isinstance(statement, ast.FunctionDef) and not is_class:
                self._functions[statement.name] = statement
            guard = _call("__lenient__", len(self._statements))
            self._statements.append((statement, bound, is_class))
            guarded.append(ast.copy_location(ast.With([ast.withitem(guard)], [statement]), statement))
        return guarded

    @contextmanager
    def _lenient(self, number: int) -> Iterator[None]:
        statement, bound, is_member = self._statements[number]
        namespace = sys._getframe(2).f_locals
        try:
            with fail_on_lost_names():
                yield
        except (Exception, SystemExit) as error:
            if isinstance(error, SystemExit) and isinstance(statement, ast.Expr | ast.Raise | ast.If):
                raise  # the author meant nothing after this to run
            if is_member and not isinstance(error, LostNameError):
                raise
            cause = error.cause if isinstance(error, LostNameError) else error
            if is_member:
                namespace.update({name: _LostMember(name, cause) for name in bound})
            elif not (_is_star(statement) and self._share_losses(statement)):
                self._fail(statement, bound, cause)
        else:
            if _is_star(statement):
                self._share_losses(statement)

    def _fail(self, statement: ast.stmt, bound: set[str], cause: BaseException) -> None:
        self.failures.append((statement, cause))
        if not isinstance(statement, _DEFINITIONS):
            for scope, name in list(self._changed_by(statement, set())):
                _lose_everywhere(scope, name, cause)
        if (
            isinstance(statement, ast.Import)
            and "." in statement.names[0].name
            and not statement.names[0].asname
        ):
            return  # its package was bound by a statement of its own
        for name in ["*", *self._replaceable_by(statement)] if _is_star(statement) else bound:
            self.lose(name, cause)

    def _replaceable_by(self, star: ast.stmt) -> list[str]:
        """Return the user's own values and definitions so far, which a failed `import *` may have
        replaced.
        """
        if _IMPORTS_RAY.match(ast.unparse(star).encode()):
            return []
        return [name for name, value in self._globals.items() if name[0] != "_" and _is_users_value(value)]

    def _share_losses(self, star: Any) -> bool:
        """Carry out `from source import *`, and lose the names that `source` has lost."""
        name = importlib.util.resolve_name(
            "." * star.level + (star.module or ""), self._globals["__package__"]
        )
        source = scope_of(sys.modules.get(name))
        if source is None:
            return False
        public = [name for name in (*source._globals, *source.lost) if not name.startswith("_")]
        for name in source._globals.get("__all__", public):
            if name in source._globals:
                self._globals[name] = source._globals[name]
            elif name in source.lost:
                self.lose(name, source.lost[name])
        return True

    def _changed_by(self, code: ast.AST, seen: set[Any], local: Any = ()) -> Iterator[tuple[Scope, str]]:
        """Yield the globals that `code`, or a function of the user's that it calls, was about to change."""
        for node in ast.walk(code):
            changed: list[ast.expr] = []
            match node:
                case ast.Global(names):
                    yield from ((self, name) for name in names)
                case ast.Attribute(owner, ctx=ast.Store() | ast.Del()):
                    changed = [owner]
                case ast.Call(ast.Name("setattr"), [owner, *_]):
                    changed = [owner]
                case ast.Subscript(owner, ctx=ast.Store() | ast.Del()):
                    changed = [owner] * self._holds_data(owner)
                case ast.Call(ast.Attribute(owner, name)) if _CHANGES_ITS_OBJECT.fullmatch(name):
                    changed = [owner] * self._holds_data(owner)
                case ast.Call(callee, arguments) if inspect.isfunction(function := self._value(callee)):
                    home = scope_of(function.__globals__)
                    if home is not None and function not in seen and function.__name__ in home._functions:
                        seen.add(function)
                        body = home._functions[function.__name__]
                        yield from home._changed_by(body, seen, function.__code__.co_varnames)
                        changed = [x for x in arguments if isinstance(self._value(x), dict | list | set)]
            yield from (place for place in map(self._place, changed) if place and place[1] not in local)

    def _place(self, node: ast.expr) -> tuple[Scope, str] | None:
        """Return the global, here or in another module of the user's, in which `node` lies."""
        if isinstance(node, ast.Name):
            return self, node.id
        if isinstance(node, ast.Attribute) and inspect.ismodule(owner := self._value(node.value)):
            return (scope, node.attr) if (scope := scope_of(owner)) else self._place(node.value)
        return self._place(node.value) if isinstance(node, ast.Attribute | ast.Subscript) else None

    def _value(self, node: ast.expr) -> Any:
        place = self._place(node)
        return place and place[0]._globals.get(place[1])

    def _holds_data(self, node: ast.expr) -> bool:
        return not inspect.ismodule(self._value(node))  # `sys.path.append(...)` does not cost us `sys`


def _is_users_value(value: object) -> bool:
    """Return False for a module, and for a class or function of an installed package."""
    if inspect.isclass(value) or inspect.isroutine(value):
        return scope_of(sys.modules.get(value.__module__)) is not None
    return not inspect.ismodule(value)


def _lose_everywhere(scope: Scope, name: str, cause: BaseException) -> None:
    value = scope._globals.get(name)
    scope.lose(name, cause)
    if not isinstance(value, str | int | float | tuple | None):
        for other in filter(None, map(scope_of, list(sys.modules.values()))):
            for alias in [alias for alias, held in other._globals.items() if held is value]:
                other.lose(alias, cause)


def _unless_an_import(fallback: ast.stmt) -> ast.stmt:
    """Make a statement of an `except` block re-raise, so that its names are lost. Imports still run."""
    if isinstance(fallback, ast.Import | ast.ImportFrom):
        return fallback
    return ast.copy_location(ast.With([ast.withitem(_call("__reraise__"))], [fallback]), fallback)


def _call(name: str, *numbers: int) -> ast.expr:
    return ast.Call(ast.Name(name, ast.Load()), [ast.Constant(number) for number in numbers], [])


def _reraise() -> None:
    raise


def _is_star(statement: ast.stmt) -> bool:
    return isinstance(statement, ast.ImportFrom) and statement.names[0].name == "*"


def _one_name_each(statement: ast.stmt) -> list[ast.stmt]:
    parts: list[ast.stmt] = []
    if isinstance(statement, ast.ImportFrom):
        parts += [ast.ImportFrom(statement.module, [name], statement.level) for name in statement.names]
    for name in statement.names if isinstance(statement, ast.Import) else ():
        if "." in name.name and not name.asname:
            parts.append(ast.Import([ast.alias(name.name.partition(".")[0])]))
        parts.append(ast.Import([name]))
    return [ast.copy_location(part, statement) for part in parts] or [statement]
