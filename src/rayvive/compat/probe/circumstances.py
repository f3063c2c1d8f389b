"""Settings that a script may have chosen otherwise when it trained: by chance, or by what its machine had.

A name, or a key of a dict, is *unsure* if it is given an unsure value, or any value under an unsure `if` or a
`try` that may fail here. The order of statements is not considered.
"""

from __future__ import annotations

import ast
import re
from collections.abc import Collection, Iterator, Mapping
from typing import Any

from rayvive.checkpoint import MODEL_SECTIONS, MODEL_SETTINGS, TRAINER_SETTINGS
from rayvive.compat.probe.imports import Source
from rayvive.tracing.importing import scope_of
from rayvive.tracing.source import line_in

_UNSURE = frozenset(
    {
        *("random", "default_rng", "exists", "isfile", "isdir", "is_file", "is_dir", "gethostname"),
        *("platform", "is_available", "is_gpu_available", "device_count", "list_physical_devices"),
        *("get_gpu_ids", "getGPUs", "cluster_resources", "available_resources", "cpu_count"),
    }
)
# The weights show a wrong size.
_SETTINGS = {*TRAINER_SETTINGS, *MODEL_SETTINGS, "clip_rewards"} - {"fcnet_hiddens", "lstm_cell_size", "dim"}


class Circumstances:
    """Reads the user's files, each after those that it imports.

    Attributes:
        doubt: The first unsure setting that changes actions, described.
        branches: Each unsure `if`.
    """

    def __init__(self, sources: Mapping[str, Source], running: Collection[str]) -> None:
        self.doubt: str | None = None
        self.branches: set[ast.AST] = set()
        exported = set(_UNSURE)
        for self._file, (tree, names) in sources.items():
            scope = scope_of(names)
            self._lost = set(scope.lost if scope else ())
            self._failed = {statement.lineno for statement, _ in scope.failures} if scope else set()
            self._is_running = self._file in running
            self._functions = {n.name: n for n in ast.walk(tree) if isinstance(n, ast.FunctionDef)}
            self._locals = _local_variables(tree)
            self._names, count = set(exported), 0
            while count < (count := len(self._names)):
                self._visit(tree, False, "")
            exported |= self._names & names.keys()

    def _visit(self, node: ast.AST, is_guarded: bool, function: str) -> None:
        if isinstance(node, ast.stmt) and not hasattr(node, "body"):
            is_guarded |= node.lineno in self._failed
        if isinstance(node, ast.Return) and function:  # it matters only if the function has a choice
            returns = (each for each in ast.walk(self._functions[function]) if isinstance(each, ast.Return))
            is_guarded &= len(set(map(ast.unparse, returns))) > 1
        for target, value in self._bindings(node, function):
            name = target if isinstance(target, str) else self._locals.get(target, target.id)
            if is_guarded or self._is_unsure(value):
                self._names.add(name)
                key = name.removeprefix("[")
                is_section = key in (*MODEL_SECTIONS, "config", "param_space") and self._is_running
                if key != name and (key in _SETTINGS or key.endswith("activation") or is_section):
                    self._note(key, node)
        if isinstance(node, ast.ImportFrom) and _UNSURE.intersection((node.module or "").split(".")):
            self._names.update(alias.asname or alias.name for alias in node.names)
        if isinstance(node, ast.If | ast.IfExp) and self._is_unsure(node.test):
            self.branches.add(node)
        is_guarded |= node in self.branches or isinstance(node, ast.ExceptHandler) or self._may_fail(node)
        for child in ast.iter_child_nodes(node):
            self._visit(child, is_guarded, node.name if isinstance(node, ast.FunctionDef) else function)

    def _note(self, what: str, node: Any) -> None:
        where = line_in(self._file, node.lineno)
        self.doubt = self.doubt or f"chance or the machine, which decides {what} ({where})"

    def _may_fail(self, node: ast.AST) -> bool:
        """Ray's own names are the shim's to provide."""
        tried = node.body if isinstance(node, ast.Try) and node.handlers else []
        return any(
            (isinstance(each, ast.Import | ast.ImportFrom) and not re.match(r"\w+ ray\b", ast.unparse(each)))
            or (isinstance(each, ast.Name) and each.id in self._lost)
            for statement in tried
            for each in ast.walk(statement)
        )

    def _bindings(self, node: ast.AST, function: str) -> Iterator[tuple[str | ast.Name, ast.AST]]:
        """The names that `node` gives a value. A key is written with `[` before it."""
        match node:
            case ast.Assign(targets, value):
                yield from ((name, value) for target in targets for name in _targets(target))
            case ast.AugAssign(target, _, value) | ast.For(target, value) | ast.comprehension(target, value):
                yield from ((name, value) for name in _targets(target))
            case ast.AnnAssign(target, _, ast.expr() as value):
                yield from ((name, value) for name in _targets(target))
            case ast.Return(ast.expr() as value):
                yield function, value
            case ast.Dict(keys, values):
                pairs = zip(keys, values, strict=True)
                yield from ((f"[{key.value!s}", each) for key, each in pairs if isinstance(key, ast.Constant))
            case ast.Call(callee, arguments, keywords):
                yield from ((f"[{each.arg}", each.value) for each in keywords if each.arg)
                if called := self._functions.get(_called(callee)):
                    own = [self._locals[each] for each in called.args.args if each.arg != "self"]
                    yield from zip(own, arguments, strict=False)
                    yield from ((f"{called.lineno}:{each.arg}", each.value) for each in keywords)
                elif _called(callee).endswith("Trainer"):
                    yield from (("[config", each) for each in arguments[:1])
                elif isinstance(callee, ast.Attribute) and callee.attr == "update":
                    whole = (each for each in arguments if not isinstance(each, ast.Dict))
                    yield from ((name, each) for each in whole for name in _targets(callee.value))
                elif _called(callee) == "shuffle":
                    yield from ((name, callee) for each in arguments for name in _targets(each))

    def _is_unsure(self, node: ast.AST) -> bool:
        """A dict is not unsure for one of its values, nor a call of the user's for an argument."""
        match node:
            case ast.Dict(keys, values):
                return any(self._is_unsure(each) for key, each in zip(keys, values, strict=True) if not key)
            case ast.keyword(str()):
                return False
            case ast.Call(callee) if _called(callee) in self._functions:
                return _called(callee) in self._names
            case ast.Name(name) | ast.Attribute(_, name) if self._locals.get(node, name) in self._names:
                return True
            case ast.Constant(str(key)):
                return f"[{key}" in self._names
        return any(map(self._is_unsure, ast.iter_child_nodes(node)))


