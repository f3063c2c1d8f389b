"""What a project's Python files say, found by parsing them: their imports, and the arguments of `setup()`."""

from __future__ import annotations

import ast
import json
import os
import re
import warnings
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rayvive.errors import RayviveError

MAX_FILES = 200_000
_MAX_SOURCE_BYTES = 20 << 20
_FRAMEWORKS = (("tf", "tensorflow"), ("torch", "torch"))
_CHOOSES_TORCH = re.compile(rb"""framework["'\]\s]*[:=(]\s*["']torch|use_pytorch["'\]\s]*[:=]\s*True""")
_NOT_SOURCE = re.compile(r"\..*|__pycache__|__MACOSX|node_modules|site-packages|.*\.(egg|dist)-info")
_NOT_NEEDED_TO_RUN = re.compile(
    r"(^|/)(docs?|tests?|testing|unit_?test(s|ing)?|build|wandb)/|(^|/)(setup|conftest)\.py$"
)


@dataclass(frozen=True)
class Import:
    """An import of a top-level module: optional under `try` or `if`, and in tests, docs and notebooks."""

    module: str
    file: Path
    is_optional: bool


def is_environment(folder: Path) -> bool:
    """Return whether a folder is a virtual or conda environment."""
    return (folder / "pyvenv.cfg").exists() or (folder / "conda-meta").exists()


def project_files(root: Path) -> list[Path]:
    """List a project's files, without hidden folders, environments and what `dockerize` wrote."""
    files: list[Path] = []
    for parent, folders, names in os.walk(root):
        here = Path(parent)
        if here != root and (is_environment(here) or (here / "locks" / "amd64.txt").exists()):
            folders.clear()
            continue
        folders[:] = sorted(name for name in folders if not _NOT_SOURCE.fullmatch(name))
        files += (here / name for name in sorted(names) if not name.startswith("._"))
        if len(files) > MAX_FILES:
            raise RayviveError(
                f"{root}: it holds more than {MAX_FILES:,} files. Name the project's own folder."
            )
    return [file for file in files if file.is_file()]


def parse_python(source: bytes | str) -> ast.Module:
    """Parse source code, without warnings about its old escapes."""
    with warnings.catch_warnings(action="ignore"):
        return ast.parse(source)


def read_imports(file: Path, root: Path) -> Iterator[Import]:
    """Yield the imports of a Python file or notebook. A file that cannot be parsed has none."""
    is_optional = file.suffix == ".ipynb" or bool(
        _NOT_NEEDED_TO_RUN.search(file.relative_to(root).as_posix())
    )
    with suppress(OSError, SyntaxError, ValueError, RecursionError, KeyError, TypeError):
        if file.stat().st_size > _MAX_SOURCE_BYTES:
            return
        source = file.read_bytes()
        if file.suffix == ".ipynb":
            cells = (
                "".join(cell["source"]) for cell in json.loads(source)["cells"] if cell["cell_type"] == "code"
            )
            modules = re.findall(r"(?m)^(?:import|from(?= [\w.]+ import)) (\w+)", "\n".join(cells))
            yield from (Import(module, file, True) for module in modules)
        else:
            yield from _imports(parse_python(source), file, is_optional)
            if _CHOOSES_TORCH.search(source):
                yield Import("torch", file, is_optional)


def _imports(node: ast.AST, file: Path, is_optional: bool) -> Iterator[Import]:
    if isinstance(node, ast.Import):
        yield from (Import(alias.name.partition(".")[0], file, is_optional) for alias in node.names)
    elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
        yield Import(node.module.partition(".")[0], file, is_optional)
        if node.module.startswith("ray.rllib"):  # as in `try_import_tf` and `ray.rllib.models.torch`
            words = re.split(r"[._]", ".".join([node.module, *(alias.name for alias in node.names)]))
            yield from (Import(module, file, is_optional) for word, module in _FRAMEWORKS if word in words)
    elif isinstance(node, ast.Try) or (isinstance(node, ast.If) and "__main__" not in ast.unparse(node.test)):
        is_optional = True
    for child in ast.iter_child_nodes(node):
        if not isinstance(child, ast.expr):
            yield from _imports(child, file, is_optional)


def setup_arguments(tree: ast.Module) -> dict[str, Any]:
    """Return the keyword arguments of a `setup()` call. One that only running the file would give is None."""
    names: dict[str, Any] = {}
    for statement in tree.body:
        _assign(statement, names)
    arguments: dict[str, Any] = {}
    for node in ast.walk(tree):
        if isinstance(node, ast.Call) and _is_setup(node):
            arguments |= _keywords(node, names)
    return arguments


def _is_setup(node: ast.AST) -> bool:
    return isinstance(node, ast.Call) and ast.unparse(node.func).rpartition(".")[2] == "setup"


def _assign(statement: ast.stmt, names: dict[str, Any]) -> None:
    match statement:
        case ast.If(body=body) | ast.FunctionDef(body=body) if any(map(_is_setup, ast.walk(statement))):
            for inner in body:
                _assign(inner, names)
        case ast.With(body=body):
            for inner in body:
                _assign(inner, names)
        case ast.Expr(
            ast.Call(
                func=ast.Attribute(ast.Name(id=name) as target, "append" | "extend" as method), args=[value]
            )
        ):
            added = ast.List([value]) if method == "append" else value
            names[name] = _value(ast.BinOp(target, ast.Add(), added), names)
        case (
            ast.Assign(targets=[ast.Name(id=name)], value=value)
            | ast.AnnAssign(target=ast.Name(id=name), value=ast.expr() as value)
        ):
            names[name] = _value(value, names)
        case ast.AugAssign(target=ast.Name(id=name) as target, op=operator, value=value):
            names[name] = _value(ast.BinOp(target, operator, value), names)
        case ast.Assign(targets=[ast.Subscript(value=table, slice=ast.Constant(value=key))], value=value):
            if isinstance(entries := _value(table, names), dict):
                entries[key] = _value(value, names)


def _keywords(call: ast.Call, names: dict[str, Any]) -> dict[str, Any]:
    arguments: dict[str, Any] = {}
    for keyword in call.keywords:
        value = _value(keyword.value, names)
        arguments |= {keyword.arg: value} if keyword.arg else value if isinstance(value, dict) else {}
    return arguments


def _value(node: ast.expr, names: dict[str, Any]) -> Any:
    """Evaluate the literals, names and sums of which such arguments are made. The rest is None."""
    match node:
        case ast.Constant(value=str(text)):
            return text
        case ast.Name(id=name):
            return names.get(name)
        case ast.List(elts=items) | ast.Tuple(elts=items) | ast.Set(elts=items):
            return [value for item in items if isinstance(value := _value(item, names), str)]
        case ast.Dict(keys=keys, values=values):
            pairs = zip(keys, values, strict=True)
            return {k.value: _value(v, names) for k, v in pairs if isinstance(k, ast.Constant)}
        case ast.IfExp(body=first):  # the other branch is nearly always for an older Python
            return _value(first, names)
        case ast.Call(func=ast.Name(id="dict")):
            return _keywords(node, names)
        case ast.Subscript(value=table, slice=ast.Constant(value=key)):
            return entries.get(key) if isinstance(entries := _value(table, names), dict) else None
        case ast.BinOp(left=left, op=ast.Add(), right=right):
            first, second = _value(left, names), _value(right, names)
            if isinstance(first, str) and isinstance(second, str):
                return first + second
            return [item for part in (first, second) if isinstance(part, list) for item in part] or None
    return None
