"""One policy of an agent, and its way through one episode.

stable-baselines3's calling convention, on top of a batched step.
"""

from __future__ import annotations

import math
from collections import deque
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from rayvive.errors import MissingInformation, RayviveError
from rayvive.graph.model import OBS, PREV_ACTION, PREV_REWARD, Array
from rayvive.graph.policy_spec import PolicySpec
from rayvive.graph.preprocessing import check_consistency, raw_vector_dtype
from rayvive.runtime.inputs import as_numbers
from rayvive.runtime.steppers import RowStepper, State, Step, Steppers, action_writer, initial_state
from rayvive.spaces import Dict, Repeated, Space, Tuple, leaves, nest, to_gymnasium, vector_size

if TYPE_CHECKING:
    import gymnasium

    Seed = np.random.Generator | int | None


def predict(
    steppers: Steppers, observation: Any, state: Any, episode_start: Any, deterministic: bool, reward: Any
) -> tuple[Any, Any]:
    spec = steppers.spec
    if PREV_REWARD in spec.graph.inputs and reward is None:
        raise MissingInformation(
            "This policy reads the previous reward, which stable-baselines3 does not pass, and would act "
            "differently without it. Call predict with reward=, or use rayvive.evaluate or policy.episode()."
        )
    is_batch = _is_batch(spec.observation_space, observation)
    if is_batch:
        rows = steppers.observations.batch(observation, raw_vector_dtype(spec))
    else:
        rows = np.empty((1, vector_size(spec.observation_space)), raw_vector_dtype(spec))
        steppers.observations.write(observation, rows[0])
    count = len(rows)
    starts = _for_each(state is None if episode_start is None else episode_start, count, "episode_start") != 0

    # The previous action travels as the state's last member.
    reads_action = PREV_ACTION in spec.graph.inputs
    initial = initial_state(spec, (count,))
    initial += (np.zeros((count, vector_size(spec.action_space)), np.float32),) * reads_action
    memory = _restarted(state, initial, starts) if initial else []
    previous = _nested(spec.action_space, memory.pop()) if reads_action else None
    rewards = None if reward is None else np.where(starts, 0.0, _for_each(reward, count, "reward"))
    # From NumPy's global generator, which stable-baselines3's `set_random_seed` seeds.
    seed = None if deterministic else np.random.randint(2**31)
    stepper = steppers.batch()
    step = stepper.step(
        rows, memory, previous, rewards, None if seed is None else np.random.default_rng(seed)
    )

    if reads_action:
        state = (*step.state, action_writer(spec).batch(step.raw_action, "float32"))
    elif initial:
        state = step.state
    if not is_batch:
        return _row(step.action, 0), state
    is_nested = isinstance(spec.action_space, Tuple | Dict)
    return [_row(step.action, index) for index in range(count)] if is_nested else step.action, state


def _is_batch(space: Space, observation: Any) -> bool:
    try:
        for path, leaf in leaves(space):
            member = observation
            for key in path:
                member = member[key]
            if isinstance(leaf, Repeated) or np.ndim(member) <= len(leaf.shape):
                return False
    except (LookupError, TypeError, ValueError):
        return False  # and the check of a single observation says what is wrong
    return True


def _for_each(value: Any, count: int, what: str) -> Array:
    numbers = as_numbers(value, what)
    if numbers.shape not in ((), (count,)):
        raise RayviveError(f"{what} has shape {numbers.shape}. Pass one for each of {count} environments.")
    return np.broadcast_to(numbers, (count,))


def _restarted(state: Any, initial: tuple[Array, ...], starts: Array) -> list[Array]:
    if state is None:
        return list(initial)
    given = [as_numbers(member, "The state") for member in state] if isinstance(state, tuple | list) else []
    if [member.shape for member in given] != [member.shape for member in initial]:
        raise RayviveError("The state does not fit these observations. Pass None, or what predict last gave.")
    return [np.where(starts, first.T, member.T).T for first, member in zip(initial, given, strict=True)]


def _nested(space: Space, rows: Array) -> Any:
    parts = [leaf for _, leaf in leaves(space)]
    columns = np.split(rows, np.cumsum([leaf.size for leaf in parts])[:-1], axis=1)
    shaped = (column.reshape(len(rows), *leaf.shape) for column, leaf in zip(columns, parts, strict=True))
    return nest(space, shaped)


def _row(batch: Any, index: int) -> Any:
    if isinstance(batch, dict):
        return {key: _row(member, index) for key, member in batch.items()}
    return tuple(_row(member, index) for member in batch) if isinstance(batch, tuple) else batch[index]


__all__ = ["Episode", "Policy", "Step"]


