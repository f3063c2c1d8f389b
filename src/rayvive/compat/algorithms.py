"""A trainer class, a config class and policy classes for each algorithm, made when first asked for."""

from __future__ import annotations

import functools
from typing import Any

from rayvive.checkpoint import Named, algorithm_names
from rayvive.compat.defaults import Config, merge_dicts
from rayvive.compat.environments import TRAINABLE_CLASS, registry
from rayvive.compat.policy import NetworkPolicy
from rayvive.compat.table import ALGORITHMS
from rayvive.compat.trainer import Trainer, trainer_class
from rayvive.errors import RayviveError

_BY_CANONICAL_NAME = {algorithm_names.canonical(name): name for name in ALGORITHMS}


@functools.cache
def _policy_class(name: str) -> type[NetworkPolicy]:
    algorithm = algorithm_names.of_policy(Named("", name), None) or name.partition("T")[0]
    return type(name, (NetworkPolicy,), {"algorithm": algorithm, "__module__": __name__})


def get_agent_class(alg: str, return_config: bool = False) -> Any:
    if registry.contains(TRAINABLE_CLASS, alg):
        cls = registry.get(TRAINABLE_CLASS, alg)
    elif name := _BY_CANONICAL_NAME.get(algorithm_names.canonical(str(alg))):
        cls = trainer_class(name)
    else:
        raise RayviveError(f"rayvive has no trainer {alg!r}. It has {', '.join(ALGORITHMS)}.")
    return (cls, cls.get_default_config()) if return_config else cls


def register_trainable(name: str, trainable: Any, **kwargs: Any) -> None:
    registry.register(TRAINABLE_CLASS, name, trainable)


def with_common_config(extra_config: Config) -> Config:
    return merge_dicts(Trainer._default_config, extra_config)


def __getattr__(name: str) -> Any:
    if name in ALGORITHMS:
        return trainer_class(name)
    if name.endswith("Config") and name.removesuffix("Config") in ALGORITHMS:
        return trainer_class(name.removesuffix("Config")).config_class
    if name.endswith(("Policy", "PolicyGraph")):
        return _policy_class(name)
    raise AttributeError(name)
