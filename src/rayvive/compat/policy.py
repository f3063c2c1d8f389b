"""The old `Policy`: the base that scripts subclass, and RLlib's own kind, on top of a restored network."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import numpy as np

from rayvive.checkpoint import POLICY_STATE, SavedPolicy
from rayvive.compat.actions import clip_action, previous_actions, row_of, scaled, states_in
from rayvive.compat.checkpoints import open_checkpoint, require_any, restore_found
from rayvive.compat.defaults import Config, default_config, merge_dicts, without_copied_defaults
from rayvive.compat.fetches import fetches
from rayvive.compat.model_view import ModelView
from rayvive.compat.restoring import Restored, note, restore_policy
from rayvive.compat.setups import DEFAULT_POLICY_ID
from rayvive.compat.training import refuse_acting_changes, refuse_training
from rayvive.compat.weights import in_old_form, with_weights
from rayvive.errors import RayviveError
from rayvive.graph.model import PREV_ACTION, PREV_REWARD
from rayvive.releases import chosen
from rayvive.releases.versions import Release, Version
from rayvive.runtime import policy as runtime
from rayvive.runtime.step import Step
from rayvive.spaces import Dict, Tuple, from_gym
from rayvive.standins.preprocessors import Preprocessor, get_base_struct_from_space

Outputs = tuple[Any, list[Any], dict[str, Any]]

_serial_numbers = itertools.count()


@dataclass
class PolicySpec:
    policy_class: type | None = None
    observation_space: Any = None
    action_space: Any = None
    config: Mapping[str, Any] | None = None


class Policy:
    model: Any = None
    global_timestep = 0

    def __init__(self, observation_space: Any, action_space: Any, config: dict[str, Any]) -> None:
        self.observation_space, self.action_space, self.config = observation_space, action_space, config
        self.view_requirements: dict[str, Any] = {}

    @property
    def action_space_struct(self) -> Any:
        return get_base_struct_from_space(self.action_space)

    @action_space_struct.setter
    def action_space_struct(self, struct: Any) -> None:
        """Subclasses set it to just what it is."""

    @staticmethod
    def from_checkpoint(checkpoint: Any, policy_ids: Iterable[str] | None = None) -> Any:
        """One policy for a policy's own folder, and a dict of them for an algorithm's."""
        opened = open_checkpoint(checkpoint, {})
        outcomes = {
            name: restore_found(found, {}, is_declared=False)
            for name, found in opened.policies.items()
            if policy_ids is None or name in policy_ids
        }
        require_any(outcomes)
        policies = {}
        for name, outcome in outcomes.items():
            policies[name] = policy = NetworkPolicy(None, None, opened.shown_config(name))
            policy.policy_id = name
            policy.adopt(outcome)
        return next(iter(policies.values())) if (opened.path / POLICY_STATE).is_file() else policies

    def compute_actions(self, obs_batch: Any, state_batches: Any = None, *args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} must define compute_actions.")

    def compute_actions_from_input_dict(
        self,
        input_dict: Mapping[str, Any],
        explore: bool | None = None,
        timestep: int | None = None,
        **kwargs: Any,
    ) -> Any:
        return self.compute_actions(
            input_dict["obs"],
            states_in(input_dict),
            prev_action_batch=input_dict.get("prev_actions"),
            prev_reward_batch=input_dict.get("prev_rewards"),
            explore=explore,
            timestep=timestep,
        )

    def compute_single_action(
        self,
        obs: Any = None,
        state: Sequence[Any] | None = None,
        prev_action: Any = None,
        prev_reward: Any = None,
        info: Any = None,
        episode: Any = None,
        clip_actions: bool | None = None,
        explore: bool | None = None,
        timestep: int | None = None,
        **kwargs: Any,
    ) -> Outputs:
        if (given := kwargs.get("input_dict")) is not None:
            obs, state = given["obs"], states_in(given)
            prev_action, prev_reward = given.get("prev_actions"), given.get("prev_rewards")
        singles = {"prev_action_batch": prev_action, "prev_reward_batch": prev_reward, "info_batch": info}
        actions, states, fetches = self.compute_actions(
            [obs],
            [np.asarray(member)[None] for member in (() if state is None else state)],
            **{name: None if value is None else [value] for name, value in singles.items()},
            episodes=None if episode is None else [episode],
            explore=explore,
            timestep=timestep,
        )
        action = self._first_action(actions)
        if clip_actions:
            action = clip_action(action, self.action_space)
        return action, [member[0] for member in states], {key: value[0] for key, value in fetches.items()}

    def _first_action(self, actions: Any) -> Any:
        return row_of(actions, 0)

    def get_initial_state(self) -> list[Any]:
        return []

    def is_recurrent(self) -> bool:
        return bool(self.get_initial_state())

    def num_state_tensors(self) -> int:
        return len(self.get_initial_state())

    def get_weights(self) -> Any:
        return None

    def set_weights(self, weights: Any) -> None:
        pass

    def get_state(self) -> Any:
        return self.get_weights()

    def set_state(self, state: Any) -> None:
        is_wrapped = isinstance(state, Mapping) and "weights" in state and "global_timestep" in state
        self.set_weights(state["weights"] if is_wrapped else state)

    def learn_on_batch(self, samples: Any) -> Any:
        refuse_training("Policy.learn_on_batch()")


class RandomPolicy(Policy):
    """The partner from RLlib's examples."""

    def compute_actions(
        self, obs_batch: Any, state_batches: Any = None, *args: Any, **kwargs: Any
    ) -> Outputs:
        return [self.action_space.sample() for _ in obs_batch], [], {}


