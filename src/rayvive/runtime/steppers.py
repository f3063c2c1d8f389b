"""The two ways to run a step: one row through bound buffers, or a batch."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from rayvive.errors import MissingInformation, RayviveError
from rayvive.graph.model import LOGITS, OBS, PREV_ACTION, PREV_REWARD, VALUE, Array, state_in, state_out
from rayvive.graph.policy_spec import PolicySpec
from rayvive.graph.preprocessing import from_raw_vector, raw_vector_dtype
from rayvive.runtime.actions import LARGEST_UNSHIFTED, Chooser, action_chooser
from rayvive.runtime.inputs import SCALARS, RawVectorWriter, as_numbers
from rayvive.runtime.session import BoundBuffers, Session, run_failure
from rayvive.spaces import Box, Discrete

State = Sequence[Any] | None
Batch = tuple[int, ...]  # the leading axes of every array: () or (rows,)
# From an observation, the previous action and reward, and random numbers, to the action and the raw one.
Advance = Callable[[Any, Any, Any, "np.random.Generator | None"], tuple[Any, Any]]

_MAX_THREADS = 256
# One holds the last step while the next is computed, and a third the state that the last began with.
_RING_SIZE = 3
# A longer batch runs in parts of this many rows for each thread, so that its activations stay in the cache.
_PART_ROWS = 512
_LARGEST_REWARD = float(np.finfo(np.float32).max)


class Step(NamedTuple):
    """What one step computed. No later call writes to these arrays. From `step_batch`, each has a batch axis.

    Attributes:
        action: What the environment takes.
        raw_action: The same before clipping or rescaling. Training fed this back as the previous action.
        logits: The inputs of the action distribution, the Q-values, or a deterministic actor's output.
        value: The value estimate, or None where the policy has no value function.
        state: The recurrent state for the next step; () for a feed-forward policy.
    """

    action: Any
    raw_action: Any
    logits: Array
    value: Any
    state: tuple[Array, ...]


class Steppers:
    """Makes the steppers of one policy. Each kind needs a session, which is built when first asked for."""

    def __init__(self, spec: PolicySpec, is_capped: bool) -> None:
        self.spec, self.is_capped = spec, is_capped
        is_unsettled = spec.preprocessing.dict_order != "by_name"
        self.observations = RawVectorWriter(spec.observation_space, "The observation", True, is_unsettled)
        self.actions = RawVectorWriter(spec.action_space, "prev_action", is_observation=False)
        self.choose = action_chooser(spec.action_space, spec.action_rule)
        self._sessions: dict[tuple[bool, int | None, int], Session] = {}
        self._batch_steppers: dict[tuple[bool, int], BatchStepper] = {}

    def row(self, batch: Batch, with_value: bool, state_batch: Batch | None = None) -> RowStepper:
        return RowStepper(
            self, self._session(with_value, rows=1), batch, batch if state_batch is None else state_batch
        )

    def ring(self) -> list[RowStepper]:
        """Steppers that leave the value out, each of which writes its state where the next one reads."""
        states = [initial_state(self.spec, ()) for _ in range(_RING_SIZE)]
        steppers = []
        for before, after in zip(states, states[1:] + states[:1], strict=True):
            shared = {state_in(index): row for index, row in enumerate(before)}
            shared |= {state_out(index): row for index, row in enumerate(after)}
            steppers.append(RowStepper(self, self._session(False, rows=1), (), (), shared))
        return steppers

    def value(self, stepper: RowStepper) -> float | None:
        """Compute what a stepper left out of its last step, whose inputs it still holds."""
        if VALUE not in self.spec.graph.outputs:
            return None
        session = self._session(True, rows=1)
        return float(session.run({name: stepper.rows[name][None] for name in session.inputs})[VALUE][0])

    def batch(self, with_value: bool, threads: int = 1) -> BatchStepper:
        if not isinstance(threads, int | np.integer) or not 1 <= threads <= _MAX_THREADS:
            raise RayviveError(f"threads is {threads!r}. Pass a whole number from 1 to {_MAX_THREADS}.")
        if (key := (with_value, threads)) not in self._batch_steppers:
            session, origin = self._session(with_value, None, int(threads)), self.spec.origin
            may_mix_rows = origin.network is None or origin.is_custom
            part_rows = None if may_mix_rows else _PART_ROWS * int(threads)
            self._batch_steppers[key] = BatchStepper(self, session, part_rows)
        return self._batch_steppers[key]

    @cached_property
    def dtype(self) -> str:
        return raw_vector_dtype(self.spec)

    def _session(self, with_value: bool, rows: int | None, threads: int = 1) -> Session:
        outputs = self.spec.graph.outputs
        if (key := (with_value or VALUE not in outputs, rows, threads)) not in self._sessions:
            graph = from_raw_vector(self.spec).pruned(name for name in outputs if with_value or name != VALUE)
            self._sessions[key] = Session(graph, rows, threads, self.is_capped)
        return self._sessions[key]


def initial_state(spec: PolicySpec, batch: Batch) -> tuple[Array, ...]:
    """Return new copies of the state at an episode's start."""
    return tuple([np.full(batch + row.shape, row) for row in spec.graph.initial_state])


