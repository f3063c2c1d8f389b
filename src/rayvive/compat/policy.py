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
from rayvive.compat.actions import get_input_states, previous_actions, unpack_inputs
from rayvive.compat.callbacks import DefaultCallbacks
from rayvive.compat.checkpoints import open_checkpoint
from rayvive.compat.config import (
    DEFAULT_POLICY_ID,
    Config,
    default_config,
    merge_dicts,
    non_default_settings,
    without_copied_defaults,
)
from rayvive.compat.connectors import ActionConnectorPipeline, AgentConnectorPipeline, PolicyPreprocessor
from rayvive.compat.export import export_network
from rayvive.compat.fetches import distribution_class, log_density
from rayvive.compat.filters import MeanStdFilter
from rayvive.compat.model_view import ModelView
from rayvive.compat.network import Network, Outputs, Rng
from rayvive.compat.pickles import old_pickles
from rayvive.compat.random_stream import RandomStream
from rayvive.compat.restore import Found, require_built_network, restore, restore_policy
from rayvive.compat.subclassing import ACTING_METHODS, check_policy_class, updated
from rayvive.compat.unsupported import reject_arguments, with_unsupported_members
from rayvive.compat.weights import (
    converted_with_weights,
    release_of,
    remember,
    to_saved_layout,
    with_random_weights,
    with_weights,
)
from rayvive.errors import RayviveError
from rayvive.releases.behaviour import Behaviour
from rayvive.releases.history import Release
from rayvive.spaces import from_gym, row_of
from rayvive.spaces.scaling import clip_action, normalize_action
from rayvive.stubs import active_release
from rayvive.stubs.active_release import answers
from rayvive.stubs.preprocessors import Preprocessor, get_base_struct_from_space

# A policy always returned all its outputs, and built-in networks read neither episodes nor infos.
_HARMLESS = ("full_fetch", "episodes", "info_batch")


@dataclass
class PolicySpec:
    """A policy's entry in a config."""

    policy_class: type | None = None
    observation_space: Any = None
    action_space: Any = None
    config: Mapping[str, Any] | None = None

    def __iter__(self) -> Iterator[Any]:
        """It was a named tuple up to Ray 1.13."""
        return iter((self.policy_class, self.observation_space, self.action_space, self.config))

    def __getitem__(self, index: Any) -> Any:
        return tuple(self)[index]


