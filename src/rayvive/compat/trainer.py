"""The old `Trainer`, later called `Algorithm`, for inference."""

from __future__ import annotations

import functools
import random
from collections.abc import Iterable, Mapping
from typing import Any, ClassVar

import numpy as np

from rayvive.checkpoint import SavedPolicy
from rayvive.compat.actions import scaled, states_in
from rayvive.compat.algorithm_config import AlgorithmConfig
from rayvive.compat.checkpoints import Checkpoint, open_checkpoint
from rayvive.compat.defaults import Config, changed_from, default_config, merge_dicts, without_copied_defaults
from rayvive.compat.environments import creators, is_gym_id
from rayvive.compat.policy import NetworkPolicy, Outputs
from rayvive.compat.setups import DEFAULT_POLICY_ID
from rayvive.compat.training import DEFAULT_RESULTS_DIR, refuse_acting_changes, refuse_training
from rayvive.compat.worker import RolloutWorker, WorkerSet
from rayvive.errors import RayviveError
from rayvive.releases import chosen
from rayvive.releases.algorithms import REPRODUCED, family_of


class Trainer:
    algorithm: ClassVar[str | None] = None
    config_class: ClassVar[type[AlgorithmConfig]] = AlgorithmConfig
    _default_config: ClassVar[Config] = default_config(None, chosen.script().version)
    _policy: ClassVar[Any] = None

    def __init__(
        self, config: Any = None, env: Any = None, logger_creator: Any = None, **kwargs: Any
    ) -> None:
        config = {} if config is None else config
        if not isinstance(config, Mapping):
            raise RayviveError(f"config must be a dict, not {config!r:.80}. Pass the environment as env=.")
        pristine = default_config(self.algorithm, chosen.script().version)
        is_built = isinstance(config, AlgorithmConfig)
        given = config.own_settings() if is_built else without_copied_defaults(pristine, config)  # type: ignore[attr-defined]
        # A script may have changed DEFAULT_CONFIG itself, most often through a shallow copy.
        settings = merge_dicts(changed_from(pristine, self._default_config), given)
        merged = merge_dicts(self._default_config, config)
        merged["env"] = settings["env"] = merged.get("env") if env is None else env
        self.config: Config = self._as_config(merged, is_built)
        self._iteration, self.logdir = 0, DEFAULT_RESULTS_DIR

        if (seed := merged.get("seed")) is not None:
            random.seed(seed)
            np.random.seed(seed)
        worker = RolloutWorker(
            self.config, settings, self.algorithm, self.get_default_policy_class(self.config)
        )
        worker.env_for_spaces()
        self.workers, self.local_evaluator, self.env_creator = WorkerSet(worker), worker, worker.env_creator

    def _as_config(self, merged: Config, is_built: bool) -> Config:
        """Ray 2 reads its settings as attributes too."""
        if not is_built and not chosen.script().has_config_classes:
            return merged
        config = self.config_class()
        config.update(merged)
        return config

    @classmethod
    def get_default_config(cls) -> Any:
        return (
            cls.config_class()
            if chosen.script().default_config_is_an_object
            else merge_dicts(cls._default_config, {})
        )

    @classmethod
    def get_default_policy_class(cls, config: Config) -> Any:
        return cls._policy

    @classmethod
    def merge_trainer_configs(cls, config1: Config, config2: Config, *args: Any, **kwargs: Any) -> Config:
        return merge_dicts(config1, config2)

    @classmethod
    def with_updates(cls, name: str | None = None, **changes: Any) -> type:
        members = {"_policy": changes.pop("default_policy", cls._policy)}
        members["_default_config"] = changes.pop("default_config", cls._default_config)
        if choose := changes.pop("get_policy_class", None):
            members["get_default_policy_class"] = classmethod(
                lambda own, config: choose(config) or own._policy
            )
        refuse_acting_changes(cls, changes)
        return type(name or cls.__name__, (cls,), members)

    # Weights

    @classmethod
    def from_checkpoint(
        cls, checkpoint: Any, policy_ids: Iterable[str] | None = None, **kwargs: Any
    ) -> Trainer:
        opened = open_checkpoint(checkpoint, {})
        name, first = next(iter(opened.policies.items()))
        if cls is Trainer and isinstance(first, SavedPolicy) and first.algorithm in REPRODUCED:
            cls = trainer_class(first.algorithm)
        config = opened.shown_config(name)
        env = config.pop("env", None)
        # A file does not choose what is imported: the script must have registered the name, or it is an id.
        is_safe = isinstance(env, str) and (env in creators or (is_gym_id(env) and ":" not in env))
        policies = {name: (None, None, None, opened.shown_config(name)) for name in opened.policies}
        config["multiagent"] = {"policies": policies, "policy_mapping_fn": kwargs.get("policy_mapping_fn")}
        trainer = cls(config=cls.config_class.from_dict(config), env=env if is_safe else None)
        trainer.adopt(opened, as_saved=True)
        return trainer

    def restore(self, checkpoint_path: Any, *args: Any, **kwargs: Any) -> None:
        self.adopt(self.local_evaluator.open_checkpoint(checkpoint_path))

    _restore = load_checkpoint = restore

    def adopt(self, checkpoint: Checkpoint, as_saved: bool = False) -> None:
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
        unsquash_actions: bool | None = None,
        clip_actions: bool | None = None,
    ) -> Any:
        """The action; with a state or `full_fetch`, also the next state and the policy's other outputs."""
        if input_dict is not None:
            observation, state = input_dict["obs"], states_in(input_dict)
            prev_action, prev_reward = input_dict.get("prev_actions"), input_dict.get("prev_rewards")
        policy = self._known_policy(policy_id)
        action, next_state, fetched = self._act(
            policy_id, observation, state, prev_action, prev_reward, explore
        )
        unsquash = unsquash_actions if unsquash_action is None else unsquash_action
        clip = clip_actions if clip_action is None else clip_action
        if isinstance(policy, NetworkPolicy):
            action = policy.scaled(action, unsquash, clip)
        else:
            action = scaled(action, policy.action_space, self.config, chosen.script(), unsquash, clip)
        has_state = state is not None and len(state) > 0
        return (action, next_state, fetched) if has_state or full_fetch else action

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
        **kwargs: Any,
    ) -> Any:
        """Observations, states and actions are by agent. The other outputs are batches."""
        policy = self._known_policy(policy_id)
        is_scaled = isinstance(policy, NetworkPolicy) and policy.restored.conventions.batch_is_scaled
        actions, states, rows = {}, {}, []
        for index, (agent, observation) in enumerate(observations.items()):
            own_state = (
                None if state is None else state[agent] if agent in state else policy.get_initial_state()
            )
            previous = (_of_agent(batch, agent, index) for batch in (prev_action, prev_reward))
            action, states[agent], fetched = self._act(policy_id, observation, own_state, *previous, explore)  # type: ignore[call-arg]
            if is_scaled:
                action = policy.scaled(action, kwargs.get("unsquash_actions"), kwargs.get("clip_actions"))
            actions[agent] = action
            rows.append(fetched)
        if state is None and not full_fetch:
            return actions
        return (
            actions,
            states,
            {key: np.stack([row[key] for row in rows]) for key in (rows[0] if rows else ())},
        )

    def _known_policy(self, policy_id: str) -> Any:
        policies = self.local_evaluator.policy_map
        if policy_id not in policies:
            raise UnknownPolicy(
                f"This trainer has no policy {policy_id!r}. Pass one of {list(policies)} as policy_id."
            )
        return policies[policy_id]

    def _act(
        self, policy_id: str, obs: Any, state: Any, prev_action: Any, prev_reward: Any, explore: bool | None
    ) -> Outputs:
        policy = self.get_policy(policy_id)
        if isinstance(policy, NetworkPolicy) and not policy.has_own_acting():
            return policy.act_on_raw(obs, state, prev_action, prev_reward, explore)
        worker = self.local_evaluator
        flat = worker.filters[policy_id](worker.preprocessors[policy_id].transform(obs), update=False)
        state = [] if state is None else state
        outputs: Outputs = policy.compute_single_action(
            flat, state, prev_action, prev_reward, explore=explore
        )
        return outputs

    # Training

    def train(self) -> Any:
        refuse_training("train()")

    def evaluate(self, *args: Any, **kwargs: Any) -> Any:
        raise RayviveError(
            "evaluate() needs RLlib's sampler. Play episodes in a loop, or use `rayvive evaluate`."
        )

    def save(self, checkpoint_dir: Any = None, **kwargs: Any) -> Any:
        refuse_training("save()")

    def export_policy_model(self, *args: Any, **kwargs: Any) -> Any:
        raise RayviveError("export_policy_model() is not available. `rayvive export` writes an ONNX file.")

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
    config_class = type(
        f"{name}Config", (AlgorithmConfig,), {"algorithm": name, "__module__": "rayvive.compat.algorithms"}
    )
    members = {
        "algorithm": name,
        "_name": name,
        "config_class": config_class,
        "__module__": "rayvive.compat.algorithms",
    }
    members["_default_config"] = default_config(name, chosen.script().version)
    made = type(name, (EvolutionTrainer if family_of(name) == "evolution" else Trainer,), members)
    config_class.algo_class = made  # type: ignore[attr-defined]
    return made


class UnknownPolicy(RayviveError, KeyError):
    """Old Ray raised a KeyError, which scripts catch."""

    __str__ = RayviveError.__str__


def _of_agent(batch: Any, agent: Any, index: int) -> Any:
    return None if batch is None else batch[agent if isinstance(batch, Mapping) else index]
