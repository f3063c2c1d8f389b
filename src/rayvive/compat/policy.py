"""The old `Policy`: the base that scripts subclass, and RLlib's own kind, on top of a restored network."""

from __future__ import annotations

import functools
import platform
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import numpy as np

from rayvive.checkpoint import POLICY_STATE, SavedPolicy
from rayvive.compat.actions import clip_action, normalize_action, previous_actions, row_of, states_in
from rayvive.compat.callbacks import DefaultCallbacks
from rayvive.compat.config import (
    DEFAULT_POLICY_ID,
    Config,
    default_config,
    merge_dicts,
    without_copied_defaults,
)
from rayvive.compat.connectors import ActionConnectorPipeline, AgentConnectorPipeline, MeanStdFilter
from rayvive.compat.model_view import ModelView
from rayvive.compat.network import Network, Outputs, distribution_class, export_network, log_probability
from rayvive.compat.pickles import old_pickles
from rayvive.compat.restore import (
    Restored,
    blank_weights,
    in_old_form,
    note,
    remember,
    restore_policy,
    with_weights,
)
from rayvive.compat.saved_settings import open_checkpoint, require_any, restore_found
from rayvive.compat.training import refuse_acting_changes
from rayvive.compat.unserved import OF_POLICY, with_unserved
from rayvive.errors import RayviveError
from rayvive.releases.behaviour import Behaviour
from rayvive.releases.history import Release
from rayvive.spaces import from_gym
from rayvive.stubs import active_release
from rayvive.stubs.preprocessors import Preprocessor, get_base_struct_from_space


@dataclass
class PolicySpec:
    policy_class: type | None = None
    observation_space: Any = None
    action_space: Any = None
    config: Mapping[str, Any] | None = None

    def __iter__(self) -> Iterator[Any]:
        """It was a named tuple up to Ray 1.13."""
        return iter((self.policy_class, self.observation_space, self.action_space, self.config))

    def __getitem__(self, index: Any) -> Any:
        return tuple(self)[index]