@with_unsupported_members
class Policy:
    """The base of a script's own policies, which define `compute_actions`."""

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
    def from_checkpoint(
        checkpoint: Any, policy_ids: Iterable[str] | None = None, *, filesystem: Any = None
    ) -> Any:
        """One policy for a policy's own folder, and a dict of them for an algorithm's."""
        opened = open_checkpoint(checkpoint, {}, filesystem=filesystem)
        opened = opened if opened.is_policy else opened.only(policy_ids)
        outcomes = {name: restore(found, {}, is_declared=False) for name, found in opened.policies.items()}
        require_built_network(outcomes)
        policies = {}
        for name, outcome in outcomes.items():
            policies[name] = policy = policy_class(opened.algorithm)(None, None, opened.config_of(name))
            policy.policy_id = name
            policy.adopt(outcome)
        return next(iter(policies.values())) if opened.is_policy else policies

    def compute_actions(self, obs_batch: Any, state_batches: Any = None, *args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} must define compute_actions.")

    def compute_actions_from_input_dict(
        self,
        input_dict: Mapping[str, Any],
        explore: bool | None = None,
        timestep: int | None = None,
        episodes: Any = None,
        **kwargs: Any,
    ) -> Any:
        return self.compute_actions(
            input_dict["obs"],
            get_input_states(input_dict),
            prev_action_batch=input_dict.get("prev_actions"),
            prev_reward_batch=input_dict.get("prev_rewards"),
            info_batch=input_dict.get("infos"),
            episodes=episodes,
            explore=explore,
            timestep=timestep,
            **kwargs,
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
        *,
        input_dict: Mapping[str, Any] | None = None,
        **kwargs: Any,
    ) -> Outputs:
        """`compute_actions` for one preprocessed observation. It gets the other keywords."""
        if input_dict is not None:
            obs, state, prev_action, prev_reward = unpack_inputs(input_dict)
        singles = {"prev_action_batch": prev_action, "prev_reward_batch": prev_reward, "info_batch": info}
        actions, states, fetches = self.compute_actions(
            [obs],
            [np.asarray(member)[None] for member in (() if state is None else state)],
            **{name: None if value is None else [value] for name, value in singles.items()},
            episodes=None if episode is None else [episode],
            explore=explore,
            timestep=timestep,
            **kwargs,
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
    """A batch of Tuple actions up to Ray 0.8.5: one array for each member."""

    batches: list[Any]


class NetworkPolicy(Policy):
    """It has no network until it gets weights: random ones would only hide a restore that missed."""

    algorithm: ClassVar[str | None] = None
    has_own_acting: ClassVar[bool] = False  # a subclass has replaced a method that the trainer went through

    def __init_subclass__(cls) -> None:
        own = cls.__mro__[: cls.__mro__.index(NetworkPolicy)]
        cls.has_own_acting = any(name in vars(base) for base in own for name in ACTING_METHODS)

    def __init__(self, observation_space: Any, action_space: Any, config: Config, **kwargs: Any) -> None:
        reject_arguments(f"{type(self).__name__}()", kwargs, harmless=("existing_inputs", "max_seq_len"))
        defaults = self.get_default_config()
        given = getattr(config, "own_settings", lambda: without_copied_defaults(defaults, config))()
        super().__init__(None, action_space, merge_dicts(defaults, config))
        rllibs = default_config(self.algorithm, active_release.script().version)
        self.settings: Config = merge_dicts(non_default_settings(rllibs, defaults), given)
        self.policy_id, self.trainer_algorithm = DEFAULT_POLICY_ID, self.algorithm
        self.raw_observation_space = getattr(observation_space, "original_space", observation_space)
        self._failure: RayviveError | None = None
        self._describe()

    @classmethod
    def with_updates(cls, name: str | None = None, get_default_config: Any = None, **changes: Any) -> type:
        members = {"get_default_config": staticmethod(get_default_config)} if get_default_config else {}
        return updated(cls, name, members, changes)

    @classmethod
    def get_default_config(cls) -> Config:
        return default_config(cls.algorithm, active_release.script().version)

    @classmethod
    def as_eager(cls) -> type:
        """Eager, traced or neither, a network is the same step graph, so there is nothing to wrap."""
        return cls

    with_tracing = as_eager

    # Weights

    @cached_property
    def network(self) -> Network:
        """Set by `adopt`."""
        raise self._failure or RayviveError(
            f"Policy {self.policy_id!r} has no weights yet. Call restore() or set_weights() first."
        )

    @property
    def has_network(self) -> bool:
        return "network" in vars(self)

    @property
    def saved_by(self) -> Behaviour:
        return self.network.release if self.has_network else active_release.script()

    def _release(self) -> Behaviour:
        return self.saved_by

    def adopt(self, network: Network | RayviveError) -> None:
        """Take a network, or the reason why there is none, which any use of the policy then raises."""
        check_policy_class(type(self), NetworkPolicy)
        for name in ("network", "agent_connectors", "action_connectors", "dist_class", "_blank"):
            vars(self).pop(name, None)
        if isinstance(network, RayviveError):
            self._failure = network
            return
        self.network, self._random = network, RandomStream(self.config.get("seed"), self.policy_id)
        self.framework = network.spec.origin.framework
        remember(network)
        if self.raw_observation_space is None:
            self.raw_observation_space = network.policy.observation_space
        if self.action_space is None:
            self.action_space = network.policy.action_space
        self._describe()

    def _describe(self) -> None:
        if self.raw_observation_space is not None:
            with active_release.use_release(self.saved_by.version):
                self.preprocessor = Preprocessor(self.raw_observation_space)
                self.observation_space = self.preprocessor.observation_space
                if self.has_network:
                    self.preprocessor = PolicyPreprocessor(self.network.spec, self.raw_observation_space)
        self.model = ModelView(self, self._described, lambda: self.network)

    def _described(self) -> Network:
        """Before a restore, one with random weights. It shows its form, and never acts."""
        return self.network if self.has_network or self._failure else self._blank

    @cached_property
    def _blank(self) -> Network:
        return restore_policy(
            with_random_weights(self._unweighted(), self.settings, self.config), self.settings
        )

    def _unweighted(self) -> SavedPolicy:
        release = active_release.script().version
        spaces = [
            None if each is None else from_gym(each)
            for each in (self.raw_observation_space, self.action_space)
        ]
        blank = SavedPolicy(self.policy_id, Path("set_weights()"), Release(release, release), {})
        blank.observation_space, blank.action_space = spaces
        blank.algorithm = self.trainer_algorithm
        blank.observation_dicts = {**self.settings, **answers}.get("observation_dicts")
        return blank

    def get_weights(self) -> Any:
        saved, graph = self._described().saved, self._described().spec.graph
        return (
            to_saved_layout(saved.weights, saved.weight_layout)
            if saved
            else to_saved_layout(graph.weights, "named")
        )

    def get_state(self) -> Any:
        state = super().get_state()
        is_converted = self.has_network and self.network.saved is None
        if is_converted and self._release().policy_state_is_a_dict:  # no config can rebuild its network
            state["converted"] = self.network.policy
        return state

    def set_state(self, state: Any) -> None:
        if isinstance(state, Mapping):
            self.start_from(state.get("converted"))
        super().set_state(state)

    def start_from(self, source: Found | None) -> None:
        """Without a network, restore one from the policy that a state was taken of."""
        if source is not None and not self.has_network:
            self.adopt(restore(source, self.settings, is_declared=True))

    def set_weights(self, weights: Any) -> None:
        if self.has_network and (saved := self.network.saved):
            self.adopt(restore_policy(with_weights(saved, weights), {}, is_declared=False))
        elif self.has_network:
            self.adopt(restore(converted_with_weights(self.network.policy, weights), {}, is_declared=False))
        else:
            bare = with_weights(self._unweighted(), weights)
            self.adopt(restore_policy(replace(bare, release=release_of(bare)), self.settings))

    def set_filter(self, old_filter: Any) -> None:
        """Take the statistics of a MeanStdFilter from another trainer, or from a pickle."""
        if not isinstance(old_filter, MeanStdFilter):
            return
        if (saved := self.network.saved) is None:
            if old_filter.has_statistics_of(self.network.filter):
                return
            raise RayviveError(
                f"Policy {self.policy_id!r} is converted, and keeps its filter. Restore its checkpoint."
            )
        self.adopt(restore_policy(replace(saved, filter=old_filter.as_saved()), {}, is_declared=False))

    def export_model(self, export_dir: Any, onnx: int | None = None) -> None:
        export_network(self.network, export_dir, onnx)

    # Acting

    def get_initial_state(self) -> list[Any]:
        return list(self._described().policy.initial_state())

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
        reject_arguments("compute_actions()", kwargs, _HARMLESS)
        network, rng = self.network, self.rng(explore, timestep)
        step = network.step_batch(obs_batch, state_batches, prev_action_batch, prev_reward_batch, rng)
        actions, states, fetched = network.outputs(step, rng is not None, batch_axes=1)
        return TupleActions(list(actions)) if network.has_batched_tuples else actions, states, fetched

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
        """One preprocessed observation. The action is scaled only in the releases that did so here."""
        network = self.network
        unsquash = kwargs.pop("unsquash_actions", kwargs.pop("normalize_actions", None)) if kwargs else None
        if kwargs or self.has_own_acting or not network.accepts_raw_observation(obs):
            action, state, fetched = super().compute_single_action(
                obs, state, prev_action, prev_reward, info, episode, None, explore, timestep, **kwargs
            )
        else:
            rng = self.rng(explore, timestep)
            step = network.step(network.for_policy, obs, state, prev_action, prev_reward, rng)
            action, state, fetched = network.outputs(step, rng is not None)
        return network.scaled_by_policy(action, unsquash, clip_actions), state, fetched

    def compute_log_likelihoods(
        self,
        actions: Any,
        obs_batch: Any,
        state_batches: Any = None,
        prev_action_batch: Any = None,
        prev_reward_batch: Any = None,
        actions_normalized: bool = True,
        in_training: bool = True,
    ) -> Any:
        spec = self.network.spec
        if spec.action_rule.distribution in ("deterministic", "traced"):
            raise RayviveError(
                f"The actions of policy {self.policy_id!r} have no density that rayvive knows. "
                "compute_actions returns the inputs of their distribution as action_dist_inputs."
            )
        step = self.network.step_batch(obs_batch, state_batches, prev_action_batch, prev_reward_batch, None)
        actions = previous_actions(actions, spec.action_space, len(step.logits))
        if not actions_normalized and self.network.config.get("normalize_actions"):
            actions = normalize_action(actions, spec.action_space)
        found = log_density(spec)(step.logits, actions).astype(np.float32)
        return self.model.tensor_of(found) if self.framework == "torch" else found

    @cached_property
    def dist_class(self) -> Any:
        return distribution_class(self._described().spec, self.action_space, self.config["model"])

    @cached_property
    def agent_connectors(self) -> Any:
        return AgentConnectorPipeline(self) if self.network.config.get("enable_connectors") else None

    @cached_property
    def action_connectors(self) -> Any:
        return ActionConnectorPipeline(self) if self.network.config.get("enable_connectors") else None

    def rng(self, explore: bool | None, timestep: int | None = None) -> Rng:
        """What a call draws its action from, or None if it is greedy. There must be a network."""
        if not (self.config.get("explore", True) if explore is None else explore):
            return None
        if timestep is not None:
            self.network.check_timestep(timestep)
        return self._random.generator

    def _first_action(self, actions: Any) -> Any:
        return actions.batches if isinstance(actions, TupleActions) else row_of(actions, 0)


@functools.cache
def policy_class(algorithm: str | None, name: str | None = None) -> type[NetworkPolicy]:
    """The class that RLlib had for an algorithm's policies, such as `PPOTFPolicy`."""
    members = {"algorithm": algorithm, "__module__": "rayvive.compat.algorithms"}
    return type(name or f"{algorithm or ''}Policy", (NetworkPolicy,), members)
