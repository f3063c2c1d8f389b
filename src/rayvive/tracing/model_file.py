"""Import a model file, and find a policy's classes in it."""

from __future__ import annotations

import ast
import importlib.util
import pkgutil
import re
import sys
import warnings
from collections.abc import Callable
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import ModuleType
from typing import Any

from rayvive.errors import RayviveError, RayviveWarning
from rayvive.graph.custom_model import ModelNotFound, ModelRequest, ModuleRequest, Part
from rayvive.stubs import active_release
from rayvive.stubs.catalog import REGISTERED
from rayvive.stubs.modelv2 import ActionDistribution
from rayvive.stubs.preprocessors import Preprocessor
from rayvive.tracing.failures import LostNameError, described
from rayvive.tracing.importing import Scope, scope_of

Fits = Callable[[object], bool]

_OWN_METHOD = re.compile("_?forward|_build_layers|_init_shape|deterministic_sample")
_MODEL_BASES = {
    "rayvive.stubs.tf_models.TFModelV2": "tf",
    "rayvive.stubs.tf_models.Model": "tf",
    "rayvive.stubs.torch_models.TorchModelV2": "torch",
}


def framework_of(cls: object) -> str | None:
    """Return "tf" or "torch" for a model class, and None for anything else. Imports neither."""
    bases = (f"{base.__module__}.{base.__name__}" for base in cls.__mro__) if isinstance(cls, type) else ()
    return next((_MODEL_BASES[base] for base in bases if base in _MODEL_BASES), None)


class LoadedFile:
    """A model file in the worker process, in which a policy's classes are looked up."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._module: ModuleType | None = None
        self._consulted: dict[str, object] = {}
        self._tree = ast.Module([], [])
        self._imported: set[str] = set()
        self._package = path.parent

    def run(self) -> None:
        """Import the file. It is imported again only if the active release would show it something else."""
        if self._module is None or any(
            getattr(active_release.current(), fact) != answer for fact, answer in self._consulted.items()
        ):
            self._forget()
            before = set(sys.modules)
            try:
                self._module = self._import()
            finally:
                self._imported = set(sys.modules) - before
            self._consulted = active_release.current().answers()

    def _forget(self) -> None:
        self._module = None
        for classes in REGISTERED.values():
            classes.clear()
        for name in self._imported & set(sys.modules):
            if scope_of(sys.modules[name]) is not None:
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
        # The package comes before its own folder, where a module may have the package's name.
        folders = (path.parents[len(packages)], path.parent, *roots)
        sys.path += [str(folder) for folder in folders if str(folder) not in sys.path]
        self._package = path.parents[max(len(packages) - 1, 0)]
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
        """Return the class of the policy's custom model."""

        def fits(cls: object) -> bool:
            return framework_of(cls) == request.framework

        return self._find("custom_model", request.model_name, request.policy_id, fits, model_class)

    def find_part(self, request: ModelRequest, key: Part) -> Any:
        """Return the class of the policy's custom preprocessor or action distribution."""
        base = Preprocessor if key == "custom_preprocessor" else ActionDistribution
        return self._find(key, str(request.model_config[key]), request.policy_id, _derives_from(base))

    def find_module(self, request: ModuleRequest, model_class: str | None) -> tuple[Any, Any]:
        """Return the class of the policy's RLModule, and that of its catalog."""
        from rayvive.stubs.rl_module import RLModule
        from rayvive.stubs.rl_ppo import Catalog

        def find(kind: str, name: str | None, base: type, given: str | None = None) -> Any:
            # The file may be one of RLlib's examples, or a copy of one.
            is_example = name and name.startswith("ray.rllib.examples.") and self._named(name, {})
            if name is None or (name.startswith("ray.") and not is_example):
                return rllib_class(name)
            return self._find(kind, name, request.policy_id, _derives_from(base), given)

        module = find("module", request.module_class, RLModule, model_class)
        return module, find("catalog", request.catalog_class, Catalog)

    def _find(self, kind: str, name: str, policy_id: str, fits: Fits, given: str | None = None) -> Any:
        registered = {**self._registered_in_scripts(kind, name, fits), **REGISTERED.get(kind, {})}
        named = self._named(given, registered) if given else None
        if given and named is None:
            raise RayviveError(f"it has no class {given!r}. {self._inventory(registered, fits)}")
        if name in registered:
            if named is not None and named not in registered.values():
                message = f"{self.path} registers {name!r} itself, so model_class was not used for it."
                warnings.warn(RayviveWarning(message), stacklevel=2)
            return registered[name]
        if found := named or self._named(name, {}):
            return found
        # A class that is registered under another name belongs to the policies that give that name.
        free = [cls for cls in self._classes(fits) if not name or cls not in registered.values()]
        if len(free) == 1 and not (name and registered) and not self._may_have_lost_one(fits):
            return free[0]
        if not name and len(set(registered.values())) == 1:
            return next(iter(registered.values()))
        wanted = f"the {kind.replace('_', ' ')} {name!r}" if name else "a custom model"
        how = "Name the class with model_class= (--model-class)" if kind in ("custom_model", "module") else ""
        how = how or ("Import the class into this file" if kind == "catalog" else "Register it in this file")
        raise ModelNotFound(
            f"{self.path}: cannot tell which class is {wanted}, which policy {policy_id!r} needs. "
            f"{self._inventory(registered, fits)} {how}, or pass the file that defines it as model_file= "
            f"(--model-file).{self._failures()}"
        )

    def _named(self, name: str, registered: dict[str, Any]) -> Any:
        """Find a class by its name, its dotted path, or its repr as params.json shows it."""
        module, _, last = re.sub(r"^<class '(.*)'>$", r"\1", name).rpartition(".")
        found = getattr(self._module, last, None)
        if not isinstance(found, type) and name not in registered:
            found = self._import_class(module, last)
        return found if isinstance(found, type) else registered.get(name)

    def _import_class(self, module: str, name: str) -> object:
        before = set(sys.modules)
        found = class_in_package(self._package, module, name)
        self._imported |= sys.modules.keys() - before
        if found:
            self._consulted |= active_release.current().answers()
        return found

    def _classes(self, fits: Fits) -> list[type]:
        """Return the user's classes that the file defines; if none, those that it imports."""
        classes = list(dict.fromkeys(filter(fits, vars(self._module).values())))
        own = [cls for cls in classes if self._module and cls.__module__ == self._module.__name__]
        return own or [cls for cls in classes if not cls.__module__.startswith("rayvive.")]

    def _may_have_lost_one(self, fits: Fits) -> bool:
        """Return whether a class that could not be defined may be the one that is looked for."""
        failed = (n for statement, _ in self._scope().failures for n in ast.walk(statement))
        return any(
            fits(vars(self._module).get(getattr(node, "id", "")))
            or _OWN_METHOD.match(getattr(node, "name", None) or "")
            for definition in failed
            if isinstance(definition, ast.ClassDef)
            for node in ast.walk(definition)
        )

    def _registered_in_scripts(self, kind: str, wanted: str, fits: Fits) -> dict[str, Any]:
        """Find the registrations that an import does not run, as under `if __name__ == "__main__"`."""
        found: dict[str, set[Any]] = {}
        for node in ast.walk(self._tree):
            match node:
                case ast.Call(ast.Attribute(_, how), [ast.Constant(str(name)), choice]) if (
                    how == f"register_{kind}"
                ):
                    names = [n.id for n in ast.walk(choice) if isinstance(n, ast.Name)]
                    found.setdefault(name, set()).update(filter(fits, map(vars(self._module).get, names)))
                    if name == wanted and not found[name] and name not in REGISTERED[kind]:
                        for lost in self._scope().lost.keys() & names:
                            raise LostNameError(lost, self._scope().lost[lost])
        return {name: classes.pop() for name, classes in found.items() if len(classes) == 1}

    def _scope(self) -> Scope:
        scope = scope_of(self._module)
        assert scope is not None
        return scope

    def _inventory(self, registered: dict[str, Any], fits: Fits) -> str:
        entries = [
            f"{getattr(cls, '__name__', cls)} (registered as {name!r})" for name, cls in registered.items()
        ]
        entries += [cls.__name__ for cls in self._classes(fits) if cls not in registered.values()]
        return (
            f"Its classes of that kind are {', '.join(entries)}."
            if entries
            else "It has no class of that kind."
        )

    def _failures(self) -> str:
        """Describe the statements that failed on import, class definitions first."""
        failures = sorted(self._scope().failures, key=lambda pair: not isinstance(pair[0], ast.ClassDef))
        causes = list(dict.fromkeys(described(cause, self.path) for _, cause in failures))[:3]
        return "".join(f"\nPart of it could not run: {cause}" for cause in causes)


