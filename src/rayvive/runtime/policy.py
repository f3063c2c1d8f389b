"""One policy of an agent."""

from __future__ import annotations

import math
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from rayvive.errors import RayviveError
from rayvive.graph.compose import from_raw_vector, raw_vector_dtype
from rayvive.graph.consistency import check_consistency
from rayvive.graph.model import OBS, VALUE, Array
from rayvive.graph.policy_spec import PolicySpec
from rayvive.runtime.episode import Episode
from rayvive.runtime.raw_vector import RawVectorWriter, as_numbers
from rayvive.runtime.session import Session
from rayvive.runtime.step import Step
from rayvive.runtime.steppers import BatchStepper, RowStepper, State, observation_writer
from rayvive.spaces import to_gymnasium

if TYPE_CHECKING:
    import gymnasium

    Seed = np.random.Generator | int | None

__all__ = ["Policy", "Step"]

_MAX_THREADS = 256


class Policy:
    """Computes what the old policy computed. It keeps nothing between calls, and threads may share it."""

    def __init__(self, spec: PolicySpec, is_capped: bool = False) -> None:
        """`is_capped` is for a stranger's graph whose need of memory is not known beforehand."""
        check_consistency(spec)
        self.spec, self._is_capped = spec, is_capped
        self._batch_steppers: dict[int, BatchStepper] = {}
        self._idle_steppers: list[RowStepper] = []

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.spec, self._is_capped)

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
        batch = () if batch_size is None else (batch_size,)
        return tuple(np.broadcast_to(row, batch + row.shape).copy() for row in self.spec.graph.initial_state)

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
            stepper = RowStepper(self.spec, self._row_session)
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
        rows = self._observations.batch(obs, raw_vector_dtype(self.spec))
        generator = _generator(rng) if explore else None
        return self._batch_stepper(threads).step(rows, state, prev_action, prev_reward, generator)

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
        return self._network_stepper.step(rows, state, prev_action, prev_reward, generator)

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
        from rayvive.runtime.predicting import predict

        return predict(self, observation, state, episode_start, deterministic, reward)

    @cached_property
    def _row_session(self) -> Session:
        return Session(from_raw_vector(self.spec), batch=1, is_capped=self._is_capped)

    @cached_property
    def _actor_session(self) -> Session:
        if VALUE not in self.spec.graph.outputs:
            return self._row_session
        actor = from_raw_vector(self.spec).pruned(name for name in self.spec.graph.outputs if name != VALUE)
        return Session(actor, batch=1, is_capped=self._is_capped)

    def _batch_stepper(self, threads: int) -> BatchStepper:
        if not isinstance(threads, int | np.integer) or not 1 <= threads <= _MAX_THREADS:
            raise RayviveError(f"threads is {threads!r}. Pass a whole number from 1 to {_MAX_THREADS}.")
        if threads not in self._batch_steppers:
            session = Session(from_raw_vector(self.spec), threads=int(threads), is_capped=self._is_capped)
            self._batch_steppers[threads] = BatchStepper(self.spec, session)
        return self._batch_steppers[threads]

    @cached_property
    def _network_stepper(self) -> BatchStepper:
        return BatchStepper(self.spec, Session(self.spec.graph, is_capped=self._is_capped))

    @cached_property
    def _observations(self) -> RawVectorWriter:
        return observation_writer(self.spec)


def _generator(seed: Seed) -> np.random.Generator:
    try:
        return np.random.default_rng(seed)
    except (TypeError, ValueError) as error:
        raise RayviveError(
            f"{seed!r} is no seed. Pass a NumPy Generator, or an integer from 0 up."
        ) from error
