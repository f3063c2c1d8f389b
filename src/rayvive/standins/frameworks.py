"""`try_import_tf` and its kin, and what picks a framework by name."""

from __future__ import annotations

import importlib
from typing import Any

from rayvive.errors import missing_extra
from rayvive.releases import chosen
from rayvive.standins.inert import AbsentFramework


def _import(module: str, extra: str) -> Any:
    """An absent framework is a false placeholder: the file's model may be for the other one."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError:
        return AbsentFramework(module, missing_extra(module, extra, "This model"))


def try_import_tf(error: bool = False) -> Any:
    tf = _import("tensorflow", "tensorflow")
    return (tf.compat.v1, tf, 2) if chosen.current().try_import_tf_gives_three else tf.compat.v1


def try_import_tfp(error: bool = False) -> Any:
    try:
        return importlib.import_module("tensorflow_probability")
    except ImportError:
        if error:
            raise
        return None


def try_import_torch(error: bool = False) -> tuple[Any, Any]:
    torch = _import("torch", "torch")
    return torch, torch.nn


def try_import_jax(error: bool = False) -> tuple[None, None]:
    return None, None


def tensor_library(framework: Any) -> Any:
    """The module that a framework's name stands for; a module stands for itself."""
    if not isinstance(framework, str):
        return framework
    return importlib.import_module(framework if framework in ("torch", "numpy") else "tensorflow")


def get_activation_fn(name: Any = None, framework: str = "tf") -> Any:
    """A function for TensorFlow, a module class for torch, or None for no activation."""
    if name is None or callable(name):
        return name
    if name.lower() == "linear":
        return None
    nn = tensor_library(framework).nn
    torch_names = {"relu": "ReLU", "tanh": "Tanh", "elu": "ELU", "swish": "SiLU", "silu": "SiLU"}
    found = getattr(nn, torch_names.get(name.lower(), name) if framework == "torch" else name.lower(), None)
    if found is None:
        raise ValueError(f"{name!r} is not an activation of framework {framework!r}")
    return found


def get_initializer(name: Any, framework: str = "tf") -> Any:
    """Any will do: the checkpoint supplies every weight."""
    library = tensor_library(framework)
    return (
        library.nn.init.xavier_uniform_ if framework == "torch" else library.keras.initializers.GlorotUniform
    )
