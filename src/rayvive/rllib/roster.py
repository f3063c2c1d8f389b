"""Which old policy each of an algorithm's modules starts from, and which of them stay frozen."""

from __future__ import annotations

import warnings
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

from ray.rllib.algorithms.algorithm_config import AlgorithmConfig
from ray.rllib.core import DEFAULT_MODULE_ID

from rayvive.errors import MissingInformation, RayviveError, RayviveWarning
from rayvive.graph.model import VALUE
from rayvive.rllib.environment import Seats
from rayvive.rllib.module import Source
from rayvive.runtime.agent import Agent
from rayvive.runtime.policy import Policy

Policies = Agent | Policy | Mapping[str, Policy]


@dataclass(frozen=True)
class FixedMapping:
    modules: Mapping[Any, str]

    def __call__(self, agent_id: Any, *args: Any, **kwargs: Any) -> str:
        return self.modules[agent_id]


def as_agent(policies: Policies) -> Agent:
    if isinstance(policies, Agent):
        return policies
    named = policies if isinstance(policies, Mapping) else {DEFAULT_MODULE_ID: policies}
    if not named or not all(isinstance(policy, Policy) for policy in named.values()):
        raise RayviveError(
            "Pass what rayvive.load returned, one of its policies, or a dict of policies by id."
        )
    return Agent(named)


def assign_modules(agent: Agent, config: Any, seats: Seats, frozen: Collection[str]) -> dict[str, Source]:
    """The source of each old module, by module id. Completes the multi-agent settings of `config`."""
    policy_ids = _multi_agent(agent, config, seats) if seats.is_multi_agent else _single_agent(agent, config)
    trained = _trained(config, frozen)
    sources = {}
    for module_id, policy_id in policy_ids.items():
        spec = agent.policy(policy_id).spec
        if module_id in trained and VALUE not in spec.graph.outputs:
            raise RayviveError(
                f"The policy {policy_id!r} has no value function, which PPO needs: "
                f"{spec.origin.algorithm or 'its algorithm'} did not learn one. It can still be a partner or "
                "opponent in a multi-agent environment: name it in `frozen`."
            )
        sources[module_id] = Source(spec, policy_id, is_frozen=module_id not in trained)
    return sources


def _single_agent(agent: Agent, config: Any) -> dict[str, str]:
    if config.is_multi_agent:
        raise RayviveError("The config has several policies, but its environment is no MultiAgentEnv.")
    if len(agent.acting_policy_ids) != 1:
        raise MissingInformation(
            f"The environment has one agent, and any of the policies {list(agent.acting_policy_ids)} could "
            "play it. Pass agent.policy(ID) in the agent's place."
        )
    return {DEFAULT_MODULE_ID: agent.acting_policy_ids[0]}


def _multi_agent(agent: Agent, config: Any, seats: Seats) -> dict[str, str]:
    if not config.is_multi_agent:
        config.multi_agent(policies=set(agent.acting_policy_ids))
    if not config.is_multi_agent:
        raise RayviveError(
            f"RLlib takes a lone {DEFAULT_MODULE_ID!r} to mean a single-agent environment. Give the policy "
            "another id: build_algorithm({'shared': agent.policy()}, config)."
        )
    module_ids = sorted(config.policies)
    if config.policy_mapping_fn is AlgorithmConfig.DEFAULT_POLICY_MAPPING_FN:
        mapping = {seat: module_ids[0] if len(module_ids) == 1 else seat for seat in seats.spaces}
        config.multi_agent(policy_mapping_fn=FixedMapping(mapping))
    new = [module_id for module_id in module_ids if module_id not in agent.policy_ids]
    if new == module_ids:
        raise RayviveError(
            f"The config's policies {new} are none of the agent's, {list(agent.policy_ids)}. Use those ids, "
            "or pass a dict of policies by the config's ids."
        )
    if new:
        warnings.warn(RayviveWarning(f"The agent has no policies {new}: they start untrained."), stacklevel=4)
    return {module_id: module_id for module_id in module_ids if module_id not in new}


def _trained(config: Any, frozen: Collection[str]) -> set[str]:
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
