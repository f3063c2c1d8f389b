"""The trainer's local worker, which holds its environment and its policies."""

from __future__ import annotations

import pickle
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from types import SimpleNamespace
from typing import Any

from rayvive.checkpoint import SavedPolicy
from rayvive.compat.actions import scaled
from rayvive.compat.config import DEFAULT_POLICY_ID, AlgorithmConfig, Config, PolicySetup, policy_setups
from rayvive.compat.connectors import NoFilter, old_filter
from rayvive.compat.pickles import old_pickles
from rayvive.compat.policy import NetworkPolicy, Policy, PolicySpec
from rayvive.compat.restore import Restored, in_old_form
from rayvive.compat.saved_settings import (
    Checkpoint,
    Found,
    PickledSettings,
    open_checkpoint,
    require_any,
    restore_found,
    whole_env_config,
)
from rayvive.compat.training import refuse_training
from rayvive.envs import atari, env_api
from rayvive.envs.tune_registry import EnvContext, creator_of, is_gym_id, with_unsquashed_actions
from rayvive.errors import RayviveError
from rayvive.releases.algorithms import of_policy
from rayvive.stubs import active_release
from rayvive.stubs.inert import Inert, InertBase
from rayvive.stubs.preprocessors import Preprocessor


class _ByPolicy(Mapping[str, Any]):
    """Read-only, and made as it is asked for."""

    def __init__(self, policy_ids: Mapping[str, Any], make: Callable[[str], Any]) -> None:
        self._policy_ids, self._make = policy_ids, make

    def __getitem__(self, policy_id: str) -> Any:
        if policy_id not in self._policy_ids:
            raise KeyError(policy_id)
        return self._make(policy_id)

    def __contains__(self, policy_id: object) -> bool:
        return policy_id in self._policy_ids

    def __iter__(self) -> Iterator[str]:
        return iter(self._policy_ids)

    def __len__(self) -> int:
        return len(self._policy_ids)


