"""One policy of an agent, and its way through one episode."""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from rayvive.errors import MissingInformation, RayviveError
from rayvive.graph.model import PREV_ACTION, PREV_REWARD, Array
from rayvive.graph.policy_spec import PolicySpec, Preprocessing, with_dict_order
from rayvive.graph.preprocessing import check_consistency, input_shape
from rayvive.runtime.actions import as_generator
from rayvive.runtime.inputs import as_numbers
from rayvive.runtime.predict import Predictor
from rayvive.runtime.steppers import Actor, RowStepper, State, Step, Steppers, initial_state
from rayvive.runtime.stored_config import from_stored, public_config, withheld_settings
from rayvive.spaces import Box, leaves, nest, to_gymnasium

if TYPE_CHECKING:
    import gymnasium

    Seed = np.random.Generator | int | None

__all__ = ["SMALLEST_BATCH", "Episode", "Policy", "Step"]

SMALLEST_BATCH = 4  # fewer rows are faster one by one


class Policy:
    """Computes what an old policy computed. It keeps nothing between calls, so threads may share it.

    Args:
        spec: The network and all that surrounds it.
        is_capped: Limit the memory of a step. This is for a stranger's graph whose sizes are not known.

    Attributes:
        reads_prev_action: Whether the network reads the previous action.
        reads_prev_reward: Whether it reads the previous reward.
        trainer_config: The `config` of its agent, so that it is evaluated in the same game.
        missing_env_settings: Those of its agent too.
    """

    def __init__(self, spec: PolicySpec, is_capped: bool = False) -> None:
        check_consistency(spec)
        self.spec, self.is_capped = spec, is_capped
        self.reads_prev_action = PREV_ACTION in spec.graph.inputs
        self.reads_prev_reward = PREV_REWARD in spec.graph.inputs
        self.trainer_config: Mapping[str, Any] = {}
        self.missing_env_settings: tuple[str, ...] = ()
        self._steppers = Steppers(spec, is_capped)
        self._count_rows = self._steppers.observations.count_rows
        self._actor = self.actor()
        # Steppers that no call is using. `pop` is atomic, so no two threads get the same buffers.
        self._for_step: list[RowStepper] = []
        self._for_step_batch: list[RowStepper] = []
        self._for_episodes: list[deque[RowStepper]] = []

    def __reduce__(self) -> tuple[Any, ...]:
        """Like a converted agent, a pickled policy holds no private setting."""
        config = self.trainer_config
        state = {
            "trainer_config": from_stored(public_config(config)) if config else {},
            "missing_env_settings": tuple(sorted({*self.missing_env_settings, *withheld_settings(config)})),
        }
        return type(self), (self.spec, self.is_capped), state

    def __repr__(self) -> str:
        kind = "recurrent" if self.is_recurrent else "feed-forward"
        return f"<rayvive.Policy, {kind}: {self.spec.observation_space} -> {self.spec.action_space}>"

    @cached_property
    def observation_space(self) -> gymnasium.Space[Any]:
        """The gymnasium space of raw observations."""
        return to_gymnasium(self.spec.observation_space)

    @cached_property
    def action_space(self) -> gymnasium.Space[Any]:
        """The gymnasium space of the environment's actions."""
        return to_gymnasium(self.spec.action_space)

    @property
    def is_recurrent(self) -> bool:
        """Whether the policy carries a state from step to step."""
        return bool(self.spec.graph.initial_state)

    def initial_state(self, batch_size: int | None = None) -> tuple[Array, ...]:
        """Return the state at an episode's start, in the old model's order.

        Args:
            batch_size: The number of rows, for `step_batch`.
        """
        return initial_state(self.spec, () if batch_size is None else (batch_size,))

    def initial_action(self, batch_size: int | None = None) -> Any:
        """Return the zeros that stood for the previous action at an episode's start.

        Args:
            batch_size: The number of rows, for `step_batch`.
        """
        batch, space = () if batch_size is None else (batch_size,), self.spec.action_space
        return nest(space, (np.zeros(batch + leaf.shape, leaf.dtype)[()] for _, leaf in leaves(space)))

    def with_dict_order(self, returned: Any) -> Policy:
        """Return this policy, told in which order it read the members of a Dict in training.

        Args:
            returned: An observation of the training environment, or what its dicts were: "plain", or
                "ordered" for OrderedDicts in the order of the space.
        """
        if (spec := with_dict_order(self.spec, returned)) is self.spec:
            return self
        policy = Policy(spec, self.is_capped)
        policy.trainer_config, policy.missing_env_settings = self.trainer_config, self.missing_env_settings
        return policy

    def step(
        self,
        obs: Any,
        state: State = (),
        prev_action: Any = None,
        prev_reward: float | None = None,
        explore: bool = False,
        rng: Seed = None,
    ) -> Step:
        """Act on one observation.

        Args:
            obs: The observation, as the environment gives it.
            state: `initial_state()`, or the `state` of the last step.
            prev_action: The `raw_action` of the last step.
            prev_reward: What the last action earned. Both may be left out with the initial state, and where
                the network does not read them.
            explore: Sample the action as old RLlib did, instead of taking the likeliest.
            rng: A NumPy generator or a seed, for `explore`.

        Raises:
            MissingInformation: The network reads a previous action or reward that was left out.
            RayviveError: An input does not fit, or the network gives NaN.
        """
        idle = self._for_step
        try:
            stepper = idle.pop()
        except IndexError:
            stepper = self._steppers.row((), with_value=True)
        try:
            stepper.set_state(state)
            generator = as_generator(rng) if explore else None
            return stepper.step(*stepper.advance(obs, prev_action, prev_reward, generator))
        finally:
            idle.append(stepper)

    def act(
        self,
        obs: Any,
        state: State = (),
        prev_action: Any = None,
        prev_reward: float | None = None,
        rng: np.random.Generator | None = None,
    ) -> tuple[Any, Any, tuple[Array, ...]]:
        """Like `step`, but faster, because it leaves out the logits and the value.

        Args:
            obs, state, prev_action, prev_reward: As for `step`.
            rng: A NumPy generator to sample from, or None for the likeliest action.

        Returns:
            The action, the raw action and the next state.
        """
        return self._actor.act(obs, state, prev_action, prev_reward, rng)

    def actor(self) -> Actor:
        """Return `act` for one caller, who can ask for the value of its last step afterwards."""
        return Actor(self._steppers)

    def act_batch(
        self,
        obs: Any,
        state: State = (),
        prev_action: Any = None,
        prev_reward: Any = None,
        rng: np.random.Generator | None = None,
    ) -> tuple[Any, Any, tuple[Array, ...]]:
        """Like `act`, with the batches that `step_batch` takes and gives."""
        steppers = self._steppers
        rows = steppers.observations.batch(obs, steppers.dtype)
        step = steppers.batch(with_value=False).step(rows, state, prev_action, prev_reward, rng)
        return step.action, step.raw_action, step.state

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
        """Like `step`, with a leading batch axis on every array that goes in or comes out.

        Args:
            obs: The same nesting as one observation, of batched arrays; or a list of observations.
            state, prev_action, prev_reward, explore, rng: As for `step`.
            threads: How many threads share this one call. More than one pays from about a hundred rows.
        """
        generator = as_generator(rng) if explore else None
        if self._count_rows(obs, False) != 1 or threads != 1:
            steppers = self._steppers
            rows = steppers.observations.batch(obs, steppers.dtype)
            return steppers.batch(True, threads).step(rows, state, prev_action, prev_reward, generator)
        idle = self._for_step_batch
        try:
            stepper = idle.pop()
        except IndexError:
            stepper = self._steppers.row((1,), with_value=True)
        try:
            stepper.set_state(state)
            return stepper.step(*stepper.advance(obs, prev_action, prev_reward, generator))
        finally:
            idle.append(stepper)

    def step_network(
        self,
        network_input: Any,
        state: State = (),
        prev_action: Any = None,
        prev_reward: Any = None,
        explore: bool = False,
        rng: Seed = None,
    ) -> Step:
        """Like `step_batch` with no preprocessing and no filter, as the old `Policy.compute_actions` was.

        Args:
            network_input: A batch of preprocessed observations, each in the network's shape or flat.
            state, prev_action, prev_reward, explore, rng: As for `step`.
        """
        network, shape = self._network
        rows = network_input if type(network_input) is np.ndarray else as_numbers(network_input, "The batch")
        if rows.shape[1:] != shape:
            sizes = [size for size in rows.shape[1:] if size != 1]
            if not rows.ndim or sizes not in (
                [n for n in each if n != 1] for each in (shape, [math.prod(shape)])
            ):
                raise RayviveError(
                    f"The batch has shape {rows.shape}, but the network reads rows of shape {shape}. "
                    "Pass preprocessed observations, with a leading batch axis."
                )
            rows = rows.reshape(len(rows), *shape)
        return (network or self).step_batch(rows, state, prev_action, prev_reward, explore, rng)

    @cached_property
    def _network(self) -> tuple[Policy | None, tuple[int, ...]]:
        """The policy without preprocessing and filter (None if it has neither), and its input's shape."""
        spec = self.spec
        shape = input_shape(spec.observation_space, spec.preprocessing)
        if isinstance(spec.observation_space, Box) and (spec.preprocessing, spec.filter) == (
            Preprocessing(),
            None,
        ):
            return None, shape
        bare = replace(spec, observation_space=Box(shape), preprocessing=Preprocessing(), filter=None)
        return Policy(bare, self.is_capped), shape

    def episode(self, seed: Seed = None, explore: bool | None = None) -> Episode:
        """Start an episode, which carries the state and the previous action for you.

        Args:
            seed: A NumPy generator or a seed. With one, actions are sampled; without, they are greedy.
            explore: Whether to sample, whatever `seed` is.
        """
        samples = seed is not None if explore is None else explore
        return Episode(self, as_generator(seed) if samples and seed is not None else None, bool(samples))

    def predict(
        self,
        observation: Any,
        state: Any = None,
        episode_start: Any = None,
        deterministic: bool = False,
        *,
        reward: Any = None,
    ) -> tuple[Any, Any]:
        """Act on one observation or a batch, with the arguments and results of stable-baselines3.

        Args:
            observation: One observation, or a batch.
            state: None, or what the last call returned. It carries the previous action too.
            episode_start: For each observation, whether it starts an episode, which resets its state.
            deterministic: Take the likeliest action. Samples follow `np.random.seed`.
            reward: What the last action earned. A policy that reads it needs this.

        Returns:
            The action and the next state.
        """
        return self._predictor.predict(observation, state, episode_start, deterministic, reward)

    @cached_property
    def _predictor(self) -> Predictor:
        return Predictor(self._steppers)