def checked_state(spec: PolicySpec, state: State, batch: Batch) -> list[Array]:
    """Return the members of `state` as arrays, or raise `RayviveError` if they do not fit."""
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


def _check_is_start(spec: PolicySpec, state: Sequence[Array], left_out: str) -> None:
    """Zeros stand for the previous action and reward only where the state shows that an episode starts."""
    if not state or not all((a == b).all() for a, b in zip(state, spec.graph.initial_state, strict=True)):
        passed = "the last step's raw_action" if left_out == PREV_ACTION else "what the last action earned"
        first = "policy.initial_action()" if left_out == PREV_ACTION else "0.0"
        raise MissingInformation(
            f"This policy reads {left_out}, and would act differently without it. Pass {passed}, or {first} "
            "at the start of an episode."
        )


def _checked_reward(prev_reward: Any, batch: Batch) -> Array:
    rewards = as_numbers(prev_reward, "prev_reward", is_finite=True)
    if rewards.shape != batch:
        raise RayviveError(f"prev_reward has shape {rewards.shape}. Pass one number for each observation.")
    if rewards.dtype.itemsize > 4 and np.abs(rewards).max() > _LARGEST_REWARD:
        raise RayviveError("prev_reward is too large for a float32. Check where it comes from.")
    return rewards


def _with_batch(row: Array, batch: Batch) -> Array:
    return row.reshape(batch + row.shape)


def _on_the_row(choose: Chooser) -> Chooser:
    """For a batch of one: NumPy is faster where it need not broadcast."""

    def choose_for_batch(logits: Array, rng: np.random.Generator | None) -> tuple[Array, Array]:
        action, raw_action = choose(logits[0], rng)
        return action[None], raw_action[None]

    return choose_for_batch


def _nan_logits() -> RayviveError:
    return RayviveError(
        "The network gives NaN for this input, so there is no action to take. Check the observation for "
        "infinite or huge numbers. If it has none, training had diverged: use an earlier checkpoint."
    )


