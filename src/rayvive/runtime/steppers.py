"""The two ways to run a step: one row through bound buffers, or a batch.

What one step returns.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from rayvive.errors import RayviveError
from rayvive.graph.model import LOGITS, OBS, PREV_ACTION, PREV_REWARD, VALUE, Array, state_in, state_out
from rayvive.graph.policy_spec import PolicySpec
from rayvive.graph.preprocessing import from_raw_vector
from rayvive.runtime.distributions import ActionChooser
from rayvive.runtime.inputs import RawVectorWriter, as_numbers
from rayvive.runtime.session import BoundBuffers, Session, run_failure
from rayvive.spaces import Box, Discrete


class Step(NamedTuple):
    """The arrays are the caller's own: no later call writes to them.

    `action` is what the environment takes, and `raw_action` the same before clipping or rescaling.
    `value` is None where the policy has no value function. From `step_batch`, each has a batch axis.
    """

    action: Any
    raw_action: Any
    logits: Array
    value: Any
    state: tuple[Array, ...]


State = Sequence[Any] | None
# From an observation, the previous action and reward, and random numbers, to the action and the raw one.
Advance = Callable[[Any, Any, Any, "np.random.Generator | None"], tuple[Any, Any]]

_MAX_THREADS = 256
# One holds the last step while the next is computed, and a third the state that the last began with.
_RING_SIZE = 3


class Steppers:
    """All of one policy's. Each needs a session of its own, which is made when it is first asked for."""

    def __init__(self, spec: PolicySpec, is_capped: bool) -> None:
        self.spec, self.is_capped = spec, is_capped
        self.observations = observation_writer(spec)
        self._by_threads: dict[int, BatchStepper] = {}

    def row(self) -> RowStepper:
        return RowStepper(self.spec, self._whole)

    def ring(self) -> list[RowStepper]:
        """Steppers that leave the value out, each of which writes its state where the next one reads."""
        states = [initial_state(self.spec, ()) for _ in range(_RING_SIZE)]
        steppers = []
        for before, after in zip(states, states[1:] + states[:1], strict=True):
            shared = {state_in(index): row for index, row in enumerate(before)}
            shared |= {state_out(index): row for index, row in enumerate(after)}
            steppers.append(RowStepper(self.spec, self._actor, shared))
        return steppers

    def value(self, stepper: RowStepper) -> float | None:
        """What a stepper of the ring left out of its last step."""
        if VALUE not in self.spec.graph.outputs:
            return None
        return float(
            self._whole.run({name: stepper.rows[name][None] for name in self._whole.inputs})[VALUE][0]
        )

    def batch(self, threads: int = 1) -> BatchStepper:
        if not isinstance(threads, int | np.integer) or not 1 <= threads <= _MAX_THREADS:
            raise RayviveError(f"threads is {threads!r}. Pass a whole number from 1 to {_MAX_THREADS}.")
        if threads not in self._by_threads:
            session = Session(from_raw_vector(self.spec), threads=int(threads), is_capped=self.is_capped)
            self._by_threads[threads] = BatchStepper(self.spec, session)
        return self._by_threads[threads]

    @cached_property
    def network(self) -> BatchStepper:
        """For rows that are preprocessed and filtered already."""
        return BatchStepper(self.spec, Session(self.spec.graph, is_capped=self.is_capped))

    @cached_property
    def _whole(self) -> Session:
        return Session(from_raw_vector(self.spec), batch=1, is_capped=self.is_capped)

    @cached_property
    def _actor(self) -> Session:
        if VALUE not in self.spec.graph.outputs:
            return self._whole
        actor = from_raw_vector(self.spec).pruned(name for name in self.spec.graph.outputs if name != VALUE)
        return Session(actor, batch=1, is_capped=self.is_capped)


def initial_state(spec: PolicySpec, batch: tuple[int, ...]) -> tuple[Array, ...]:
    return tuple(np.broadcast_to(row, batch + row.shape).copy() for row in spec.graph.initial_state)


def observation_writer(spec: PolicySpec) -> RawVectorWriter:
    return RawVectorWriter(spec.observation_space, "The observation", True, spec.preprocessing.dict_order)


def action_writer(spec: PolicySpec) -> RawVectorWriter:
    return RawVectorWriter(spec.action_space, "prev_action", is_observation=False)


def checked_state(spec: PolicySpec, state: State, batch: tuple[int, ...]) -> list[Array]:
    expected = [batch + initial.shape for initial in spec.graph.initial_state]
    try:
        members = [] if state is None else list(state)
    except TypeError:
        members = [state]
    arrays = [as_numbers(member, "The state") for member in members]
    if (found := [array.shape for array in arrays]) != expected:
        start = f"policy.initial_state({batch[0] if batch else ''})"
        raise RayviveError(
            f"The state has the shapes {found}, but this policy needs {expected}. "
            f"Start with {start}, then pass each step's `state` to the next."
        )
    return arrays


def _checked_reward(prev_reward: Any, batch: tuple[int, ...]) -> Array:
    rewards = (
        np.zeros(batch) if prev_reward is None else as_numbers(prev_reward, "prev_reward", is_finite=True)
    )
    if rewards.shape != batch:
        raise RayviveError(f"prev_reward has shape {rewards.shape}. Pass one number for each observation.")
    return rewards


def _no_action() -> RayviveError:
    return RayviveError(
        "The network gives NaN for this input, so there is no action to take. Check the observation for "
        "infinite or huge numbers. If it has none, training had diverged: use an earlier checkpoint."
    )


