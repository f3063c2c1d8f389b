"""A restored policy, stepped in the ways that old code stepped one."""

from __future__ import annotations

import itertools
from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from rayvive.compat.actions import previous_actions, row_of, scaled
from rayvive.compat.fetches import fetches
from rayvive.compat.restoring import Restored, note, policy_of
from rayvive.errors import RayviveError
from rayvive.graph.model import PREV_ACTION, PREV_REWARD
from rayvive.runtime.policy import Policy, Step
from rayvive.spaces import Dict, Tuple

Outputs = tuple[Any, list[Any], dict[str, Any]]

_serial_numbers = itertools.count()


class Network:
    """`last_value` is that of the latest step, which a model's `value_function` gave."""

    def __init__(self, restored: Restored, policy_id: str, seed: int | None) -> None:
        self.restored, self.spec, self.release = restored, restored.policy.spec, restored.conventions
        self._policy_id, self._seed = policy_id, seed
        self.last_value: Any = None

    def step_raw(
        self,
        obs: Any,
        state: Any,
        prev_action: Any,
        prev_reward: Any,
        explore: bool,
        as_sampler: bool = False,
    ) -> Step:
        """One observation as the environment gives it, through `compute_action` or the sampler."""
        batches = self._previous(None if prev_action is None else [prev_action], prev_reward, rows=1)
        prev_action, prev_reward = (None if batch is None else row_of(batch, 0) for batch in batches)
        policy = self._filtered(as_sampler)
        step = policy.step(obs, self._state(state), prev_action, prev_reward, explore, self._rng)
        self.last_value = step.value
        return step

    def step_batch(self, obs: Any, state: Any, prev_action: Any, prev_reward: Any, explore: bool) -> Step:
        """Observations are already preprocessed and filtered."""
        obs, state, prev_action, prev_reward = map(_detached, (obs, state, prev_action, prev_reward))
        is_listed = isinstance(obs, list) and obs and isinstance(obs[0], Mapping | tuple)
        is_structured = is_listed or isinstance(obs, Mapping | tuple)
        is_nested = isinstance(self.spec.observation_space, Dict | Tuple) and bool(is_structured)
        if is_nested:  # as Ray passed them with its preprocessors off
            obs = _stacked(obs) if is_listed else obs
        step = self._unfiltered.step_batch if is_nested else self.restored.policy.step_network
        previous = self._previous(prev_action, prev_reward, _row_count(obs, is_nested))
        result = step(obs, self._state(state), *previous, explore=explore, rng=self._rng)
        self.last_value = result.value
        return result

    def outputs(self, step: Step, explored: bool, batch_axes: int) -> Outputs:
        # Attention returned only the newest row of a memory, and the caller kept the window.
        states = [
            np.take(state, -1, batch_axes) if index in self.spec.graph.memory_states else state
            for index, state in enumerate(step.state)
        ]
        return step.raw_action, states, fetches(self.spec, step, explored, self.release)

    def scaled(self, action: Any, unsquash: bool | None, clip: bool | None) -> Any:
        if clip is None and self.restored.saved and self.restored.saved.module:  # as its connectors did
            clip = self.spec.action_rule.scaling == "clip"
        return scaled(action, self.spec.action_space, self.restored.config, self.release, unsquash, clip)

    def reward_as_seen(self, reward: float) -> float:
        """Only connectors clipped the reward that a network reads, and only for True or a float."""
        config = self.restored.config
        limit = config.get("clip_rewards") if config.get("enable_connectors") else None
        if limit is True:
            return float(np.sign(reward))
        return (
            float(np.clip(reward, -abs(limit), abs(limit))) if isinstance(limit, float) and limit else reward
        )

    @property
    def has_batched_tuples(self) -> bool:
        return isinstance(self.spec.action_space, Tuple) and self.release.tuple_actions_are_batches

    @property
    def _skips_filter(self) -> bool:
        """As `compute_single_action` did, but for the new API stack's runners, where it never worked."""
        module = self.restored.saved and self.restored.saved.module
        has_connectors = self.restored.config.get("enable_connectors") and (not module or module.is_in_policy)
        return bool(has_connectors and self.release.skips_filter_with_connectors)

    def _filtered(self, as_sampler: bool) -> Policy:
        config = self.restored.config
        if self.spec.filter is None:
            is_unused = (
                as_sampler and config.get("enable_connectors") and self.release.connectors_ignore_filter
            )
            if config.get("observation_filter", "NoFilter") != "NoFilter" and not is_unused:
                raise RayviveError(
                    f"The config gives policy {self._policy_id!r} an observation filter, but no statistics "
                    "came with its weights. Restore the checkpoint that has them."
                )
        elif not as_sampler and self._skips_filter:
            if "_unfiltered" not in vars(self):
                note(
                    f"Policy {self._policy_id!r} was trained behind an observation filter, which this call "
                    "skips, as it did from Ray 2.2. rayvive.load applies it."
                )
            return self._unfiltered
        return self.sampled if as_sampler else self.restored.policy

    @cached_property
    def sampled(self) -> Policy:
        """With what the sampler's connectors did to earlier actions and rewards, and to the action."""
        saved, config = self.restored.saved, self.restored.config
        may_differ = self.spec.graph.inputs.keys() & {PREV_ACTION, PREV_REWARD} or config.get("clip_actions")
        if saved and not saved.module and may_differ and config.get("enable_connectors"):
            return policy_of(replace(saved, config={**saved.config, "enable_connectors": True}))
        return self.restored.policy

    @cached_property
    def _unfiltered(self) -> Policy:
        return Policy(replace(self.spec, filter=None))

    def _state(self, given: Any) -> tuple[Any, ...]:
        if not self.restored.policy.is_recurrent:
            return ()
        if given is None or not len(given):
            raise RayviveError(
                f"Policy {self._policy_id!r} is recurrent, and was given no state. Start with "
                "get_initial_state(), then pass each call the state that the last one returned."
            )
        return tuple(given)

    def _previous(self, actions: Any, rewards: Any, rows: int) -> tuple[Any, Any]:
        """Batches for the runtime. Scripts pass these to every network, and most never read them."""
        inputs = self.spec.graph.inputs
        has_actions = PREV_ACTION in inputs and actions is not None
        return (
            previous_actions(actions, self.spec.action_space, rows) if has_actions else None,
            np.ravel(rewards) if PREV_REWARD in inputs and rewards is not None else None,
        )

    @cached_property
    def _rng(self) -> np.random.Generator:
        """With no seed in the config, a script that seeds NumPy is repeatable. NumPy's state stays."""
        if self._seed is not None:
            return np.random.default_rng([self._seed, *str(self._policy_id).encode()])
        words = np.random.get_state()[1][:8].tolist()  # type: ignore[index]
        return np.random.default_rng([*words, next(_serial_numbers)])


def _stacked(rows: list[Any]) -> Any:
    first = rows[0]
    if isinstance(first, Mapping):
        return {key: _stacked([row[key] for row in rows]) for key in first}
    if isinstance(first, tuple):
        return tuple(map(_stacked, map(list, zip(*rows, strict=True))))
    return np.array(rows)


def _row_count(obs: Any, is_nested: bool) -> int:
    while is_nested and isinstance(obs, Mapping | tuple):
        obs = next(iter(obs.values() if isinstance(obs, Mapping) else obs))
    return len(np.atleast_1d(obs))


def _detached(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_detached, value))
    return value.detach().cpu().numpy() if hasattr(value, "detach") else value
