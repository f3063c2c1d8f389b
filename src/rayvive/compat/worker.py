"""The trainer's local worker, which holds its environment and its policies."""

from __future__ import annotations

import pickle
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import cached_property
from typing import Any

from rayvive.checkpoint import SavedPolicy
from rayvive.compat.actions import resolve_action_scaling, scale
from rayvive.compat.algorithm_config import AlgorithmConfig
from rayvive.compat.checkpoints import Checkpoint, open_checkpoint
from rayvive.compat.config import DEFAULT_POLICY_ID, Config, PolicySetup, multiagent_setting, policy_setups
from rayvive.compat.env_owner import EnvOwner, is_gym_id
from rayvive.compat.filters import NoFilter
from rayvive.compat.network import Network, Outputs
from rayvive.compat.pickles import old_pickles
from rayvive.compat.policy import NetworkPolicy, Policy, PolicySpec
from rayvive.compat.restore import Found, require_built_network, restore
from rayvive.compat.saved_objects import PickledSettings
from rayvive.compat.unsupported import TRAINING, reject_arguments, unavailable
from rayvive.compat.weights import to_saved_layout
from rayvive.envs.api import check_spaces, is_multi_agent
from rayvive.errors import RayviveError
from rayvive.releases.algorithms import algorithm_for_policy
from rayvive.runtime.policy import SMALLEST_BATCH
from rayvive.spaces import from_gym, needs_dict_order, row_of, stack
from rayvive.stubs import active_release
from rayvive.stubs.active_release import answers
from rayvive.stubs.inert import Placeholder, PlaceholderBase
from rayvive.stubs.preprocessors import Preprocessor

# Arguments that said how to reach a cluster's workers.
_REMOTE = ("healthy_only", "timeout_seconds", "mark_healthy", "global_vars", "inference_only")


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


