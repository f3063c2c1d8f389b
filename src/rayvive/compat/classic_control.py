"""gymnasium's classic environments with gym's four-value API, for scripts that subclass them."""

from __future__ import annotations

from typing import Any

from gymnasium.envs import classic_control

from rayvive.compat.old_gym import four_values, np_random


class _FourValues:
    def seed(self, seed: int | None = None) -> list[int]:
        self.np_random, seed = np_random(seed)
        return [seed]

    def reset(self, **kwargs: Any) -> Any:
        return super().reset(**kwargs)[0]  # type: ignore[misc]

    def step(self, action: Any) -> Any:
        return four_values(*super().step(action))  # type: ignore[misc]


def __getattr__(name: str) -> type:
    if not name.endswith("Env"):
        raise AttributeError(name)
    globals()[name] = cls = type(
        name, (_FourValues, getattr(classic_control, name)), {"__module__": __name__}
    )
    return cls