class RowStepper:
    """Steps one row through its own buffers, and so serves one call at a time.

    Args:
        steppers: What all steppers of the policy share.
        session: A session for one row.
        batch: (1,) if the arrays that go in and come out have a leading axis, or else ().
        state_batch: The same for the state.
        shared: Buffers to use as they are.
    """

    def __init__(
        self,
        steppers: Steppers,
        session: Session,
        batch: Batch,
        state_batch: Batch,
        shared: Mapping[str, Array] | None = None,
    ) -> None:
        self._spec, self._batch, self._buffers = steppers.spec, batch, BoundBuffers(session, shared)
        self._state_batch = state_batch
        self.rows = rows = self._buffers.rows
        indices = range(len(self._spec.graph.initial_state))
        self._states_in = [rows[state_in(index)] for index in indices]
        self._state_slots = [(row, state_batch + row.shape, row.ravel().data) for row in self._states_in]
        self.states_out = [_with_batch(rows[state_out(index)], state_batch) for index in indices]
        self._logits = _with_batch(rows[LOGITS], batch)
        self._value = rows[VALUE].reshape(1) if VALUE in rows else None
        self.advance = self._make_advance(steppers, session)

    def set_state(self, state: Any) -> None:
        if type(state) is tuple and not state and not self._state_slots:
            return
        try:
            for array, (row, shape, numbers) in zip(state, self._state_slots, strict=True):
                if type(array) is not np.ndarray or array.shape != shape or array.dtype.kind != "f":
                    raise ValueError
                row[...] = array
                if (highest := numbers[row.argmax()]) != highest:
                    raise ValueError
        except (TypeError, ValueError):
            for array, row in zip(
                checked_state(self._spec, state, self._state_batch), self._states_in, strict=True
            ):
                row[...] = array

    def state(self) -> tuple[Array, ...]:
        """Return a copy of the state that the last `advance` computed."""
        return tuple(map(np.ndarray.copy, self.states_out))

    def step(self, action: Any, raw_action: Any) -> Step:
        """Return a copy of all that the last `advance` computed."""
        value: Any = self._value
        if value is not None:
            value = value.copy() if self._batch else value.item()
        state = tuple(map(np.ndarray.copy, self.states_out))
        return tuple.__new__(Step, (action, raw_action, self._logits.copy(), value, state))

    def _make_advance(self, steppers: Steppers, session: Session) -> Advance:
        """The hot path.

        It is a closure because locals are faster than attributes, and it takes the commonest types directly.
        The weights push NumPy's code out of the cache at every step, so single numbers are read through a
        memoryview. `argmax` finds a NaN if there is one.
        """
        spec, batch, rows, states = self._spec, self._batch, self.rows, self._states_in
        run, binding = session.onnxruntime.run_with_iobinding, self._buffers.binding
        ndarray, int64, largest = np.ndarray, np.int64, _LARGEST_REWARD

        space, obs_vector = spec.observation_space, rows[OBS]
        box_shape = batch + space.shape if isinstance(space, Box) and space.size else None
        obs_box = obs_vector if box_shape is None else obs_vector.reshape(box_shape)
        obs_numbers, find_nan = obs_vector.data, obs_vector.argmax
        write_obs = steppers.observations.bind(obs_vector, batch)
        action_vector, reward_cell = rows.get(PREV_ACTION), rows.get(PREV_REWARD)
        if action_vector is not None:
            write_action = steppers.actions.bind(action_vector, batch)

        logits, choose, rule = self._logits, steppers.choose, spec.action_rule
        if batch and isinstance(spec.action_space, Box):
            choose = _on_the_row(choose)
        scores, find_best = (logits_row := rows[LOGITS]).data, logits.argmax
        choices = spec.action_space.n if isinstance(spec.action_space, Discrete) else 0
        takes_the_best = bool(choices) and rule.traced is None
        is_softmax = takes_the_best and rule.distribution != "q_values" and not rule.unsupported_exploration
        all_actions = np.arange(choices if batch else 0).reshape(-1, 1)

        def advance(
            obs: Any, prev_action: Any, prev_reward: Any, rng: np.random.Generator | None
        ) -> tuple[Any, Any]:
            if type(obs) is ndarray and obs.shape == box_shape and obs.dtype.kind in "fiub":
                obs_box[...] = obs
                if (highest := obs_numbers[find_nan()]) != highest:
                    write_obs(obs)
            else:
                write_obs(obs)

            if action_vector is not None:
                if type(prev_action) is int64 and 0 <= prev_action < choices and not batch:
                    action_vector[0] = prev_action
                elif prev_action is None:
                    _check_is_start(spec, states, PREV_ACTION)
                    action_vector.fill(0)
                else:
                    write_action(prev_action)
            if reward_cell is not None:
                reward = prev_reward
                if batch:
                    reward = reward.item() if type(reward) is ndarray and reward.shape == batch else None
                if type(reward) in SCALARS and -largest <= reward <= largest:
                    reward_cell[()] = reward
                elif prev_reward is None:
                    _check_is_start(spec, states, PREV_REWARD)
                    reward_cell.fill(0)
                else:
                    reward_cell[()] = _checked_reward(prev_reward, batch).item()

            try:
                run(binding)
            except Exception as error:
                raise run_failure(error) from error

            best = find_best()
            if (score := scores[best]) != score:
                raise _nan_logits()
            if rng is None:
                if not takes_the_best:
                    return choose(logits, None)
            elif is_softmax and -LARGEST_UNSHIFTED < score < LARGEST_UNSHIFTED:
                noise = rng.gumbel(0.0, 1.0, choices)
                noise += logits_row
                best = noise.argmax()
            else:
                return choose(logits, rng)
            return (all_actions[best].copy(), all_actions[best].copy()) if batch else (best, best)

        return advance