class RolloutWorker:
    """A script's own policy is made only when it is asked for, so that it cannot block the others."""

    worker_index = 0

    def __init__(
        self,
        config: Config,
        settings: Config,
        algorithm: str | None,
        default_class: Any,
        pickled: PickledSettings | None = None,
    ) -> None:
        self.policy_config = self.config = config
        self._algorithm, self._settings, self._default_class = algorithm, settings, default_class
        self._setups, self._pickled = policy_setups(config, settings), pickled
        self.release = active_release.script()
        self._policies: dict[str, Any] = {}
        self._saved_of_own: dict[str, Found] = {}
        self.policy_map = _ByPolicy(self._setups, self._policy)
        self.preprocessors = _ByPolicy(self._setups, self._preprocessor)
        self.filters = _ByPolicy(self._setups, self._filter)
        multiagent = config.get("multiagent") or {}
        self.policy_mapping_fn = (
            multiagent.get("policy_mapping_fn")
            or config.get("policy_mapping_fn")
            or AlgorithmConfig.DEFAULT_POLICY_MAPPING_FN
        )
        self.policies_to_train = multiagent.get("policies_to_train") or list(self._setups)
        self._create = creator_of(config.get("env"))

    # The environment

    def env_creator(self, env_config: Any) -> Any:
        whole = whole_env_config(env_config or {}, self._pickled)
        env = self._create(env_config if self._pickled is None else EnvContext(whole))
        return with_unsquashed_actions(env) if self._env_scales_actions else env

    @property
    def _env_scales_actions(self) -> bool:
        is_wrapped = self.release.has_normalize_actions and not self.release.normalizes_actions
        return is_wrapped and bool(self.config.get("normalize_actions"))

    @cached_property
    def callbacks(self) -> Any:
        given = self.config.get("callbacks")
        return given() if isinstance(given, type) else None if isinstance(given, Inert) else given

    @cached_property
    def env(self) -> Any:
        env = atari.wrapped_as_configured(self.env_creator(self.env_context), self.config)
        if self.config.get("seed") is not None and hasattr(env, "seed"):
            env.seed(self.config["seed"])
        return env

    @contextmanager
    def configured_as(self, config: Config) -> Iterator[None]:
        """For evaluation, which had workers of its own: another config, and an environment made from it."""
        before, env, create = self.config, vars(self).pop("env", None), self._create
        self.config = config
        self._create = create if config.get("env") == before.get("env") else creator_of(config.get("env"))
        try:
            yield
        finally:
            self.stop()
            self.config, self._create = before, create
            vars(self).pop("env", None)
            if env is not None:
                self.env = env

    @property
    def multiagent(self) -> bool:
        return set(self._setups) != {DEFAULT_POLICY_ID}

    def env_for_spaces(self) -> Any:
        """None where the config has every space, or where only the checkpoint can say."""
        declared = (setup for setup in self._setups.values() if setup.is_declared)
        if all(s.observation_space is not None and s.action_space is not None for s in declared):
            return None
        try:
            return self.env
        except RayviveError:
            if is_gym_id(self.config.get("env")):  # many cannot be made today, and their spaces are known
                return None
            raise

    def _spaces(self, policy_id: str) -> tuple[Any, Any]:
        setup = self._setups[policy_id]
        env = self.env_for_spaces() if setup.is_declared else None
        declared = {"observation_space": setup.observation_space, "action_space": setup.action_space}
        observation_space, action_space = (
            _space_of(env, role, policy_id) if space is None else space for role, space in declared.items()
        )
        return observation_space, action_space

    # Policies

    def get_policy(self, policy_id: str = DEFAULT_POLICY_ID) -> Any:
        return self.policy_map.get(policy_id)

    def _class_of(self, policy_id: str) -> Any:
        cls = self._setups[policy_id].policy_class or self._default_class or NetworkPolicy
        # A params.pkl holds RLlib's generated classes by value, on top of bases that we lack.
        is_pickled_built_in = not issubclass(cls, NetworkPolicy) and _algorithm_by_name(cls, None)
        return NetworkPolicy if is_pickled_built_in else cls

    def _algorithm_of(self, policy_id: str) -> str | None:
        cls = self._setups[policy_id].policy_class or self._default_class
        names = (_algorithm_by_name(base, self._algorithm) for base in (cls.__mro__ if cls else ()))
        return next((name for name in names if name not in (None, self._algorithm)), self._algorithm)

    def _policy(self, policy_id: str) -> Any:
        if policy_id not in self._policies:
            cls, setup = self._class_of(policy_id), self._setups[policy_id]
            if issubclass(cls, InertBase):
                raise cls.stands_for.reason
            observation_space, action_space = self._spaces(policy_id)
            if issubclass(cls, NetworkPolicy):
                policy = cls(observation_space, action_space, setup.config)
                policy.policy_id, policy.settings = policy_id, setup.settings
                policy.trainer_algorithm = self._algorithm_of(policy_id)
            else:
                flat_space = (
                    None if observation_space is None else Preprocessor(observation_space).observation_space
                )
                policy = cls(flat_space, action_space, setup.config)
                _restore_own(policy, self._saved_of_own.get(policy_id))
            self._policies[policy_id] = policy
        return self._policies[policy_id]

    def _preprocessor(self, policy_id: str) -> Any:
        if issubclass(self._class_of(policy_id), NetworkPolicy):
            return self._policy(policy_id).preprocessor
        return Preprocessor(self._spaces(policy_id)[0])

    def _filter(self, policy_id: str) -> Any:
        if not issubclass(self._class_of(policy_id), NetworkPolicy):
            return NoFilter()
        policy = self._policy(policy_id)
        return old_filter(policy.restored.policy.spec.filter, policy.observation_space.shape)

    def preprocessed(self, policy_id: str, obs: Any) -> Any:
        return self.filters[policy_id](self.preprocessors[policy_id].transform(obs), update=False)

    def sample_action(
        self, policy_id: str, obs: Any, state: Any, prev_action: Any, prev_reward: float, explore: bool | None
    ) -> tuple[Any, Any, Any]:
        """As in training: the environment's action, the raw one, and the next state."""
        if (policy := self.get_policy(policy_id)) is None:
            raise RayviveError(
                f"The policy mapping chose {policy_id!r}, which is none of {list(self.policy_map)}. Give the "
                "config a policy_mapping_fn that returns one of these."
            )
        if isinstance(policy, NetworkPolicy) and not policy.has_own_acting():
            network, explores = policy.network, policy.explores(explore)
            state = network.sampled.initial_state() if state is None else state
            step = network.step_raw(obs, state, prev_action, prev_reward, explores, as_sampler=True)
            action = network.scaled(step.raw_action, False, None) if self._env_scales_actions else step.action
            return action, step.raw_action, step.state
        flat, state = (
            self.preprocessed(policy_id, obs),
            policy.get_initial_state() if state is None else state,
        )
        action, state, _ = policy.compute_single_action(
            flat, state, prev_action, prev_reward, explore=explore
        )
        return scaled(action, policy.action_space, self.config, self.release, None, None), action, state

    def add_policy(self, policy_id: str, entry: PolicySpec, made: Any = None) -> Any:
        if policy_id in self._setups:
            raise KeyError(f"There is a policy {policy_id!r} already.")
        self._setups.update(
            policy_setups({**self.config, "multiagent": {"policies": {policy_id: entry}}}, self._settings)
        )
        if made is not None:
            self._policies[policy_id] = made
        return self._policy(policy_id)

    def remove_policy(self, policy_id: str) -> None:
        del self._setups[policy_id]
        self._policies.pop(policy_id, None)

    def set_policy_mapping_fn(self, policy_mapping_fn: Any = None) -> None:
        self.policy_mapping_fn = policy_mapping_fn or self.policy_mapping_fn

    # Restoring

    def open_checkpoint(self, path: Any) -> Checkpoint:
        return open_checkpoint(path, self._setups, self.env_for_spaces())

    def adopt(self, checkpoint: Checkpoint, as_saved: bool = False) -> None:
        declared = {str(policy_id): policy_id for policy_id in self._setups}
        outcomes = {}
        for name in {**declared, **checkpoint.policies}:
            policy_id, found = declared.get(name, name), checkpoint.policies.get(name)
            if name not in declared:
                self._setups[name] = PolicySetup(name, None, None, None, self._settings, self.config, False)
            elif as_saved:
                self._setups[policy_id] = replace(self._setups[policy_id], settings={}, is_declared=False)
            if issubclass(self._class_of(policy_id), NetworkPolicy):
                outcomes[policy_id] = self._restored(policy_id, found, checkpoint)
            elif found is not None:
                self._saved_of_own[policy_id] = found
                if policy_id in self._policies:
                    _restore_own(self._policies[policy_id], found)
        require_any(outcomes)
        for policy_id, outcome in outcomes.items():
            self._policy(policy_id).adopt(outcome)
            if isinstance(outcome, Restored) and outcome.conventions.version != self.release.version:
                was_wrapped, self.release = self._env_scales_actions, outcome.conventions
                if was_wrapped != self._env_scales_actions:
                    vars(self).pop("env", None)

    def _restored(
        self, policy_id: str, found: Found | None, checkpoint: Checkpoint
    ) -> Restored | RayviveError:
        if found is None:
            return RayviveError(
                f"{checkpoint.path} holds no policy {policy_id!r}. "
                f"Pass one of {list(checkpoint.policies)} as policy_id."
            )
        setup = self._setups[policy_id]
        if isinstance(found, SavedPolicy):
            algorithm = self._algorithm_of(policy_id) if setup.is_declared else None
            found = replace(found, algorithm=algorithm or found.algorithm or self._algorithm)
        return restore_found(found, setup.settings, setup.is_declared)

    def get_weights(self, policies: Iterable[str] | None = None) -> dict[str, Any]:
        wanted = self._setups if policies is None else policies
        return {name: self._policy(name).get_weights() for name in self._setups if name in wanted}

    def set_weights(self, weights: Mapping[str, Any], global_vars: Any = None) -> None:
        for policy_id, own in weights.items():
            self.policy_map[policy_id].set_weights(own)

    def get_state(self) -> dict[str, Any]:
        states = {name: policy.get_state() for name, policy in self.policy_map.items()}
        return {
            "policy_states": states,
            "filters": self.get_filters(),
            "policy_mapping_fn": self.policy_mapping_fn,
        }

    def set_state(self, state: Any) -> None:
        """Old releases kept it as a pickle, which the script has taken from a checkpoint."""
        state = pickle.loads(state) if isinstance(state, bytes) else state
        for name, own in (state.get("policy_states") or state["state"]).items():
            if name in self.policy_map:
                self.policy_map[name].set_state(own)
        self.sync_filters(state.get("filters") or {})

    restore = set_state

    def save(self) -> bytes:
        return old_pickles.dumps(self.get_state())

    def sync_filters(self, new_filters: Mapping[str, Any]) -> None:
        for name, old in new_filters.items():
            if isinstance(policy := self.get_policy(name), NetworkPolicy):
                policy.set_filter(old)

    # Reaching in

    def for_policy(self, func: Callable[..., Any], policy_id: str = DEFAULT_POLICY_ID) -> Any:
        return func(self.policy_map[policy_id])

    def foreach_policy(self, func: Callable[..., Any]) -> list[Any]:
        return [func(policy, policy_id) for policy_id, policy in self.policy_map.items()]

    def foreach_trainable_policy(self, func: Callable[..., Any]) -> list[Any]:
        return [func(self.policy_map[policy_id], policy_id) for policy_id in self.policies_to_train]

    foreach_policy_to_train = foreach_trainable_policy

    @property
    def async_env(self) -> Any:
        envs = [self.env]
        return SimpleNamespace(envs=envs, get_unwrapped=envs.copy, get_sub_environments=envs.copy)

    @property
    def env_context(self) -> EnvContext:
        return EnvContext(self.config.get("env_config"))

    def foreach_env(self, func: Callable[[Any], Any]) -> list[Any]:
        return [] if self.env is None else [func(self.env)]

    def get_filters(self, flush_after: bool = False) -> dict[str, Any]:
        return dict(self.filters)

    def sample(self) -> Any:
        refuse_training("RolloutWorker.sample()")

    def apply(self, func: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        return func(self, *args, **kwargs)

    def stop(self) -> None:
        if "env" in vars(self) and hasattr(self.env, "close"):
            self.env.close()


class WorkerSet:
    def __init__(self, worker: RolloutWorker) -> None:
        self._worker = worker

    def local_worker(self) -> RolloutWorker:
        return self._worker

    @property
    def local_env_runner(self) -> RolloutWorker:
        return self._worker

    def remote_workers(self) -> list[RolloutWorker]:
        return []

    def foreach_worker(self, func: Callable[[RolloutWorker], Any], **kwargs: Any) -> list[Any]:
        return [func(self._worker)]

    foreach_env_runner = foreach_worker

    def foreach_worker_with_index(self, func: Callable[[RolloutWorker, int], Any]) -> list[Any]:
        return [func(self._worker, 0)]

    def foreach_policy(self, func: Callable[..., Any]) -> list[Any]:
        return self._worker.foreach_policy(func)

    def foreach_trainable_policy(self, func: Callable[..., Any]) -> list[Any]:
        return self._worker.foreach_trainable_policy(func)

    foreach_policy_to_train = foreach_trainable_policy

    def foreach_env(self, func: Callable[[Any], Any]) -> list[list[Any]]:
        return [self._worker.foreach_env(func)]

    def sync_weights(self, *args: Any, **kwargs: Any) -> None:
        pass


def _algorithm_by_name(cls: type, trainer_algorithm: str | None) -> str | None:
    """Only RLlib's own classes count."""
    is_rllibs = cls.__module__ in ("types", "abc", "rayvive.compat.algorithms") or cls.__module__.startswith(
        "ray."
    )
    return of_policy(cls.__name__, trainer_algorithm) if is_rllibs else trainer_algorithm


def _space_of(env: Any, role: str, policy_id: str) -> Any:
    """A multi-agent environment may have one for each agent, and only the checkpoint knows whose this is."""
    space = getattr(env, role, None)
    is_by_agent = env_api.is_multi_agent(env) and isinstance(space, Mapping)
    if is_by_agent and (type(space) is dict or set(space or ()) == set(env.get_agent_ids())):
        return space.get(policy_id)  # type: ignore[union-attr]
    return space if hasattr(space, "contains") else None


def _restore_own(policy: Any, found: Found | None) -> None:
    cls = type(policy)
    takes_state = any(
        getattr(cls, name, None) is not getattr(Policy, name) for name in ("set_state", "set_weights")
    )
    if not takes_state or not isinstance(found, SavedPolicy):
        return
    if found.weights:
        policy.set_weights(in_old_form(found.weights, found.weight_layout))
    elif found.problem is not None and policy.get_weights() is not None:
        raise found.problem
