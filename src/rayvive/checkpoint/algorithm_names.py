"""The algorithm, where a name states it. Telling it from weights and settings is left to `networks`."""

from __future__ import annotations

import re
from pathlib import Path
from typing import Any

from rayvive.checkpoint.saved import Named
from rayvive.releases import algorithms
from rayvive.releases.algorithms import canonical


def of_trainer(algorithm_class: Any, config: dict[str, Any]) -> str | None:
    for named in (algorithm_class, config.get("algo_class"), config.get("class")):
        if isinstance(named, Named) and _may_be_rllibs(named):
            return canonical(named.name)
    environment = config.get("env_config")
    # The Flow project keeps the name beside its own parameters, for its replay tool.
    if (
        isinstance(environment, dict)
        and "flow_params" in environment
        and isinstance(environment.get("run"), str)
    ):
        return canonical(environment["run"])
    return None


def of_policy(policy_class: Named | None, trainer: str | None) -> str | None:
    if policy_class is None or not _may_be_rllibs(policy_class):
        return trainer
    return algorithms.of_policy(policy_class.name, trainer)


def of_folder(checkpoint: Path) -> str | None:
    """Tune begins a trial folder's name with the algorithm: PPO_CartPole-v0_0_2020-05-01_12-00-00abc."""
    for folder in checkpoint.absolute().parents[:3]:
        match = re.match(r"(APEX_DDPG|[A-Za-z0-9]+)_.*\d{4}-\d\d-\d\d_\d\d-\d\d", folder.name)
        if match:
            return canonical(match[1])
    return None


def _may_be_rllibs(named: Named) -> bool:
    """RLlib built many classes at run time, and those were stored by value, without a module."""
    return not named.module or named.module.startswith(("ray.", "rllib_"))
