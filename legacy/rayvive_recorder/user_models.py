"""Running the user's model file, and registering its classes under the names that the config uses."""

import builtins
import importlib.util
import inspect
import itertools
import sys
from pathlib import Path
from types import ModuleType
from typing import Any, Callable, Dict, List, Optional
from unittest import mock

from ray.rllib.models import ModelCatalog
from ray.tune.registry import RLLIB_MODEL, _global_registry

from rayvive_recorder.failures import Refusal

_BASE_CLASSES = {"Model", "ModelV2"}


def register(module: ModuleType, model_class: Optional[str], configs: List[Dict[str, Any]]) -> None:
    """`configs` are the trainer's and then the policies'."""
    model_file = Path(module.__file__)
    names = {config.get("model", {}).get("custom_model") for config in configs} - {None}
    if model_class and not names:
        configs[0].setdefault("model", {})["custom_model"] = model_class
        names = {model_class}
    for name in sorted(names):
        if (model_class and len(names) == 1) or not _global_registry.contains(RLLIB_MODEL, name):
            ModelCatalog.register_custom_model(name, _find_class(module, model_file, name, model_class))


def run(model_file: Path, roots: List[Path]) -> ModuleType:
    """`roots` are the folders from which it imports its author's other modules."""
    sys.path += map(str, roots)
    packages = list(
        itertools.takewhile(lambda folder: (folder / "__init__.py").is_file(), model_file.parents)
    )
    name = ".".join([*(folder.name for folder in reversed(packages)), model_file.stem])
    with mock.patch("builtins.__import__", _tolerant_import(roots)):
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


def _tolerant_import(roots: List[Path]) -> Callable[..., Any]:
    """A package that the stack lacks does not matter unless the network uses it, and then no tensor comes."""
    real_import = builtins.__import__

    def tolerant_import(name: str, globals: Any = None, *arguments: Any, **options: Any) -> Any:
        try:
            return real_import(name, globals, *arguments, **options)
        except ModuleNotFoundError as error:
            importer = Path(str((globals or {}).get("__file__")))
            is_authors = "site-packages" not in importer.parts and set(roots) & set(importer.parents)
            if error.name != name.partition(".")[0] or not is_authors:
                raise
            print(f"{error.name} is not installed, and is taken to be unused")
            return mock.MagicMock(name=error.name)

    return tolerant_import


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