def class_in_package(package: Path, module: str, name: str) -> Any:
    """Import a class that a checkpoint names, but only from a module of `package` that defines it."""
    return getattr(importlib.import_module(module), name) if defining_file(package, module, name) else None


def defining_file(package: Path, module: str, name: str) -> Path | None:
    """Return the file of `module`, if it lies in `package` and defines the class `name`."""
    parts = module.split(".")
    if not all(map(str.isidentifier, [*parts, name])):
        return None
    is_in_package = parts[0] == package.name and (package / "__init__.py").is_file()
    if not is_in_package and len(parts) > 1:
        return None
    base = package.joinpath(*parts[is_in_package:])
    for file in (base / "__init__.py", base.with_name(f"{base.name}.py")):
        if file.is_file() and re.search(rf"^class {name}\b".encode(), file.read_bytes(), re.MULTILINE):
            return file
    return None


def _derives_from(base: type) -> Fits:
    return lambda cls: isinstance(cls, type) and issubclass(cls, base)


def rllib_class(name: str | None) -> Any:
    """Return the stub for one of RLlib's module or catalog classes, or None for a catalog without one."""
    try:
        return name and pkgutil.resolve_name(":".join(name.rsplit(".", 1)))
    except (ImportError, AttributeError):
        if name and name.endswith("Catalog") and "SAC" not in name:  # SAC's also picks the distribution
            return None
        raise


def _imported_packages(tree: ast.AST) -> set[str]:
    """Return the top-level names that the file imports; an empty one for a relative import."""
    names: set[str] = set()
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            names.update(alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            names.add("" if node.level else node.module or "")
    return {name.partition(".")[0] for name in names}


def _is_free(path: Path) -> bool:
    """Return whether the file can go by its own name, under which its siblings may import it."""
    if path.stem in sys.modules or not path.stem.isidentifier():
        return False
    spec = importlib.util.find_spec(path.stem)
    return spec is None or spec.origin == str(path)
