"""Old agents on today's RLlib. Importing this package needs neither Ray nor torch."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

from rayvive.errors import import_extra

if TYPE_CHECKING:
    from rayvive.rllib.algorithm import build_algorithm, to_agent, to_config, to_rl_module
    from rayvive.rllib.module import StepGraphModule

__all__ = ["StepGraphModule", "build_algorithm", "to_agent", "to_config", "to_rl_module"]

_LAZY_NAMES = {
    "StepGraphModule": "rayvive.rllib.module",
    "build_algorithm": "rayvive.rllib.algorithm",
    "to_agent": "rayvive.rllib.algorithm",
    "to_config": "rayvive.rllib.algorithm",
    "to_rl_module": "rayvive.rllib.algorithm",
}


def __getattr__(name: str) -> Any:
    if name not in _LAZY_NAMES:
        raise AttributeError(f"module 'rayvive.rllib' has no attribute {name!r}")
    for dependency in ("torch", "ray.rllib.core"):
        import_extra(dependency, "rllib", f"rayvive.rllib.{name}")
    return getattr(importlib.import_module(_LAZY_NAMES[name]), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
