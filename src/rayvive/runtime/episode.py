"""A policy together with what it remembers of one episode."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import numpy as np

    from rayvive.runtime.policy import Policy
    from rayvive.runtime.step import Step


class Episode:
    """Carries the state and the previous action from step to step. Made by `Policy.episode`."""

    def __init__(self, policy: Policy, rng: np.random.Generator | None = None) -> None:
        self.policy = policy
        self._rng = rng
        self.reset()

    def reset(self) -> None:
        """Forget the episode so far. The random numbers go on, so the next episode differs."""
        self.state = self.policy.initial_state()
        self.last_step: Step | None = None

    def act(self, obs: Any, reward: float = 0.0) -> Any:
        """The action for the environment. `reward` is what the previous action earned."""
        # Training fed back the action before it was clipped or rescaled.
        previous = None if self.last_step is None else self.last_step.raw_action
        step = self.policy.step(obs, self.state, previous, reward, self._rng is not None, self._rng)
        self.state, self.last_step = step.state, step
        return step.action
