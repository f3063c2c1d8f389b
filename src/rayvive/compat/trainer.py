"""The old `Trainer`, later called `Algorithm`, for inference."""

from __future__ import annotations

import functools
import importlib
import os
import random
from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from rayvive.checkpoint import SavedPolicy
from rayvive.compat import sampling
from rayvive.compat.actions import resolve_action_scaling, scale, unpack_inputs
from rayvive.compat.algorithm_config import AlgorithmConfig
from rayvive.compat.checkpoints import Checkpoint, UnknownPolicy, open_checkpoint
from rayvive.compat.config import (
    DEFAULT_POLICY_ID,
    Config,
    default_config,
    merge_dicts,
    multiagent_setting,
    non_default_settings,
    without_copied_defaults,
)
from rayvive.compat.env_owner import is_gym_id
from rayvive.compat.pickles.old_pickles import assign_old_name
from rayvive.compat.policy import NetworkPolicy, PolicySpec
from rayvive.compat.saved_objects import PickledSettings, SavedFunction
from rayvive.compat.subclassing import updated
from rayvive.compat.tune import DEFAULT_RESULTS_DIR
from rayvive.compat.unsupported import reject_arguments, with_unsupported_members
from rayvive.compat.worker import RolloutWorker, WorkerSet
from rayvive.envs.tune_registry import creators
from rayvive.errors import RayviveError
from rayvive.releases.algorithms import REPRODUCED, family_of
from rayvive.releases.behaviour import Behaviour
from rayvive.runtime import policy as runtime
from rayvive.spaces import to_gymnasium
from rayvive.stubs import active_release
from rayvive.stubs.inert import Placeholder

# Arguments that said where to log, or which of a cluster's workers to change. There is only one here.
_LOGGING = ("remote_checkpoint_dir", "sync_function_tpl", "custom_syncer", "sync_config", "storage")
_WORKERS = (
    *("workers", "evaluation_workers", "add_to_learners", "add_to_env_runners", "add_to_eval_env_runners"),
    *("remove_from_learners", "remove_from_env_runners", "remove_from_eval_env_runners"),
)