class RolloutWorker(EnvOwner):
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
        super().__init__(config, pickled)
        self.policy_config = config
        self._algorithm, self.settings, self._default_class = algorithm, settings, default_class
        self.setups = policy_setups(config, settings)
        self._policies: dict[str, Any] = {}
        self._saved_of_own: dict[str, Found] = {}
        self.policy_map = _ByPolicy(self.setups, self._policy)
        self.preprocessors = _ByPolicy(self.setups, self._preprocessor)
        self.filters = _ByPolicy(self.setups, self._filter)
        mapping = multiagent_setting(config, "policy_mapping_fn")
        self.policy_mapping_fn = mapping or AlgorithmConfig.DEFAULT_POLICY_MAPPING_FN
        self.policies_to_train = multiagent_setting(config, "policies_to_train") or list(self.setups)

    @cached_property
    def callbacks(self) -> Any:
        given = self.config.get("callbacks")
        return given() if isinstance(given, type) else None if isinstance(given, Placeholder) else given

    @contextmanager
    def configured_as(self, config: Config) -> Iterator[None]:
        """For evaluation, which had workers of its own, with their own environment and policy mapping."""
        made = {name: vars(self).pop(name) for name in ("env", "adapter") if name in vars(self)}
        before = {name: getattr(self, name) for name in ("config", "_env", "policy_mapping_fn")}
        if config.get("env") != self.config.get("env"):
            self._env = config.get("env")
        for trained, own in zip(*map(_stated_mappings, (self.config, config)), strict=True):
            if own is not trained:
                self.set_policy_mapping_fn(own)
        self.config = config
        try:
            yield
        finally:
            self._drop_env()
            vars(self).update(before, **made)

    @property
    def multiagent(self) -> bool:
        return set(self.setups) != {DEFAULT_POLICY_ID}

    def env_for_spaces(self) -> Any:
        """None where the config has every space, or where only the checkpoint can say."""
        declared = [setup for setup in self.setups.values() if setup.is_declared]
        if all(s.observation_space is not None and s.action_space is not None for s in declared):
            return None
        try:
            return self.env
        except RayviveError:
            if is_gym_id(self._env):  # many cannot be made today, and their spaces are known
                return None
            raise

    def spaces_of(self, policy_id: str) -> tuple[Any, Any]:
        """A policy's gym spaces, from the config or else the environment. None where neither has one."""
        setup = self.setups[policy_id]
        env = self.env_for_spaces() if setup.is_declared else None
        declared = {"observation_space": setup.observation_space, "action_space": setup.action_space}
        observation_space, action_space = (
            _space_of(env, role, policy_id) if space is None else space for role, space in declared.items()
        )
        return observation_space, action_space

    # Policies

    def get_policy(self, policy_id: str = DEFAULT_POLICY_ID) -> Any:
        policy = self._policies.get(policy_id)
        return self.policy_map.get(policy_id) if policy is None else policy

    def _class_of(self, policy_id: str) -> Any:
        cls = self.setups[policy_id].policy_class or self._default_class or NetworkPolicy
        # A params.pkl holds RLlib's generated classes by value, on top of bases that we lack.
        is_pickled_built_in = not issubclass(cls, NetworkPolicy) and _algorithm_by_name(cls, None)
        return NetworkPolicy if is_pickled_built_in else cls

    def _algorithm_of(self, policy_id: str) -> str | None:
        cls = self.setups[policy_id].policy_class or self._default_class
        names = (_algorithm_by_name(base, self._algorithm) for base in (cls.__mro__ if cls else ()))
        return next((name for name in names if name not in (None, self._algorithm)), self._algorithm)

    def _policy(self, policy_id: str) -> Any:
        if policy_id not in self._policies:
            cls, setup = self._class_of(policy_id), self.setups[policy_id]
            if issubclass(cls, PlaceholderBase):
                raise cls.stands_for.reason
            observation_space, action_space = self.spaces_of(policy_id)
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
        return Preprocessor(self.spaces_of(policy_id)[0])

    def _filter(self, policy_id: str) -> Any:
        if not issubclass(self._class_of(policy_id), NetworkPolicy):
            return NoFilter()
        return self._policy(policy_id).network.filter

    def preprocessed(self, policy_id: str, obs: Any) -> Any:
        return self.filters[policy_id](self.preprocessors[policy_id].transform(obs), update=False)

    def act(
        self,
        policy_id: str,
        obs: Any,
        state: Any,
        prev_action: Any,
        prev_reward: Any,
        explore: bool | None,
        timestep: int | None = None,
        info: Any = None,
        episode: Any = None,
    ) -> Outputs:
        """One step for the trainer, from the environment's observation. The action is not scaled."""
        policy = self._policies[policy_id]
        if isinstance(policy, NetworkPolicy):
            network = policy.network
            if not (policy.has_own_acting or network.filter.has_moved):
                rng = policy.rng(explore, timestep)
                step = network.step(network.for_trainer, obs, state, prev_action, prev_reward, rng)
                return network.outputs(step, rng is not None)
        options = {"info": info, "episode": episode, "timestep": timestep}
        options = {name: value for name, value in options.items() if value is not None}
        if isinstance(policy, NetworkPolicy) and policy.network.release.policy_scales:
            options.update(unsquash_actions=False, clip_actions=False)
        flat, state = self.preprocessed(policy_id, obs), [] if state is None else state
        outputs: Outputs = policy.compute_single_action(
            flat, state, prev_action, prev_reward, explore=explore, **options
        )
        return outputs

    def act_for_each(
        self,
        policy_id: str,
        observations: list[Any],
        states: list[Any],
        explore: bool | None,
        timestep: int | None,
        prev_actions: list[Any],
        prev_rewards: list[Any],
        infos: list[Any],
        episodes: list[Any],
    ) -> tuple[list[Any], list[Any], dict[str, Any]]:
        """`act` for several agents: the action and the state of each, and the other outputs as batches."""
        policy, previous = self._policies[policy_id], (prev_actions, prev_rewards)
        if len(observations) >= SMALLEST_BATCH and isinstance(policy, NetworkPolicy):
            network = policy.network
            is_plain = not (policy.has_own_acting or network.filter.has_moved or network.has_batched_tuples)
            if is_plain and all(len({each is None for each in column}) == 1 for column in previous):
                rng, rows = policy.rng(explore, timestep), range(len(observations))
                actions, rewards = (None if column[0] is None else column for column in previous)
                step = network.step_agents(observations, states, actions, rewards, rng)
                chosen, members, fetched = network.outputs(step, rng is not None, batch_axes=1)
                states = [[member[row] for member in members] for row in rows]
                return [row_of(chosen, row) for row in rows], states, fetched
        results = [
            self.act(policy_id, obs, state, action, reward, explore, timestep, info, episode)
            for obs, state, action, reward, info, episode in zip(
                observations, states, *previous, infos, episodes, strict=True
            )
        ]
        fetched = stack([each for *_, each in results]) if results else {}
        return [action for action, *_ in results], [state for _, state, _ in results], fetched

    def sample_action(
        self, policy_id: str, obs: Any, state: Any, prev_action: Any, prev_reward: float, explore: bool | None
    ) -> tuple[Any, Any, Any]:
        """As in training: the environment's action, the raw one, and the next state."""
        if (policy := self.get_policy(policy_id)) is None:
            raise RayviveError(
                f"The policy mapping chose {policy_id!r}, which is none of {list(self.policy_map)}. Give the "
                "config a policy_mapping_fn that returns one of these."
            )
        explore = self.setups[policy_id].overrides.get("explore", explore)
        network = policy.network if isinstance(policy, NetworkPolicy) else None
        if network and prev_action is None:
            prev_action = network.policy.initial_action()
        if network and not (policy.has_own_acting or network.filter.has_moved):
            action, raw, state = network.sample(obs, state, prev_action, prev_reward, policy.rng(explore))
            env_scales = network.has_boxes and self._env_scales_actions
            return network.scaled(raw, False, None) if env_scales else action, raw, state
        state = policy.get_initial_state() if state is None else state
        action, state, _ = self.act(policy_id, obs, state, prev_action, prev_reward, explore)
        # The sampler scaled as the config says, also in releases whose `compute_action` did not.
        config = network.config if network else self.config
        unsquash = self.release.normalizes_actions and config.get("normalize_actions")
        scaling = resolve_action_scaling(
            config, self.release, bool(unsquash), bool(config.get("clip_actions"))
        )
        return scale(action, policy.action_space, scaling), action, state

    def add_policy(self, policy_id: str, entry: PolicySpec, made: Any = None) -> Any:
        if policy_id in self.setups:
            raise KeyError(f"There is a policy {policy_id!r} already.")
        self.setups.update(
            policy_setups({**self.config, "multiagent": {"policies": {policy_id: entry}}}, self.settings)
        )
        if made is not None:
            self._policies[policy_id] = made
        return self._policy(policy_id)

    def remove_policy(self, policy_id: str) -> None:
        del self.setups[policy_id]
        self._policies.pop(policy_id, None)

    def set_policy_mapping_fn(self, policy_mapping_fn: Any = None) -> None:
        self.policy_mapping_fn = policy_mapping_fn or self.policy_mapping_fn

    def set_policies_to_train(self, policies_to_train: Any = None) -> None:
        self.policies_to_train = policies_to_train or self.policies_to_train

    # Restoring

    def open_checkpoint(self, path: Any, filesystem: Any = None) -> Checkpoint:
        """Read a checkpoint with the spaces of the config and the environment."""
        if active_release.stated is None and self._is_gym_id_with_settings:
            self.follow_release(open_checkpoint(path, {}, filesystem=filesystem).release)
        env = self.env_for_spaces()
        if env is None and any(map(self._needs_dict_order, self.setups.values())):
            with suppress(RayviveError):  # restoring then asks
                env = self.env
        return open_checkpoint(path, self.setups, env, filesystem)

    @staticmethod
    def _needs_dict_order(setup: PolicySetup) -> bool:
        """Whether only the environment can show how this policy read a dict."""
        if setup.observation_space is None or "observation_dicts" in {**setup.settings, **answers}:
            return False
        return needs_dict_order(from_gym(setup.observation_space))

    def adopt(self, checkpoint: Checkpoint, as_saved: bool = False) -> None:
        declared = {str(policy_id): policy_id for policy_id in self.setups}
        if as_saved:
            self._missing_env_settings = checkpoint.missing_env_settings
        outcomes = {}
        for name in {**declared, **checkpoint.policies}:
            policy_id, found = declared.get(name, name), checkpoint.policies.get(name)
            if name not in declared:
                self.setups[name] = PolicySetup(name, None, None, None, self.settings, self.config, {}, False)
            elif as_saved:
                self.setups[policy_id] = replace(self.setups[policy_id], settings={}, is_declared=False)
            if issubclass(self._class_of(policy_id), NetworkPolicy):
                outcomes[policy_id] = self._restored(policy_id, found, checkpoint)
            elif found is not None:
                self._saved_of_own[policy_id] = found
                if policy_id in self._policies:
                    _restore_own(self._policies[policy_id], found)
        require_built_network(outcomes)
        for policy_id, outcome in outcomes.items():
            self._policy(policy_id).adopt(outcome)
        self.follow_release(checkpoint.release)

    def _restored(
        self, policy_id: str, found: Found | None, checkpoint: Checkpoint
    ) -> Network | RayviveError:
        if found is None:
            return RayviveError(
                f"{checkpoint.path} holds no policy {policy_id!r}. "
                f"Pass one of {list(checkpoint.policies)} as policy_id."
            )
        setup = self.setups[policy_id]
        if isinstance(found, SavedPolicy):
            algorithm = self._algorithm_of(policy_id) if setup.is_declared else None
            found = replace(found, algorithm=algorithm or found.algorithm or self._algorithm)
        elif not isinstance(found, RayviveError):  # converted, so the script's spaces cannot build it
            observations, actions = (
                None if each is None else from_gym(each) for each in self.spaces_of(policy_id)
            )
            try:
                check_spaces(policy_id, found.spec, (observations, actions))
            except RayviveError as error:
                return error
        return restore(found, setup.settings, setup.is_declared)

    def get_weights(self, policies: Iterable[str] | None = None) -> dict[str, Any]:
        wanted = self.setups if policies is None else policies
        return {name: self._policy(name).get_weights() for name in self.setups if name in wanted}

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
        wanted = self.policies_to_train
        is_wanted = wanted if callable(wanted) else lambda policy_id, batch: policy_id in wanted
        return [func(self.policy_map[name], name) for name in self.policy_map if is_wanted(name, None)]

    foreach_policy_to_train = foreach_trainable_policy

    def get_filters(self, flush_after: bool = False) -> dict[str, Any]:
        return dict(self.filters)

    def sample(self) -> Any:
        raise unavailable("RolloutWorker.sample()", TRAINING)

    def apply(self, func: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        return func(self, *args, **kwargs)


class WorkerSet:
    """The local worker, and no remote ones."""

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
        is_local = kwargs.pop("local_worker", kwargs.pop("local_env_runner", True))
        reject_arguments("foreach_worker()", kwargs, _REMOTE)
        return [func(self._worker)] if is_local else []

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

    def sync_weights(self, policies: Iterable[str] | None = None, **kwargs: Any) -> None:
        """There is no other worker to send them to, but another trainer's may be named as the source."""
        for name in [name for name in kwargs if name.startswith("from_worker")]:
            if (source := kwargs.pop(name)) not in (None, self._worker):
                self._worker.set_weights(source.get_weights(policies))
        reject_arguments("sync_weights()", kwargs, (*_REMOTE, "to_worker_indices"))


def _stated_mappings(config: Config) -> tuple[Any, Any]:
    """From both places where a config may have one."""
    return config.get("policy_mapping_fn"), (config.get("multiagent") or {}).get("policy_mapping_fn")


def _algorithm_by_name(cls: type, trainer_algorithm: str | None) -> str | None:
    """Only RLlib's own classes count."""
    is_rllibs = cls.__module__ in ("types", "abc", "rayvive.compat.algorithms") or cls.__module__.startswith(
        "ray."
    )
    return algorithm_for_policy(cls.__name__, trainer_algorithm) if is_rllibs else trainer_algorithm


def _space_of(env: Any, role: str, policy_id: str) -> Any:
    """A multi-agent environment may have one for each agent, and only the checkpoint knows whose this is."""
    space = getattr(env, role, None)
    is_by_agent = is_multi_agent(env) and isinstance(space, Mapping)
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
        policy.set_weights(to_saved_layout(found.weights, found.weight_layout))
    elif found.problem is not None and policy.get_weights() is not None:
        raise found.problem
