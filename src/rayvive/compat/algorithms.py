"""A trainer class, a config class and policy classes for each algorithm, made when first asked for."""

from __future__ import annotations

from typing import Any

from rayvive.compat.config import Config, merge_dicts
from rayvive.compat.policy import policy_class
from rayvive.compat.trainer import Trainer, trainer_class
from rayvive.envs.tune_registry import TRAINABLE_CLASS, registry
from rayvive.errors import RayviveError
from rayvive.releases.algorithms import REPRODUCED, algorithm_for_policy, canonical


def get_agent_class(alg: str, return_config: bool = False) -> Any:
    """The trainer class that has, or was registered under, this name."""
    if registry.contains(TRAINABLE_CLASS, alg):
        cls = registry.get(TRAINABLE_CLASS, alg)
    elif (name := canonical(str(alg)) or "") in REPRODUCED:
        cls = trainer_class(name)
    else:
        raise RayviveError(f"rayvive has no trainer {alg!r}. It has {', '.join(REPRODUCED)}.")
    return (cls, cls.get_default_config()) if return_config else cls


def register_trainable(name: str, trainable: Any, warn: bool = True) -> None:
    registry.register(TRAINABLE_CLASS, name, trainable)


def with_common_config(extra_config: Config) -> Config:
    """The common defaults, with `extra_config` merged in."""
    return merge_dicts(Trainer._default_config, extra_config)


def __getattr__(name: str) -> Any:
    if name in REPRODUCED:
        return trainer_class(name)
    if name.endswith("Config") and name.removesuffix("Config") in REPRODUCED:
        return trainer_class(name.removesuffix("Config")).config_class
    if name.endswith(("Policy", "PolicyGraph")):
        return policy_class(algorithm_for_policy(name, None) or name.partition("T")[0], name)
    raise AttributeError(name)
