"""Stubs of `gym.wrappers`: gymnasium's wrappers, adapted to the four-value API."""

from __future__ import annotations

from typing import Any

import gymnasium

from rayvive.envs.old_gym import Wrapper, four_values
from rayvive.envs.old_gymnasium import EnvCompatibility
from rayvive.errors import RayviveError
from rayvive.stubs.inert import Placeholder

recorder = Placeholder(
    "gym's recorder",
    RayviveError(
        "gym's Monitor, its video recorders and its `rendering` module are not supported. Leave them out, or "
        "install gym. `rayvive evaluate` makes pictures (docs/evaluating.md)."
    ),
)


class _Adapted(Wrapper):
    modern_class: Any

    def __init__(self, env: Any, *args: Any, **kwargs: Any) -> None:
        super().__init__(env)
        self._modern = self.modern_class(EnvCompatibility(env), *args, **kwargs)
        self.observation_space, self.action_space = self._modern.observation_space, self._modern.action_space

    def reset(self, **kwargs: Any) -> Any:
        return self._modern.reset(**kwargs)[0]

    def step(self, action: Any) -> Any:
        return four_values(*self._modern.step(action))


def __getattr__(name: str) -> type:
    if not name[0].isupper():
        raise AttributeError(name)
    members = {"modern_class": getattr(gymnasium.wrappers, name), "__module__": __name__}
    globals()[name] = cls = type(name, (_Adapted,), members)
    return cls
