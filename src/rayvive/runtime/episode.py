"""A policy together with what it remembers of one episode."""

from __future__ import annotations

from collections import deque
from typing import TYPE_CHECKING, Any

import numpy as np

from rayvive.graph.model import VALUE, state_in, state_out
from rayvive.runtime.steppers import RowStepper

if TYPE_CHECKING:
    from rayvive.runtime.policy import Policy
    from rayvive.runtime.step import Step

# One holds the last step while the next is computed, and a third the state that the last began with.
_STEPPERS = 3


class Episode:
    """Carries the state and the previous action from step to step. Made by `Policy.episode`.

    While nobody reads `state` or `last_step`, the value is left out and the state stays in its buffers:
    a ring of steppers, each of which writes where the next reads. A step that is refused changes nothing.
    """

    def __init__(self, policy: Policy, rng: np.random.Generator | None = None) -> None:
        self.policy = policy
        self._rng = rng
        self._ring: deque[RowStepper] = deque()  # the last to have run, then the next
        self._is_watched = False
        self.reset()

    def __getstate__(self) -> dict[str, Any]:
        self._copy_out()
        return {**vars(self), "_ring": deque()}

    def reset(self) -> None:
        """Forget the episode so far. The random numbers go on, so the next episode differs."""
        self._state = self.policy.initial_state()
        self._last_step: Step | None = None
        # The action and the raw one, while the rest of the last step lies in the ring.
        self._actions: tuple[Any, Any] | None = None

    def act(self, obs: Any, reward: float = 0.0) -> Any:
        """The action for the environment. `reward` is what the previous action earned."""
        ring = self._ring
        # Training fed back the action before it was clipped or rescaled.
        if self._actions is not None:
            previous = self._actions[1]
        else:
            previous = None if self._last_step is None else self._last_step.raw_action
            if self._is_watched:
                step = self.policy.step(obs, self._state, previous, reward, self._rng is not None, self._rng)
                self._state, self._last_step, self._is_watched = step.state, step, False
                return step.action
            if not ring:
                ring.extend(self._steppers())
            ring[1].set_state(self._state)
        self._actions = actions = ring[1].advance(obs, previous, reward, self._rng)
        ring.rotate(-1)
        return actions[0]

    @property
    def state(self) -> tuple[Any, ...]:
        self._copy_out()
        return self._state

    @state.setter
    def state(self, state: tuple[Any, ...]) -> None:
        self._copy_out()
        self._state = state

    @property
    def last_step(self) -> Step | None:
        self._copy_out()
        return self._last_step

    @last_step.setter
    def last_step(self, step: Step | None) -> None:
        self._copy_out()
        self._last_step = step

    def _copy_out(self) -> None:
        self._is_watched = True
        if self._actions is None:
            return
        stepper = self._ring[0]
        step = stepper.step(*self._actions)
        if VALUE in self.policy.spec.graph.outputs:
            whole = self.policy._row_session
            step = step._replace(
                value=whole.run({n: stepper.rows[n][None] for n in whole.inputs})[VALUE].item()
            )
        self._state, self._last_step, self._actions = step.state, step, None

    def _steppers(self) -> list[RowStepper]:
        states = [self.policy.initial_state() for _ in range(_STEPPERS)]
        steppers = []
        for before, after in zip(states, states[1:] + states[:1], strict=True):
            shared = {state_in(index): row for index, row in enumerate(before)}
            shared |= {state_out(index): row for index, row in enumerate(after)}
            steppers.append(RowStepper(self.policy.spec, self.policy._actor_session, shared))
        return steppers
