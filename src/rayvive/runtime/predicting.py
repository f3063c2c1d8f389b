"""stable-baselines3's calling convention, on top of a batched step."""

from __future__ import annotations

from typing import Any

import numpy as np

from rayvive.errors import MissingInformation, RayviveError
from rayvive.graph.compose import raw_vector_dtype
from rayvive.graph.model import PREV_ACTION, PREV_REWARD, Array
from rayvive.runtime.raw_vector import as_numbers
from rayvive.runtime.steppers import Steppers, action_writer, initial_state
from rayvive.spaces import Dict, Repeated, Space, Tuple, leaves, nest, vector_size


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
