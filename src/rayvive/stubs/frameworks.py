"""Access to TensorFlow, torch and NumPy as old code had it: `try_import_tf`, and aliases dropped since."""

from __future__ import annotations

import collections
import collections.abc
import importlib
import math
from types import ModuleType
from typing import Any

import numpy as np

from rayvive.errors import missing_extra
from rayvive.spaces import map_nested
from rayvive.stubs import active_release
from rayvive.stubs.inert import AbsentFramework


def _import(module: str, extra: str) -> Any:
    """Import a framework, or return a falsy placeholder: the file's model may be for the other one."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError:
        return AbsentFramework(module, missing_extra(module, extra, "This model"))


def try_import_tf(error: bool = False) -> Any:
    """Return `tf.compat.v1`, or `(tf1, tf, version)` in the releases that did."""
    tf = _import("tensorflow", "tensorflow")
    return (tf.compat.v1, tf, 2) if active_release.current().try_import_tf_gives_three else tf.compat.v1


def try_import_tfp(error: bool = False) -> ModuleType | None:
    """Return `tensorflow_probability`, or None if it is not installed."""
    try:
        return importlib.import_module("tensorflow_probability")
    except ImportError:
        if error:
            raise
        return None


def try_import_torch(error: bool = False) -> tuple[Any, Any]:
    """Return `(torch, torch.nn)`."""
    torch = _import("torch", "torch")
    return torch, torch.nn


def try_import_jax(error: bool = False) -> tuple[None, None]:
    """Return `(None, None)`, as Ray did without JAX."""
    return None, None


def tensor_library(framework: str | ModuleType) -> ModuleType:
    """Return the module of a framework that is given by its name or as the module itself."""
    if not isinstance(framework, str):
        return framework
    return importlib.import_module(framework if framework in ("torch", "numpy") else "tensorflow")


def convert_to_numpy(value: Any, reduce_type: bool = True) -> Any:
    """Turn each tensor of a nested value into an array."""
    return map_nested(lambda x: np.asarray(x.detach().cpu() if hasattr(x, "detach") else x), value)


def get_activation_fn(name: Any = None, framework: str = "tf") -> Any:
    """Return an activation: a function for TensorFlow, a module class for torch, or None if linear."""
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


def get_initializer(name: object, framework: str = "tf") -> Any:
    """Return Xavier's initializer whatever the name, since the checkpoint supplies every weight."""
    library = tensor_library(framework)
    return (
        library.nn.init.xavier_uniform_ if framework == "torch" else library.keras.initializers.GlorotUniform
    )


_TF_SUBMODULES = ("initializers", "losses", "math", "nn", "random", "summary", "train")
has_tf1_aliases = True  # tracing turns them off to learn whether a model could have run on TensorFlow 2


def add_tf1_aliases(module: ModuleType) -> None:
    """Give `tensorflow` the names that only TensorFlow 1 had, such as `tf.logging`."""
    _add_aliases(module, module.compat.v1)
    for name in _TF_SUBMODULES:
        if type(vars(module).get(name)) is ModuleType:
            _add_aliases(vars(module)[name], getattr(module.compat.v1, name))


def _add_aliases(module: ModuleType, source: ModuleType) -> None:
    """Serve the names of `source` from `module`, but leave them out of `dir(module)`."""

    def alias(name: str) -> object:
        if name.startswith("_") or not has_tf1_aliases or not hasattr(source, name):
            raise AttributeError(f"module {module.__name__!r} has no attribute {name!r}", name=name)
        return getattr(source, name)

    vars(module).setdefault("__getattr__", alias)


_NUMPY_ALIASES = {
    "bool": bool,
    "int": int,
    "float": float,
    "complex": complex,
    "object": object,
    "str": str,
    "bool8": np.bool_,
    "float_": np.float64,
    "product": np.prod,
    "cumproduct": np.cumprod,
    "alltrue": np.all,
    "sometrue": np.any,
    "round_": np.round,
    "row_stack": np.vstack,
    "asscalar": lambda array: array.item(),
    "Inf": np.inf,
    "Infinity": np.inf,
    "infty": np.inf,
    "PINF": np.inf,
    "NINF": -np.inf,
    "NaN": np.nan,
    "NAN": np.nan,
    "math": math,
}
_COLLECTIONS_ALIASES = ("Callable", "Hashable", "Iterable", "Mapping", "MutableMapping", "Sequence")


def restore_aliases() -> None:
    """Put back the aliases that NumPy and `collections` have dropped, such as `np.float`."""
    for name, value in _NUMPY_ALIASES.items():
        vars(np).setdefault(name, value)
    for name in _COLLECTIONS_ALIASES:
        vars(collections).setdefault(name, getattr(collections.abc, name))
