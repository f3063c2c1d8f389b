"""Acting for all the agents that one policy plays, in a batch where that is faster."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from rayvive.envs.api import AgentId
from rayvive.errors import MissingInformation
from rayvive.releases.behaviour import Behaviour
from rayvive.runtime.policy import SMALLEST_BATCH, Policy
from rayvive.spaces import Tuple, row_of


class Team:
    """The agents that one policy plays in an episode, each with its own state and previous action.

    Agents may join, leave and take turns. While the same ones act, nothing is taken apart by agent.
    """

    def __init__(self, policy: Policy, rng: np.random.Generator | None) -> None:
        self._policy, self._rng = policy, rng
        self._has_memory = policy.is_recurrent or policy.reads_prev_action
        self._takes_tuples = isinstance(policy.spec.observation_space, Tuple)
        self._start = policy.initial_state(), policy.initial_action()
        # The last batch with its state and raw action, and those of each agent that was not in it.
        self._agents: Sequence[AgentId] = ()
        self._batch: tuple[tuple[Any, ...], Any] | None = None
        self._waiting: dict[AgentId, tuple[tuple[Any, ...], Any]] = {}
        self._joined: set[AgentId] = set()

    def act(
        self, agents: Sequence[AgentId], observations: Mapping[AgentId, Any], earned: dict[AgentId, float]
    ) -> Sequence[Any]:
        """Return an action for each of `agents`. Their rewards since they last acted leave `earned`."""
        if self._policy.reads_prev_reward and not self._joined.issuperset(agents):
            for agent in set(agents) - self._joined:
                if earned.get(agent) and not self._reads_first_reward():
                    earned[agent] = 0.0
            self._joined.update(agents)
        if len(agents) < SMALLEST_BATCH:
            self._take_apart()
            return [self._act_alone(agent, observations[agent], earned.pop(agent, 0.0)) for agent in agents]
        batch = [observations[agent] for agent in agents]
        rewards = [earned.pop(agent, 0.0) for agent in agents] if self._policy.reads_prev_reward else None
        state, previous = self._recall(agents) if self._has_memory else ((), None)
        action, previous, state = self._policy.act_batch(
            list(map(tuple, batch)) if self._takes_tuples else batch, state, previous, rewards, self._rng
        )
        self._agents, self._batch = agents, (state, previous)
        if isinstance(action, np.ndarray):
            return list(action)
        return [row_of(action, row) for row in range(len(agents))]

    def forget_actions(self) -> None:
        """Keep the states, and set each previous action to zeros."""
        self._take_apart()
        self._waiting = {agent: (state, self._start[1]) for agent, (state, _) in self._waiting.items()}

    def _reads_first_reward(self) -> bool:
        """Whether RLlib fed an agent that joined late what it had earned before its first action."""
        release = self._policy.spec.origin.release_range
        if release is None:
            return True
        first, last = (
            Behaviour(end).feeds_reward_before_first_turn for end in (release.earliest, release.latest)
        )
        if first != last:
            raise MissingInformation(
                f"The agent is from Ray {release}, and only before 1.1 did a policy read a reward that "
                "came before its first action. Pass --release.",
                needs=["release"],
            )
        return first

    def _act_alone(self, agent: AgentId, observation: Any, reward: float) -> Any:
        state, previous = self._waiting.get(agent, self._start)
        action, previous, state = self._policy.act(observation, state, previous, reward, self._rng)
        self._waiting[agent] = state, previous
        return action

    def _recall(self, agents: Sequence[AgentId]) -> tuple[Sequence[Any], Any]:
        if self._batch is not None and agents == self._agents:
            return self._batch
        self._take_apart()
        states, actions = zip(*(self._waiting.get(agent, self._start) for agent in agents), strict=True)
        return [np.stack(rows) for rows in zip(*states, strict=True)], list(actions)

    def _take_apart(self) -> None:
        batch, self._batch = self._batch, None
        if batch is not None and self._has_memory:
            for row, agent in enumerate(self._agents):
                self._waiting[agent] = row_of(batch, row)
