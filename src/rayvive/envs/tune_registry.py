"""Stubs of Tune's registry, `register_env` and `EnvContext`."""

from __future__ import annotations

import sys
from collections.abc import Callable, Mapping
from typing import Any

from rayvive.stubs import hook
from rayvive.stubs.catalog import registered_models

EnvCreator = Callable[[Any], Any]

ENV_CREATOR, RLLIB_MODEL, TRAINABLE_CLASS = "env_creator", "rllib_model", "trainable_class"
DUMMY_AGENT_ID = "agent0"

creators: dict[str, EnvCreator] = {}


class EnvContext(dict[str, Any]):
    """An environment's settings, with the index of the worker that makes it."""

    def __init__(
        self,
        env_config: Mapping[str, Any] | None = None,
        worker_index: int = 0,
        vector_index: int = 0,
        remote: bool = False,
        num_workers: int | None = 0,
        recreated_worker: bool = False,
    ) -> None:
        super().__init__(env_config or {})
        self.worker_index, self.vector_index, self.remote = worker_index, vector_index, remote
        self.num_workers, self.recreated_worker = num_workers, recreated_worker


class _Registry:
    """`ray.tune.registry._global_registry`, where scripts look up what they have registered."""

    def __init__(self) -> None:
        self._by_category: dict[str, dict[str, Any]] = {ENV_CREATOR: creators, RLLIB_MODEL: registered_models}

    def register(self, category: str, key: str, value: Any) -> None:
        self._by_category.setdefault(category, {})[key] = value

    def contains(self, category: str, key: str) -> bool:
        return key in self._by_category.get(category, {})

    def get(self, category: str, key: str) -> Any:
        if not self.contains(category, key):
            raise ValueError(f"Nothing is registered as {category} {key!r}.")
        return self._by_category[category][key]


registry = _Registry()


def register_env(name: str, env_creator: EnvCreator) -> None:
    """Give a name to a function that makes an environment from its settings."""
    if not callable(env_creator):
        raise TypeError(f"The creator of the environment {name!r} must be callable, not {env_creator!r}.")
    creators[name] = env_creator


def find_creator(name: str) -> EnvCreator | None:
    """Return what `register_env` was given for `name`, be that the stub or a real Ray's."""
    tune = sys.modules.get("ray.tune.registry")
    if tune is None or hook.is_installed():
        return creators.get(name)
    real, key = tune._global_registry, (tune.ENV_CREATOR, name)
    return real.get(*key) if real.contains(*key) else None
