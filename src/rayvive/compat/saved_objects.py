"""The objects in a saved config, as a script expects them: spaces, classes and a policy mapping."""

from __future__ import annotations

import importlib
import io
import operator
import pickle
import sys
from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

from rayvive.checkpoint import Named
from rayvive.compat.config import Config
from rayvive.compat.network import note
from rayvive.errors import RayviveError
from rayvive.spaces import Space, to_gymnasium
from rayvive.stubs import hook
from rayvive.stubs.inert import Placeholder

_PICKLED_CONFIGS = ("algorithm_state.pkl", "params.pkl")
_FUNCTIONS = ("policy_mapping_fn", "custom_eval_function", "custom_evaluation_function")
_CLASSES = ("env", "callbacks", "policy_class", "sample_collector", "algo_class")


class PickledSettings:
    """The objects that reading a file as data leaves as names. They are unpickled only when one is used.

    Args:
        files: Those of the checkpoint.
        are_temporary: Whether they are a download or an unpacked archive, and so must be read now.
    """

    def __init__(self, files: Iterable[Path] = (), are_temporary: bool = False) -> None:
        by_name = {file.name: file for file in files}
        self._file = next((by_name[name] for name in _PICKLED_CONFIGS if name in by_name), None)
        self._content = self._file.read_bytes() if self._file and are_temporary else None

    def get(self, key: str) -> Any:
        value = next((layer[key] for layer in self._layers if layer.get(key) is not None), None)
        if value is None:
            raise RayviveError(
                f"No pickle of this checkpoint holds its {key}. Pass it to from_checkpoint, or put it in the "
                "config of a trainer that you restore."
            )
        return value

    @cached_property
    def _layers(self) -> list[Mapping[str, Any]]:
        if self._file is None:
            return []
        note(f"{self._file} is unpickled now, which runs its code: a saved function or object is needed.")
        content = _LenientUnpickler(io.BytesIO(self._content or self._file.read_bytes())).load()
        parts = [_fields(content).get("worker"), _fields(content).get("config", content)]
        layers = [_fields(part) for part in parts if part is not None and not isinstance(part, bytes)]
        return [*layers, *(layer.get("multiagent") or {} for layer in layers)]


def _fields(holder: Any) -> Mapping[str, Any]:
    return holder if isinstance(holder, Mapping) else vars(holder)


class _LenientUnpickler(pickle.Unpickler):
    """The file also names all that training needed."""

    def find_class(self, module: str, name: str) -> Any:
        try:
            found = super().find_class(module, name)
        except (ImportError, AttributeError):
            found = None
        if found is None or isinstance(found, Placeholder):
            return type(name, (_Absent,), {"__module__": module})
        return found


class _Absent(dict[Any, Any]):
    """An instance of a class that cannot be imported."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        pass

    def __setstate__(self, state: Any) -> None:
        self.update(state if isinstance(state, dict) else {})

    def __getattr__(self, name: str) -> Any:
        cls = type(self)
        raise AttributeError(f"{cls.__module__}.{cls.__name__} cannot be imported, so it has no {name}")

    def append(self, item: Any) -> None:
        pass


class SavedFunction:
    """A function of the saved config, which is unpickled when it is first called."""

    def __init__(self, pickled: PickledSettings, key: str) -> None:
        self._pickled, self._key = pickled, key

    def resolved(self) -> Any:
        return self._pickled.get(self._key)

    def __reduce__(self) -> tuple[Any, ...]:
        return operator.getitem, ([self.resolved()], 0)

    def __deepcopy__(self, memo: Any) -> SavedFunction:
        return self

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.resolved()(*args, **kwargs)


def with_objects(value: Any, pickled: PickledSettings, key: Any = None) -> Any:
    """A class is there only if the script has imported it: a file does not choose what is imported."""
    if isinstance(value, Space):
        return to_gymnasium(value)
    if isinstance(value, Named):
        if key in _FUNCTIONS:
            return SavedFunction(pickled, key)
        found = getattr(sys.modules.get(value.module), value.name, None)
        if key in _CLASSES and value.module.startswith("ray.") and hook.is_installed():  # a stub
            with suppress(ImportError, AttributeError):
                found = getattr(importlib.import_module(value.module), value.name)
        return found if isinstance(found, type | Placeholder) and key in _CLASSES else value
    if type(value) is dict:
        return {name: with_objects(member, pickled, name) for name, member in value.items()}
    if type(value) in (list, tuple):
        is_policy = len(value) == 4 and isinstance(value[3], dict)
        return type(value)(
            with_objects(each, pickled, "policy_class" if is_policy else None) for each in value
        )
    return value


def whole_env_config(env_config: Config, pickled: PickledSettings | None) -> Config:
    """With the saved objects in place of their names."""
    if pickled is None:
        return env_config
    return {
        key: pickled.get("env_config")[key] if _has_names(value) else value
        for key, value in env_config.items()
    }


def _has_names(value: Any) -> bool:
    members = value.values() if type(value) is dict else value if type(value) in (list, tuple) else ()
    return isinstance(value, Named) or any(map(_has_names, members))
