"""Ray 2's connector route: a policy that preprocesses, filters, remembers and scales by itself."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from rayvive.compat.actions import flatten_to_single_ndarray
from rayvive.compat.network import note
from rayvive.errors import RayviveError
from rayvive.graph.policy_spec import PolicySpec
from rayvive.spaces import as_ordered, has_dict, map_nested, row_of, to_gymnasium
from rayvive.spaces.scaling import clip_action, unsquash_action
from rayvive.stubs.modelv2 import SampleBatch
from rayvive.stubs.preprocessors import Preprocessor


class PolicyPreprocessor(Preprocessor):
    """The preprocessor of a restored policy, which reads a dict as that policy does."""

    def __init__(self, spec: PolicySpec, declared_space: Any) -> None:
        self._spec, self._has_dict = spec, has_dict(spec.observation_space)
        super().__init__(to_gymnasium(spec.observation_space) if self._has_dict else declared_space)

    def transform(self, observation: Any) -> Any:
        if self._has_dict:
            observation = as_ordered(self._spec.observation_space, observation)
        return super().transform(observation)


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
    """Applies the policy's preprocessor."""

    def __call__(self, inputs: Iterable[AgentConnectorDataType]) -> list[AgentConnectorDataType]:
        return list(map(self.transform, inputs))

    def transform(self, given: AgentConnectorDataType) -> AgentConnectorDataType:
        for key in given.data.keys() & {"obs", "new_obs"}:
            given.data[key] = self._changed(given.data[key])
        return given

    def _changed(self, observation: Any) -> Any:
        return self._policy.preprocessor.transform(observation)


class MeanStdObservationFilterAgentConnector(ObsPreprocessorConnector):
    """Applies the policy's filter."""

    @property
    def filter(self) -> Any:
        return self._policy.network.filter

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
        network = self._policy.network
        if action is None:
            action, reward = network.policy.initial_action(), 0.0
        else:
            reward = network.clip_previous_reward(data.get("rewards", 0.0))
            if "rewards" not in data and network.policy.reads_prev_reward:
                note(
                    "The policy reads the previous reward, and was given none. It gets 0, as it did on Ray, "
                    "and so does not act as it was trained to. Pass reward=."
                )
        row.update(prev_actions=flatten_to_single_ndarray(action), prev_rewards=reward)
        batch = SampleBatch({key: np.asarray(value)[None] for key, value in row.items()})
        return AgentConnectorDataType(given.env_id, given.agent_id, AgentConnectorsOutput(data, batch))


class ActionConnectorPipeline(_Connector):
    """Scales an action for the environment."""

    def __call__(self, acted: ActionConnectorDataType) -> ActionConnectorDataType:
        action, *rest = acted.output
        config, space = self._policy.network.config, self._policy.action_space
        action = unsquash_action(action, space) if config.get("normalize_actions") else action
        action = clip_action(action, space) if config.get("clip_actions") else action
        return ActionConnectorDataType(acted.env_id, acted.agent_id, acted.input_dict, (action, *rest))


def local_policy_inference(
    policy: Any,
    env_id: Any,
    agent_id: Any,
    obs: Any,
    reward: float | None = None,
    terminated: Any = None,
    truncated: Any = None,
    info: Any = None,
    explore: bool | None = None,
    timestep: int | None = None,
    done: Any = None,
) -> list[Any]:
    """One step through the policy's connectors, which remember each agent until `reset_connectors`."""
    policy.agent_connectors.in_eval()
    data = {"new_obs": obs, **({} if reward is None else {"rewards": reward})}
    (prepared,) = policy.agent_connectors([AgentConnectorDataType(env_id, agent_id, data)])
    actions, states, fetched = policy.compute_actions_from_input_dict(
        prepared.data.sample_batch, explore=explore, timestep=timestep
    )
    output = row_of(actions, 0), [state[0] for state in states], row_of(fetched, 0)
    acted = ActionConnectorDataType(env_id, agent_id, prepared.data.raw_dict, output)
    policy.agent_connectors.on_policy_output(acted)
    return [policy.action_connectors(acted).output]