class RowStepper:
    """Owns one set of buffers, and so serves one call at a time. `shared` are buffers to use as they are."""

    def __init__(self, spec: PolicySpec, session: Session, shared: Mapping[str, Array] | None = None) -> None:
        self._spec, self._buffers = spec, BoundBuffers(session, shared)
        self.rows = rows = self._buffers.rows
        indices = range(len(spec.graph.initial_state))
        self._states_in = [(row := rows[state_in(index)], row.shape, row.ravel().data) for index in indices]
        self._states_out = [rows[state_out(index)] for index in indices]
        self._logits = rows[LOGITS]
        self._value = rows[VALUE].reshape(1).data if VALUE in rows else None
        self.advance = _advance(spec, session, self._buffers)

    def set_state(self, state: Any) -> None:
        if type(state) is tuple and not state and not self._states_in:
            return
        try:
            for array, (row, shape, numbers) in zip(state, self._states_in, strict=True):
                if type(array) is not np.ndarray or array.shape != shape or array.dtype.kind != "f":
                    raise ValueError
                row[...] = array
                if (first_nan := numbers[row.argmax()]) != first_nan:
                    raise ValueError
        except (TypeError, ValueError):
            for array, (row, *_) in zip(checked_state(self._spec, state, ()), self._states_in, strict=True):
                row[...] = array

    def step(self, action: Any, raw_action: Any) -> Step:
        """What the last `advance` computed, copied out."""
        value = None if self._value is None else self._value[0]
        state = tuple(map(np.ndarray.copy, self._states_out))
        return tuple.__new__(Step, (action, raw_action, self._logits.copy(), value, state))


def _advance(spec: PolicySpec, session: Session, buffers: BoundBuffers) -> Advance:
    """The hot path.

    It is a closure because locals are faster than attributes, and it takes the common types directly and
    sends all else to the checks that explain what is wrong. The weights push NumPy's code out of the cache
    at every step, so single numbers are read through a memoryview. `argmax` finds a NaN if there is one.
    """
    run, binding, rows = session.onnxruntime.run_with_iobinding, buffers.binding, buffers.rows
    ndarray, int64, inf = np.ndarray, np.int64, np.inf

    space, obs_vector = spec.observation_space, rows[OBS]
    box_shape = space.shape if isinstance(space, Box) and space.size else None
    obs_box = obs_vector if box_shape is None else obs_vector.reshape(box_shape)
    obs_numbers, find_nan = obs_vector.data, obs_vector.argmax
    write_obs, write_action = observation_writer(spec).write, action_writer(spec).write
    action_vector, reward_cell = rows.get(PREV_ACTION), rows.get(PREV_REWARD)

    logits = rows[LOGITS]
    scores, find_best = logits.data, logits.argmax
    choices = spec.action_space.n if isinstance(spec.action_space, Discrete) else 0
    takes_the_best = bool(choices) and spec.action_rule.traced is None
    choose = ActionChooser(spec.action_space, spec.action_rule).choose

    def advance(
        obs: Any, prev_action: Any, prev_reward: Any, rng: np.random.Generator | None
    ) -> tuple[Any, Any]:
        if type(obs) is ndarray and obs.shape == box_shape and obs.dtype.kind in "fiub":
            obs_box[...] = obs
            if (first_nan := obs_numbers[find_nan()]) != first_nan:
                write_obs(obs, obs_vector)
        else:
            write_obs(obs, obs_vector)

        if action_vector is not None:
            if prev_action is None:
                action_vector.fill(0)
            elif type(prev_action) is int64 and 0 <= prev_action < choices:
                action_vector[0] = prev_action
            else:
                write_action(prev_action, action_vector)
        if reward_cell is not None:
            is_plain = type(prev_reward) is float and -inf < prev_reward < inf
            reward_cell[()] = prev_reward if is_plain else _checked_reward(prev_reward, ())

        try:
            run(binding)
        except Exception as error:
            raise run_failure(error) from error

        best = find_best()
        if (score := scores[best]) != score:
            raise _no_action()
        return (best, best) if takes_the_best and rng is None else choose(logits, rng)

    return advance


class BatchStepper:
    """Holds no buffers, so any number of threads may share it."""

    def __init__(self, spec: PolicySpec, session: Session) -> None:
        self._spec, self._session = spec, session
        self._actions = action_writer(spec)
        self._chooser = ActionChooser(spec.action_space, spec.action_rule)

    def step(
        self, rows: Array, state: State, prev_action: Any, prev_reward: Any, rng: np.random.Generator | None
    ) -> Step:
        batch, ports = rows.shape[:1], self._session.inputs
        if not len(rows):
            raise RayviveError("The batch is empty. Pass at least one observation.")
        states = checked_state(self._spec, state, batch)
        feeds = {state_in(index): array for index, array in enumerate(states)}
        if PREV_ACTION in ports:
            feeds[PREV_ACTION] = self._previous_actions(prev_action, batch + ports[PREV_ACTION].shape)
        if PREV_REWARD in ports:
            feeds[PREV_REWARD] = _checked_reward(prev_reward, batch)
        feeds = {name: np.ascontiguousarray(array, np.float32) for name, array in feeds.items()}

        results = self._session.run({OBS: rows, **feeds})
        if np.isnan(results[LOGITS]).any():
            raise _no_action()
        action, raw_action = self._chooser.choose(results[LOGITS], rng)
        next_state = tuple(results[state_out(index)] for index in range(len(states)))
        return Step(action, raw_action, results[LOGITS], results.get(VALUE), next_state)

    def _previous_actions(self, prev_action: Any, shape: tuple[int, ...]) -> Array:
        actions = np.zeros(shape) if prev_action is None else self._actions.batch(prev_action, "float32")
        if actions.shape != shape:
            raise RayviveError(f"prev_action has {len(actions)} rows. Pass one for each of {shape[0]}.")
        return actions
