"""Which policy plays which of an environment's agents."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field
from types import SimpleNamespace
from typing import Any

from rayvive.envs.api import AgentId
from rayvive.errors import MissingInformation, RayviveError

PolicyChoice = str | Iterable[str] | Mapping[Any, str] | Callable[..., str]


@dataclass(frozen=True)
class PolicyMapping:
    """The user's choice of policies.

    Attributes:
        by_agent: Policy ids, by the text of an agent's id.
        others: The policy of every other agent, or a `policy_mapping_fn` that chooses it.
    """

    by_agent: Mapping[str, str] = field(default_factory=dict)
    others: str | Callable[..., str] | None = None

    @classmethod
    def parse(cls, choice: PolicyChoice | PolicyMapping) -> PolicyMapping:
        """Read a function, a dict by agent, or entries of the forms `POLICY` and `AGENT=POLICY`."""
        if isinstance(choice, PolicyMapping):
            return choice
        if callable(choice):
            return cls(others=choice)
        if isinstance(choice, Mapping):
            return cls({str(agent): str(policy) for agent, policy in choice.items()})
        entries = list(choice) if isinstance(choice, Iterable) and not isinstance(choice, str) else [choice]
        if not all(isinstance(entry, str) for entry in entries):
            raise RayviveError(
                f"policy is {choice!r:.60}. Pass a policy's id, a dict by agent, or a function."
            )
        pairs = [entry.partition("=") for entry in dict.fromkeys(entries)]
        by_agent = {agent: policy for agent, equals, policy in pairs if equals}
        general = [policy for policy, equals, _ in pairs if not equals]
        if len(general) > 1:
            raise RayviveError(f"--policy names {general} for the same agents. Use --policy AGENT=POLICY.")
        if len(by_agent) + len(general) < len(pairs):
            raise RayviveError("--policy names two policies for one agent. Name each agent once.")
        return cls(by_agent, general[0] if general else None)

    @property
    def policy_ids(self) -> list[str]:
        """The policies that the choice names."""
        return [*self.by_agent.values(), *([self.others] if isinstance(self.others, str) else [])]

    def policy_id(
        self, agent: AgentId, policy_ids: Collection[str], episode_id: int = 0, trained: Collection[str] = ()
    ) -> str:
        """Return the policy that was chosen for `agent`, else the one of its name, else the only one.

        Args:
            agent: The environment's id of the agent.
            policy_ids: Every policy that was saved. One that cannot act must be listed too, or
                another would play in its place.
            episode_id: Given to a mapping function, which may alternate between policies by it.
            trained: The policies that the config names. A policy's own folder lacks the others, and it
                must not play the agents of their names.

        Raises:
            MissingInformation: Several policies could play this agent.
        """
        chosen = self.by_agent.get(str(agent), self.others)
        if callable(chosen):
            episode = SimpleNamespace(episode_id=episode_id, id_=str(episode_id), env_id=0, user_data={})
            return str(call_mapping(chosen, agent, episode, None))
        if chosen is not None:
            return chosen
        if str(agent) in policy_ids or str(agent) in trained:
            return str(agent)
        if len(policy_ids) == 1:
            return next(iter(policy_ids))
        raise MissingInformation(
            f"Any of the policies {list(policy_ids)} could play {agent!r}. Pass --policy POLICY for all "
            "agents, --policy AGENT=POLICY for each, or the training script as --script."
        )


def call_mapping(function: Callable[..., Any], agent: AgentId, episode: object, worker: object) -> Any:
    """Call a `policy_mapping_fn` of any release, with as much of `episode` and `worker` as it takes."""
    values = {"episode": episode, "worker": worker}
    rest = list(inspect.signature(function).parameters.values())[1:]
    required = [
        each for each in rest if each.default is each.empty and each.kind <= each.POSITIONAL_OR_KEYWORD
    ]
    if any(each.kind == each.VAR_POSITIONAL for each in rest) and not required:
        return function(agent, episode)
    named = {each.name: values[each.name] for each in rest[len(required) :] if each.name in values}
    return function(agent, *[*values.values()][: len(required)], **named)
