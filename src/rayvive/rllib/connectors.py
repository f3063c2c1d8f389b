"""Connectors that give old policies the inputs and the action scaling of their own release.

RLlib's checkpoints name these classes by import path, so they never move.
"""

from __future__ import annotations

import copy
import functools
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from ray.rllib.connectors.common import AddObservationsFromEpisodesToBatch
from ray.rllib.connectors.connector_v2 import ConnectorV2
from ray.rllib.core import DEFAULT_MODULE_ID
from ray.rllib.core.columns import Columns
from ray.rllib.core.rl_module.multi_rl_module import MultiRLModule
from ray.rllib.core.rl_module.rl_module import RLModule
from ray.rllib.env.multi_agent_episode import MultiAgentEpisode
from ray.rllib.env.single_agent_episode import SingleAgentEpisode
from ray.rllib.utils import force_list
from ray.rllib.utils.spaces.space_utils import BatchedNdArray

from rayvive.errors import RayviveError
from rayvive.graph.model import PREV_ACTION, PREV_REWARD, Array
from rayvive.graph.policy_spec import PolicySpec
from rayvive.rllib.columns import (
    OBS_REMAINDER,
    PREV_ACTIONS,
    PREV_REWARDS,
    flat_observation,
    needs_float64,
    obs_shape,
    state_key,
)
from rayvive.rllib.module import STEP_ARGUMENTS, StepGraphModule
from rayvive.runtime.actions import environment_action
from rayvive.spaces import Box, row_of, stack, to_vector, vector_size
from rayvive.spaces.scaling import clip_action, unsquash_action

Batch = dict[str, Any]
# Where `BatchOldInputs` tells `ChooseOldActions` the environment and the agent of each row.
_ROWS = "rayvive_rows"


@dataclass(frozen=True)
class Appended:
    """A connector factory for a config: the user's own connectors, and then one of ours."""

    users: Callable[..., Any] | None
    ours: Callable[[], Any]

    def __call__(self, *arguments: Any) -> list[Any]:
        return [*force_list(self.users(*arguments) if self.users else None), self.ours()]


def _module(rl_module: RLModule, module_id: str | None) -> RLModule:
    is_multi = isinstance(rl_module, MultiRLModule)
    return (rl_module[module_id or DEFAULT_MODULE_ID] if is_multi else rl_module).unwrapped()


def _spec(rl_module: RLModule, module_id: str | None) -> PolicySpec | None:
    """None for a module of the user's own."""
    module = _module(rl_module, module_id)
    return module.source.spec if isinstance(module, StepGraphModule) else None


def remembers(spec: PolicySpec) -> bool:
    """Return whether a policy reads anything of the step before."""
    return bool(spec.graph.initial_state) or not {PREV_ACTION, PREV_REWARD}.isdisjoint(spec.graph.inputs)


class AddOldInputs(ConnectorV2):  # type: ignore[misc]
    """Adds the flattened observation, and the previous raw action and reward, which start as zeros."""

    def __init__(self, *, as_learner_connector: bool = False) -> None:
        super().__init__()
        self._is_learner = as_learner_connector
        self._add_observations = AddObservationsFromEpisodesToBatch(as_learner_connector=as_learner_connector)

    def __call__(self, *, rl_module: RLModule, batch: Batch, episodes: list[Any], **kwargs: Any) -> Batch:
        batch = self._add_observations(rl_module=rl_module, batch=batch, episodes=episodes, **kwargs)
        for key, items in batch.get(Columns.OBS, {}).items():
            if spec := _spec(rl_module, key[2] if len(key) == 3 else None):
                flat = [flat_observation(spec.observation_space, item) for item in items]
                items[:] = _marked(spec, flat)
                if needs_float64(spec):
                    remainders = [np.float64(rows) - np.float32(rows) for rows in flat]
                    batch.setdefault(OBS_REMAINDER, {})[key] = _marked(spec, remainders)
        for episode in self.single_agent_episode_iterator(episodes, not self._is_learner):
            spec = _spec(rl_module, episode.module_id)
            if spec and remembers(spec) and (len(episode) or not self._is_learner):
                for column, rows in self._previous(spec, episode).items():
                    if self._is_learner:
                        self.add_n_batch_items(batch, column, rows, len(episode), episode)
                    else:
                        self.add_batch_item(batch, column, rows[0, ...], episode)
        return batch

    def _previous(self, spec: PolicySpec, episode: SingleAgentEpisode) -> dict[str, Array]:
        # The learner needs what came before each step of a chunk; a runner, before the step to come.
        first, count = (0, len(episode)) if self._is_learner else (len(episode), 1)
        has_before, columns = _has_step_before(episode, first), {}
        for port, column, buffer, space in (
            (PREV_ACTION, PREV_ACTIONS, episode.actions, spec.action_space),
            (PREV_REWARD, PREV_REWARDS, episode.rewards, Box(())),
        ):
            if port in spec.graph.inputs:
                rows = columns[column] = np.zeros((count, vector_size(space)), np.float32)
                if has_before:
                    rows[0] = to_vector(space, buffer.get(first - 1, neg_index_as_lookback=True))
                if count > 1:
                    earlier = buffer.get(slice(0, count - 1))
                    rows[1:] = to_vector(space, stack(earlier) if isinstance(earlier, list) else earlier)
        return columns


