"""Restoring a checkpoint's weights and filters. `trainer.restore` would run whatever code it names."""

import io
from pathlib import Path
from typing import Any, Dict

from rayvive_legacy.patches import named_weights

from rayvive_recorder.failures import Refusal

try:
    import pickle5 as pickle  # Ray brings it for Python 3.7 and earlier
except ImportError:
    import pickle

_BUILT = {
    "_codecs": {"encode"},
    "collections": {"OrderedDict"},
    "numpy": {"dtype", "ndarray"},
    "numpy.core.multiarray": {"_reconstruct"},
    "numpy.core.numeric": {"_frombuffer"},
    "ray.rllib.utils.filter": {"ConcurrentMeanStdFilter", "MeanStdFilter", "NoFilter", "RunningStat"},
}


def _ignore(*args: Any, **kwargs: Any) -> None:
    pass


class _InertType(type):
    __setitem__ = __setattr__ = _ignore


class _Inert(metaclass=_InertType):
    """Stands for any other class, function or object. Calling it gives itself."""

    __setstate__ = add = append = extend = staticmethod(_ignore)

    def __new__(cls, *args: Any, **kwargs: Any) -> Any:
        return cls


def _scalar(dtype: Any, data: bytes) -> Any:
    """NumPy's own function unpickles `data` when the type is `object`."""
    import numpy as np

    return np.frombuffer(data, dtype)[0] if getattr(dtype, "kind", "O") in "biuf" else _Inert


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if (module, name) == ("numpy.core.multiarray", "scalar"):
            return _scalar
        return super().find_class(module, name) if name in _BUILT.get(module, ()) else _Inert


def _loads(data: bytes) -> Any:
    return _Unpickler(io.BytesIO(data)).load()


def restore(trainer: Any, path: Path, policies: Dict[str, Any]) -> None:
    saved = _loads(path.read_bytes())
    saved = _loads(saved["worker"]) if "worker" in saved else saved
    for policy_id, entry in policies.items():
        policy, weights = trainer.get_policy(policy_id), _weights(saved["state"][policy_id])
        is_graph_mode = hasattr(getattr(policy, "_variables", None), "assignment_nodes")
        policy.set_weights(named_weights(policy, weights) if is_graph_mode else weights)
        if entry["is_filtered"]:
            trainer.workers.local_worker().filters[policy_id] = saved["filters"][policy_id]


def _weights(state: Any) -> Any:
    if isinstance(state, dict):
        state = state.get("weights", state.get("_state", state))
    if isinstance(state, dict):
        state = {name: weight for name, weight in state.items() if name != "_optimizer_variables"}
    if any(weight is _Inert for weight in (state.values() if isinstance(state, dict) else state)):
        raise Refusal(
            "Its weights are not NumPy arrays, so restoring them would run code that the file names."
        )
    return state
