"""Running the user's model file, and registering its classes under the names that the config uses."""

import importlib.util
import inspect
import sys
from pathlib import Path
from types import ModuleType
from typing import Any, Dict, List, Optional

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


def run(model_file: Path) -> ModuleType:
    sys.path.insert(0, str(model_file.parent))
    name = "_model_file" if model_file.stem in sys.modules else model_file.stem
    spec = importlib.util.spec_from_file_location(name, str(model_file))
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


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


def imported_siblings(model_file: Path) -> List[str]:
    """The source files that were imported from the model file's folder, relative to it."""
    found = set()
    for name, module in list(sys.modules.items()):
        # Not getattr: TensorFlow's lazy modules would import themselves.
        file = Path(str(inspect.getattr_static(module, "__file__", "")))
        if file.suffix == ".py" and file != model_file and model_file.parent in file.parents:
            relative = file.relative_to(model_file.parent)
            if Path(relative.parts[0]).stem == name.partition(".")[0]:
                found.add(relative.as_posix())
    return sorted(found)
