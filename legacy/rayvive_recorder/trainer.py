"""The old release's own trainer, with the agent's policies and no environment, workers or cluster."""

import importlib
import sys
from pathlib import Path
from typing import Any, Dict, List
from unittest import mock

import gym
from ray.rllib.env.multi_agent_env import MultiAgentEnv
from ray.tune.logger import NoopLogger
from ray.tune.registry import register_env

from rayvive_recorder import spaces

_REGISTRIES = [
    ("ray.rllib.algorithms.registry", "get_algorithm_class"),
    ("ray.rllib.agents.registry", "get_trainer_class"),
    ("ray.rllib.agents.registry", "get_agent_class"),
]
# These need remote workers. Each acts with the policy of one that does not.
_LOCAL_TWINS = {"A3C": "A2C", "APEX": "DQN", "APEX_DDPG": "DDPG", "DDPPO": "PPO"}
# Set where the release has them. None changes what a policy computes.
_ALONE = {
    "disable_env_checking": True,
    "num_aggregation_workers": 0,
    "num_data_loader_buffers": 1,
    "num_gpus": 0,
    "num_workers": 0,
    "simple_optimizer": True,
}


class _Unplayed(MultiAgentEnv, gym.Env):
    """A trainer insists on an environment."""

    def __init__(self, policy: Dict[str, Any]) -> None:
        self.observation_space = spaces.to_gym(policy["observation_space"])
        self.action_space = spaces.to_gym(policy["action_space"])
        self._agent_ids = {0}
        super().__init__()


def build_trainer(job: Dict[str, Any], log_folder: Path) -> Any:
    trainer_class = _trainer_class(_LOCAL_TWINS.get(job["algorithm"], job["algorithm"]))
    get_defaults = getattr(trainer_class, "get_default_config", None)
    known = get_defaults() if get_defaults else trainer_class._default_config

    policies = job["policies"]
    configs = {
        policy_id: {key: value for key, value in {**policy["config"], **_ALONE}.items() if key in known}
        for policy_id, policy in policies.items()
    }
    # All in one trainer, since Keras numbers unnamed layers across the policies.
    config = _common(list(configs.values()))
    config["multiagent"] = {
        "policies": {
            policy_id: (
                None,
                spaces.to_gym(policy["observation_space"]),
                spaces.to_gym(policy["action_space"]),
                _beyond(configs[policy_id], config),
            )
            for policy_id, policy in policies.items()
        },
        "policy_mapping_fn": lambda *args, **kwargs: next(iter(policies)),
    }
    register_env("unplayed", lambda _: _Unplayed(next(iter(policies.values()))))
    # IMPALA and APPO put their weights in the object store, for workers that there are none of.
    with mock.patch("ray.put"):
        return trainer_class(
            env="unplayed", config=config, logger_creator=lambda config: NoopLogger(config, str(log_folder))
        )


def _trainer_class(algorithm: str) -> Any:
    for module, function in _REGISTRIES:
        try:
            find = getattr(importlib.import_module(module), function)
        except (ImportError, AttributeError):
            continue
        return find(algorithm)
    raise ImportError("This Ray has no registry of RLlib's algorithms")


def _common(configs: List[Dict[str, Any]]) -> Dict[str, Any]:
    """What all policies share. It goes to the trainer, which adjusts some settings by others."""
    shared = {}
    for key, value in configs[0].items():
        values = [config[key] for config in configs if key in config]
        if len(values) < len(configs):
            continue
        if all(isinstance(other, dict) for other in values):
            shared[key] = _common(values)
        elif all(other == value for other in values):
            shared[key] = value
    return shared


def _beyond(config: Dict[str, Any], shared: Dict[str, Any]) -> Dict[str, Any]:
    return {
        key: _beyond(value, shared[key]) if key in shared else value
        for key, value in config.items()
        if key not in shared or shared[key] != value
    }


def framework_of(trainer: Any) -> Dict[str, str]:
    config = trainer.config
    older_name = "torch" if config.get("use_pytorch") else "tfe" if config.get("eager") is True else "tf"
    name = config.get("framework", older_name)
    version = sys.modules["torch" if name == "torch" else "tensorflow"].__version__
    return {"framework": name, "framework_version": str(version)}
