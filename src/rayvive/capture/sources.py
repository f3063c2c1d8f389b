"""Where a user's model classes come from: a file that they name, or the script that is running."""

from __future__ import annotations

import importlib.util
import os
import warnings
from pathlib import Path
from typing import Any, Self

from rayvive.capture.worker_process import WorkerProcess
from rayvive.errors import RayviveError, RayviveWarning, missing_extra
from rayvive.graph.custom_model import CapturedModel, ModelNotFound, ModelRequest
from rayvive.standins.catalog import registered_models

_EXTRAS = {
    "tf": ("tensorflow", ("tensorflow", "tf_keras", "tf2onnx")),
    "torch": ("torch", ("torch", "onnxscript")),
}


class ModelFile:
    """A model file. It is run, in a process of its own, when the first policy needs it."""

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
        if self._worker is not None:
            self._worker.close()
            self._worker = None

    def provides(self, model_name: str) -> bool:
        return True

    def capture(self, request: ModelRequest) -> CapturedModel:
        _require_framework(request, f"Running {self.path}")
        if self._worker is None or not self._worker.is_running():
            self._worker = WorkerProcess(self.path, self._model_class)
        outcome, notes = self._worker.ask(request)
        if isinstance(outcome, RayviveError):
            raise outcome
        for note in notes:
            warnings.warn(RayviveWarning(note), stacklevel=2)
        return outcome


class RegisteredModels:
    """The classes that this process has passed to `ModelCatalog.register_custom_model`."""

    def provides(self, model_name: str) -> bool:
        return model_name in registered_models

    def capture(self, request: ModelRequest) -> CapturedModel:
        from rayvive.capture.tracing import capture_class

        if request.model_name not in registered_models:
            raise ModelNotFound(
                f"Policy {request.policy_id!r} needs the custom model {request.model_name!r}. Pass its class "
                "to ModelCatalog.register_custom_model before the trainer is restored."
            )
        _require_framework(request, f"The custom model {request.model_name!r}")
        return capture_class(registered_models[request.model_name], request)


def register(model_class: Any) -> str:
    """Register a class that a script's config holds in place of a name; returns the name that it got."""
    name = f"{model_class.__module__}.{model_class.__qualname__}"
    registered_models[name] = model_class
    return name


def _require_framework(request: ModelRequest, purpose: str) -> None:
    extra, modules = _EXTRAS[request.framework]
    for module in modules:
        if importlib.util.find_spec(module) is None:
            raise missing_extra(module, extra, purpose)
