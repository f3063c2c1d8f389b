"""Which policy plays which of an environment's agents, and whether their spaces agree."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from rayvive.envs.env_api import AgentId, Game
from rayvive.errors import MissingInformation, RayviveError
from rayvive.graph.policy_spec import PolicySpec
from rayvive.spaces import Box, Space, from_gym, leaves

SPACE_NAMES = ("observation_space", "action_space")


@dataclass(frozen=True)
class Lineup:
    """`others` plays every agent that `by_agent` leaves out."""

    by_agent: Mapping[str, str] = field(default_factory=dict)
    others: str | None = None

    @classmethod
    def parse(cls, entries: str | Iterable[str] | Mapping[Any, str]) -> Lineup:
        """Each entry is `POLICY` or `AGENT=POLICY`."""
        if isinstance(entries, Mapping):
            return cls({str(agent): policy for agent, policy in entries.items()})
        pairs = [entry.partition("=") for entry in ([entries] if isinstance(entries, str) else entries)]
        named = [first for first, equals, _ in dict.fromkeys(pairs) if equals]
        if len(set(named)) < len(named):
            raise RayviveError("--policy names two policies for one agent. Name each agent once.")
        general = [first for first, equals, _ in pairs if not equals]
        if len(general) > 1:
            raise RayviveError(f"--policy names {general} for the same agents. Use --policy AGENT=POLICY.")
        return cls({agent: policy for agent, equals, policy in pairs if equals}, next(iter(general), None))

    def policy_id(self, agent: AgentId, candidates: Sequence[str]) -> str:
        if chosen := self.by_agent.get(str(agent), self.others):
            return chosen
        if str(agent) in candidates:
            return str(agent)
        if len(candidates) == 1:
            return candidates[0]
        raise MissingInformation(
            f"Any of the policies {list(candidates)} could play {agent!r}. Pass --policy POLICY for all "
            "agents, or --policy AGENT=POLICY for each."
        )


def declared_space(game: Game, name: str, agent: AgentId) -> Space | None:
    space = game.space(name, agent)
    return None if space is None else from_gym(space)


def check_spaces(game: Game, agent: AgentId, policy_id: str, spec: PolicySpec) -> None:
    for name in SPACE_NAMES:
        ours, theirs = getattr(spec, name), declared_space(game, name, agent)
        if theirs is not None and not agree(ours, theirs, mind_bounds=name == "action_space"):
            raise space_mismatch(name, policy_id, ours, theirs)


def space_mismatch(name: str, policy_id: str, ours: Space, theirs: Space) -> RayviveError:
    return RayviveError(
        f"The environment's {name.replace('_', ' ')} differs from that of the policy {policy_id!r}.\n"
        f"  environment: {theirs}\n"
        f"  policy:      {ours}\n"
        "Name the environment that the agent was trained on, with the same wrappers and settings."
    )


def agree(ours: Space, theirs: Space, mind_bounds: bool) -> bool:
    """An observation's bounds and dtype reach no network, and gym changed them between releases."""
    our_leaves, their_leaves = dict(leaves(ours)), dict(leaves(theirs))
    if our_leaves.keys() != their_leaves.keys():
        return False
    for path, leaf in our_leaves.items():
        other = their_leaves[path]
        if not (isinstance(leaf, Box) and isinstance(other, Box)):
            if leaf != other:
                return False
        elif leaf.shape != other.shape or (
            mind_bounds and leaf.has_bounds and not np.allclose(leaf.bounds(), other.bounds())
        ):
            return False
    return True
