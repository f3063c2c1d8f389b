"""stable-baselines3's calling convention, on top of the steppers."""

from __future__ import annotations

from typing import Any

import numpy as np

from rayvive.errors import MissingInformation, RayviveError
from rayvive.graph.model import PREV_ACTION, PREV_REWARD, Array
from rayvive.runtime.actions import global_generator
from rayvive.runtime.inputs import as_numbers
from rayvive.runtime.steppers import RowStepper, Steppers, initial_state
from rayvive.spaces import from_vector, row_of, to_vector, vector_size


class Predictor:
    """`Policy.predict`.

    Its state always has a batch axis. Where the network reads the previous action, that action's raw vector
    is the state's last member.
    """

    def __init__(self, steppers: Steppers) -> None:
        self._steppers, self._spec = steppers, steppers.spec
        self._count_rows = steppers.observations.count_rows
        self._reads_action, self._reads_reward = (
            name in self._spec.graph.inputs for name in (PREV_ACTION, PREV_REWARD)
        )
        self._shapes = [member.shape[1:] for member in self._initial(1)]
        self._remembers = bool(self._shapes) or self._reads_reward
        self._idle: dict[int | None, list[RowStepper]] = {None: [], 1: []}

    def predict(
        self, observation: Any, state: Any, episode_start: Any, deterministic: bool, reward: Any
    ) -> tuple[Any, Any]:
        rng, count = None if deterministic else global_generator(), self._count_rows(observation, True)
        if (idle := self._idle.get(count)) is None:
            count = len(observation := self._steppers.observations.batch(observation, self._steppers.dtype))
        memory: tuple[Array, ...] = ()
        previous = None
        starts = None if episode_start is None else _for_each(episode_start, count, "episode_start")
        if self._remembers:
            memory, previous, reward = self._unpack(state, starts, reward, count)

        if idle is None:
            stepped = self._steppers.batch(with_value=False).step(observation, memory, previous, reward, rng)
            action, raw_action, memory = stepped.action, stepped.raw_action, stepped.state
        else:
            try:
                stepper = idle.pop()
            except IndexError:
                stepper = self._steppers.row((1,) if count else (), with_value=False, state_batch=(1,))
            try:
                if memory:
                    stepper.set_state(memory)
                action, raw_action = stepper.advance(observation, previous, reward, rng)
                if memory:
                    memory = stepper.state()
            finally:
                idle.append(stepper)

        if self._reads_action:
            memory += (to_vector(self._spec.action_space, raw_action).reshape(count or 1, -1),)
        if count and type(action) is not np.ndarray:
            action = [row_of(action, index) for index in range(count)]
        return action, memory or state

    def _unpack(
        self, state: Any, starts: Array | None, reward: Any, count: int | None
    ) -> tuple[tuple[Array, ...], Any, Any]:
        """Return the recurrent state, the previous action and the previous reward of a step."""
        rows = 1 if count is None else count
        if not self._shapes:  # only the reward is read, and no state shows where an episode starts
            memory: list[Array] = []
        elif state is None:
            if starts is not None and not starts.all():
                raise MissingInformation(
                    "episode_start says that an episode is under way, but there is no state. Pass the one "
                    "that predict last gave."
                )
            memory, starts = self._initial(rows), np.ones(rows)
        else:
            members = state if isinstance(state, tuple | list) else ()
            memory = [x if type(x) is np.ndarray else as_numbers(x, "The state") for x in members]
            if [member.shape for member in memory] != [(rows, *shape) for shape in self._shapes]:
                raise RayviveError(
                    "The state does not fit these observations. Pass None, or what predict last gave."
                )
        if starts is not None and not np.count_nonzero(starts):
            starts = None
        if starts is not None:
            pairs = zip(self._initial(rows), memory, strict=True)
            memory = [np.where(starts, first.T, member.T).T for first, member in pairs]
        if self._reads_reward and (starts is not None or count is not None or type(reward) is not float):
            if reward is None:
                raise MissingInformation(
                    "This policy reads the previous reward, which stable-baselines3 does not pass, and would "
                    "act differently without it. Call predict with reward=, or use policy.episode()."
                )
            rewards = np.where(
                False if starts is None else starts, np.zeros(rows), _for_each(reward, count, "reward")
            )
            reward = rewards.item() if count is None else rewards
        previous = None
        if self._reads_action:
            previous = from_vector(
                self._spec.action_space, memory.pop()[0] if count is None else memory.pop()
            )
        return tuple(memory), previous, reward

    def _initial(self, rows: int) -> list[Array]:
        zeros = np.zeros((rows, vector_size(self._spec.action_space)), np.float32)
        return [*initial_state(self._spec, (rows,)), *[zeros] * self._reads_action]


def _for_each(value: Any, count: int | None, what: str) -> Array:
    numbers, rows = as_numbers(value, what), 1 if count is None else count
    if numbers.shape not in ((rows,), ()):
        raise RayviveError(f"{what} has shape {numbers.shape}. Pass one for each of {rows} environments.")
    return numbers
