"""The ids that gymnasium has dropped, and whose rules one of its environments can still play."""

from __future__ import annotations

import importlib.util
from dataclasses import replace
from typing import Any

import gymnasium
import numpy as np
from gymnasium.envs.classic_control.pendulum import PendulumEnv
from gymnasium.envs.registration import EnvSpec


class _FirstPendulum(PendulumEnv):
    """Pendulum-v0 moved by the new speed before it limited that speed; v1 limits it first."""

    def step(self, u: Any) -> Any:
        limit, self.max_speed = self.max_speed, np.inf  # type: ignore[assignment]
        try:
            _, *outcome = super().step(u)  # type: ignore[no-untyped-call]
        finally:
            self.max_speed = limit
        self.state[1] = np.clip(self.state[1], -limit, limit)
        return self._get_obs(), *outcome  # type: ignore[no-untyped-call]


# Each id, with its successor and what must change in the successor's spec.
_SUCCESSORS: dict[str, tuple[str, dict[str, Any]]] = {
    "Blackjack-v0": ("Blackjack-v1", {"kwargs": {"sab": False, "natural": False}}),
    "CliffWalking-v0": ("CliffWalking-v1", {}),
    "FrozenLake-v0": ("FrozenLake-v1", {}),
    "FrozenLake8x8-v0": ("FrozenLake8x8-v1", {}),
    "LunarLander-v2": ("LunarLander-v3", {}),
    "LunarLanderContinuous-v2": ("LunarLanderContinuous-v3", {}),
    "Pendulum-v0": ("Pendulum-v1", {"entry_point": _FirstPendulum}),
    "Taxi-v3": ("Taxi-v4", {}),
}


def successor_of(name: str) -> str | None:
    """Return the id that plays the rules of `name`, if gymnasium no longer has `name` itself."""
    return _SUCCESSORS[name][0] if name in _SUCCESSORS and name not in gymnasium.registry else None


def find_spec(name: str) -> EnvSpec | str:
    """Return what `gymnasium.make` needs to make `name`. An unknown id is returned as it is."""
    if successor := successor_of(name):
        return replace(gymnasium.registry[successor], id=name, **_SUCCESSORS[name][1])
    if name not in gymnasium.registry and importlib.util.find_spec("ale_py"):
        importlib.import_module("ale_py")  # it once registered its games as a plugin
    return gymnasium.registry.get(name, name)
