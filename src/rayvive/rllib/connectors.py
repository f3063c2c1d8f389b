"""Connectors that give old policies the inputs and the action scaling of their own release.

RLlib's checkpoints name these classes by import path, so they never move.
"""

from __future__ import annotations

import copy
import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from ray.rllib.connectors.common import AddObservationsFromEpisodesToBatch
from ray.rllib.connectors.connector_v2 import ConnectorV2
from ray.rllib.core import DEFAULT_MODULE_ID
from ray.rllib.core.columns import Columns
from ray.rllib.core.rl_module.multi_rl_module import MultiRLModule
from ray.rllib.utils import force_list
from ray.rllib.utils.spaces.space_utils import (
    BatchedNdArray,
    clip_action,
    get_base_struct_from_space,
    unsquash_action,
)
from ray.rllib.utils.spaces.space_utils import batch as stack

from rayvive.errors import RayviveError
from rayvive.graph.actions import ActionHead, action_heads
from rayvive.graph.model import PREV_ACTION, PREV_REWARD, Array
from rayvive.graph.policy_spec import ActionRule, PolicySpec
from rayvive.rllib.columns import (
    OBS_REMAINDER,
    PREV_ACTIONS,
    PREV_REWARDS,
    action_vector,
    flat_observation,
    member,
    obs_shape,
)
from rayvive.rllib.module import StepGraphModule
from rayvive.spaces import Space, nest, to_gymnasium, vector_size

Batch = dict[str, Any]


@dataclass(frozen=True)
class Appended:
    """A connector factory for a config: the user's own connectors, and then one of ours."""

    users: Callable[..., Any] | None
    ours: Callable[[], Any]

    def __call__(self, *arguments: Any) -> list[Any]:
        return [*force_list(self.users(*arguments) if self.users else None), self.ours()]


def _module(rl_module: Any, module_id: str | None) -> Any:
    is_multi = isinstance(rl_module, MultiRLModule)
    return (rl_module[module_id or DEFAULT_MODULE_ID] if is_multi else rl_module).unwrapped()


def _spec(rl_module: Any, module_id: str | None) -> PolicySpec | None:
    """None for a module of the user's own."""
    module = _module(rl_module, module_id)
    return module.source.spec if isinstance(module, StepGraphModule) else None


def remembers(spec: PolicySpec) -> bool:
    return bool(spec.graph.initial_state) or not {PREV_ACTION, PREV_REWARD}.isdisjoint(spec.graph.inputs)


class AddOldInputs(ConnectorV2):  # type: ignore[misc]
    """Adds the flattened observation, and the previous raw action and reward, which start as zeros."""

    def __init__(self, *, as_learner_connector: bool = False) -> None:
        super().__init__()
        self._is_learner = as_learner_connector
        self._add_observations = AddObservationsFromEpisodesToBatch(as_learner_connector=as_learner_connector)

    def __call__(self, *, rl_module: Any, batch: Batch, episodes: list[Any], **kwargs: Any) -> Batch:
        batch = self._add_observations(rl_module=rl_module, batch=batch, episodes=episodes, **kwargs)
        for key, items in batch.get(Columns.OBS, {}).items():
            if spec := _spec(rl_module, key[2] if len(key) == 3 else None):
                flat = [flat_observation(spec.observation_space, item) for item in items]
                items[:] = _marked(spec, flat)
                if spec.filter is not None:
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

    def _previous(self, spec: PolicySpec, episode: Any) -> dict[str, Array]:
        # The learner needs what came before each step of a chunk; a runner, before the step to come.
        steps = range(len(episode)) if self._is_learner else range(len(episode), len(episode) + 1)
        if episode.t_started and not (steps.start or episode.actions.lookback):
            raise RayviveError(
                f"The agent {episode.agent_id!r} waited so long between turns that RLlib dropped its memory "
                "where it cut the episode. Raise episode_lookback_horizon in config.env_runners(), or set "
                "batch_mode='complete_episodes' there."
            )
        sources = {
            PREV_ACTION: (PREV_ACTIONS, episode.get_actions, (vector_size(spec.action_space),)),
            PREV_REWARD: (PREV_REWARDS, episode.get_rewards, ()),
        }
        columns = {}
        for port, (column, read, shape) in sources.items():
            if port not in spec.graph.inputs:
                continue
            rows = columns[column] = np.zeros((len(steps), *shape), np.float32)
            convert: Callable[[Any], Array] = np.asarray
            if port == PREV_ACTION:
                convert = functools.partial(action_vector, spec.action_space)
            if steps.start or episode.t_started:
                rows[0] = convert(read(steps.start - 1, neg_index_as_lookback=True))
            if len(steps) > 1:
                earlier = read(slice(0, len(steps) - 1))
                rows[1:] = convert(stack(earlier) if isinstance(earlier, list) else earlier)
        return columns


def _marked(spec: PolicySpec, items: Sequence[Any]) -> list[Array]:
    """RLlib tells a run of steps from a single one by the array's class."""
    rank = len(obs_shape(spec.observation_space))
    return [np.asarray(x).view(BatchedNdArray) if np.ndim(x) > rank else np.asarray(x) for x in items]


class ScaleOldActions(ConnectorV2):  # type: ignore[misc]
    """Clips or rescales each old policy's action as its release did. Other modules follow the two flags."""

    def __init__(self, *, normalize_actions: bool, clip_actions: bool) -> None:
        super().__init__()
        self._others = "unsquash" if normalize_actions else "clip" if clip_actions else "none"

    def __call__(self, *, rl_module: Any, batch: Batch, **kwargs: Any) -> Batch:
        def scaled(action: Any, episode_id: Any, agent_id: Any, module_id: str | None) -> Any:
            if spec := _spec(rl_module, module_id):
                return environment_action(spec, action)
            space = _module(rl_module, module_id).action_space
            return _SCALINGS[self._others](action, get_base_struct_from_space(space))

        batch[Columns.ACTIONS_FOR_ENV] = copy.deepcopy(
            batch.get(Columns.ACTIONS_FOR_ENV, batch[Columns.ACTIONS])
        )
        self.foreach_batch_item_change_in_place(batch, Columns.ACTIONS_FOR_ENV, scaled)
        return batch


_SCALINGS: dict[str, Callable[[Any, Any], Any]] = {
    "none": lambda action, space: action,
    "clip": clip_action,
    "unsquash": unsquash_action,
}


def environment_action(spec: PolicySpec, raw_action: Any) -> Any:
    members = []
    for head, space in _heads_with_spaces(spec.action_space, spec.action_rule):
        action = member(raw_action, head.path)
        if spec.action_rule.clips_first and head.scaling == "unsquash" and not head.categories:
            action = clip_action(action, space)
        action = _SCALINGS[head.scaling](action, space)
        members.append(np.asarray(action).astype(space.dtype)[()] if head.categories else action)
    return nest(spec.action_space, iter(members))


@functools.lru_cache(maxsize=64)
def _heads_with_spaces(space: Space, rule: ActionRule) -> list[tuple[ActionHead, Any]]:
    return [(head, to_gymnasium(head.leaf)) for head in action_heads(space, rule)]
