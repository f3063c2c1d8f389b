"""Loading an agent together with its environment, which supplies what the agent's files lack."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from contextlib import closing, nullcontext
from dataclasses import replace
from functools import partial
from typing import Any

from rayvive import compat
from rayvive.checkpoint import SavedAgent, merge_configs, read_given_config
from rayvive.envs.api import SINGLE_AGENT, Spaces, check_spaces
from rayvive.envs.mapping import PolicyChoice, PolicyMapping
from rayvive.envs.recipe import EnvRecipe
from rayvive.envs.user_code import report_failures
from rayvive.errors import RayviveError
from rayvive.evaluation.from_script import ScriptEnv, ScriptMapping
from rayvive.evaluation.play import Evaluation, Runner
from rayvive.loading import AgentSource, read_agent
from rayvive.outputs import PathLike
from rayvive.runtime.agent import Agent
from rayvive.runtime.policy import Policy
from rayvive.spaces.gym import env_agent_ids

# The settings that concern the game, and so still have an effect on a converted agent.
_GAME_KEYS = ("env", "env_config", "horizon", "soft_horizon", "image_library", "observation_fn")


def prepare_evaluation(
    agent: Agent | Policy | PathLike,
    hints: Mapping[str, Any],
    env: Any = None,
    env_config: Mapping[str, Any] | None = None,
    policy: PolicyChoice | PolicyMapping = (),
    seed: int = 0,
    allows_new: bool = False,
) -> Evaluation:
    """Read the agent once, settle its environment and who plays, and build its policies.

    The arguments are those of `evaluate`. With `allows_new`, the mapping may name policies that the agent
    does not have, which fine-tuning starts untrained.
    """
    source = _read(agent, hints)
    names = source.saved.policies if source.saved else ()
    unbuilt = source.converted or Agent(dict.fromkeys(names, RayviveError("Not built yet.")), source.config)
    unbuilt.script = unbuilt.script or source.script
    with source.findings.models if source.findings else nullcontext():  # the script's process
        recipe = find_recipe(unbuilt, env, env_config, source.saved)
        return _load(source, Evaluation(unbuilt, recipe, find_mapping(unbuilt, policy), seed), allows_new)


def find_recipe(
    agent: Agent, env: Any, env_config: Mapping[str, Any] | None, saved: SavedAgent | None = None
) -> EnvRecipe:
    """Return `EnvRecipe.from_agent`, with what the agent's training script adds, ready to be made."""
    setup = agent.script
    if env is None and setup and setup.objects.get(ScriptEnv.key):
        recipe = EnvRecipe.from_agent(agent, ScriptEnv(setup), env_config, saved)
    else:
        recipe = replace(EnvRecipe.from_agent(agent, env, env_config, saved), infers_call=True)
    if setup and setup.objects.get("env_config"):
        recipe = replace(recipe, load_settings=partial(compat.script_object, setup, "env_config"))
    if recipe.imports_code or setup:
        compat.install_for_environment()
    return recipe


def find_mapping(agent: Agent, policy: PolicyChoice | PolicyMapping) -> PolicyMapping:
    """Return the user's choice of policies. The agents that it leaves out follow the training script."""
    mapping, setup = PolicyMapping.parse(policy), agent.script
    is_open = mapping.others is None and agent.policy_ids != ("default_policy",)
    if is_open and setup and setup.objects.get(ScriptMapping.key):
        return replace(mapping, others=ScriptMapping(setup))
    return mapping


def check_agents(mapping: PolicyMapping, agents: Iterable[object]) -> None:
    """Refuse a misspelt agent in the mapping, which would leave the real one to another policy."""
    names = sorted(map(str, agents))
    if unknown := sorted(mapping.by_agent.keys() - names):
        raise RayviveError(f"--policy names the agents {unknown}, but the environment has {names[:20]}.")


def read_for_playing(path: PathLike, **hints: Any) -> AgentSource:
    """Like `read_agent`, but the `config` hint can also change the game of a converted agent."""
    source = read_agent(path, **hints)
    if not source.converted or hints.get("config") is None:
        return source
    rest = dict(read_given_config(hints["config"]).config or {})
    game = {key: rest.pop(key) for key in _GAME_KEYS if key in rest}
    if rest.get("multiagent") == {"observation_fn": None}:
        game["multiagent"] = rest.pop("multiagent")
    source = read_agent(path, **{**hints, "config": rest})
    agent = source.converted
    assert agent is not None
    missing = [name for name in agent.missing_env_settings if name not in (game.get("env_config") or ())]
    config = merge_configs(agent.config, game)
    changed = Agent(agent.policies, config, missing, agent.timesteps_total, agent.kl_coeffs)
    return replace(source, converted=changed)


def _read(agent: Agent | Policy | PathLike, hints: Mapping[str, Any]) -> AgentSource:
    if not isinstance(agent, Agent | Policy):
        return read_for_playing(agent, **hints)
    if hints:
        raise RayviveError(f"The agent is loaded already, so {sorted(hints)} would have no effect.")
    if isinstance(agent, Policy):  # it plays every agent, whatever their policies were
        config = {**agent.trainer_config, "policies": None, "trained_policy_ids": None}
        config["multiagent"] = {**(config.get("multiagent") or {}), "policies": None}
        agent = Agent({"default_policy": agent}, config, agent.missing_env_settings)
    return AgentSource(converted=agent)


def _load(source: AgentSource, evaluation: Evaluation, allows_new: bool) -> Evaluation:
    """Build the agent, with the spaces and the kind of dict that its environment shows at a reset."""
    with closing(Runner(evaluation)) as runner, runner.start(0) as (env, first, seed):
        declared = {agent: env.spaces(agent) for agent in env.agent_ids}
        first = first if env.is_multi_agent else {SINGLE_AGENT: first}
        can_others_join = env.is_multi_agent and not env_agent_ids(env.env)
    if not can_others_join:
        check_agents(evaluation.mapping, declared)
    with report_failures("The policy mapping failed:"):
        policy_ids = {agent: evaluation.policy_id(agent, seed) for agent in declared}

    saved = source.saved.policies if source.saved else {}
    spaces = {policy_id: declared[agent] for agent, policy_id in policy_ids.items()}
    for name in spaces.keys() & saved.keys():
        check_spaces(name, Spaces(saved[name].observation_space, saved[name].action_space), spaces[name])
    if len(kinds := set(declared.values())) == 1:  # any policy may play in a later episode
        spaces = dict.fromkeys(saved, *kinds)
    try:
        loaded = source.load(
            observation_space={name: own[0] for name, own in spaces.items() if own[0]},
            action_space={name: own[1] for name, own in spaces.items() if own[1]},
            observation_dicts={policy_ids[agent]: own for agent, own in first.items() if own is not None},
        )
        for name in (*policy_ids.values(), *evaluation.mapping.policy_ids):
            if name in loaded.policies or not allows_new:
                loaded.policy(name)
    except RayviveError as error:
        if not all(policy.observation_space and policy.action_space for policy in saved.values()):
            shown = "; ".join(sorted("{} -> {}".format(*own) for own in kinds))
            error.args = (f"{error}\nThe spaces of {evaluation.recipe.name} are {shown}.",)
        raise
    return replace(evaluation, agent=loaded)
