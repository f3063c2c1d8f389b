"""What a training script imports: its project's own packages, and missing ones that no agent needs."""

from __future__ import annotations

import ast
import sys
import traceback
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cached_property
from importlib.abc import MetaPathFinder
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple, NoReturn

from rayvive.errors import RayviveError
from rayvive.stubs.inert import Placeholder
from rayvive.tracing.failures import LostNameError, described
from rayvive.tracing.importing import fail_on_lost_names, scope_of
from rayvive.tracing.project import project_root, source_folders
from rayvive.tracing.source import parse_python
from rayvive.tracing.user_code import is_users

# A call of these packages whose result is dropped only reports on training.
_REPORTING = {"comet_ml", "icecream", "matplotlib", "mlflow", "neptune", "seaborn", "setproctitle", "wandb"}
_REGISTRATIONS = ("register_custom_", "register_env", "register_trainable")


class Source(NamedTuple):
    """A module of the user's that has run, or is running."""

    tree: ast.Module
    names: dict[str, Any]


def users_globals() -> list[dict[str, Any]]:
    """Those of each module of the user's. One comes after those that it imports, as in `sys.modules`."""
    modules = (each for each in list(sys.modules.values()) if issubclass(type(each), ModuleType))
    spaces = (object.__getattribute__(each, "__dict__") for each in modules)
    own = (names for names in spaces if scope_of(names) and is_users(str(names.get("__file__"))))
    return sorted(own, key=lambda names: names["__name__"] == "__main__")


def users_sources() -> dict[str, Source]:
    """By file, in the same order."""
    return {names["__file__"]: Source(parse_python(names["__file__"]), names) for names in users_globals()}


class ProjectFinder(MetaPathFinder):
    """The last finder: it stands in for the `pip install -e` or PYTHONPATH with which the script was run.

    A module is looked for in the project's folders above the script, and then as a package in its other
    folders. It is taken only if one folder has it.
    """

    def __init__(self, script: Path) -> None:
        self._root = project_root(script) or script.parent
        self._above = [str(folder) for folder in script.parents if folder.is_relative_to(self._root)]

    @cached_property
    def _packages(self) -> list[Path]:
        packages = {folder for folder, files in source_folders(self._root) if "__init__.py" in files}
        return [folder for folder in packages if folder.parent not in packages or folder.parent == self._root]

    def find_spec(
        self, fullname: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if path is not None:
            return None
        # A folder with no Python in it, such as the logs in `wandb`, would pass for a namespace package.
        above = [
            folder
            for folder in self._above
            if Path(folder, f"{fullname}.py").is_file() or any(Path(folder, fullname).rglob("*.py"))
        ]
        # A package's own folder is seldom on the path.
        homes = [folder for folder in above if not Path(folder, "__init__.py").exists()] or above
        if not homes and _is_users_import():
            homes = [str(folder.parent) for folder in self._packages if folder.name == fullname]
        if len(homes) != 1:
            return None
        sys.path += [home for home in homes if home not in sys.path]  # for whoever unpickles its objects
        return PathFinder.find_spec(fullname, homes)


def _is_users_import() -> bool:
    """A library that tries an optional import must not get a namesake from somewhere in the project."""
    files = (frame.f_code.co_filename for frame, _ in traceback.walk_stack(sys._getframe(2)))
    return is_users(next(file for file in files if "importlib" not in file))


def without_unneeded(tree: ast.Module) -> ast.Module:
    """Rewrite the calls that report or register, so that a lost name there matters only once it is used."""
    reporters = {
        (alias.asname or alias.name).partition(".")[0]
        for node in ast.walk(tree)
        if isinstance(node, ast.Import | ast.ImportFrom)
        for alias in node.names
        if (getattr(node, "module", None) or alias.name).partition(".")[0] in _REPORTING
    }
    for node in list(ast.walk(tree)):
        match node:
            case ast.Call(ast.Name(name) | ast.Attribute(_, name), [_, ast.Name() | ast.Attribute() as what]):
                if name.startswith(_REGISTRATIONS):
                    node.args[1] = _deferred(_registered, what)
            case ast.Expr(ast.Call(callee) as call):
                if (root := ast.unparse(callee).partition(".")[0]) in reporters:
                    is_there = _deferred(_is_there, ast.copy_location(ast.Name(root), call))
                    node.value = ast.copy_location(ast.BoolOp(ast.And(), [is_there, call]), call)
    return tree


def _deferred(function: Callable[..., object], value: ast.expr) -> ast.expr:
    """`function(lambda: value)`, in a form that also works where the script's functions are unpickled."""
    callee = f"__import__({__name__!r}, fromlist=['*']).{function.__name__}"
    call = ast.parse(f"{callee}(lambda: {ast.unparse(value)})", mode="eval").body
    for node in ast.walk(call):
        ast.copy_location(node, value)
    return call


def _is_there(read: Callable[[], object]) -> bool:
    with suppress(LostNameError, NameError), fail_on_lost_names():
        read()
        return True
    return False


def _registered(read: Callable[[], object]) -> object:
    try:
        with fail_on_lost_names():
            return read()
    except LostNameError as error:
        reason = RayviveError(described(error, Path()))

        def refuse(*args: Any, **kwargs: Any) -> NoReturn:
            raise reason

        return type(error.name, (Placeholder(error.name, reason).as_base(),), {"__init__": refuse})
