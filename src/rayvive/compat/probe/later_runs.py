"""Whether a script that was stopped would have gone on to another run.

The rest of a script is read, never run: it may overwrite results, or switch the machine off. Another run may
follow if that rest can start Tune, or build a trainer and afterwards train. To name a function counts as a
call, and a name whose value is not known yet stands for each of the user's functions that has it.
"""

from __future__ import annotations

import ast
import inspect
import itertools
import re
import sys
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Sized
from pathlib import Path
from types import FrameType, FunctionType, GeneratorType, ModuleType
from typing import Any, NamedTuple

from rayvive.compat import train, tune
from rayvive.compat.probe.imports import Source
from rayvive.compat.trainer import Trainer
from rayvive.releases.algorithms import REPRODUCED
from rayvive.tracing.source import line_in, parse_python
from rayvive.tracing.user_code import is_users

_BUILDS = re.compile(
    r"\w*(Trainer|Tuner)|build(_algo)?|from_(checkpoint|state)|_?setup|get_\w+_(class|cls)|"
    + "|".join(f"{name}(Agent)?" for name in REPRODUCED)
)
_TRAINS = ("train", "fit")
_TUNES = (tune.run, tune.run_experiments, train.run)
_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
_LOOPS = (ast.For, ast.While, ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)
_UNKNOWN = object()


class Running(NamedTuple):
    """A frame of the user's, and the offset of its instruction. With `has_failed`, that did not finish."""

    frame: FrameType
    offset: int
    has_failed: bool = False


class _Code(NamedTuple):
    node: ast.AST
    file: str
    names: Mapping[str, Any]
    is_entered: bool = False


def later_run(
    stack: Sequence[Running], sources: Mapping[str, Source], is_unsure: Callable[[ast.AST], bool]
) -> str | None:
    """Describe where another run may start.

    Args:
        stack: From the innermost frame outwards.
        sources: The user's files, by name.
        is_unsure: Whether an `if` may have taken its other branch when the agent was trained.
    """
    rest = []
    for running in stack:
        file, names = running.frame.f_code.co_filename, {**running.frame.f_globals, **running.frame.f_locals}
        tree = sources[file].tree if file in sources else parse_python(file)
        rest += [_Code(node, file, names) for node in _remaining(tree, running, names, is_unsure)]
    reader = _Reader(sources)
    for code in rest:
        if reader.reaches_run(code):
            return f"which run is meant, as another may follow ({line_in(code.file, _start(code.node)[0])})"
    return None


