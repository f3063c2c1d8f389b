"""A restored policy, stepped in the ways that old code stepped one."""

from __future__ import annotations

import warnings
from collections import OrderedDict
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cached_property
from itertools import zip_longest
from typing import Any, TypeVar

import numpy as np

from rayvive.checkpoint import SavedAgent, SavedPolicy
from rayvive.compat.actions import Scaling, previous_actions, resolve_action_scaling
from rayvive.compat.config import Config
from rayvive.compat.fetches import fetches
from rayvive.compat.filters import MeanStdFilter, NoFilter, old_filter
from rayvive.compat.unsupported import reject_arguments
from rayvive.errors import MissingInformation, RayviveError, RayviveWarning
from rayvive.graph.policy_spec import Preprocessing
from rayvive.graph.preprocessing import input_shape
from rayvive.loading import Consulted, build_agent
from rayvive.releases.behaviour import Behaviour, candidates
from rayvive.releases.history import Release
from rayvive.runtime.policy import Policy, Step
from rayvive.runtime.steppers import Actor
from rayvive.spaces import Box, Dict, Discrete, MultiDiscrete, Tuple, flatten_structure, leaves, row_of, stack
from rayvive.spaces.scaling import action_scaler
from rayvive.stubs import active_release
from rayvive.tracing.sources import RegisteredModels

T = TypeVar("T")
Outputs = tuple[Any, list[Any], dict[str, Any]]
"""What the old API returned: the action, the next state and the other outputs."""
Rng = np.random.Generator | None
"""None for greedy actions."""

_INTEGERS = (int, np.integer)
_NUMBERS = (float, np.floating, *_INTEGERS)
# These hold closures or buffers that are bound to onnxruntime, so a copy makes its own.
_NOT_COPIED = {"_last", "_fetches", "_scalers", "_trainer_actor", "_sampler_actor"}


def note(message: str) -> None:
    """Tell the user of something that the script may not expect."""
    warnings.warn(RayviveWarning(message), stacklevel=1)


def policy_of(saved: SavedPolicy, consulted: Consulted | None = None) -> Policy:
    """Build `saved` with the models that the script has registered. `consulted` is as for `build_agent`."""
    alone = SavedAgent(saved.path, saved.release, {saved.policy_id: saved})
    return build_agent(alone, RegisteredModels(), consulted).policy(saved.policy_id)