class Actor:
    """Steps single rows, and leaves out the value until it is asked for. Threads may share `act`."""

    def __init__(self, steppers: Steppers) -> None:
        self._steppers = steppers
        self._idle: list[RowStepper] = []
        self._last: RowStepper | None = None

    def act(
        self, obs: Any, state: State, prev_action: Any, prev_reward: Any, rng: np.random.Generator | None
    ) -> tuple[Any, Any, tuple[Array, ...]]:
        """Return the action, the raw one and the next state."""
        idle, self._last = self._idle, None
        try:
            stepper = idle.pop()
        except IndexError:
            stepper = self._steppers.row((), with_value=False)
        try:
            stepper.set_state(state)
            action, raw_action = stepper.advance(obs, prev_action, prev_reward, rng)
            self._last = stepper
            return action, raw_action, stepper.state() if stepper.states_out else ()
        finally:
            idle.append(stepper)

    def last_value(self) -> float | None:
        """Compute the value of the last step. It is None if that step was refused."""
        return None if self._last is None else self._steppers.value(self._last)


class BatchStepper:
    """Steps any number of rows, `part_rows` at a time. It holds no buffers, so threads may share it."""

    def __init__(self, steppers: Steppers, session: Session, part_rows: int | None) -> None:
        self._spec, self._session, self._choose = steppers.spec, session, steppers.choose
        self._actions, self._part_rows = steppers.actions, part_rows
        indices = range(len(self._spec.graph.initial_state))
        self._names_in, self._names_out = [*map(state_in, indices)], [*map(state_out, indices)]

    def step(
        self, rows: Array, state: State, prev_action: Any, prev_reward: Any, rng: np.random.Generator | None
    ) -> Step:
        """`rows` are the observations' raw vectors."""
        batch, ports = rows.shape[:1], self._session.inputs
        if not len(rows):
            raise RayviveError("The batch is empty. Pass at least one observation.")
        is_stateless = type(state) is tuple and not state and not self._names_in
        states = [] if is_stateless else checked_state(self._spec, state, batch)
        feeds = {OBS: rows}
        for name, array in zip(self._names_in, states, strict=True):
            feeds[name] = np.ascontiguousarray(array, np.float32)
        for name, given in ((PREV_ACTION, prev_action), (PREV_REWARD, prev_reward)):
            if name in ports:
                feeds[name] = self._previous(name, given, states, batch + ports[name].shape)

        results = self._run(feeds, len(rows))
        logits = results[LOGITS]
        if (highest := logits.item(logits.argmax())) != highest:
            raise _nan_logits()
        action, raw_action = self._choose(logits, rng)
        next_state = tuple(map(results.__getitem__, self._names_out))
        return tuple.__new__(Step, (action, raw_action, logits, results.get(VALUE), next_state))

    def _run(self, feeds: Mapping[str, Array], count: int) -> dict[str, Array]:
        session, size = self._session, self._part_rows
        if size is None or count < 2 * size:
            return session.run(feeds)
        results = {name: np.empty((count, *port.shape), port.dtype) for name, port in session.outputs.items()}
        for start in range(0, count, size):
            part = slice(start, start + size)
            for name, array in session.run({name: rows[part] for name, rows in feeds.items()}).items():
                results[name][part] = array
        return results

    def _previous(self, name: str, given: Any, states: list[Array], shape: tuple[int, ...]) -> Array:
        if given is None:
            _check_is_start(self._spec, states, name)
            return np.zeros(shape, np.float32)
        if name == PREV_REWARD:
            return np.ascontiguousarray(_checked_reward(given, shape), np.float32)
        if (actions := self._actions.batch(given, "float32")).shape != shape:
            raise RayviveError(f"prev_action has {len(actions)} rows. Pass one for each of {shape[0]}.")
        return actions