def _called(callee: ast.expr) -> str:
    match callee:
        case ast.Attribute(ast.Name(name), "remote") | ast.Name(name) | ast.Attribute(_, name):
            return name
    return ""


def _local_variables(tree: ast.Module) -> dict[ast.AST, str]:
    """For each use of one, a name that no other function's variable has."""
    found: dict[ast.AST, str] = {}
    for function in (each for each in ast.walk(tree) if isinstance(each, ast.FunctionDef)):
        nodes = list(ast.walk(function))
        uses = {
            n: n.id if isinstance(n, ast.Name) else n.arg for n in nodes if isinstance(n, ast.Name | ast.arg)
        }
        shared = {
            name for each in nodes if isinstance(each, ast.Global | ast.Nonlocal) for name in each.names
        }
        own = {name for n, name in uses.items() if not isinstance(getattr(n, "ctx", None), ast.Load)} - shared
        found |= {node: f"{function.lineno}:{name}" for node, name in uses.items() if name in own}
    return found


def _targets(node: ast.expr) -> Iterator[str | ast.Name]:
    match node:
        case ast.Name():
            yield node
        case ast.Attribute(owner, name):  # an AlgorithmConfig's keys are attributes too
            yield from [name, f"[{name}"] if name in _SETTINGS and ast.unparse(owner) != "self" else [name]
        case ast.Subscript(_, ast.Constant(key)):
            yield f"[{key!s}"
        case ast.Subscript(owner) | ast.Starred(owner):
            yield from _targets(owner)
        case ast.Tuple(members) | ast.List(members):
            yield from (name for member in members for name in _targets(member))