def _remaining(
    tree: ast.AST, running: Running, names: Mapping[str, Any], is_unsure: Callable[[ast.AST], bool]
) -> Iterator[ast.AST]:
    """What the running function may still do, in order."""
    _, line, _, column = next(
        itertools.islice(running.frame.f_code.co_positions(), running.offset // 2, None)
    )
    end, path = (line or running.frame.f_lineno, column or 1), [tree]
    while not (isinstance(path[-1], ast.Call) and _end(path[-1]) == end):
        inner = [each for each in ast.iter_child_nodes(path[-1]) if _start(each) < end <= _end(each)]
        if not inner:
            break
        path += inner[:1]
    calls = (each for each in ast.walk(path[-1]) if isinstance(each, ast.Call))
    if running.has_failed or any(re.search(r"map(_\w+)?$", _word(each.func)) for each in calls):
        yield path[-1]
    for node, child in reversed(list(itertools.pairwise(path))):
        block = next((b for _, b in ast.iter_fields(node) if isinstance(b, list) and child in b), [])
        if isinstance(node, _LOOPS) and _has_other_turns(node, names):
            yield node
        elif isinstance(node, ast.If | ast.IfExp) and child is not node.test:
            yield from [node] if is_unsure(node) else (each for each in block if _start(each) >= end)
        elif isinstance(node, ast.Call):
            yield from (each for each in (*node.args, *node.keywords, node.func) if each is not child)
            yield from [node.func] if isinstance(node.func, ast.Attribute) and child is node.func else []
        else:
            yield from (each for each in ast.iter_child_nodes(node) if _start(each) >= end)
        leaves = any(isinstance(each, ast.Return) and _end(each) >= end for each in block)
        if (leaves and not any(isinstance(each, ast.Try) for each in path)) or (
            isinstance(node, ast.FunctionDef | ast.Lambda) and child is not node.args
        ):
            return


def _has_other_turns(loop: Any, names: Mapping[str, Any]) -> bool:
    """A loop over seeds repeats one run, and one over a single value has no other."""
    if isinstance(loop, ast.While):
        return True
    for each in getattr(loop, "generators", [loop]):
        turns = each.iter.elts if isinstance(each.iter, ast.List | ast.Tuple) else _value(each.iter, names)
        is_seed = isinstance(each.target, ast.Name) and each.target.id.lower().endswith("seed")
        if not (is_seed or (isinstance(turns, Sized) and len(turns) == 1)):
            return True
    return False


def _start(node: Any) -> tuple[int, int]:
    if hasattr(node, "lineno"):
        return node.lineno, node.col_offset
    return min(map(_start, ast.iter_child_nodes(node)), default=(sys.maxsize, 0))


def _end(node: Any) -> tuple[int, int]:
    if hasattr(node, "lineno"):
        return node.end_lineno, node.end_col_offset
    return max(map(_end, ast.iter_child_nodes(node)), default=(0, 0))


def _value(node: ast.AST, names: Mapping[str, Any]) -> Any:
    """What a dotted name holds now. None of the user's code runs for it."""
    if isinstance(node, ast.Name):
        return names.get(node.id, _UNKNOWN)
    if not isinstance(node, ast.Attribute) or (owner := _value(node.value, names)) is _UNKNOWN:
        return _UNKNOWN
    is_stub = isinstance(owner, ModuleType) and owner.__name__.partition(".")[0] == "ray"
    return (getattr if is_stub else inspect.getattr_static)(owner, node.attr, _UNKNOWN)


def _held(value: Any, depth: int = 3) -> Iterator[Any]:
    """`value`, and what it may hand out as a container, a partial function, a method or a task."""
    yield value
    inner: Iterable[Any] = value.values() if type(value) is dict else value
    if type(value) not in (dict, list, tuple):
        members = ("func", "_target", "__func__", "__wrapped__")
        own = getattr(value, "__dict__", {}) if callable(value) or hasattr(type(value), "remote") else {}
        is_wrapper = type(value).__name__ in ("partial", "method", "staticmethod")
        inner = [getattr(value, each, None) if is_wrapper else own.get(each) for each in members]
    for each in itertools.islice(inner, 1000 * bool(depth)):
        if not isinstance(each, str | int | float | None):
            yield from _held(each, depth - 1)


class _Reader:
    """Follows code into the user's functions, and remembers whether it has built a trainer."""

    def __init__(self, sources: Mapping[str, Source]) -> None:
        self._has_built = False
        self._seen: set[tuple[ast.AST, bool]] = set()
        self._imported = set(sources)
        self._functions: dict[str, list[_Code]] = defaultdict(list)
        self._methods: dict[str, list[_Code]] = defaultdict(list)
        for file, (tree, names) in sources.items():
            for parent in ast.walk(tree):
                table = self._methods if isinstance(parent, ast.ClassDef) else self._functions
                for node in ast.iter_child_nodes(parent):
                    if isinstance(node, (*_DEFINITIONS, ast.Lambda)):
                        table[getattr(node, "name", "<lambda>")].append(_Code(node, file, names))

    def reaches_run(self, start: _Code) -> bool:
        waiting = [] if isinstance(start.node, _DEFINITIONS) else [start]
        while waiting:
            code = waiting.pop()
            node = code.node
            if code.is_entered:
                if self._starts_run(node, code.names):
                    return True
                waiting += self._named_by(code)
            elif (node, self._has_built) not in self._seen:
                self._seen.add((node, self._has_built))
                if isinstance(node, (*_LOOPS, ast.Name, ast.Attribute, ast.Import, ast.ImportFrom)):
                    waiting.append(code._replace(is_entered=not isinstance(node, _LOOPS)))
                waiting += (code._replace(node=each) for each in reversed(_parts(node)))
        return False

    def _starts_run(self, node: ast.AST, names: Mapping[str, Any]) -> bool:
        value = _value(node, names)
        words = [each.name for each in getattr(node, "names", ())] or [_word(node)]
        if isinstance(getattr(node, "ctx", None), ast.Store):
            return False
        if "run_experiments" in words or ast.unparse(node).endswith(("tune.run", "tune import run")):
            return True
        for each in _held(value):
            if any(each is start for start in _TUNES):
                return True
            self._has_built |= type(each) in (tune.Tuner, GeneratorType) or (
                type(each) is type and issubclass(each, Trainer)
            )
        self._has_built |= any(map(_BUILDS.fullmatch, words))
        is_method = isinstance(node, ast.Attribute) and (value is _UNKNOWN or callable(value))
        return self._has_built and is_method and words[0] in _TRAINS

    def _named_by(self, code: _Code) -> Iterator[_Code]:
        node, value = code.node, _value(code.node, code.names)
        if isinstance(node, ast.Import | ast.ImportFrom):
            yield from self._import(node, code.file)
            return
        if isinstance(getattr(node, "ctx", None), ast.Store):
            return
        if isinstance(node, ast.Name):
            found = self._functions[node.id]
            yield from (each for each in found if value is _UNKNOWN or each.file == code.file)
        elif isinstance(node, ast.Attribute):
            owner = _value(node.value, code.names)
            if isinstance(owner, ModuleType):
                yield from (each for each in self._functions[node.attr] if each.names is vars(owner))
            elif not isinstance(owner, Trainer):
                yield from self._methods[node.attr]
                yield from () if node.attr in _TRAINS else self._functions[node.attr] * (owner is _UNKNOWN)
        for each in _held(value):
            if isinstance(each, FunctionType | type):
                home = each.__globals__ if isinstance(each, FunctionType) else None
                found = self._functions[each.__name__] + self._methods[each.__name__]
                yield from (one for one in found if one.names is home or isinstance(each, type))

    def _import(self, node: ast.Import | ast.ImportFrom, importer: str) -> Iterator[_Code]:
        """All of a module of the user's that is yet to be imported, and what is taken from another."""
        level, package = getattr(node, "level", 0), getattr(node, "module", None) or ""
        folders = [Path(importer).parents[level - 1]] if level else list(map(Path, sys.path))
        for alias in node.names:
            yield from self._functions[alias.name]
            for folder, name in itertools.product(folders, (package, f"{package}.{alias.name}")):
                home = folder.joinpath(*name.split(".")).absolute()
                for file in {f"{home}.py", str(home / "__init__.py")} - self._imported:
                    if name and is_users(file):
                        self._imported.add(file)
                        body = ast.walk(parse_python(file))
                        yield from (_Code(each, file, {}) for each in body if isinstance(each, _DEFINITIONS))
                        yield _Code(parse_python(file), file, {})


def _word(node: ast.AST) -> str:
    return getattr(node, "id", None) or getattr(node, "attr", "")


def _parts(node: ast.AST) -> list[ast.AST]:
    """In the order in which they run. A definition runs only where it is named."""
    if isinstance(node, ast.Call):
        return [*node.args, *node.keywords, node.func]
    if isinstance(node, ast.ClassDef):
        made = (each for each in node.body if getattr(each, "name", "__init__") in ("__init__", "__call__"))
        return [*node.bases, *made]
    return [each for each in ast.iter_child_nodes(node) if not isinstance(each, _DEFINITIONS)]
