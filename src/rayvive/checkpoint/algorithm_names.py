"""The algorithm, where a name states it. Telling it from weights and settings is left to `networks`."""

from __future__ import annotations

import re
from pathlib import Path
from typing import Any

from rayvive.checkpoint.saved import Named

_ALGORITHMS = [
    "A2C",
    "A3C",
    "APEX",
    "APEX_DDPG",
    "APPO",
    "ARS",
    "BC",
    "CQL",
    "CRR",
    "DDPG",
    "DDPPO",
    "DQN",
    "DREAMER",
    "DREAMERV3",
    "DT",
    "ES",
    "IMPALA",
    "MADDPG",
    "MAML",
    "MARWIL",
    "MBMPO",
    "PG",
    "PPO",
    "QMIX",
    "R2D2",
    "RNNSAC",
    "SAC",
    "SIMPLEQ",
    "SLATEQ",
    "TD3",
    "ALPHAZERO",
    "ALPHASTAR",
]
_BY_SPELLING = {name.replace("_", ""): name for name in _ALGORITHMS} | {"APEXDQN": "APEX"}
# The algorithms that use each of RLlib's policy classes, by the start of the class's name.
_USERS_OF_POLICY = {name: (name,) for name in _BY_SPELLING.values()} | {
    "A3C": ("A3C", "A2C"),
    "ASYNCPPO": ("APPO",),
    "DDPG": ("DDPG", "TD3", "APEX_DDPG"),
    "DQN": ("DQN", "APEX"),
    "MARWIL": ("MARWIL", "BC"),
    "PPO": ("PPO", "DDPPO"),
    "VTRACE": ("IMPALA",),
}
_POLICY_CLASS = re.compile(r"(\w+?)(?:TF[12]?|Torch)?Policy(?:Graph)?(?:_eager|_traced)*")


def canonical(name: str) -> str | None:
    """ "PPO" for "ppo" or "PPOTrainer", "APEX" for "Ape-X"; None for a name that is not RLlib's."""
    bare = re.sub(r"^CONTRIB|(TRAINER|AGENT|CONFIG)$", "", re.sub(r"[^A-Z0-9]", "", name[:100].upper()))
    return _BY_SPELLING.get(bare)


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
    """A policy's own class outranks the trainer, which may run policies of several algorithms."""
    if policy_class is None or not _may_be_rllibs(policy_class):
        return trainer
    match = _POLICY_CLASS.fullmatch(policy_class.name)
    users = _USERS_OF_POLICY.get(match[1].upper(), ()) if match else ()
    if not users or trainer in users:
        return trainer
    return users[0] if len(users) == 1 or users[0] == "PPO" or trainer else None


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