@with_unserved(OF_POLICY)
class Policy:
    model: Any = None
    dist_class: Any = None
    agent_connectors: Any = None
    action_connectors: Any = None
    callbacks = DefaultCallbacks()
    global_timestep = num_grad_updates = 0
    device, devices = "cpu", ("cpu",)

    def __init__(self, observation_space: Any, action_space: Any, config: dict[str, Any]) -> None:
        self.observation_space, self.action_space, self.config = observation_space, action_space, config
        self.view_requirements: dict[str, Any] = {}

    # Subclasses assign each of these, so none is a plain property.
    @cached_property
    def action_space_struct(self) -> Any:
        return get_base_struct_from_space(self.action_space)

    @cached_property
    def observation_space_struct(self) -> Any:
        return get_base_struct_from_space(self.observation_space)

    @cached_property
    def framework(self) -> Any:
        return self.config.get("framework", "torch" if self.config.get("use_pytorch") else "tf")

    @cached_property
    def max_seq_len(self) -> Any:
        return self.config.get("model", {}).get("max_seq_len", 20)

    @cached_property
    def unwrapped_model(self) -> Any:
        return self.model

    @staticmethod
    def from_state(state: Mapping[str, Any]) -> Any:
        spec = state["policy_spec"]
        if isinstance(spec["policy_class"], str):  # a checkpoint's own state, which the script has unpickled
            with tempfile.TemporaryDirectory() as folder:
                Path(folder, POLICY_STATE).write_bytes(old_pickles.dumps(state))
                return Policy.from_checkpoint(folder)
        policy = spec["policy_class"](spec["observation_space"], spec["action_space"], spec["config"])
        policy.set_state(state)
        return policy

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
            policies[name] = policy = policy_class(opened.algorithm)(None, None, opened.config_of(name))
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
        if not self._release().policy_state_is_a_dict:
            return self.get_weights()
        spec = PolicySpec(type(self), self.observation_space, self.action_space, self.config)
        counts = {"global_timestep": self.global_timestep, "num_grad_updates": self.num_grad_updates}
        return {"weights": self.get_weights(), **counts, "policy_spec": vars(spec)}

    def _release(self) -> Behaviour:
        return active_release.script()

    def set_state(self, state: Any) -> None:
        is_wrapped = (
            isinstance(state, Mapping) and "weights" in state and not hasattr(state["weights"], "shape")
        )
        self.set_weights(state["weights"] if is_wrapped else state)

    def compute_log_likelihoods(self, *args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} must define compute_log_likelihoods.")

    def export_model(self, export_dir: Any, onnx: int | None = None) -> None:
        raise NotImplementedError(f"{type(self).__name__} must define export_model.")

    def apply(self, func: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        return func(self, *args, **kwargs)

    def postprocess_trajectory(self, sample_batch: Any, *args: Any, **kwargs: Any) -> Any:
        return sample_batch

    def on_global_var_update(self, global_vars: Mapping[str, Any]) -> None:
        self.global_timestep = global_vars["timestep"]

    def reset_connectors(self, env_id: Any) -> None:
        if self.agent_connectors is not None:
            self.agent_connectors.reset(env_id)

    def get_connector_metrics(self) -> dict[str, Any]:
        return {}

    @classmethod
    def get_default_config(cls) -> Config:
        return default_config(None, active_release.script().version)

    def get_host(self) -> str:
        return platform.node()

    def loss_initialized(self) -> bool:
        return False

    def _do_nothing(self, *args: Any, **kwargs: Any) -> None:
        """What only prepared for training, and subclasses call from their constructors."""

    init_view_requirements = restore_connectors = validate_spaces = _do_nothing
    enable_eager_execution_if_necessary = _update_model_view_requirements_from_init_state = _do_nothing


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
        defaults = self.get_default_config()
        given = getattr(config, "own_settings", lambda: without_copied_defaults(defaults, config))()
        super().__init__(None, action_space, merge_dicts(defaults, config))
        self.settings: Config = given
        self.policy_id, self.trainer_algorithm = DEFAULT_POLICY_ID, self.algorithm
        self.raw_observation_space = getattr(observation_space, "original_space", observation_space)
        self._network: Network | RayviveError | None = None
        self._describe()

    @classmethod
    def with_updates(cls, name: str | None = None, **changes: Any) -> type:
        refuse_acting_changes(cls, changes)
        return type(name or cls.__name__, (cls,), {})

    @classmethod
    def get_default_config(cls) -> Config:
        return default_config(cls.algorithm, active_release.script().version)

    @classmethod
    def as_eager(cls) -> type:
        """Eager, traced or neither, a network is the same step graph, so there is nothing to wrap."""
        return cls

    with_tracing = as_eager

    # Weights

    @property
    def network(self) -> Network:
        if isinstance(self._network, Network):
            return self._network
        raise self._network or RayviveError(
            f"Policy {self.policy_id!r} has no weights yet. Call restore() or set_weights() first."
        )

    @property
    def restored(self) -> Restored:
        return self.network.restored

    @property
    def saved_by(self) -> Behaviour:
        return self._network.release if isinstance(self._network, Network) else active_release.script()

    def _release(self) -> Behaviour:
        return self.saved_by

    def adopt(self, restored: Restored | RayviveError) -> None:
        for name in ("agent_connectors", "dist_class", "_blank"):
            vars(self).pop(name, None)
        if isinstance(restored, RayviveError):
            self._network = restored
            return
        self._network = Network(restored, self.policy_id, self.config.get("seed"))
        self.framework = restored.policy.spec.origin.framework
        remember(restored)
        if self.raw_observation_space is None:
            self.raw_observation_space = restored.policy.observation_space
        if self.action_space is None:
            self.action_space = restored.policy.action_space
        self._describe()

    def _describe(self) -> None:
        if self.raw_observation_space is not None:
            with active_release.acting_as(self.saved_by.version):
                self.preprocessor = Preprocessor(self.raw_observation_space)
                self.observation_space = self.preprocessor.observation_space
        self.model = ModelView(self, self._described, self._acting)

    def _acting(self) -> Network:
        return self.network

    def _described(self) -> Network:
        """Before a restore, one with random weights. It shows its form, and never acts."""
        return self._blank if self._network is None else self.network

    @cached_property
    def _blank(self) -> Network:
        blank = blank_weights(self._unweighted(), self.settings, self.config)
        return Network(restore_policy(blank, self.settings), self.policy_id, None)

    def _unweighted(self) -> SavedPolicy:
        release = active_release.script().version
        spaces = [
            None if each is None else from_gym(each)
            for each in (self.raw_observation_space, self.action_space)
        ]
        blank = SavedPolicy(self.policy_id, Path("set_weights()"), Release(release, release), {})
        return replace(
            blank, observation_space=spaces[0], action_space=spaces[1], algorithm=self.trainer_algorithm
        )

    def get_weights(self) -> Any:
        saved, graph = self._described().restored.saved, self._described().spec.graph
        return (
            in_old_form(saved.weights, saved.weight_layout) if saved else in_old_form(graph.weights, "named")
        )

    def set_weights(self, weights: Any) -> None:
        if isinstance(self._network, Network) and self.restored.saved:
            self.adopt(restore_policy(with_weights(self.restored.saved, weights), {}, is_declared=False))
            return
        if active_release.stated is None:
            note(f"Bare weights name no release: Ray {active_release.script()} is assumed (--release).")
        self.adopt(restore_policy(with_weights(self._unweighted(), weights), self.settings))

    def set_filter(self, old_filter: Any) -> None:
        """The statistics of a MeanStdFilter from another trainer, or from a pickle."""
        if self.restored.saved and isinstance(old_filter, MeanStdFilter):
            self.adopt(restore_policy(replace(self.restored.saved, filter=old_filter.as_saved()), {}, False))

    def export_model(self, export_dir: Any, onnx: int | None = None) -> None:
        export_network(self.network, export_dir, asked_for_onnx=bool(onnx))

    # Acting

    def get_initial_state(self) -> list[Any]:
        return list(self._described().restored.policy.initial_state())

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
        network, explores = self.network, self.explores(explore)
        step = network.step_batch(obs_batch, state_batches, prev_action_batch, prev_reward_batch, explores)
        actions, states, fetched = network.outputs(step, explores, batch_axes=1)
        return TupleActions(list(actions)) if network.has_batched_tuples else actions, states, fetched

    def compute_single_action(self, *args: Any, **kwargs: Any) -> Outputs:
        unsquash = kwargs.pop("unsquash_actions", kwargs.pop("normalize_actions", None))
        if not self.network.release.policy_scales:
            return super().compute_single_action(*args, **kwargs)
        clip = kwargs.pop("clip_actions", None)
        action, state, fetched = super().compute_single_action(*args, **kwargs)
        return self.network.scaled(action, unsquash, clip), state, fetched

    def act_on_raw(
        self, obs: Any, state: Any, prev_action: Any, prev_reward: Any, explore: bool | None
    ) -> Outputs:
        """One step for the trainer, which preprocessed and filtered. The action is not scaled."""
        network, explores = self.network, self.explores(explore)
        step = network.step_raw(obs, state, prev_action, prev_reward, explores)
        action, states, fetched = network.outputs(step, explores, batch_axes=0)
        if network.has_batched_tuples:
            action = [np.asarray(member)[None] for member in action]
        return action, states, fetched

    def compute_log_likelihoods(
        self,
        actions: Any,
        obs_batch: Any,
        state_batches: Any = None,
        prev_action_batch: Any = None,
        prev_reward_batch: Any = None,
        actions_normalized: bool = True,
        **kwargs: Any,
    ) -> Any:
        spec = self.network.spec
        if spec.action_rule.distribution in ("deterministic", "traced"):
            raise RayviveError(
                f"The actions of policy {self.policy_id!r} have no density that rayvive knows. "
                "compute_actions returns the inputs of their distribution as action_dist_inputs."
            )
        step = self.network.step_batch(obs_batch, state_batches, prev_action_batch, prev_reward_batch, False)
        actions = previous_actions(actions, spec.action_space, len(step.logits))
        if not actions_normalized and self.restored.config.get("normalize_actions"):
            actions = normalize_action(actions, spec.action_space)
        found = log_probability(spec, step.logits, actions).astype(np.float32)
        return self.model.tensor_of(found) if self.framework == "torch" else found

    @cached_property
    def dist_class(self) -> Any:
        return distribution_class(self._described().spec, self.action_space, self.config["model"])

    @cached_property
    def agent_connectors(self) -> Any:
        return AgentConnectorPipeline(self) if self.restored.config.get("enable_connectors") else None

    @cached_property
    def action_connectors(self) -> Any:
        return ActionConnectorPipeline(self) if self.restored.config.get("enable_connectors") else None

    def explores(self, explore: bool | None) -> bool:
        return bool(self.config.get("explore", True) if explore is None else explore)

    def has_own_acting(self) -> bool:
        """Whether a script's subclass has replaced a method that the trainer went through."""
        names = ("compute_actions", "compute_single_action", "compute_actions_from_input_dict")
        return any(getattr(type(self), name) is not getattr(NetworkPolicy, name) for name in names)

    def _first_action(self, actions: Any) -> Any:
        return actions.batches if isinstance(actions, TupleActions) else row_of(actions, 0)


@functools.cache
def policy_class(algorithm: str | None, name: str | None = None) -> type[NetworkPolicy]:
    members = {"algorithm": algorithm, "__module__": "rayvive.compat.algorithms"}
    return type(name or f"{algorithm or ''}Policy", (NetworkPolicy,), members)