def _has_step_before(episode: SingleAgentEpisode, step: int) -> bool:
    """Whether a step of this chunk has one before it, and so does not start the episode."""
    if episode.t_started and not (step or episode.actions.lookback):
        raise RayviveError(
            f"The agent {episode.agent_id!r} waited so long between turns that RLlib dropped its memory "
            "where it cut the episode. Raise episode_lookback_horizon in config.env_runners(), or set "
            "batch_mode='complete_episodes' there."
        )
    return bool(step or episode.t_started)


def _marked(spec: PolicySpec, items: Sequence[Any]) -> list[Array]:
    """RLlib tells a run of steps from a single one by the array's class."""
    rank = len(obs_shape(spec.observation_space))
    return [np.asarray(x).view(BatchedNdArray) if np.ndim(x) > rank else np.asarray(x) for x in items]


class ScaleOldActions(ConnectorV2):  # type: ignore[misc]
    """Clips or rescales each old policy's action as its release did. Other modules follow the two flags."""

    def __init__(self, *, normalize_actions: bool, clip_actions: bool) -> None:
        super().__init__()
        self._scale_others = unsquash_action if normalize_actions else clip_action if clip_actions else None

    def __call__(self, *, rl_module: RLModule, batch: Batch, **kwargs: Any) -> Batch:
        def scale(action: Any, episode_id: str, agent_id: Any, module_id: str | None) -> Any:
            if spec := _spec(rl_module, module_id):
                return environment_action(spec, action)
            space = _module(rl_module, module_id).action_space
            return self._scale_others(action, space) if self._scale_others else action

        batch[Columns.ACTIONS_FOR_ENV] = copy.deepcopy(
            batch.get(Columns.ACTIONS_FOR_ENV, batch[Columns.ACTIONS])
        )
        self.foreach_batch_item_change_in_place(batch, Columns.ACTIONS_FOR_ENV, scale)
        return batch


class BatchOldInputs(ConnectorV2):  # type: ignore[misc]
    """A runner's whole env-to-module pipeline, which collects the arguments of `Policy.step_batch`.

    RLlib's own pipelines handle each item of each column apart, and cost more than the network does.
    """

    def __call__(
        self, *, rl_module: RLModule, episodes: list[Any], shared_data: Batch, **kwargs: Any
    ) -> Batch:
        if not isinstance(episodes[0], MultiAgentEpisode):
            return self._arguments(rl_module, episodes)
        rows = shared_data[_ROWS] = defaultdict(list)
        for index, episode in enumerate(episodes):
            for agent, own in episode.agent_episodes.items():
                if episode.env_t_to_agent_t[agent][-1] != episode.SKIP_ENV_TS_TAG and not own.is_done:
                    rows[own.module_id].append((index, own))
        return {name: self._arguments(rl_module[name], [own for _, own in rows[name]]) for name in rows}

    def _arguments(self, module: RLModule, episodes: Sequence[SingleAgentEpisode]) -> Batch:
        if not isinstance(module, StepGraphModule):
            raise RayviveError(
                "To add RLlib's own modules in training, pass build_algorithm your own config."
            )
        policy, rows = module.as_policy(), []
        if not remembers(policy.spec):
            return {STEP_ARGUMENTS: {"obs": stack([own.observations[-1] for own in episodes])}}
        for own in episodes:
            if _has_step_before(own, len(own)):
                state = own.extra_model_outputs[Columns.STATE_OUT][-1] if policy.is_recurrent else {}
                rows.append(
                    (
                        own.observations[-1],
                        tuple(state[state_key(i)] for i in range(len(state))),
                        own.actions[-1],
                        own.rewards[-1],
                    )
                )
            else:
                rows.append((own.observations[-1], policy.initial_state(), policy.initial_action(), 0.0))
        return {
            STEP_ARGUMENTS: dict(
                zip(("obs", "state", "prev_action", "prev_reward"), stack(rows), strict=True)
            )
        }


class ChooseOldActions(ConnectorV2):  # type: ignore[misc]
    """The module-to-env pipeline after `BatchOldInputs`: each policy acts as it does outside RLlib.

    `OldPPOLearner` adds the actions' log-probabilities, for a whole batch at once.
    """

    @functools.cached_property
    def _rng(self) -> np.random.Generator:
        return np.random.default_rng(np.random.randint(2**31))

    def __call__(
        self,
        *,
        rl_module: RLModule,
        batch: Batch,
        episodes: list[Any],
        explore: bool,
        shared_data: Batch,
        **kwargs: Any,
    ) -> Batch:
        if not isinstance(episodes[0], MultiAgentEpisode):
            return self._act(rl_module, batch, explore)
        by_env: Batch = defaultdict(lambda: [{} for _ in episodes])
        for module_id, acting in shared_data[_ROWS].items():
            for name, column in self._act(rl_module[module_id], batch[module_id], explore).items():
                for row, (index, own) in enumerate(acting):
                    by_env[name][index][own.agent_id] = row_of(column, row)
        return dict(by_env)

    def _act(self, module: StepGraphModule, batch: Batch, explore: bool) -> Batch:
        step = module.as_policy().step_batch(**batch[STEP_ARGUMENTS], explore=explore, rng=self._rng)
        columns = {
            Columns.ACTIONS: step.raw_action,
            Columns.ACTIONS_FOR_ENV: step.action,
            Columns.ACTION_DIST_INPUTS: step.logits,
        }
        if step.state:
            keys = [state_key(index) for index in range(len(step.state))]
            columns[Columns.STATE_OUT] = [
                dict(zip(keys, row, strict=True)) for row in zip(*step.state, strict=True)
            ]
        return columns
