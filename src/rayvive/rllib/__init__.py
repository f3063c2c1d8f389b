"""Old agents on today's RLlib. Importing this package needs neither Ray nor torch."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

from rayvive.errors import import_extra

if TYPE_CHECKING:
    from rayvive.rllib.algorithm import build_algorithm
    from rayvive.rllib.config import to_config
    from rayvive.rllib.conversion import to_agent, to_rl_module
    from rayvive.rllib.module import StepGraphModule
    from rayvive.rllib.settings import translate_settings
    from rayvive.rllib.training import finetune

__all__ = [
    "StepGraphModule",
    "build_algorithm",
    "finetune",
    "to_agent",
    "to_config",
    "to_rl_module",
    "translate_settings",
]

_LAZY_NAMES = {
    "StepGraphModule": "rayvive.rllib.module",
    "build_algorithm": "rayvive.rllib.algorithm",
    "finetune": "rayvive.rllib.training",
    "translate_settings": "rayvive.rllib.settings",
    "to_agent": "rayvive.rllib.conversion",
    "to_config": "rayvive.rllib.config",
    "to_rl_module": "rayvive.rllib.conversion",
}


def __getattr__(name: str) -> Any:
    if name not in _LAZY_NAMES:
        raise AttributeError(f"module 'rayvive.rllib' has no attribute {name!r}")
    for dependency in ("torch", "ray.rllib.core"):
        import_extra(dependency, "rllib", f"rayvive.rllib.{name}")
    return getattr(importlib.import_module(_LAZY_NAMES[name]), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
