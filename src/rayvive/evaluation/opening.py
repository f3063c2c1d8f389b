"""Loading an agent for an environment, which supplies the spaces that the files lack."""

from __future__ import annotations

import warnings
from pathlib import Path
from typing import Any

from rayvive.checkpoint.archives import opened
from rayvive.checkpoint.hints import Hints
from rayvive.checkpoint.reader import read_checkpoint
from rayvive.checkpoint.saved import SavedAgent
from rayvive.errors import RayviveError, RayviveWarning
from rayvive.evaluation.environments import EnvRecipe
from rayvive.evaluation.lineup import SPACE_NAMES, Lineup, agree, declared_space, space_mismatch
from rayvive.evaluation.playing import started
from rayvive.loading import load
from rayvive.runtime.agent import Agent
from rayvive.runtime.stored.finding import converted_folder
from rayvive.spaces import Box, Space, leaves

# For each of the environment's agents, its spaces by name.
Declared = dict[str, dict[str, Space | None]]


def open_for_environment(
    path: Path, hints: dict[str, Any], env: EnvRecipe, lineup: Lineup, seed: int
) -> Agent:
    """`hints` are `load`'s."""
    saved = _saved_agent(path, hints)
    with started(seed, 0, env) as game:
        declared = {
            str(a): {name: declared_space(game, name, a) for name in SPACE_NAMES} for a in game.agent_ids
        }
    if strangers := sorted(set(lineup.by_agent) - set(declared)):
        note = f"--policy names the agents {strangers}, but the environment starts with {list(declared)}."
        warnings.warn(RayviveWarning(note), stacklevel=2)
    supplied = {} if saved is None else _supplied_spaces(saved, declared, lineup)
    try:
        agent = load(path, **{**hints, **supplied})
    except RayviveError as error:
        if saved is None or all(p.observation_space and p.action_space for p in saved.policies.values()):
            raise
        shown = {f"{spaces['observation_space']} -> {spaces['action_space']}" for spaces in declared.values()}
        raise type(error)(f"{error}\nThe spaces of {env.name} are {'; '.join(sorted(shown))}.") from error
    for policy_id in (*lineup.by_agent.values(), *filter(None, [lineup.others])):
        agent.policy(policy_id)
    return agent


def _saved_agent(path: Path, hints: dict[str, Any]) -> SavedAgent | None:
    with opened(path) as unpacked:
        if converted_folder(unpacked):
            return None
    return read_checkpoint(path, Hints(**{k: v for k, v in hints.items() if not k.startswith("model_")}))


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
