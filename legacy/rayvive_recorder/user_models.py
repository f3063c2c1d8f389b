"""Running the user's model file, and registering its classes under the names that the config uses."""

import ast
import builtins
import importlib.util
import inspect
import itertools
import linecache
import sys
from pathlib import Path
from types import FrameType, ModuleType, SimpleNamespace
from typing import Any, Callable, Dict, List, Optional
from unittest import mock

from ray.rllib.models import ModelCatalog
from ray.tune.registry import RLLIB_MODEL, _global_registry

from rayvive_recorder.failures import Refusal

_BASE_CLASSES = {"Model", "ModelV2"}


def register(module: ModuleType, model_class: Optional[str], configs: List[Dict[str, Any]]) -> None:
    """`configs` are the trainer's and then the policies'."""
    model_file, names = Path(module.__file__), _model_names(configs)
    if model_class and not names:
        configs[0].setdefault("model", {})["custom_model"] = model_class
        names = [model_class]
    for name in names:
        if (model_class and len(names) == 1) or not _global_registry.contains(RLLIB_MODEL, name):
            ModelCatalog.register_custom_model(name, _find_class(module, model_file, name, model_class))


def flatten_values(configs: List[Dict[str, Any]]) -> None:
    """Give each registered model that `configs` name a value of shape (B,)."""
    for name in _model_names(configs):
        if _global_registry.contains(RLLIB_MODEL, name):
            for cls in inspect.getmro(_global_registry.get(RLLIB_MODEL, name)):
                if "value_function" in vars(cls) and not cls.__module__.startswith("ray."):
                    _flatten_values(cls)


def _model_names(configs: List[Dict[str, Any]]) -> List[str]:
    names = (config.get("model", {}).get("custom_model") for config in configs)
    return sorted({name for name in names if isinstance(name, str)})


def run(model_file: Path, roots: List[Path]) -> ModuleType:
    """`roots` are the folders from which it imports its author's other modules."""
    sys.path += map(str, roots)
    packages = list(
        itertools.takewhile(lambda folder: (folder / "__init__.py").is_file(), model_file.parents)
    )
    name = ".".join([*(folder.name for folder in reversed(packages)), model_file.stem])
    with mock.patch("builtins.__import__", tolerant_import(roots, [])):
        for depth, folder in enumerate(reversed(packages), 1):
            _import_package(".".join(name.split(".")[:depth]), folder)
        if packages:
            return importlib.import_module(name)
        name = "_model_file" if name in sys.modules else name
        spec = importlib.util.spec_from_file_location(name, str(model_file))
        module = sys.modules[name] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
    return module


def _import_package(name: str, folder: Path) -> None:
    """A package around a model often pulls in the author's training code, which need not work."""
    try:
        importlib.import_module(name)
    except Exception as error:
        print(f"{name} is taken as an empty package: {error!r}")
        package = sys.modules[name] = ModuleType(name)
        package.__path__, package.__file__ = [str(folder)], str(folder / "__init__.py")


def tolerant_import(roots: List[Path], failed: List[str]) -> Callable[..., Any]:
    """An author's import that fails does not matter unless the network uses it, and then no tensor comes.

    It gets a stand-in, and its name is added to `failed`.
    """
    real_import = builtins.__import__

    def tolerant(
        name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0
    ) -> Any:
        importer = Path(str((globals or {}).get("__file__")))
        if "site-packages" in importer.parts or not set(roots) & set(importer.parents):
            return real_import(name, globals, locals, fromlist, level)
        try:
            module = real_import(name, globals, locals, fromlist, level)
        except Exception as error:
            if _is_guarded(sys._getframe(1)):
                raise
            print(f"{name} cannot be imported, and is taken to be unused: {error!r}")
            failed.append(name)
            package = name.partition(".")[0]
            return (
                sys.modules[package] if not fromlist and package in sys.modules else mock.MagicMock(name=name)
            )
        absent = [each for each in fromlist or () if each != "*" and not hasattr(module, each)]
        if not absent or _is_guarded(sys._getframe(1)):
            return module
        print(f"{name} has no {', '.join(absent)}, which is taken to be unused")
        failed.append(name)
        return SimpleNamespace(
            **{each: getattr(module, each, mock.MagicMock(name=each)) for each in fromlist}
        )

    return tolerant


def _is_guarded(frame: FrameType) -> bool:
    """Whether the author's own `try` is around the running line, and so has an answer to the failure."""
    tree = ast.parse("".join(linecache.getlines(frame.f_code.co_filename)))
    bodies = (node.body for node in ast.walk(tree) if isinstance(node, ast.Try) and node.handlers)
    lines = ([getattr(node, "lineno", None) for each in body for node in ast.walk(each)] for body in bodies)
    return any(frame.f_lineno in each for each in lines)


def _flatten_values(cls: type) -> None:
    """A value of shape (B, 1) suits some algorithms and releases, but fails an assertion in others."""
    value_function = vars(cls)["value_function"]

    def flat(self: Any) -> Any:
        value = value_function(self)
        if len(getattr(value, "shape", ()) or ()) < 2:
            return value
        return (
            value.reshape(-1) if hasattr(value, "reshape") else sys.modules["tensorflow"].reshape(value, [-1])
        )

    cls.value_function = flat


def _find_class(module: ModuleType, model_file: Path, name: str, model_class: Optional[str]) -> type:
    classes = {
        key: value
        for key, value in vars(module).items()
        if inspect.isclass(value)
        and not value.__module__.startswith("ray.")
        and any(base.__name__ in _BASE_CLASSES for base in value.__mro__)
    }
    wanted = model_class or name
    if wanted in classes:
        return classes[wanted]
    if len(classes) == 1 and not model_class:
        return next(iter(classes.values()))
    raise Refusal(
        f"{model_file.name} has no model class {wanted!r}. "
        f"Its model classes: {', '.join(classes) or 'none'}. Name the agent's with --model-class."
    )


def imported_files(roots: List[Path]) -> List[Path]:
    """The author's source files that have been imported."""
    found = set()
    for name, module in list(sys.modules.items()):
        # Not getattr: TensorFlow's lazy modules would import themselves.
        file = Path(str(inspect.getattr_static(module, "__file__", "")))
        for root in set(roots) & set(file.parents) if file.suffix == ".py" else ():
            if Path(file.relative_to(root).parts[0]).stem == name.partition(".")[0]:
                found.add(file)
    return sorted(found)