class Policy:
    """Computes what the old policy computed. It keeps nothing between calls, and threads may share it."""

    def __init__(self, spec: PolicySpec, is_capped: bool = False) -> None:
        """`is_capped` is for a stranger's graph whose need of memory is not known beforehand."""
        check_consistency(spec)
        self.spec = spec
        self._steppers = Steppers(spec, is_capped)
        self._idle_steppers: list[RowStepper] = []

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.spec, self._steppers.is_capped)

    def __repr__(self) -> str:
        kind = "recurrent" if self.is_recurrent else "feed-forward"
        return f"<rayvive.Policy, {kind}: {self.spec.observation_space} -> {self.spec.action_space}>"

    @cached_property
    def observation_space(self) -> gymnasium.Space[Any]:
        return to_gymnasium(self.spec.observation_space)

    @cached_property
    def action_space(self) -> gymnasium.Space[Any]:
        return to_gymnasium(self.spec.action_space)

    @property
    def is_recurrent(self) -> bool:
        return bool(self.spec.graph.initial_state)

    def initial_state(self, batch_size: int | None = None) -> tuple[Array, ...]:
        """The state at an episode's start, in the old model's order; `batch_size` is for `step_batch`."""
        return initial_state(self.spec, () if batch_size is None else (batch_size,))

    def step(
        self,
        obs: Any,
        state: State = (),
        prev_action: Any = None,
        prev_reward: float | None = None,
        explore: bool = False,
        rng: Seed = None,
    ) -> Step:
        """Act on one observation, given as the environment gives it.

        `prev_action` and `prev_reward` reach the network as given; None means zeros. With `explore`, the
        action is sampled from `rng`, a NumPy generator or a seed.
        """
        idle = self._idle_steppers
        try:
            stepper = idle.pop()  # atomic, so no two threads get the same buffers
        except IndexError:
            stepper = self._steppers.row()
        try:
            stepper.set_state(state)
            generator = _generator(rng) if explore else None
            return stepper.step(*stepper.advance(obs, prev_action, prev_reward, generator))
        finally:
            idle.append(stepper)

    def step_batch(
        self,
        obs: Any,
        state: State = (),
        prev_action: Any = None,
        prev_reward: Any = None,
        explore: bool = False,
        rng: Seed = None,
        threads: int = 1,
    ) -> Step:
        """`step`, with a leading batch axis on every array that goes in or comes out.

        `threads` share the work of this one call, which pays from about a hundred rows.
        """
        rows = self._steppers.observations.batch(obs, raw_vector_dtype(self.spec))
        generator = _generator(rng) if explore else None
        return self._steppers.batch(threads).step(rows, state, prev_action, prev_reward, generator)

    def step_network(
        self,
        network_input: Any,
        state: State = (),
        prev_action: Any = None,
        prev_reward: Any = None,
        explore: bool = False,
        rng: Seed = None,
    ) -> Step:
        """`step_batch` with no preprocessing and no filter, as the old `Policy.compute_actions` was."""
        rows, (size,) = as_numbers(network_input, "The batch"), self.spec.graph.inputs[OBS].shape
        if not rows.ndim or math.prod(rows.shape[1:]) != size:
            raise RayviveError(
                f"The batch has shape {rows.shape}, but the network reads rows of {size} numbers. "
                "Pass preprocessed observations, with a leading batch axis."
            )
        rows = np.ascontiguousarray(rows.reshape(len(rows), size), np.float32)
        generator = _generator(rng) if explore else None
        return self._steppers.network.step(rows, state, prev_action, prev_reward, generator)

    def episode(self, seed: Seed = None, explore: bool | None = None) -> Episode:
        """Start an episode: greedy with no seed and sampled with one, unless `explore` says otherwise."""
        samples = seed is not None if explore is None else explore
        return Episode(self, _generator(seed) if samples else None)

    def predict(
        self,
        observation: Any,
        state: Any = None,
        episode_start: Any = None,
        deterministic: bool = False,
        *,
        reward: Any = None,
    ) -> tuple[Any, Any]:
        """The action and the next state, for one observation or a batch, as stable-baselines3 gives them.

        The state is reset wherever `episode_start` is true. A policy that reads the previous reward needs
        `reward`.
        """
        return predict(self._steppers, observation, state, episode_start, deterministic, reward)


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
                ring.extend(self.policy._steppers.ring())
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
        if self._actions is not None:
            step = (
                self._ring[0].step(*self._actions)._replace(value=self.policy._steppers.value(self._ring[0]))
            )
            self._state, self._last_step, self._actions = step.state, step, None


def _generator(seed: Seed) -> np.random.Generator:
    try:
        return np.random.default_rng(seed)
    except (TypeError, ValueError) as error:
        raise RayviveError(
            f"{seed!r} is no seed. Pass a NumPy Generator, or an integer from 0 up."
        ) from error
