"""The two ways to run a step: one row through bound buffers, or a batch."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from rayvive.errors import RayviveError
from rayvive.graph.model import LOGITS, OBS, PREV_ACTION, PREV_REWARD, VALUE, Array, state_in, state_out
from rayvive.graph.policy_spec import PolicySpec
from rayvive.runtime.distributions import ActionChooser
from rayvive.runtime.raw_vector import RawVectorWriter, as_numbers
from rayvive.runtime.session import BoundBuffers, Session, run_failure
from rayvive.runtime.step import Step
from rayvive.spaces import Box, Discrete

State = Sequence[Any] | None
RowStepper = Callable[[Any, State, Any, Any, "np.random.Generator | None"], Step]

_FEW_ACTIONS = 64  # up to here, Python's max beats NumPy's argmax


def observation_writer(spec: PolicySpec) -> RawVectorWriter:
    return RawVectorWriter(spec.observation_space, "The observation", is_observation=True)


def _action_writer(spec: PolicySpec) -> RawVectorWriter:
    return RawVectorWriter(spec.action_space, "prev_action", is_observation=False)


def _checked_state(spec: PolicySpec, state: State, batch: tuple[int, ...]) -> list[Array]:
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
    rewards = np.zeros(batch) if prev_reward is None else as_numbers(prev_reward, "prev_reward")
    if rewards.shape != batch:
        raise RayviveError(f"prev_reward has shape {rewards.shape}. Pass one number for each observation.")
    return rewards


def row_stepper(spec: PolicySpec, session: Session) -> RowStepper:
    """A function that owns one set of buffers, and so serves one call at a time.

    This is the hot path. It is a closure because locals are faster than attributes, and it takes the
    common types directly and sends all else to the checks that explain what is wrong. The weights push
    NumPy's code out of the cache at every step, so single numbers are read through a memoryview.
    """
    buffers = BoundBuffers(session)
    run, binding = session.onnxruntime.run_with_iobinding, buffers.binding
    ndarray, copy, new_step = np.ndarray, np.ndarray.copy, tuple.__new__

    space, obs_vector = spec.observation_space, buffers.inputs[OBS]
    box_shape = space.shape if isinstance(space, Box) else None
    obs_box = obs_vector.reshape(box_shape) if box_shape is not None else obs_vector
    write_obs, write_action = observation_writer(spec).write, _action_writer(spec).write
    action_vector, reward_cell = buffers.inputs.get(PREV_ACTION), buffers.inputs.get(PREV_REWARD)

    shapes = [initial.shape for initial in spec.graph.initial_state]
    state_rows = [buffers.inputs[state_in(index)] for index in range(len(shapes))]
    bound_states = [buffers.outputs[state_out(index)] for index in range(len(shapes))]
    bound_logits = buffers.outputs[LOGITS]
    list_logits = bound_logits.data.tolist
    bound_value = buffers.outputs[VALUE].reshape(1).data if VALUE in buffers.outputs else None
    has_few_actions = isinstance(spec.action_space, Discrete) and spec.action_space.n <= _FEW_ACTIONS
    actions = list(np.arange(len(bound_logits))) if has_few_actions else None
    choose = ActionChooser(spec.action_space, spec.action_rule).choose

    def step(
        obs: Any, state: Any, prev_action: Any, prev_reward: Any, rng: np.random.Generator | None
    ) -> Step:
        try:
            if type(obs) is not ndarray or obs.shape != box_shape:
                raise TypeError
            obs_box[...] = obs
        except (TypeError, ValueError):
            write_obs(obs, obs_vector)

        if shapes or type(state) is not tuple or state:
            try:
                if len(state) != len(shapes):
                    raise ValueError
                for index, array in enumerate(state):
                    if array.shape != shapes[index]:
                        raise ValueError
                    state_rows[index][...] = array
            except (AttributeError, TypeError, ValueError, RuntimeError):
                for row, array in zip(state_rows, _checked_state(spec, state, ()), strict=True):
                    row[...] = array

        if action_vector is not None:
            if prev_action is None:
                action_vector.fill(0)
            else:
                write_action(prev_action, action_vector)
        if reward_cell is not None:
            reward_cell[()] = prev_reward if type(prev_reward) is float else _checked_reward(prev_reward, ())

        try:
            run(binding)
        except Exception as error:
            raise run_failure(error) from error

        logits = copy(bound_logits)
        if actions and rng is None:
            scores = list_logits()
            action = raw_action = actions[scores.index(max(scores))]
        else:
            action, raw_action = choose(logits, rng)
        value = None if bound_value is None else bound_value[0]
        next_state = tuple(map(copy, bound_states)) if shapes else ()
        return new_step(Step, (action, raw_action, logits, value, next_state))

    return step


class BatchStepper:
    """Holds no buffers, so any number of threads may share it."""

    def __init__(self, spec: PolicySpec, session: Session) -> None:
        self._spec, self._session = spec, session
        self._actions = _action_writer(spec)
        self._chooser = ActionChooser(spec.action_space, spec.action_rule)

    def step(
        self, rows: Array, state: State, prev_action: Any, prev_reward: Any, rng: np.random.Generator | None
    ) -> Step:
        batch, ports = rows.shape[:1], self._session.inputs
        if not len(rows):
            raise RayviveError("The batch is empty. Pass at least one observation.")
        is_stateless = type(state) is tuple and not (state or self._spec.graph.initial_state)
        states = [] if is_stateless else _checked_state(self._spec, state, batch)
        feeds = {state_in(index): array for index, array in enumerate(states)}
        if PREV_ACTION in ports:
            feeds[PREV_ACTION] = self._previous_actions(prev_action, batch + ports[PREV_ACTION].shape)
        if PREV_REWARD in ports:
            feeds[PREV_REWARD] = _checked_reward(prev_reward, batch)
        feeds = {name: np.ascontiguousarray(array, np.float32) for name, array in feeds.items()}

        results = self._session.run({OBS: rows, **feeds})
        action, raw_action = self._chooser.choose(results[LOGITS], rng)
        next_state = tuple(results[state_out(index)] for index in range(len(states)))
        return Step(action, raw_action, results[LOGITS], results.get(VALUE), next_state)

    def _previous_actions(self, prev_action: Any, shape: tuple[int, ...]) -> Array:
        actions = np.zeros(shape) if prev_action is None else self._actions.batch(prev_action, "float32")
        if actions.shape != shape:
            raise RayviveError(f"prev_action has {len(actions)} rows. Pass one for each of {shape[0]}.")
        return actions
