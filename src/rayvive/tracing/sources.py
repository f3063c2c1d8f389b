"""Where a user's model classes come from: a file that they name, or the script that is running."""

from __future__ import annotations

import importlib.util
import os
import sys
import warnings
from pathlib import Path
from typing import Any, Self, cast

from rayvive.errors import RayviveError, RayviveWarning, missing_extra
from rayvive.graph.custom_model import CapturedModel, ModelNotFound, ModelRequest, ModuleRequest, Part
from rayvive.graph.traced import Traced
from rayvive.stubs.catalog import REGISTERED, registered_models
from rayvive.tracing.user_code import is_users, subclasses
from rayvive.tracing.worker_process import WorkerProcess

_EXTRAS = {
    "tf": ("tensorflow", ("tensorflow", "tf_keras", "tf2onnx")),
    "torch": ("torch", ("torch", "onnxscript")),
}


class ModelFile:
    """A `ModelSource` for a model file, which is run in a child process when the first policy needs it."""

    def __init__(self, path: str | os.PathLike[str], model_class: str | None = None) -> None:
        self.path = Path(path)
        if not self.path.is_file():
            fault = "is a folder" if self.path.is_dir() else "does not exist"
            raise RayviveError(
                f"The model file {self.path} {fault}. Name the .py file that defines the class."
            )
        if not isinstance(model_class, str | None):
            raise RayviveError(
                f"model_class must be the name of a class in {self.path}, not {model_class!r}."
            )
        self._model_class = model_class
        self._worker: WorkerProcess | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        """Stop the child process, if it was started."""
        if self._worker is not None:
            self._worker.close()
            self._worker = None

    def provides(self, model_name: str) -> bool:
        """Return True, since only running the file can tell."""
        return True

    def capture(self, request: ModelRequest) -> CapturedModel:
        """Trace the file's model class for a policy."""
        return cast(CapturedModel, self._ask(request, None, request.framework))

    def capture_module(self, request: ModuleRequest) -> CapturedModel:
        """Trace the file's RLModule class for a policy."""
        return cast(CapturedModel, self._ask(request, None, "torch"))

    def capture_part(self, request: ModelRequest, key: Part) -> Traced:
        """Trace the file's preprocessor or action distribution for a policy."""
        return cast(Traced, self._ask(request, key, request.framework))

    def _start_worker(self) -> WorkerProcess:
        return WorkerProcess(self.path, self._model_class or "")

    def _ask(self, request: ModelRequest | ModuleRequest, part: Part | None, framework: str) -> object:
        _require(framework, f"Running {self.path}")
        if self._worker is None or not self._worker.is_running():
            self._worker = self._start_worker()
        outcome, notes = self._worker.ask(request, part)
        if isinstance(outcome, RayviveError):
            raise outcome
        for note in notes:
            warnings.warn(RayviveWarning(note), stacklevel=2)
        return outcome


class RegisteredModels:
    """A `ModelSource` for the classes that this process has registered with `ModelCatalog`."""

    def provides(self, model_name: str) -> bool:
        """Return whether a model is registered under this name."""
        return model_name in registered_models

    def capture(self, request: ModelRequest) -> CapturedModel:
        """Trace a registered model class."""
        from rayvive.tracing.capture import capture_class

        return capture_class(_registered("custom_model", request.model_name, request), request)

    def capture_part(self, request: ModelRequest, key: Part) -> Traced:
        """Trace a registered preprocessor or action distribution."""
        from rayvive.tracing.capture import capture_part

        cls = _registered(key, str(request.model_config[key]), request)
        return capture_part(cls, key, registered_models.get(request.model_name), request)

    def capture_module(self, request: ModuleRequest) -> CapturedModel:
        """Trace an RLModule, finding its classes by name among the script's own and those of the packages
        that it has imported.
        """
        _require("torch", f"The module {request.module_class}")
        from rayvive.stubs.rl_module import RLModule
        from rayvive.stubs.rl_ppo import Catalog
        from rayvive.tracing.capture import capture_module
        from rayvive.tracing.model_file import class_in_package, rllib_class

        def find(name: str | None, base: type) -> Any:
            if name is None or name.startswith("ray."):
                return rllib_class(name)
            module, _, last = name.rpartition(".")
            if cls := next((cls for cls in subclasses(base) if cls.__name__ == last), None):
                return cls
            # An algorithm often imports its module only as it is built.
            file = getattr(sys.modules.get(name.partition(".")[0]), "__file__", None)
            if file and is_users(file) and (cls := class_in_package(Path(file).parent, module, last)):
                return cls
            raise ModelNotFound(f"Policy {request.policy_id!r} needs the class {name}. Import it first.")

        return capture_module(
            find(request.module_class, RLModule), find(request.catalog_class, Catalog), request
        )


def _registered(kind: str, name: str, request: ModelRequest) -> Any:
    what = f"{kind.replace('_', ' ')} {name!r}"
    if name not in REGISTERED[kind]:
        raise ModelNotFound(
            f"Policy {request.policy_id!r} needs the {what}. Pass its class to ModelCatalog.register_{kind} "
            "before the trainer is restored."
        )
    _require(request.framework, f"The {what}")
    return REGISTERED[kind][name]


def register(model_class: type) -> str:
    """Register a class that a script's config holds in place of a name; returns the name that it got."""
    name = f"{model_class.__module__}.{model_class.__qualname__}"
    registered_models[name] = model_class
    return name


def _require(framework: str, purpose: str) -> None:
    extra, modules = _EXTRAS[framework]
    for module in modules:
        if importlib.util.find_spec(module) is None:
            raise missing_extra(module, extra, purpose)
