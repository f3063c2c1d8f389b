"""Which old policy each module starts from, which agents it plays, and whether it is trained.

RLlib's checkpoints name the two mappings by import path, so they never move.
"""

from __future__ import annotations

import warnings
import zlib
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

from ray.rllib.algorithms.algorithm_config import AlgorithmConfig
from ray.rllib.algorithms.ppo import PPOConfig
from ray.rllib.core import DEFAULT_MODULE_ID
from ray.rllib.env.multi_agent_episode import MultiAgentEpisode

from rayvive.envs.api import AgentId
from rayvive.envs.mapping import PolicyMapping
from rayvive.errors import MissingInformation, RayviveError, RayviveWarning
from rayvive.rllib.environment import Environment, Portable
from rayvive.runtime.agent import Agent
from rayvive.runtime.policy import Policy
from rayvive.runtime.stored_config import trained_policy_ids

Policies = Agent | Policy | Mapping[str, Policy]

# RLlib takes a lone default module to mean a single-agent environment, so there it gets this id.
SHARED_MODULE_ID = "shared"
# A mapping function may choose at random, as in self-play.
_MAPPING_DRAWS = 32


@dataclass(frozen=True)
class FixedMapping:
    """A `policy_mapping_fn` that looks each agent up."""

    modules: Mapping[AgentId, str]

    def __call__(self, agent_id: AgentId, *args: Any, **kwargs: Any) -> str:
        return self.modules[agent_id]


@dataclass(frozen=True)
class OldMapping:
    """A `policy_mapping_fn` that asks one with the arguments of any release."""

    mapping: Portable[PolicyMapping]

    def __call__(self, agent_id: AgentId, episode: MultiAgentEpisode, **kwargs: Any) -> str:
        return self.mapping().policy_id(agent_id, (), zlib.crc32(episode.id_.encode()))


def as_agent(policies: Policies) -> Agent:
    """Return an agent, given one, a policy, or a dict of policies by id."""
    if isinstance(policies, Agent):
        return policies
    named = policies if isinstance(policies, Mapping) else {DEFAULT_MODULE_ID: policies}
    if not named or not all(isinstance(policy, Policy) for policy in named.values()):
        raise RayviveError(
            "Pass what rayvive.load returned, one of its policies, or a dict of policies by id."
        )
    return Agent(named)


def assign_modules(
    agent: Agent, config: PPOConfig, environment: Environment, mapping: PolicyMapping
) -> dict[str, str]:
    """Return the old policy of each module that has one. Completes the multi-agent settings of `config`."""
    if not environment.is_multi_agent:
        if config.is_multi_agent:
            raise RayviveError("The config has several policies, but its environment is no MultiAgentEnv.")
        (only,) = environment.spaces
        try:
            return {DEFAULT_MODULE_ID: mapping.policy_id(only, agent.policy_ids)}
        except MissingInformation as error:
            raise MissingInformation(
                f"The environment has one agent, and any of the policies {list(agent.policy_ids)} could play "
                "it. Name one: --policy ID, or agent.policy(ID) in the agent's place."
            ) from error
    if agent.policy_ids == (DEFAULT_MODULE_ID,) and set(config.policies) <= {
        DEFAULT_MODULE_ID,
        SHARED_MODULE_ID,
    }:
        everyone = FixedMapping(dict.fromkeys(environment.spaces, SHARED_MODULE_ID))
        config.multi_agent(policies={SHARED_MODULE_ID}, policy_mapping_fn=everyone)
        config.policies_to_train = None
        return {SHARED_MODULE_ID: DEFAULT_MODULE_ID}
    # A policy that cannot act stays a candidate, or another would play in its place.
    candidates = sorted(config.policies) if config.is_multi_agent else agent.policy_ids
    if not config.is_multi_agent:
        config.multi_agent(policies={*agent.acting_policy_ids, *mapping.policy_ids})
    if callable(mapping.others):
        config.multi_agent(policy_mapping_fn=OldMapping(Portable(mapping)))
    elif mapping.policy_ids or config.policy_mapping_fn is AlgorithmConfig.DEFAULT_POLICY_MAPPING_FN:
        trained = trained_policy_ids(agent.config)
        chosen = {name: mapping.policy_id(name, candidates, trained=trained) for name in environment.spaces}
        config.multi_agent(policy_mapping_fn=FixedMapping(chosen))
    new = sorted(set(config.policies) - set(agent.policy_ids))
    if len(new) == len(config.policies):
        raise RayviveError(
            f"The config's policies {new} are none of the agent's, {list(agent.policy_ids)}. Use those ids, "
            "or pass a dict of policies by the config's ids."
        )
    if new:
        warnings.warn(RayviveWarning(f"The agent has no policies {new}: they start untrained."), stacklevel=4)
    return {module_id: module_id for module_id in sorted(config.policies) if module_id not in new}


def assignable_modules(agent_id: AgentId, agent: Agent, config: PPOConfig) -> list[str]:
    """Return the modules that may play one of the environment's agents."""
    if not config.is_multi_agent:
        return [DEFAULT_MODULE_ID]
    module_ids = {config.policy_mapping_fn(agent_id, MultiAgentEpisode()) for _ in range(_MAPPING_DRAWS)}
    for unknown in module_ids.difference(config.policies):
        if unknown in agent.policy_ids:
            agent.policy(unknown)  # raises the reason why it cannot act
        raise RayviveError(
            f"The environment's agent {agent_id!r} is mapped to {unknown!r}, which is none of the "
            f"policies {list(config.policies)}. Set config.multi_agent(policy_mapping_fn=...)."
        )
    return sorted(module_ids)


def freeze(config: PPOConfig, frozen: Collection[str]) -> set[str]:
    """Take `frozen` out of the config's `policies_to_train`, and return the modules that are trained."""
    frozen = {frozen} if isinstance(frozen, str) else set(frozen)
    if unknown := frozen.difference(config.policies):
        raise RayviveError(
            f"`frozen` names {sorted(unknown)}, but the policies are {sorted(config.policies)}."
        )
    chosen = config.policies_to_train
    if callable(chosen) and not frozen:
        return {module_id for module_id in config.policies if chosen(module_id, None)}
    if callable(chosen):
        raise RayviveError("Pass `frozen`, or set policies_to_train to a function, but not both.")
    trained = set(config.policies if chosen is None else chosen) - frozen
    if not trained:
        raise RayviveError("Every policy is frozen, so there is nothing to train. Use `rayvive evaluate`.")
    if frozen:
        config.multi_agent(policies_to_train=sorted(trained))
    return trained