@with_unsupported_members
class Trainer:
    """Restores a checkpoint into the policies that `config` describes, and acts with them.

    Args:
        config: A dict or an `AlgorithmConfig`.
        env: An environment's class, registered name or Gym id, in place of the config's.
        logger_creator: Not called: there are no results to log.
        pickled: For a config from a checkpoint, where the objects that it names are.
    """

    algorithm: ClassVar[str | None] = None
    config_class: ClassVar[type[AlgorithmConfig]] = AlgorithmConfig
    _default_config: ClassVar[Config] = default_config(None, active_release.script().version)
    _policy: ClassVar[Any] = None
    _edit_config: ClassVar[Any] = None  # the `validate_config` of `with_updates`, which could change it
    trial_id = trial_name = "default"
    uses_cloud_checkpointing = False

    def __init__(
        self,
        config: Any = None,
        env: Any = None,
        logger_creator: Any = None,
        *,
        pickled: PickledSettings | None = None,
        **kwargs: Any,
    ) -> None:
        reject_arguments(f"{type(self).__name__}()", kwargs, _LOGGING)
        config = {} if config is None else config
        if not isinstance(config, Mapping):
            raise RayviveError(f"config must be a dict, not {config!r:.80}. Pass the environment as env=.")
        pristine = default_config(self.algorithm, active_release.script().version)
        is_built = isinstance(config, AlgorithmConfig)
        given = config.own_settings() if is_built else without_copied_defaults(pristine, config)  # type: ignore[attr-defined]
        # A script may have changed DEFAULT_CONFIG itself, most often through a shallow copy.
        settings = merge_dicts(non_default_settings(pristine, self._default_config), given)
        merged = merge_dicts(self._default_config, config)
        merged["env"] = settings["env"] = merged.get("env") if env is None else env
        if self._edit_config is not None:
            before = merge_dicts(merged, {})
            self._edit_config(merged)
            settings = merge_dicts(settings, non_default_settings(before, merged))
        self.config: Config = self._as_config(merged, is_built)
        self.raw_user_config, self._iteration, self.logdir = config, 0, DEFAULT_RESULTS_DIR
        self.global_vars = {"timestep": 0}
        self.evaluation_metrics: dict[str, Any] = {}

        if (seed := merged.get("seed")) is not None:
            random.seed(seed)
            np.random.seed(seed)
        default_class = self.get_default_policy_class(self.config)
        worker = RolloutWorker(self.config, settings, self.algorithm, default_class, pickled)
        self.local_evaluator = self.env_runner = self.eval_env_runner = worker
        self.workers = self.env_runner_group = WorkerSet(worker)
        self.evaluation_workers = self.eval_env_runner_group = self.workers
        self.env_creator = worker.env_creator
        self._start()

    def _start(self) -> None:
        """Make the environment, if the spaces must come from it. `--script` replaces this method."""
        self.local_evaluator.env_for_spaces()

    @property
    def saved_by(self) -> Behaviour | None:
        return getattr(vars(self).get("local_evaluator"), "release", None)

    @cached_property
    def callbacks(self) -> Any:
        return self.local_evaluator.callbacks

    @cached_property
    def evaluation_config(self) -> Config:
        merged = merge_dicts(self.config, self.config.get("evaluation_config") or {})
        return self._as_config(merged, isinstance(self.config, AlgorithmConfig))

    def _as_config(self, merged: Config, is_built: bool) -> Config:
        """Ray 2 reads its settings as attributes too."""
        if not is_built and not active_release.script().has_config_classes:
            return merged
        if self.algorithm:
            assign_old_name(
                "{home}." + REPRODUCED[self.algorithm].modules.split()[0], f"{self.algorithm}Config"
            )
        config = self.config_class()
        config.update(merged)
        return config

    @classmethod
    def get_default_config(cls) -> Any:
        return (
            cls.config_class()
            if active_release.script().default_config_is_an_object
            else merge_dicts(cls._default_config, {})
        )

    @classmethod
    def get_default_policy_class(cls, config: Config) -> Any:
        return cls._policy

    @classmethod
    def merge_trainer_configs(
        cls, config1: Config, config2: Config, _allow_unknown_configs: Any = None
    ) -> Config:
        return merge_dicts(config1, config2)

    merge_algorithm_configs = merge_trainer_configs

    @classmethod
    def with_updates(cls, name: str | None = None, **changes: Any) -> type:
        members = {"_policy": changes.pop("default_policy", cls._policy)}
        members["_default_config"] = changes.pop("default_config", cls._default_config)
        if choose := changes.pop("get_policy_class", None):
            members["get_default_policy_class"] = classmethod(
                lambda own, config: choose(config) or own._policy
            )
        if edit := changes.pop("validate_config", None):
            members["_edit_config"] = None if isinstance(edit, Placeholder) else staticmethod(edit)
        return updated(cls, name, members, changes)

    # Weights

    @classmethod
    def from_checkpoint(
        cls,
        checkpoint: Any = None,
        policy_ids: Any = None,
        policy_mapping_fn: Any = None,
        policies_to_train: Any = None,
        *,
        path: Any = None,
        filesystem: Any = None,
        **kwargs: Any,
    ) -> Trainer:
        """Make a trainer from the saved config, and restore it.

        Args:
            checkpoint: A path, a URI or a checkpoint object. Later releases call it `path`.
            policy_ids: The policies to keep. Later releases take `filesystem` in this position.
            policy_mapping_fn: In place of the saved one.
            policies_to_train: In place of the saved ones.
            filesystem: The pyarrow or fsspec filesystem that the path is in.
        """
        reject_arguments("from_checkpoint()", kwargs)
        if not isinstance(policy_ids, Iterable | None):
            policy_ids, filesystem = None, policy_ids
        opened = open_checkpoint(checkpoint or path, {}, filesystem=filesystem)
        if cls is Trainer and opened.algorithm in REPRODUCED:
            cls = trainer_class(opened.algorithm)
        env = saved_env(opened.config)
        if env is not None and any(_lacks_spaces(found) for found in opened.policies.values()):
            made = cls({**opened.config, "multiagent": {}, "policies": None}, env, pickled=opened.pickled)
            made.local_evaluator.follow_release(opened.release)
            opened = open_checkpoint(
                checkpoint or path, {}, made.local_evaluator.env_for_spaces(), filesystem
            )
            made.stop()
        if policy_mapping_fn is None and list(opened.policies) != [DEFAULT_POLICY_ID]:
            policy_mapping_fn = SavedFunction(opened.pickled, "policy_mapping_fn")
        opened = opened.only(policy_ids or None)
        assign_old_name("policy.policy", "PolicySpec")
        assign_old_name("{home}.algorithm_config", "AlgorithmConfig")
        config = cls.config_class()
        config.update(
            merge_dicts(config, _with_policies(opened, policy_mapping_fn, policies_to_train)), env=None
        )
        trainer = cls(config, env, pickled=opened.pickled)
        trainer.config["env"] = opened.config.get("env")
        trainer.adopt(opened, as_saved=True)
        return trainer

    @staticmethod
    def from_state(state: Mapping[str, Any]) -> Any:
        trainer = state["algorithm_class"](config=state["config"])
        trainer.set_state(state)
        return trainer

    @staticmethod
    def _checkpoint_info_to_algorithm_state(checkpoint_info: Any, *args: Any, **kwargs: Any) -> Any:
        """Scripts call it to change the saved config before `from_state`."""
        path, filesystem = checkpoint_info["checkpoint_dir"], checkpoint_info.get("filesystem")
        return Trainer.from_checkpoint(path, *args, filesystem=filesystem, **kwargs).get_state()

    def get_state(self, components: Any = None, **kwargs: Any) -> dict[str, Any]:
        reject_arguments("get_state()", {"components": components, **kwargs})
        described = {
            "algorithm_class": type(self),
            "config": self.config,
            "training_iteration": self._iteration,
        }
        # Weights do not say what the saved config filled in, nor anything of a converted network.
        sources = {
            name: policy.network.saved or policy.network.policy
            for name, policy in self.local_evaluator.policy_map.items()
            if isinstance(policy, NetworkPolicy) and policy.has_network
        }
        return {**described, "worker": self.local_evaluator.get_state(), "sources": sources}

    def set_state(self, state: Mapping[str, Any]) -> None:
        for name, source in state.get("sources", {}).items():
            if isinstance(policy := self.get_policy(name), NetworkPolicy):
                policy.start_from(source)
        self.local_evaluator.set_state(state["worker"])
        self._iteration = state.get("training_iteration", self._iteration)

    def __getstate__(self) -> dict[str, Any]:
        return self.get_state()

    def __setstate__(self, state: Mapping[str, Any]) -> None:
        if "config" not in vars(self):
            Trainer.__init__(self, state["config"])
        self.set_state(state)

    def restore(self, checkpoint_path: Any = None, *, filesystem: Any = None, **kwargs: Any) -> None:
        """Give the policies the weights and filters of a checkpoint, or of a converted agent."""
        for name in kwargs.keys() & {"path", "checkpoint", "checkpoint_dir"}:  # its name in other methods
            checkpoint_path = kwargs.pop(name)
        reject_arguments("restore()", kwargs, harmless=("checkpoint_node_ip", "fallback_to_latest"))
        self.adopt(self.local_evaluator.open_checkpoint(checkpoint_path, filesystem))

    _restore = load_checkpoint = restore_from_path = restore

    def adopt(self, checkpoint: Checkpoint, as_saved: bool = False) -> None:
        """`restore` from a checkpoint that is open. With `as_saved`, the script's config has no say."""
        self.local_evaluator.adopt(checkpoint, as_saved)
        self._iteration = checkpoint.iteration

    @property
    def iteration(self) -> int:
        return self._iteration

    training_iteration = iteration

    def get_config(self) -> Config:
        return self.config

    def get_policy(self, policy_id: str = DEFAULT_POLICY_ID) -> Any:
        return self.local_evaluator.get_policy(policy_id)

    def get_module(self, module_id: str = DEFAULT_POLICY_ID) -> Any:
        saved = self._known_policy(module_id).network.saved
        if not (saved and saved.module):
            raise RayviveError(f"{module_id!r} was saved as a policy, not as an RLModule. Use get_policy().")
        return importlib.import_module("rayvive.compat.rl_module").module_of(saved)  # it needs torch

    def add_policy(
        self,
        policy_id: str,
        policy_cls: Any = None,
        policy: Any = None,
        *,
        observation_space: Any = None,
        action_space: Any = None,
        config: Any = None,
        policy_state: Any = None,
        policy_mapping_fn: Any = None,
        policies_to_train: Any = None,
        **kwargs: Any,
    ) -> Any:
        reject_arguments("add_policy()", kwargs, _WORKERS)
        entry = PolicySpec(policy_cls or (policy and type(policy)), observation_space, action_space, config)
        added = self.local_evaluator.add_policy(policy_id, entry, policy)
        if policy_state is not None:
            added.set_state(policy_state)
        self.local_evaluator.set_policy_mapping_fn(policy_mapping_fn)
        self.local_evaluator.set_policies_to_train(policies_to_train)
        return added

    def remove_policy(
        self,
        policy_id: str = DEFAULT_POLICY_ID,
        *,
        policy_mapping_fn: Any = None,
        policies_to_train: Any = None,
        **kwargs: Any,
    ) -> None:
        reject_arguments("remove_policy()", kwargs, _WORKERS)
        self._known_policy(policy_id)
        self.local_evaluator.remove_policy(policy_id)
        self.local_evaluator.set_policy_mapping_fn(policy_mapping_fn)
        self.local_evaluator.set_policies_to_train(policies_to_train)

    def get_weights(self, policies: Iterable[str] | None = None) -> dict[str, Any]:
        return self.local_evaluator.get_weights(policies)

    def set_weights(self, weights: Mapping[str, Any]) -> None:
        self.local_evaluator.set_weights(weights)

    # Acting

    def compute_single_action(
        self,
        observation: Any = None,
        state: Any = None,
        prev_action: Any = None,
        prev_reward: Any = None,
        info: Any = None,
        policy_id: str = DEFAULT_POLICY_ID,
        full_fetch: bool = False,
        explore: bool | None = None,
        *,
        input_dict: Mapping[str, Any] | None = None,
        timestep: int | None = None,
        episode: Any = None,
        unsquash_action: bool | None = None,
        clip_action: bool | None = None,
        **kwargs: Any,
    ) -> Any:
        """The action; with a state or `full_fetch`, also the next state and the policy's other outputs."""
        if kwargs:  # Ray 1.5 to 1.7 had these names in the plural
            unsquash_action = kwargs.pop("unsquash_actions", unsquash_action)
            clip_action = kwargs.pop("clip_actions", clip_action)
            reject_arguments("compute_single_action()", kwargs)
        if input_dict is not None:
            given = {
                "observation": observation,
                "state": state,
                "prev_action": prev_action,
                "prev_reward": prev_reward,
            }
            reject_arguments("compute_single_action(input_dict=)", given)
            observation, state, prev_action, prev_reward = unpack_inputs(input_dict)
        policy = self._known_policy(policy_id)
        returns_all = full_fetch or (state is not None and len(state) > 0)
        is_plain = not returns_all and unsquash_action is clip_action is timestep is None
        if is_plain and isinstance(policy, NetworkPolicy) and not policy.has_own_acting:
            network = policy.network
            if not (network.is_recurrent or network.filter.has_moved):
                return network.act(observation, prev_action, prev_reward, policy.rng(explore))
        action, state, fetched = self.local_evaluator.act(
            policy_id, observation, state, prev_action, prev_reward, explore, timestep, info, episode
        )
        action = self._scaled(policy, action, unsquash_action, clip_action)
        return (action, state, fetched) if returns_all else action

    def compute_action(self, *args: Any, **kwargs: Any) -> Any:
        return self.compute_single_action(*args, **kwargs)

    def compute_actions(
        self,
        observations: Mapping[Any, Any],
        state: Mapping[Any, Any] | None = None,
        prev_action: Any = None,
        prev_reward: Any = None,
        info: Any = None,
        policy_id: str = DEFAULT_POLICY_ID,
        full_fetch: bool = False,
        explore: bool | None = None,
        timestep: int | None = None,
        episodes: Any = None,
        unsquash_actions: bool | None = None,
        clip_actions: bool | None = None,
        **kwargs: Any,
    ) -> Any:
        """Observations, states and actions are by agent. The other outputs are batches."""
        unsquash_actions = kwargs.pop("normalize_actions", unsquash_actions)
        reject_arguments("compute_actions()", kwargs)
        policy = self._known_policy(policy_id)
        if not getattr(policy, "saved_by", active_release.script()).batch_is_scaled:
            unsquash_actions, clip_actions = bool(unsquash_actions), bool(clip_actions)
        agents = list(observations)
        states = [
            None if state is None else state[agent] if agent in state else policy.get_initial_state()
            for agent in agents
        ]
        given = (_by_agent(batch, agents) for batch in (prev_action, prev_reward, info or None, episodes))
        actions, states, fetched = self.local_evaluator.act_for_each(
            policy_id, list(observations.values()), states, explore, timestep, *given
        )
        scaled = {
            agent: self._scaled(policy, action, unsquash_actions, clip_actions)
            for agent, action in zip(agents, actions, strict=True)
        }
        if state is None and not full_fetch:
            return scaled
        return scaled, dict(zip(agents, states, strict=True)), fetched

    def _known_policy(self, policy_id: str) -> Any:
        if (policy := self.local_evaluator.get_policy(policy_id)) is None:
            names = list(self.local_evaluator.policy_map)
            raise UnknownPolicy(
                f"This trainer has no policy {policy_id!r}. Pass one of {names} as policy_id."
            )
        return policy

    def _scaled(self, policy: Any, action: Any, unsquash: bool | None, clip: bool | None) -> Any:
        if isinstance(policy, NetworkPolicy):
            return policy.network.scaled(action, unsquash, clip)
        return scale(
            action,
            policy.action_space,
            resolve_action_scaling(self.config, active_release.script(), unsquash, clip),
        )

    def evaluate(self, duration_fn: Any = None, **kwargs: Any) -> dict[str, Any]:
        """Play episodes as `evaluation_config` says, and return their metrics."""
        duration_fn = kwargs.pop("episodes_left_fn", duration_fn)
        reject_arguments("evaluate()", kwargs)
        config, worker = self.evaluation_config, self.local_evaluator
        if own := config.get("custom_eval_function") or config.get("custom_evaluation_function"):
            metrics = own(self, self.workers)
        else:
            with worker.configured_as(config):
                metrics = sampling.evaluate(worker, config, duration_fn)
        self.evaluation_metrics = {"evaluation": metrics}
        return (
            self.evaluation_metrics
            if worker.release.evaluation_is_nested
            else {**metrics, "evaluation": metrics}
        )

    _evaluate = evaluate

    def export_policy_model(
        self, export_dir: Any, policy_id: str = DEFAULT_POLICY_ID, onnx: int | None = None
    ) -> None:
        self._known_policy(policy_id).export_model(export_dir, onnx)

    def export_model(self, export_formats: Any, export_dir: Any = None) -> dict[str, str]:
        formats = [export_formats] if isinstance(export_formats, str) else export_formats
        folders = {name: os.path.join(export_dir or self.logdir, name) for name in map(str.lower, formats)}
        if others := folders.keys() - {"model", "onnx"}:
            raise RayviveError(f"There is no export as {others.pop()!r}. Ask for 'onnx' or 'model'.")
        for name, folder in folders.items():
            self.export_policy_model(
                folder, onnx=int(os.getenv("ONNX_OPSET", "11")) if name == "onnx" else None
            )
        return folders

    # The rest of a trainer's life

    def _do_nothing(self, *args: Any, **kwargs: Any) -> None:
        pass

    setup = validate_config = validate_env = validate_framework = _do_nothing

    def reset_config(self, new_config: Any) -> bool:
        return False

    def is_actor(self) -> bool:
        return False

    def get_current_ip(self) -> str:
        return "127.0.0.1"

    current_ip = get_current_ip

    def get_current_ip_pid(self) -> tuple[str, int]:
        return self.get_current_ip(), os.getpid()

    def stop(self) -> None:
        self.local_evaluator.stop()

    cleanup = stop


