"""`gym.wrappers`, where gymnasium stands in for gym: its wrappers, between two changes of API."""

from __future__ import annotations

from typing import Any

import gymnasium

from rayvive.envs.old_gym import Wrapper, four_values
from rayvive.envs.old_gymnasium import EnvCompatibility
from rayvive.errors import RayviveError
from rayvive.stubs.inert import Inert

recorder = Inert(
    "gym's recorder",
    RayviveError(
        "gym's Monitor, its video recorders and its `rendering` module have no stand-in. Leave them out, or "
        "install gym. `rayvive evaluate` makes pictures (docs/evaluating.md)."
    ),
)


class _Borrowed(Wrapper):
    lender: Any

    def __init__(self, env: Any, *args: Any, **kwargs: Any) -> None:
        super().__init__(env)
        self._lent = self.lender(EnvCompatibility(env), *args, **kwargs)
        self.observation_space, self.action_space = self._lent.observation_space, self._lent.action_space

    def reset(self, **kwargs: Any) -> Any:
        return self._lent.reset(**kwargs)[0]

    def step(self, action: Any) -> Any:
        return four_values(*self._lent.step(action))


def __getattr__(name: str) -> type:
    if not name[0].isupper():
        raise AttributeError(name)
    members = {"lender": getattr(gymnasium.wrappers, name), "__module__": __name__}
    globals()[name] = cls = type(name, (_Borrowed,), members)
    return cls