class Network:
    """A runtime policy with the conventions of the Ray that saved it.

    Args:
        policy: The runtime policy.
        saved: What it was built from, or None for a converted agent.
        config: The settings that are in effect.
        releases: Those that may have saved it. A call asks where they would answer it differently.
    """

    _last: Step | Actor | None = None

    def __init__(self, policy: Policy, saved: SavedPolicy | None, config: Config, releases: Release) -> None:
        self.policy, self.spec, self.saved, self.config = policy, policy.spec, saved, config
        self.release, self._releases = active_release.nearest(releases), releases
        self.has_batched_tuples = (
            isinstance(self.spec.action_space, Tuple) and self.release.tuple_actions_are_batches
        )
        self.has_boxes = any(isinstance(leaf, Box) for _, leaf in leaves(self.spec.action_space))
        self._name = f"Policy {saved.policy_id!r}" if saved else "This policy"
        self._input_shape = input_shape(self.spec.observation_space, self.spec.preprocessing)
        self.is_recurrent = policy.is_recurrent
        self._reads_previous = policy.reads_prev_action or policy.reads_prev_reward

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name not in _NOT_COPIED}

    @property
    def last_value(self) -> Any:
        """The value estimate of the latest step, which the model's `value_function` gave."""
        return self._last.last_value() if isinstance(self._last, Actor) else self._last and self._last.value

    def act(self, obs: Any, prev_action: Any, prev_reward: Any, rng: Rng) -> Any:
        """The trainer's commonest call, which returns the action alone. It takes no state."""
        if self._reads_previous:
            prev_action, prev_reward = self._previous_row(prev_action, prev_reward)
        self._last = actor = self._trainer_actor
        action, raw_action, _ = actor.act(obs, (), prev_action, prev_reward, rng)
        if self.has_batched_tuples:
            return self.scaled(_as_batches(raw_action), None, None)
        return (
            action if not self.has_boxes or self._scales_as_runtime else self.scaled(raw_action, None, None)
        )

    def sample(self, obs: Any, state: Any, prev_action: Any, prev_reward: Any, rng: Rng) -> tuple[Any, ...]:
        """As in training: the environment's action, the raw one, and the next state. No state is a start."""
        if state is None:
            self._infer_dict_order(obs)
            state = self.for_sampler.initial_state()
        if self._reads_previous:
            prev_action, prev_reward = self._previous_row(prev_action, prev_reward)
        self._last = actor = self._sampler_actor
        return actor.act(obs, state, prev_action, prev_reward, rng)

    def step(
        self, policy: Policy, obs: Any, state: Any, prev_action: Any, prev_reward: Any, rng: Rng
    ) -> Step:
        """One step of `policy`, which is `for_trainer` or `for_policy`."""
        if self._reads_previous:
            prev_action, prev_reward = self._previous_row(prev_action, prev_reward)
        state = self._checked_state(state) if self.is_recurrent else ()
        self._last = step = policy.step(obs, state, prev_action, prev_reward, rng is not None, rng)
        return step

    def step_batch(self, obs: Any, state: Any, prev_action: Any, prev_reward: Any, rng: Rng) -> Step:
        """One step for a batch of observations that are already preprocessed and filtered."""
        obs, state, prev_action, prev_reward = map(_detached, (obs, state, prev_action, prev_reward))
        run: Callable[..., Step]
        run, first = self.policy.step_network, obs
        if isinstance(
            self.spec.observation_space, Dict | Tuple
        ):  # with its preprocessors off, Ray nested them
            if isinstance(obs, list) and obs and isinstance(obs[0], Mapping | tuple):
                obs = stack(obs)
            if isinstance(obs, Mapping | tuple):
                run, first = self._unfiltered.step_batch, flatten_structure(obs)[0]
        previous = None, None
        if self._reads_previous:
            previous = self._previous(prev_action, prev_reward, len(np.atleast_1d(first)))
        state = self._checked_state(state) if self.is_recurrent else ()
        self._last = step = run(obs, state, *previous, rng is not None, rng)
        return step

    def step_agents(
        self, obs: list[Any], states: list[Any], prev_actions: Any, prev_rewards: Any, rng: Rng
    ) -> Step:
        """One step of `for_trainer` for several agents. Each list has an entry for each, or is None."""
        if isinstance(self.spec.observation_space, Tuple):
            obs = list(map(tuple, obs))  # or the list could be read as the members of one observation
        # Padded with None, which the runtime refuses, where one agent's state has more members.
        state = list(zip_longest(*map(self._checked_state, states))) if self.is_recurrent else ()
        previous = self._previous(prev_actions, prev_rewards, len(obs))
        self._last = step = self.for_trainer.step_batch(obs, state, *previous, rng is not None, rng)
        return step

    def outputs(self, step: Step, explored: bool, batch_axes: int = 0) -> Outputs:
        """`step` as the old API returned it, with the action not scaled."""
        states = list(step.state)
        for index in self.spec.graph.memory_states:  # attention gave a memory's newest row alone
            states[index] = np.take(states[index], -1, batch_axes)
        action = (
            _as_batches(step.raw_action) if self.has_batched_tuples and not batch_axes else step.raw_action
        )
        return action, states, self._fetches(step, explored)

    def accepts_raw_observation(self, obs: Any) -> bool:
        """Whether `for_policy` takes `obs` as it is. Any other goes to `step_batch`."""
        return type(obs) is np.ndarray and obs.shape == self._input_shape

    def scaled(self, action: Any, unsquash: bool | None, clip: bool | None) -> Any:
        """The action as `compute_single_action` returned it. None stands for the default."""
        if not self.has_boxes:
            return action
        if (scale := self._scalers.get((unsquash, clip))) is None:
            scale = action_scaler(self.spec.action_space, self._scaling(unsquash, clip))
            self._scalers[unsquash, clip] = scale
        return scale(action)

    def scaled_by_policy(self, action: Any, unsquash: bool | None, clip: bool | None) -> Any:
        """The same for a policy's `compute_single_action`, where few releases scaled."""
        if not self.has_boxes:
            return action
        if self._policy_scales:
            return self.scaled(action, unsquash, clip)
        if not (unsquash or clip):
            return action
        ignored = {
            "unsquash_actions": unsquash,
            "clip_actions": clip and not self.release.single_action_clips,
        }
        reject_arguments("compute_single_action()", {name: value or None for name, value in ignored.items()})
        return action_scaler(self.spec.action_space, "clip")(action)

    def check_timestep(self, timestep: int) -> None:
        """A network explores as at the end of its schedule, so an earlier time cannot be honoured."""
        schedule = self.config.get("exploration_config") or {}
        lengths = [value for key, value in schedule.items() if key.endswith("_timesteps") and value]
        has_own_noise = self.spec.action_rule.distribution in ("q_values", "deterministic")
        if timestep < sum(lengths) or (has_own_noise and not lengths):
            reject_arguments("Sampling before the exploration schedule's end", {"timestep": timestep})

    def clip_previous_reward(self, reward: float) -> float:
        """Only connectors clipped the reward that a network reads, and only for True or a float."""
        limit = self.config.get("clip_rewards") if self.config.get("enable_connectors") else None
        if limit is True:
            return float(np.sign(reward))
        if isinstance(limit, float) and limit:
            return float(np.clip(reward, -abs(limit), abs(limit)))
        return reward

    def settled(self, what: str, rule: Callable[[Behaviour], T]) -> T:
        """What `rule` gives for every release that may have saved the policy.

        Raises:
            MissingInformation: They disagree on `what`.
        """
        first, *others = map(rule, candidates(self._releases))
        if any(other != first for other in others):
            raise MissingInformation(
                f"{self._name} was saved by Ray {self._releases}, and those releases differ in {what}. "
                "Say which the script was written for: rayvive run --release VERSION.",
                needs=["release"],
            )
        return first

    @cached_property
    def filter(self) -> NoFilter | MeanStdFilter:
        """The filter as scripts call it. `for_trainer` and `for_sampler` hold it as it was saved."""
        return old_filter(self.spec.filter, self.saved.filter if self.saved else None, self._input_shape)

    @cached_property
    def for_trainer(self) -> Policy:
        """The policy behind the trainer's `compute_action`."""
        self._require_filter()
        module = self.saved and self.saved.module
        # On the new API stack's runners this call never worked, so there is nothing to imitate.
        has_connectors = self.config.get("enable_connectors") and (not module or module.is_in_policy)
        if self.spec.filter is None or not has_connectors:
            return self.policy
        if not self.settled("whether they filter", lambda release: release.skips_filter_with_connectors):
            return self.policy
        note(
            f"{self._name} was trained behind an observation filter, which this call skips, as it did from "
            "Ray 2.2. rayvive.load applies it."
        )
        return self._unfiltered

    @cached_property
    def for_policy(self) -> Policy:
        """The bare network, which takes one preprocessed and filtered observation."""
        space = Box(self._input_shape)
        return Policy(replace(self.spec, observation_space=space, preprocessing=Preprocessing(), filter=None))

    @cached_property
    def for_sampler(self) -> Policy:
        """The policy as in training, with what connectors did to actions and rewards."""
        saved, has_connectors = self.saved, self.config.get("enable_connectors")
        if not (has_connectors and self.release.connectors_ignore_filter):
            self._require_filter()
        may_differ = self._reads_previous or self.config.get("clip_actions")
        if saved and not saved.module and may_differ and has_connectors:
            return policy_of(replace(saved, config={**saved.config, "enable_connectors": True}))
        return self.policy

    @cached_property
    def _trainer_actor(self) -> Actor:
        return self.for_trainer.actor()

    @cached_property
    def _sampler_actor(self) -> Actor:
        return self.for_sampler.actor()

    @cached_property
    def _unfiltered(self) -> Policy:
        return self.policy if self.spec.filter is None else Policy(replace(self.spec, filter=None))

    @cached_property
    def _fetches(self) -> Callable[[Step, bool], dict[str, Any]]:
        return fetches(self.spec, self.release)

    @cached_property
    def _policy_scales(self) -> bool:
        is_asked = self.config.get("normalize_actions") or self.config.get("clip_actions")
        if not is_asked:
            return self.release.policy_scales
        return self.settled("whether a policy scales its actions", lambda release: release.policy_scales)

    @cached_property
    def _scales_as_runtime(self) -> bool:
        rule = self.spec.action_rule
        return self._scaling(None, None) == rule.scaling and not rule.clips_first

    @cached_property
    def _scalers(self) -> dict[tuple[bool | None, bool | None], Callable[[Any], Any]]:
        return {}

    def _scaling(self, unsquash: bool | None, clip: bool | None) -> Scaling:
        if clip is None and self.saved and self.saved.module:  # as its connectors did
            clip = self.spec.action_rule.scaling == "clip"
        return self.settled(
            "how they scale this call's actions",
            lambda release: resolve_action_scaling(self.config, release, unsquash, clip),
        )

    def _infer_dict_order(self, obs: Any) -> None:
        """Learn from an observation of the environment in which order the sampler read its members."""
        if isinstance(obs, OrderedDict) and self.spec.preprocessing.dict_order == "by_position":
            self.for_sampler = self.for_sampler.with_dict_order(obs)
            self._sampler_actor = self.for_sampler.actor()

    def _require_filter(self) -> None:
        if self.spec.filter is None and self.config.get("observation_filter", "NoFilter") != "NoFilter":
            raise RayviveError(
                f"{self._name} has an observation filter in its config, but no statistics came with its "
                "weights. Restore the checkpoint that has them."
            )

    def _checked_state(self, given: Any) -> tuple[Any, ...]:
        if given is None or not len(given):
            raise RayviveError(
                f"{self._name} is recurrent, and was given no state. Start with get_initial_state(), then "
                "pass each call the state that the last one returned."
            )
        return tuple(given)

    def _previous(self, actions: Any, rewards: Any, rows: int) -> tuple[Any, Any]:
        """Batches for the runtime, which refuses None in mid-episode. Ray raised there too."""
        has_actions = self.policy.reads_prev_action and actions is not None
        return (
            previous_actions(actions, self.spec.action_space, rows) if has_actions else None,
            np.ravel(rewards) if self.policy.reads_prev_reward and rewards is not None else None,
        )

    def _previous_row(self, action: Any, reward: Any) -> tuple[Any, Any]:
        space = self.spec.action_space
        if type(action) is np.ndarray:
            is_plain = isinstance(space, Box | MultiDiscrete) and action.shape == space.shape
        else:
            is_plain = action is None or (isinstance(action, _INTEGERS) and isinstance(space, Discrete))
        if is_plain and (reward is None or isinstance(reward, _NUMBERS)):
            return action, reward
        actions, rewards = self._previous(None if action is None else [action], reward, rows=1)
        return None if actions is None else row_of(actions, 0), None if rewards is None else rewards[0]


def _as_batches(action: tuple[Any, ...]) -> list[Any]:
    return [np.asarray(member)[None] for member in action]


def _detached(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_detached, value))
    return value.detach().cpu().numpy() if hasattr(value, "detach") else value
