"""The old `Policy`, which scripts subclass for partners that are not networks."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from rayvive.compat.actions import clip_action, row_of
from rayvive.compat.training import refuse_training
from rayvive.standins.preprocessors import get_base_struct_from_space

Outputs = tuple[Any, list[Any], dict[str, Any]]


@dataclass
class PolicySpec:
    policy_class: type | None = None
    observation_space: Any = None
    action_space: Any = None
    config: Mapping[str, Any] | None = None


def states_in(input_dict: Mapping[str, Any]) -> list[Any]:
    count = sum(key.startswith("state_in_") for key in input_dict)
    return [input_dict[f"state_in_{index}"] for index in range(count)]


class Policy:
    model: Any = None
    global_timestep = 0

    def __init__(self, observation_space: Any, action_space: Any, config: dict[str, Any]) -> None:
        self.observation_space, self.action_space, self.config = observation_space, action_space, config
        self.view_requirements: dict[str, Any] = {}

    @property
    def action_space_struct(self) -> Any:
        return get_base_struct_from_space(self.action_space)

    @action_space_struct.setter
    def action_space_struct(self, struct: Any) -> None:
        """Subclasses set it to just what it is."""

    @staticmethod
    def from_checkpoint(checkpoint: Any, policy_ids: Iterable[str] | None = None) -> Any:
        from rayvive.compat.from_checkpoint import policies_from_checkpoint

        return policies_from_checkpoint(checkpoint, policy_ids)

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
        return self.get_weights()

    def set_state(self, state: Any) -> None:
        is_wrapped = isinstance(state, Mapping) and "weights" in state and "global_timestep" in state
        self.set_weights(state["weights"] if is_wrapped else state)

    def learn_on_batch(self, samples: Any) -> Any:
        refuse_training("Policy.learn_on_batch()")


class RandomPolicy(Policy):
    """The partner from RLlib's examples."""

    def compute_actions(
        self, obs_batch: Any, state_batches: Any = None, *args: Any, **kwargs: Any
    ) -> Outputs:
        return [self.action_space.sample() for _ in obs_batch], [], {}
