"""Ray 2's ways to load with no config: all comes from the files."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from rayvive.checkpoint.finding import POLICY_STATE
from rayvive.checkpoint.saved import SavedPolicy
from rayvive.compat.algorithms import get_agent_class
from rayvive.compat.checkpoints import Checkpoint, open_checkpoint
from rayvive.compat.defaults import Config
from rayvive.compat.environments import creators, is_gym_id
from rayvive.compat.trainer import Trainer

# These only describe the agent to the script. The network is built from the saved config as a whole.
_SHOWN_KEYS = ("explore", "seed", "model", "env_config", "gamma", "framework")


def trainer_from_checkpoint(cls: type[Trainer], path: Any, policy_mapping_fn: Any = None) -> Trainer:
    return _restored_trainer(cls, open_checkpoint(path, {}), policy_mapping_fn)


def policies_from_checkpoint(path: Any, policy_ids: Iterable[str] | None = None) -> Any:
    """One policy for a policy's own folder, and a dict of them for an algorithm's."""
    checkpoint = open_checkpoint(path, {})
    trainer = _restored_trainer(Trainer, checkpoint, None, needs_env=False)
    wanted = checkpoint.policies if policy_ids is None else policy_ids
    policies = {name: trainer.get_policy(name) for name in checkpoint.policies if name in wanted}
    return next(iter(policies.values())) if (checkpoint.path / POLICY_STATE).is_file() else policies


def _restored_trainer(
    cls: type[Trainer], checkpoint: Checkpoint, policy_mapping_fn: Any, needs_env: bool = True
) -> Trainer:
    saved = {name: found for name, found in checkpoint.policies.items() if isinstance(found, SavedPolicy)}
    first = next(iter(saved.values()), None)
    if cls is Trainer and first is not None and first.algorithm:
        cls = get_agent_class(first.algorithm)
    config = _shown(first) if first else {}
    env = first.config.get("env") if first and needs_env else None
    # A file does not choose what is imported: the name must be one that the script has registered, or an id.
    is_safe = isinstance(env, str) and (env in creators or (is_gym_id(env) and ":" not in env))
    policies = {name: (None, None, None, _shown(found)) for name, found in saved.items()}
    config["multiagent"] = {"policies": policies, "policy_mapping_fn": policy_mapping_fn}
    trainer = cls(config=cls.config_class.from_dict(config), env=env if is_safe else None)
    trainer.adopt(checkpoint, as_saved=True)
    return trainer


def _shown(saved: SavedPolicy) -> Config:
    return {key: saved.config[key] for key in _SHOWN_KEYS if saved.config.get(key) is not None}
