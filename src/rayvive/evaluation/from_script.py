"""The environment and the policy mapping of an old training script, as values that workers can receive."""

from __future__ import annotations

from typing import Any

from rayvive import compat
from rayvive.envs.api import AgentId
from rayvive.envs.mapping import call_mapping
from rayvive.training_script import TrainingSetup


class _ScriptFunction:
    """It is unpickled where it is first called, once the script's modules can be imported there."""

    key: str

    def __init__(self, setup: TrainingSetup) -> None:
        self._setup, self._function = setup, None

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._setup,)

    def _load(self) -> Any:
        self._function = self._function or compat.script_object(self._setup, self.key)
        return self._function


class ScriptEnv(_ScriptFunction):
    """The script's `env_creator`."""

    key = "env_creator"

    def __call__(self, env_config: Any) -> Any:
        return self._load()(env_config)

    @property
    def __name__(self) -> str:
        env = self._setup.config.get("env")
        return str(getattr(env, "name", env) or self._setup.location)


class ScriptMapping(_ScriptFunction):
    """The script's `policy_mapping_fn`."""

    key = "policy_mapping_fn"

    def __call__(self, agent: AgentId, episode: object, worker: object) -> Any:
        return call_mapping(self._load(), agent, episode, worker)
