"""Puts a policy together from its module, the algorithm's config and the caller's hints."""

from __future__ import annotations

from dataclasses import replace

from rayvive.checkpoint.config_shapes import Config, laid_over
from rayvive.checkpoint.new_stack.agents import AGENT_HINT, for_one_agent
from rayvive.checkpoint.saved import SavedModule, SavedPolicy
from rayvive.checkpoint.space_sources import ROLES, GivenSpaces, settle
from rayvive.errors import MissingInformation
from rayvive.releases.new_stack import SWITCHES


def fill_from_module(
    policy: SavedPolicy, module: SavedModule, given: Config, spaces: GivenSpaces, notes: list[str]
) -> None:
    """`policy.config` is already the algorithm's with `given` over it. Its `model` is the old stack's."""
    model = module.model_config
    # A whole config, such as the trial's params.json, has a `model` that the module never followed.
    for key in ("model", "model_config") if given.keys().isdisjoint(SWITCHES) else ():
        model = laid_over(model, given[key]) if isinstance(given.get(key), dict) else model
    policy.weights = module.weights or policy.weights
    policy.module = module = replace(module, weights=policy.weights)
    policy.config = {**policy.config, "model": model}
    if module.is_in_policy or policy.problem:
        return
    try:
        pipeline = for_one_agent(module, policy.policy_id, given.get(AGENT_HINT), notes)
    except MissingInformation as error:
        policy.problem = MissingInformation(f"{policy.path}: policy {policy.policy_id!r}: {error}")
        return
    policy.module = replace(module, pipeline=pipeline)
    for role in ROLES:
        saved = getattr(pipeline or module, role) or (module.action_space if role == "action_space" else None)
        setattr(policy, role, settle(role, policy.policy_id, spaces, [saved]))
    if pipeline:
        policy.config.update({key: value for key, value in pipeline.scaling.items() if key not in given})
