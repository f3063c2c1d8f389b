"""Loading an agent for an environment, which supplies the spaces that the files lack."""

from __future__ import annotations

import warnings
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from rayvive.checkpoint import SavedAgent
from rayvive.errors import RayviveError, RayviveWarning
from rayvive.evaluation.environments import EnvRecipe
from rayvive.evaluation.lineup import SPACE_NAMES, Lineup, agree, declared_space, space_mismatch
from rayvive.evaluation.playing import started
from rayvive.loading import load, read_saved
from rayvive.outputs import PathLike
from rayvive.runtime.agent import Agent
from rayvive.runtime.policy import Policy
from rayvive.spaces import Box, Space, leaves

# For each of the environment's agents, its spaces by name.
Declared = dict[str, dict[str, Space | None]]


def open_for_environment(
    source: Agent | Policy | PathLike,
    hints: dict[str, Any],
    given_env: Any,
    env_config: Mapping[str, Any] | None,
    lineup: Lineup,
    seed: int,
) -> tuple[Agent, EnvRecipe]:
    """`hints` are `load`'s. Without `given_env`, the environment is the one that the agent's config names."""
    saved = None
    if isinstance(source, Agent | Policy):
        if hints:
            raise RayviveError(f"The agent is loaded already, so {sorted(hints)} would have no effect.")
        agent = source if isinstance(source, Agent) else Agent({"default_policy": source})
    elif saved := read_saved(source, **hints):
        agent = Agent({}, next(iter(saved.policies.values())).config)
    else:
        agent = load(source, **hints)
    env = EnvRecipe.of_agent(agent, env_config) if given_env is None else EnvRecipe.of(given_env, env_config)
    known = [policy.observation_space for policy in saved.policies.values()] if saved else []
    known += (agent.policy(name).spec.observation_space for name in agent.acting_policy_ids)
    env = replace(env, frames=next((space.shape for space in known if isinstance(space, Box)), None))
    with started(seed, 0, env) as game:
        declared = {
            str(a): {name: declared_space(game, name, a) for name in SPACE_NAMES} for a in game.agent_ids
        }
    if strangers := sorted(set(lineup.by_agent) - set(declared)):
        note = f"--policy names the agents {strangers}, but the environment starts with {list(declared)}."
        warnings.warn(RayviveWarning(note), stacklevel=2)
    if saved and not isinstance(source, Agent | Policy):
        hints = {**hints, **_supplied_spaces(saved, declared, lineup)}
        try:
            agent = load(source, **hints)
        except RayviveError as error:
            if all(policy.observation_space and policy.action_space for policy in saved.policies.values()):
                raise
            shown = {"{observation_space} -> {action_space}".format(**spaces) for spaces in declared.values()}
            raise type(error)(f"{error}\nThe spaces of {env.name} are {'; '.join(sorted(shown))}.") from error
    for policy_id in (*lineup.by_agent.values(), *filter(None, [lineup.others])):
        agent.policy(policy_id)
    return agent, env


def _supplied_spaces(saved: SavedAgent, declared: Declared, lineup: Lineup) -> dict[str, dict[str, Space]]:
    """What the files or the user say stays, so that an environment that differs is noticed."""
    supplied = {
        name: {i: space for i, policy in saved.policies.items() if (space := getattr(policy, name))}
        for name in SPACE_NAMES
    }
    candidates = [policy_id for policy_id, policy in saved.policies.items() if policy.weights]
    for agent, spaces in declared.items():
        policy_id = lineup.policy_id(agent, candidates) if candidates else None
        if policy_id is None or policy_id not in saved.policies:
            continue
        for name, theirs in spaces.items():
            ours = supplied[name].get(policy_id)
            if theirs is None:
                continue
            if ours is not None and not agree(ours, theirs, mind_bounds=name == "action_space"):
                raise space_mismatch(name, policy_id, ours, theirs)
            if ours is None or any(isinstance(leaf, Box) and not leaf.has_bounds for _, leaf in leaves(ours)):
                supplied[name][policy_id] = theirs
    return {name: spaces for name, spaces in supplied.items() if spaces}
