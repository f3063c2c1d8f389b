"""Ray 2's connector route: a policy that preprocesses, filters, remembers and scales by itself.

Observation filters, for scripts that apply one themselves or unpickle one. Their statistics are frozen.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

import numpy as np

from rayvive.checkpoint import SavedFilter
from rayvive.compat.actions import clip_action, flatten_to_single_ndarray, map_nested, row_of, unsquash_action
from rayvive.compat.restore import note
from rayvive.errors import RayviveError
from rayvive.graph.model import Array
from rayvive.graph.policy_spec import ObservationFilter
from rayvive.stubs.modelv2 import SampleBatch

_EPSILON = 1e-8


class NoFilter:
    def __init__(self, *args: Any) -> None:
        pass

    def __call__(self, x: Any, update: bool = True) -> Any:
        return x if isinstance(x, dict | tuple) else np.asarray(x)


class RunningStat:
    """Only ever unpickled. Ray 2.1 renamed its fields."""

    def _field(self, old: str, new: str) -> Any:
        return vars(self)[old if old in vars(self) else new]

    @property
    def n(self) -> Any:
        return self._field("_n", "num_pushes")

    @property
    def mean(self) -> Any:
        return self._field("_M", "mean_array")

    @property
    def var(self) -> Any:
        return self._field("_S", "std_array") / (self.n - 1) if self.n > 1 else np.square(self.mean)

    @property
    def std(self) -> Any:
        return np.sqrt(self.var)


class MeanStdFilter:
    demean = destd = True
    clip: float | None = None

    def __setstate__(self, fields: dict[str, Any]) -> None:
        vars(self).update(fields)
        self.rs = self.running_stats = fields.get("rs") or fields["running_stats"]

    def __call__(self, x: Any, update: bool = True) -> Array:
        if update:
            note("The observation filter is frozen: update=True does not move its statistics.")
        result = np.asarray(x) - (self.rs.mean if self.demean else 0)
        result = result / (self.rs.std + _EPSILON) if self.destd else result
        return np.clip(result, -self.clip, self.clip) if self.clip else np.asarray(result)

    def as_saved(self) -> SavedFilter:
        return SavedFilter(np.ravel(self.rs.mean), np.ravel(self.rs.std), self.demean, self.destd, self.clip)


def old_filter(frozen: ObservationFilter | None, shape: tuple[int, ...]) -> NoFilter | MeanStdFilter:
    if frozen is None:
        return NoFilter()
    statistics = SimpleNamespace(
        mean=frozen.mean.reshape(shape), std=frozen.divisor.reshape(shape) - _EPSILON
    )
    made = MeanStdFilter()
    made.__setstate__({"rs": statistics, "clip": frozen.clip, "shape": shape})
    return made


@dataclass
class AgentConnectorDataType:
    env_id: Any
    agent_id: Any
    data: Any


@dataclass
class ActionConnectorDataType:
    env_id: Any
    agent_id: Any
    input_dict: Any
    output: Any


@dataclass
class AgentConnectorsOutput:
    raw_dict: dict[str, Any]
    sample_batch: SampleBatch


class _Connector:
    """Nothing here learns, in either mode."""

    def __init__(self, policy: Any) -> None:
        self._policy = policy

    def in_eval(self) -> None:
        pass

    in_training = in_eval

    def reset(self, env_id: Any) -> None:
        pass


class ObsPreprocessorConnector(_Connector):
    def __call__(self, inputs: Iterable[AgentConnectorDataType]) -> list[AgentConnectorDataType]:
        return list(map(self.transform, inputs))

    def transform(self, given: AgentConnectorDataType) -> AgentConnectorDataType:
        for key in given.data.keys() & {"obs", "new_obs"}:
            given.data[key] = self._changed(given.data[key])
        return given

    def _changed(self, observation: Any) -> Any:
        return self._policy.preprocessor.transform(observation)


class MeanStdObservationFilterAgentConnector(ObsPreprocessorConnector):
    @property
    def filter(self) -> Any:
        return old_filter(self._policy.network.spec.filter, self._policy.observation_space.shape)

    def _changed(self, observation: Any) -> Any:
        return self.filter(observation, update=False)


class AgentConnectorPipeline(_Connector):
    """Keeps each agent's state and last action, until its environment is reset."""

    def __init__(self, policy: Any) -> None:
        super().__init__(policy)
        self.connectors = [ObsPreprocessorConnector(policy)]
        if policy.network.spec.filter is not None:
            self.connectors.append(MeanStdObservationFilterAgentConnector(policy))
        self._remembered: dict[tuple[Any, Any], tuple[Any, list[Any]]] = {}

    def __getitem__(self, key: Any) -> list[Any]:
        if isinstance(key, int):
            return [self.connectors[key]]
        return [each for each in self.connectors if key in (type(each), type(each).__name__)]

    def __call__(self, inputs: Iterable[AgentConnectorDataType]) -> list[AgentConnectorDataType]:
        return list(map(self._batched, inputs))

    def in_eval(self) -> None:
        if not self._policy.network.release.eval_mode_forgets_state:
            return
        for key, (action, states) in self._remembered.items():
            self._remembered[key] = map_nested(np.zeros_like, action), self._policy.get_initial_state()
            if states:
                note(
                    "local_policy_inference starts each step from the initial state, as it did from Ray 2.3 "
                    "to 2.5, so the agent remembers nothing. rayvive.load keeps the state."
                )

    def reset(self, env_id: Any) -> None:
        self._remembered = {key: kept for key, kept in self._remembered.items() if key[0] != env_id}

    def on_policy_output(self, acted: ActionConnectorDataType) -> None:
        action, new_states, _ = acted.output
        states = [
            new if np.shape(new) == old.shape else np.vstack([old[1:], new])  # attention keeps a window
            for old, new in zip(self._last(acted)[1], new_states, strict=True)
        ]
        self._remembered[acted.env_id, acted.agent_id] = action, states

    def _last(self, about: AgentConnectorDataType | ActionConnectorDataType) -> tuple[Any, list[Any]]:
        return self._remembered.get((about.env_id, about.agent_id)) or (
            None,
            self._policy.get_initial_state(),
        )

    def _batched(self, given: AgentConnectorDataType) -> AgentConnectorDataType:
        for connector in self.connectors:
            given = connector.transform(given)
        (action, states), data = self._last(given), given.data
        if 0 < len(self._policy.network.spec.graph.memory_states) < len(states):
            raise RayviveError(
                "The connectors' windows of earlier actions and rewards for attention are not reproduced on "
                "this route. Use evaluate(), or rayvive.load, which feed them as the sampler did."
            )
        row = {"obs": data.get("new_obs", data.get("obs"))}
        row.update((f"state_in_{index}", state) for index, state in enumerate(states))
        if action is not None:
            reward = self._policy.network.reward_as_seen(data.get("rewards", 0.0))
            row.update(prev_actions=flatten_to_single_ndarray(action), prev_rewards=reward)
        batch = SampleBatch({key: np.asarray(value)[None] for key, value in row.items()})
        return AgentConnectorDataType(given.env_id, given.agent_id, AgentConnectorsOutput(data, batch))


class ActionConnectorPipeline(_Connector):
    def __call__(self, acted: ActionConnectorDataType) -> ActionConnectorDataType:
        action, *rest = acted.output
        config, space = self._policy.restored.config, self._policy.action_space
        action = unsquash_action(action, space) if config.get("normalize_actions") else action
        action = clip_action(action, space) if config.get("clip_actions") else action
        return ActionConnectorDataType(acted.env_id, acted.agent_id, acted.input_dict, (action, *rest))


def local_policy_inference(
    policy: Any, env_id: Any, agent_id: Any, obs: Any, reward: float | None = None, *ends: Any, **more: Any
) -> list[Any]:
    policy.agent_connectors.in_eval()
    data = {"new_obs": obs, **({} if reward is None else {"rewards": reward})}
    (prepared,) = policy.agent_connectors([AgentConnectorDataType(env_id, agent_id, data)])
    actions, states, fetched = policy.compute_actions_from_input_dict(prepared.data.sample_batch)
    output = row_of(actions, 0), [state[0] for state in states], row_of(fetched, 0)
    acted = ActionConnectorDataType(env_id, agent_id, prepared.data.raw_dict, output)
    policy.agent_connectors.on_policy_output(acted)
    return [policy.action_connectors(acted).output]