class EvolutionTrainer(Trainer):
    """ES and ARS had one policy and no workers."""

    @property
    def policy(self) -> Any:
        return self.get_policy()


@functools.cache
def trainer_class(name: str) -> type[Trainer]:
    """An algorithm's trainer class, with its config class and defaults."""
    config_class = type(
        f"{name}Config", (AlgorithmConfig,), {"algorithm": name, "__module__": "rayvive.compat.algorithms"}
    )
    members = {
        "algorithm": name,
        "_name": name,
        "config_class": config_class,
        "__module__": "rayvive.compat.algorithms",
    }
    members["_default_config"] = default_config(name, active_release.script().version)
    made = type(name, (EvolutionTrainer if family_of(name) == "evolution" else Trainer,), members)
    config_class.algo_class = made  # type: ignore[attr-defined]
    return made


def _by_agent(batch: Any, agents: list[Any]) -> list[Any]:
    if batch is None:
        return [None] * len(agents)
    return [batch[key] for key in (agents if isinstance(batch, Mapping) else range(len(agents)))]


def saved_env(config: Config) -> Any:
    """A file does not choose what is imported: the script must have registered the name, or it is an id."""
    env = config.get("env")
    is_named = isinstance(env, str) and (env in creators or (is_gym_id(env) and ":" not in env))
    return env if is_named or isinstance(env, type) else None


def _lacks_spaces(found: Any) -> bool:
    return isinstance(found, SavedPolicy) and None in (found.observation_space, found.action_space)


def _with_policies(opened: Checkpoint, policy_mapping_fn: Any, policies_to_train: Any) -> Config:
    """The saved config, with each saved policy and its spaces, so that no environment is needed."""
    config = {
        key: value for key, value in opened.config.items() if key not in ("policies", "policy_mapping_fn")
    }
    policies = {}
    for name, found in opened.policies.items():
        described = found.spec if isinstance(found, runtime.Policy) else found
        spaces = (getattr(described, role, None) for role in ("observation_space", "action_space"))
        own = non_default_settings(opened.config, opened.config_of(name))
        policies[name] = PolicySpec(None, *(space and to_gymnasium(space) for space in spaces), own)  # type: ignore[arg-type, call-arg]
    section = {
        "policies": policies,
        "policy_mapping_fn": policy_mapping_fn or AlgorithmConfig.DEFAULT_POLICY_MAPPING_FN,
        "policies_to_train": policies_to_train or multiagent_setting(opened.config, "policies_to_train"),
        "observation_fn": multiagent_setting(opened.config, "observation_fn"),
    }
    return {**config, "multiagent": section}
