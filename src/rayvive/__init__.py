"""Load and run agents saved by old Ray RLlib releases."""

from __future__ import annotations

import importlib
import os
from typing import TYPE_CHECKING, Any

from rayvive._version import __version__
from rayvive.errors import MissingDependency, MissingInformation, RayviveError, RayviveWarning

# onnxruntime reads this once, when it is first imported.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

if TYPE_CHECKING:
    from rayvive.evaluation.evaluate import evaluate
    from rayvive.inspection import inspect
    from rayvive.loading import load
    from rayvive.runtime.agent import Agent
    from rayvive.runtime.policy import Episode, Policy, Step

__all__ = [
    "Agent",
    "Episode",
    "MissingDependency",
    "MissingInformation",
    "Policy",
    "RayviveError",
    "RayviveWarning",
    "Step",
    "__version__",
    "evaluate",
    "inspect",
    "load",
]

_LAZY_NAMES = {
    "load": "rayvive.loading",
    "inspect": "rayvive.inspection",
    "evaluate": "rayvive.evaluation.evaluate",
    "Agent": "rayvive.runtime.agent",
    "Episode": "rayvive.runtime.policy",
    "Policy": "rayvive.runtime.policy",
    "Step": "rayvive.runtime.policy",
}
_LAZY_PACKAGES = ("compat", "rllib")


def __getattr__(name: str) -> Any:
    if name in _LAZY_PACKAGES:
        return importlib.import_module(f"rayvive.{name}")
    if name in _LAZY_NAMES:
        return getattr(importlib.import_module(_LAZY_NAMES[name]), name)
    raise AttributeError(f"module 'rayvive' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__, *_LAZY_PACKAGES})