class Episode:
    """Carries the state and the previous action from step to step. Made by `Policy.episode`.

    While nobody reads `state` or `last_step`, the value is left out and the state stays in its buffers:
    a ring of steppers, each of which writes where the next reads. A step that is refused changes nothing.
    """

    def __init__(self, policy: Policy, rng: np.random.Generator | None = None, explore: bool = False) -> None:
        self.policy = policy
        self._rng, self._is_unseeded = rng, explore and rng is None
        self._ring: deque[RowStepper] = deque()  # the last to have run, then the next
        self._is_watched = False
        self.reset()

    def __getstate__(self) -> dict[str, Any]:
        self._copy_out()
        return {**vars(self), "_ring": deque()}

    def __del__(self) -> None:
        if self._ring:  # binding buffers takes as long as many steps, so the next episode reuses them
            self.policy._for_episodes.append(self._ring)

    def reset(self) -> None:
        """Forget the episode so far. The random numbers go on, so the next episode differs."""
        self._state = self.policy.initial_state()
        self._last_step: Step | None = None
        # The action and the raw one, while the rest of the last step lies in the ring.
        self._actions: tuple[Any, Any] | None = None

    def act(self, obs: Any, reward: float | None = None) -> Any:
        """Return the action for the environment.

        Args:
            obs: The observation, as the environment gives it.
            reward: What the previous action earned. A policy that reads it needs it after the first step.

        Raises:
            MissingInformation: The policy reads the reward, which was left out.
            RayviveError: An input does not fit, or the network gives NaN.
        """
        ring, rng = self._ring, as_generator(None) if self._is_unseeded else self._rng
        if reward is None and self.policy.reads_prev_reward:
            if self._actions is not None or self._last_step is not None:
                raise MissingInformation(
                    "This policy reads the previous reward, and would act differently without it. "
                    "Pass what the last action earned: episode.act(obs, reward)."
                )
            reward = 0.0
        # Training fed back the action before it was clipped or rescaled.
        if self._actions is not None:
            previous = self._actions[1]
        else:
            policy, last = self.policy, self._last_step
            previous = (
                last.raw_action if last else policy.initial_action() if policy.reads_prev_action else None
            )
            if self._is_watched:
                step = policy.step(obs, self._state, previous, reward, rng is not None, rng)
                self._state, self._last_step, self._is_watched = step.state, step, False
                return step.action
            if not ring:
                try:
                    ring = self._ring = policy._for_episodes.pop()
                except IndexError:
                    ring.extend(policy._steppers.ring())
            ring[1].set_state(self._state)
        self._actions = actions = ring[1].advance(obs, previous, reward, rng)
        ring.rotate(-1)
        return actions[0]

    @property
    def state(self) -> tuple[Array, ...]:
        """The recurrent state that the next step will read."""
        self._copy_out()
        return self._state

    @property
    def last_step(self) -> Step | None:
        """All that the last step computed, or None before the first."""
        self._copy_out()
        return self._last_step

    def _copy_out(self) -> None:
        self._is_watched = True
        if self._actions is not None:
            stepper = self._ring[0]
            step = stepper.step(*self._actions)._replace(value=self.policy._steppers.value(stepper))
            self._state, self._last_step, self._actions = step.state, step, None
