"""Unpickling with NumPy's, gym's and RLlib's own classes, and with no others.

A checkpoint names its author's modules, which are seldom at hand, and holds functions that were compiled for
another Python. All of those become `Inert`.
"""

import io
import sys
from contextlib import ExitStack, contextmanager
from types import SimpleNamespace
from typing import IO, Any, Iterator
from unittest import mock

try:
    import pickle5 as pickle  # Ray brings it for Python 3.7 and earlier
except ImportError:
    import pickle

_PACKAGES = ("gym.spaces.", "gymnasium.spaces.", "ray.rllib.")
_BUILT = {
    "_codecs": {"encode"},
    "builtins": {"frozenset", "object", "set", "slice"},
    "collections": {"OrderedDict", "defaultdict", "deque"},
    "copyreg": {"_reconstructor"},
    "numpy": {"dtype", "float32", "float64", "int32", "int64", "ndarray", "uint8"},
    "numpy.core.multiarray": {"_reconstruct"},
    "numpy.core.numeric": {"_frombuffer"},
    "ray.cloudpickle.cloudpickle_fast": {"_numpy_frombuffer"},
    "torch._utils": {"_rebuild_tensor_v2"},
    "torch.storage": {"_load_from_bytes"},
}


def _ignore(*args: Any, **kwargs: Any) -> None:
    pass


class _InertType(type):
    __setitem__ = __setattr__ = _ignore


class Inert(metaclass=_InertType):
    """Stands for any other class, function or object. Calling it gives itself."""

    __setstate__ = add = append = extend = staticmethod(_ignore)

    def __new__(cls, *args: Any, **kwargs: Any) -> Any:
        return cls


def _scalar(dtype: Any, data: bytes) -> Any:
    """NumPy's own function unpickles `data` when the type is `object`."""
    import numpy as np

    return np.frombuffer(data, dtype)[0] if getattr(dtype, "kind", "O") in "biufU" else Inert


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        import numpy as np

        known_as = module.replace("numpy._core.", "numpy.core.")
        if (known_as, name) == ("numpy.core.multiarray", "scalar"):
            return _scalar
        if name in _BUILT.get(known_as, ()):
            return super().find_class(known_as if np.__version__.startswith("1.") else module, name)
        if module.startswith(_PACKAGES):
            try:
                found = super().find_class(module, name)
            except (ImportError, AttributeError):
                return Inert
            if isinstance(found, type) and found.__module__.startswith(_PACKAGES):
                return found
        return Inert


def load(file: IO[bytes], **options: Any) -> Any:
    return _Unpickler(file, **options).load()


def loads(data: bytes, **options: Any) -> Any:
    return load(io.BytesIO(data), **options)


@contextmanager
def guarded() -> Iterator[None]:
    """Ray's own unpickling goes this way too, inside the block."""
    from ray import cloudpickle

    # Tune's registry holds only what this process put there, such as the connectors' classes up to Ray 2.2.
    unguarded = SimpleNamespace(**vars(cloudpickle))
    with ExitStack() as stack:
        stack.enter_context(mock.patch("ray.tune.registry.pickle", unguarded))
        for name in {"pickle", "pickle5", "ray.cloudpickle"} & set(sys.modules):
            stack.enter_context(mock.patch.multiple(sys.modules[name], load=load, loads=loads))
        yield


def holds_inert(value: Any) -> bool:
    if isinstance(value, dict):
        return any(map(holds_inert, value.values()))
    return any(map(holds_inert, value)) if isinstance(value, (list, tuple)) else value is Inert
