"""Names that loading scripts mention on their way, and whose real work was training."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping
from typing import Any, NoReturn

from rayvive.compat.analysis import ExperimentAnalysis, ResultGrid
from rayvive.compat.unserved import TRAINING, refusal
from rayvive.errors import RayviveError
from rayvive.stubs.active_release import real_stack_advice
from rayvive.stubs.inert import Inert

DEFAULT_RESULTS_DIR = os.path.expanduser("~/ray_results")
_ACTING_HOOKS = ("action_", "make_model", "extra_action_")


def refuse_training(what: str) -> NoReturn:
    raise refusal(what, TRAINING)


def refuse_acting_changes(cls: type, changes: Mapping[str, Any]) -> None:
    """`with_updates` mostly swapped losses and statistics, which inference never calls."""
    if acting := [name for name, value in changes.items() if value and name.startswith(_ACTING_HOOKS)]:
        raise RayviveError(
            f"{cls.__name__}.with_updates changes how actions are computed ({', '.join(acting)}), which "
            f"rayvive cannot reproduce. {real_stack_advice()}"
        )


def run(*args: Any, **kwargs: Any) -> NoReturn:
    refuse_training("tune.run()")


def identity(value: Any) -> Any:
    return value


class Function:
    """How Ray 0.7 wrapped a function in a config, and so in params.pkl."""

    def __init__(self, func: Any) -> None:
        self.func = func

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.func(*args, **kwargs)


class SampleFrom(Function):
    pass


def grid_search(values: Any) -> dict[str, Any]:
    return {"grid_search": values}


class Described:
    """A search space, or settings that only training read. A checkpoint has its own."""

    def __init__(self, *args: Any, **settings: Any) -> None:
        vars(self).update(settings)


def pretty_print(result: Mapping[str, Any]) -> str:
    import yaml

    shown = {key: value for key, value in result.items() if value is not None and key != "config"}
    return yaml.safe_dump(json.loads(json.dumps(shown, default=str)))


class Logger:
    """Writes nothing: there are no results to log."""

    def __init__(self, config: Any, logdir: str, *args: Any, **kwargs: Any) -> None:
        self.config, self.logdir = config, logdir

    def close(self) -> None:
        pass

    flush = close


class Tuner:
    """Only for the results of an experiment that has ended."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        self._path: Any = None

    @classmethod
    def restore(cls, path: Any, *args: Any, **kwargs: Any) -> Tuner:
        tuner = cls()
        tuner._path = path
        return tuner

    @staticmethod
    def can_restore(path: Any, *args: Any, **kwargs: Any) -> bool:
        return os.path.isfile(os.path.join(os.path.expanduser(path), "tuner.pkl"))

    def get_results(self) -> ResultGrid:
        return ResultGrid(ExperimentAnalysis(self._path))

    def fit(self) -> NoReturn:
        refuse_training("Tuner.fit()")


def __getattr__(name: str) -> type:
    """A class that can be named, subclassed and unpickled, but not made unless it only holds settings."""
    if not name[0].isupper():
        raise AttributeError(name)

    def refuse(self: object, *args: Any, **kwargs: Any) -> None:
        refuse_training(name)

    initialize = Described.__init__ if name.endswith(("Spec", "Config")) else refuse
    globals()[name] = cls = type(name, (), {"__init__": initialize, "__module__": __name__})
    return cls


# No cluster starts, so a trainer outlives `ray.shutdown()`.

_is_initialized = False


def init(*args: Any, ignore_reinit_error: bool = False, **kwargs: Any) -> dict[str, Any]:
    global _is_initialized
    if _is_initialized and not ignore_reinit_error:
        raise RuntimeError(
            "ray.init() was already called. Call ray.shutdown(), or pass ignore_reinit_error=True."
        )
    _is_initialized = True
    return {"node_ip_address": "127.0.0.1", "webui_url": None}


def is_initialized() -> bool:
    return _is_initialized


def shutdown(*args: Any, **kwargs: Any) -> None:
    global _is_initialized
    _is_initialized = False


def get_gpu_ids() -> list[int]:
    return []


def get_object(reference: Any, timeout: float | None = None) -> Any:
    """`ray.put` gave the object itself."""
    return reference


def remote(*args: Any, **options: Any) -> Any:
    """A module may define tasks and actors. Starting one raises."""
    reason = RayviveError(f"ray.remote has no stand-in: no cluster starts. {real_stack_advice()}")
    return Inert("ray.remote", reason) if args else remote