class TupleActions(NamedTuple):
    batches: list[Any]


class NetworkPolicy(Policy):
    """It has no network until it gets weights: random ones would only hide a restore that missed."""

    algorithm: ClassVar[str | None] = None

    def __init__(self, observation_space: Any, action_space: Any, config: Config, **kwargs: Any) -> None:
        defaults = default_config(self.algorithm, chosen.script().version)
        given = getattr(config, "own_settings", lambda: without_copied_defaults(defaults, config))()
        super().__init__(None, action_space, merge_dicts(defaults, config))
        self.settings: Config = given
        self.policy_id, self.trainer_algorithm = DEFAULT_POLICY_ID, self.algorithm
        self.raw_observation_space = getattr(observation_space, "original_space", observation_space)
        self._restored: Restored | RayviveError | None = None
        self._unfiltered: runtime.Policy | None = None
        self._generator: np.random.Generator | None = None
        self._describe()

    @classmethod
    def with_updates(cls, name: str | None = None, **changes: Any) -> type:
        refuse_acting_changes(cls, changes)
        return type(name or cls.__name__, (cls,), {})

    @classmethod
    def as_eager(cls) -> type:
        """Eager, traced or neither, a network is the same step graph, so there is nothing to wrap."""
        return cls

    with_tracing = as_eager

    # Weights

    @property
    def restored(self) -> Restored:
        if isinstance(self._restored, Restored):
            return self._restored
        raise self._restored or RayviveError(
            f"Policy {self.policy_id!r} has no weights yet. Call restore() or set_weights() first."
        )

    def adopt(self, restored: Restored | RayviveError) -> None:
        self._restored, self._unfiltered = restored, None
        if isinstance(restored, Restored):
            if self.raw_observation_space is None:
                self.raw_observation_space = restored.policy.observation_space
            if self.action_space is None:
                self.action_space = restored.policy.action_space
            self._describe()

    def _describe(self) -> None:
        if self.raw_observation_space is not None:
            is_restored = isinstance(self._restored, Restored)
            release = self.restored.conventions.version if is_restored else chosen.script().version
            self.preprocessor = preprocessor_of(self.raw_observation_space, release)
            self.observation_space = self.preprocessor.observation_space
        self.model = ModelView(self)

    def get_weights(self) -> Any:
        saved, graph = self.restored.saved, self.restored.policy.spec.graph
        return (
            in_old_form(saved.weights, saved.weight_layout) if saved else in_old_form(graph.weights, "named")
        )

    def set_weights(self, weights: Any) -> None:
        if isinstance(self._restored, Restored) and self._restored.saved:
            self.adopt(restore_policy(with_weights(self._restored.saved, weights), {}, is_declared=False))
            return
        release = chosen.script().version
        if chosen.stated is None:
            note(f"Bare weights name no release: Ray {chosen.script()} is assumed (--release).")
        spaces = [
            None if space is None else from_gym(space)
            for space in (self.raw_observation_space, self.action_space)
        ]
        blank = SavedPolicy(self.policy_id, Path("set_weights()"), Release(release, release), {})
        blank = replace(blank, observation_space=spaces[0], action_space=spaces[1])
        blank.algorithm = self.trainer_algorithm
        self.adopt(restore_policy(with_weights(blank, weights), self.settings))

    # Acting

    def get_initial_state(self) -> list[Any]:
        return list(self.restored.policy.initial_state())

    def compute_actions(
        self,
        obs_batch: Any,
        state_batches: Any = None,
        prev_action_batch: Any = None,
        prev_reward_batch: Any = None,
        info_batch: Any = None,
        episodes: Any = None,
        explore: bool | None = None,
        timestep: int | None = None,
        **kwargs: Any,
    ) -> Outputs:
        """Observations are already preprocessed and filtered, and actions are not scaled."""
        explores = self.explores(explore)
        step = self.step_batch(obs_batch, state_batches, prev_action_batch, prev_reward_batch, explores)
        actions, states, fetched = self._outputs(step, explores, batch_axes=1)
        return TupleActions(list(actions)) if self._has_batched_tuples() else actions, states, fetched

    def compute_single_action(self, *args: Any, **kwargs: Any) -> Outputs:
        unsquash = kwargs.pop("unsquash_actions", kwargs.pop("normalize_actions", None))
        if not self.restored.conventions.policy_scales:
            return super().compute_single_action(*args, **kwargs)
        clip = kwargs.pop("clip_actions", None)
        action, state, fetched = super().compute_single_action(*args, **kwargs)
        return self.scaled(action, unsquash, clip), state, fetched

    def act_on_raw(
        self, obs: Any, state: Any, prev_action: Any, prev_reward: Any, explore: bool | None
    ) -> Outputs:
        """One step for the trainer, which preprocessed and filtered. The action is not scaled."""
        policy, explores = self._behind_trainer(), self.explores(explore)
        batches = self._previous(None if prev_action is None else [prev_action], prev_reward, rows=1)
        prev_action, prev_reward = (None if batch is None else row_of(batch, 0) for batch in batches)
        step = policy.step(obs, self._state(state), prev_action, prev_reward, explores, self._rng())
        self.model.note_value(step.value)
        action, states, fetched = self._outputs(step, explores, batch_axes=0)
        if self._has_batched_tuples():
            action = [np.asarray(member)[None] for member in action]
        return action, states, fetched

    def step_batch(self, obs: Any, state: Any, prev_action: Any, prev_reward: Any, explore: bool) -> Step:
        policy, space = self.restored.policy, self.restored.policy.spec.observation_space
        is_listed = isinstance(obs, list) and obs and isinstance(obs[0], Mapping | tuple)
        is_nested = isinstance(space, Dict | Tuple) and (is_listed or isinstance(obs, Mapping | tuple))
        if is_nested:  # as Ray passed them with its preprocessors off
            obs = _stacked(obs) if is_listed else obs
        step = self._without_filter().step_batch if is_nested else policy.step_network
        previous = self._previous(prev_action, prev_reward, _row_count(obs, is_nested))
        result = step(obs, self._state(state), *previous, explore=explore, rng=self._rng())
        self.model.note_value(result.value)
        return result

    def explores(self, explore: bool | None) -> bool:
        return bool(self.config.get("explore", True) if explore is None else explore)

    def scaled(self, action: Any, unsquash: bool | None, clip: bool | None) -> Any:
        restored = self.restored
        space = restored.policy.spec.action_space
        return scaled(action, space, restored.config, restored.conventions, unsquash, clip)

    def has_own_acting(self) -> bool:
        """Whether a script's subclass has replaced a method that the trainer went through."""
        names = ("compute_actions", "compute_single_action", "compute_actions_from_input_dict")
        return any(getattr(type(self), name) is not getattr(NetworkPolicy, name) for name in names)

    def _first_action(self, actions: Any) -> Any:
        return actions.batches if isinstance(actions, TupleActions) else row_of(actions, 0)

    def _has_batched_tuples(self) -> bool:
        is_tuple = isinstance(self.restored.policy.spec.action_space, Tuple)
        return is_tuple and self.restored.conventions.tuple_actions_are_batches

    def _behind_trainer(self) -> runtime.Policy:
        restored = self.restored
        if restored.policy.spec.filter is None:
            if restored.config.get("observation_filter", "NoFilter") != "NoFilter":
                raise RayviveError(
                    f"The config gives policy {self.policy_id!r} an observation filter, but no statistics "
                    "came with its weights. Restore the checkpoint that has them."
                )
        elif restored.config.get("enable_connectors") and restored.conventions.skips_filter_with_connectors:
            if self._unfiltered is None:
                note(
                    f"Policy {self.policy_id!r} was trained behind an observation filter, which this call "
                    "skips, as it did from Ray 2.2. rayvive.load applies it."
                )
            return self._without_filter()
        return restored.policy

    def _without_filter(self) -> runtime.Policy:
        if self._unfiltered is None:
            self._unfiltered = runtime.Policy(replace(self.restored.policy.spec, filter=None))
        return self._unfiltered

    def _state(self, given: Any) -> tuple[Any, ...]:
        if not self.restored.policy.is_recurrent:
            return ()
        if given is None or not len(given):
            raise RayviveError(
                f"Policy {self.policy_id!r} is recurrent, and was given no state. Start with "
                "get_initial_state(), then pass each call the state that the last one returned."
            )
        return tuple(given)

    def _previous(self, actions: Any, rewards: Any, rows: int) -> tuple[Any, Any]:
        """Batches for the runtime. Scripts pass these to every network, and most never read them."""
        spec = self.restored.policy.spec
        reads_action, reads_reward = (name in spec.graph.inputs for name in (PREV_ACTION, PREV_REWARD))
        return (
            previous_actions(actions, spec.action_space, rows)
            if reads_action and actions is not None
            else None,
            np.ravel(rewards) if reads_reward and rewards is not None else None,
        )

    def _outputs(self, step: Step, explored: bool, batch_axes: int) -> Outputs:
        spec = self.restored.policy.spec
        # Attention returned only the newest row of a memory, and the caller kept the window.
        states = [
            np.take(state, -1, batch_axes) if index in spec.graph.memory_states else state
            for index, state in enumerate(step.state)
        ]
        return step.raw_action, states, fetches(spec, step, explored, self.restored.conventions)

    def _rng(self) -> np.random.Generator:
        """With no seed in the config, a script that seeds NumPy is repeatable. NumPy's state stays."""
        if self._generator is None:
            seed = self.config.get("seed")
            words = np.random.get_state()[1][:8].tolist()  # type: ignore[index]
            entropy = (
                [*words, next(_serial_numbers)] if seed is None else [seed, *str(self.policy_id).encode()]
            )
            self._generator = np.random.default_rng(entropy)
        return self._generator


def _stacked(rows: list[Any]) -> Any:
    first = rows[0]
    if isinstance(first, Mapping):
        return {key: _stacked([row[key] for row in rows]) for key in first}
    return (
        tuple(map(_stacked, map(list, zip(*rows, strict=True))))
        if isinstance(first, tuple)
        else np.array(rows)
    )


def _row_count(obs: Any, is_nested: bool) -> int:
    while is_nested and isinstance(obs, Mapping | tuple):
        obs = next(iter(obs.values() if isinstance(obs, Mapping) else obs))
    return len(np.atleast_1d(obs))


def preprocessor_of(space: Any, release: Version) -> Preprocessor:
    """As the release that saved the policy had it."""
    with chosen.acting_as(release):
        return Preprocessor(space)
