"""Running a model file as an import would, and finding a policy's class in it."""

from __future__ import annotations

import ast
import importlib.util
import re
import sys
import warnings
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import ModuleType
from typing import Any

from rayvive.capture.failures import is_users
from rayvive.errors import RayviveError, RayviveWarning
from rayvive.graph.custom_model import ModelNotFound, ModelRequest
from rayvive.releases import chosen
from rayvive.standins import inert
from rayvive.standins.catalog import registered_models

_MODEL_BASES = {
    "rayvive.standins.tf.models.TFModelV2": "tf",
    "rayvive.standins.tf.model_v1.Model": "tf",
    "rayvive.standins.torch.models.TorchModelV2": "torch",
}


def framework_of(cls: Any) -> str | None:
    """None for what is not a model class. Imports neither framework."""
    bases = (f"{base.__module__}.{base.__name__}" for base in cls.__mro__) if isinstance(cls, type) else ()
    return next((_MODEL_BASES[base] for base in bases if base in _MODEL_BASES), None)


class LoadedFile:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._module: ModuleType | None = None
        self._consulted: dict[str, object] = {}
        self._tree = ast.Module([], [])
        self._imported: set[str] = set()

    def run(self) -> None:
        """Once only, unless another release would have shown it something else."""
        if self._module is None or any(
            getattr(chosen.current(), fact) != answer for fact, answer in self._consulted.items()
        ):
            self._forget()
            before = set(sys.modules)
            try:
                with inert.tolerated():
                    self._module = self._import()
            finally:
                self._imported = set(sys.modules) - before
            self._consulted = chosen.current().answers()

    def _forget(self) -> None:
        self._module = None
        registered_models.clear()
        for name in self._imported & set(sys.modules):
            if is_users(vars(sys.modules[name]).get("__file__") or ""):
                del sys.modules[name]

    def _import(self) -> ModuleType:
        path = self.path.absolute()
        self._tree = ast.parse(path.read_bytes(), str(path))
        imported = _imported_packages(self._tree)
        packages: list[str] = []
        while (path.parents[len(packages)] / "__init__.py").is_file():
            packages.append(path.parents[len(packages)].name)
        # After the installed packages, so that no file beside the model can run in one's place.
        roots = [folder.parent for folder in path.parents if folder.name in imported]
        roots += [Path.cwd()] * path.is_relative_to(Path.cwd())
        sys.path += [
            str(p) for p in (path.parent, path.parents[len(packages)], *roots) if str(p) not in sys.path
        ]
        if "" in imported or imported.intersection(packages[-1:]):
            packages = packages or [path.parent.name]
            sys.path.append(str(path.parents[len(packages)]))
            return importlib.import_module(".".join([*reversed(packages), path.stem]))
        name = path.stem if _is_free(path) else "_model_file"
        spec = importlib.util.spec_from_loader(name, SourceFileLoader(name, str(path)))
        assert spec and spec.loader
        sys.modules[name] = module = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
        return module

    def find_class(self, request: ModelRequest, model_class: str | None) -> Any:
        name = request.model_name
        registered = {**self._registered_in_scripts(request.framework), **registered_models}
        chosen = self._named(model_class, registered) if model_class else None
        if model_class and chosen is None:
            raise RayviveError(f"it has no class {model_class!r}. {self._inventory(registered)}")
        if name in registered:
            if chosen is not None and chosen not in registered.values():
                message = f"{self.path} registers {name!r} itself, so model_class was not used for it."
                warnings.warn(RayviveWarning(message), stacklevel=2)
            return registered[name]
        if found := chosen or self._named(name, {}):
            return found
        # A class that is registered under another name belongs to the policies that give that name.
        free = [cls for cls in self._classes() if not name or cls not in registered.values()]
        free = [cls for cls in free if framework_of(cls) == request.framework]
        if len(free) == 1 and not (name and registered):
            return free[0]
        if not name and len(set(registered.values())) == 1:
            return next(iter(registered.values()))
        wanted = f"the custom model {name!r}" if name else "a custom model"
        raise ModelNotFound(
            f"{self.path}: cannot tell which class is {wanted}, which policy {request.policy_id!r} needs. "
            f"{self._inventory(registered)} Name the class with model_class= (--model-class), or pass the "
            "file that defines it as model_file= (--model-file)."
        )

    def _named(self, name: str, registered: dict[str, Any]) -> Any:
        """`name` may be a dotted path, or a class as params.json shows it."""
        last = re.sub(r"^<class '(.*)'>$", r"\1", name).rpartition(".")[2]
        found = vars(self._module).get(last)
        if isinstance(found, inert.Inert):
            raise found.reason
        return found if isinstance(found, type) else registered.get(name)

    def _classes(self) -> list[type]:
        """The user's model classes that the file defines; if none, those that it imports."""
        classes = list(dict.fromkeys(filter(framework_of, vars(self._module).values())))
        own = [cls for cls in classes if self._module and cls.__module__ == self._module.__name__]
        return own or [cls for cls in classes if not cls.__module__.startswith("rayvive.")]

    def _registered_in_scripts(self, framework: str) -> dict[str, Any]:
        """Registrations that an import does not reach, as under `if __name__ == "__main__"`."""
        found: dict[str, set[Any]] = {}
        for node in ast.walk(self._tree):
            match node:
                case ast.Call(ast.Attribute(_, "register_custom_model"), [ast.Constant(str(name)), choice]):
                    names = (n.id for n in ast.walk(choice) if isinstance(n, ast.Name))
                    values = (vars(self._module).get(n) for n in names)
                    found.setdefault(name, set()).update(v for v in values if framework_of(v) == framework)
        return {name: classes.pop() for name, classes in found.items() if len(classes) == 1}

    def _inventory(self, registered: dict[str, Any]) -> str:
        entries = [
            f"{getattr(cls, '__name__', cls)} (registered as {name!r})" for name, cls in registered.items()
        ]
        entries += [cls.__name__ for cls in self._classes() if cls not in registered.values()]
        return f"Its model classes are {', '.join(entries)}." if entries else "It has no model class."


def _imported_packages(tree: ast.AST) -> set[str]:
    """The top-level names that the file imports; an empty one for a relative import."""
    names: set[str] = set()
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            names.update(alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            names.add("" if node.level else node.module or "")
    return {name.partition(".")[0] for name in names}


def _is_free(path: Path) -> bool:
    """Whether the file can go by its own name, under which its siblings may import it."""
    if path.stem in sys.modules or not path.stem.isidentifier():
        return False
    spec = importlib.util.find_spec(path.stem)
    return spec is None or spec.origin == str(path)
