"""Makes the `PPOConfig` that trains an agent on: its settings, environment, modules and connectors."""

from __future__ import annotations

import difflib
import functools
import warnings
from collections.abc import Callable, Collection, Mapping
from typing import Any

import gymnasium
import ray
from ray._private.utils import get_num_cpus
from ray.rllib.algorithms.algorithm_config import AlgorithmConfig
from ray.rllib.algorithms.ppo import PPOConfig
from ray.rllib.connectors.connector_v2 import ConnectorV2
from ray.rllib.connectors.env_to_module import MeanStdFilter
from ray.rllib.connectors.module_to_env import NormalizeAndClipActions
from ray.rllib.core import DEFAULT_MODULE_ID
from ray.rllib.core.rl_module.multi_rl_module import MultiRLModuleSpec
from ray.rllib.core.rl_module.rl_module import RLModuleSpec
from ray.rllib.env import INPUT_ENV_SINGLE_SPACES, INPUT_ENV_SPACES
from ray.rllib.policy.policy import PolicySpec as RLlibPolicySpec

from rayvive import compat
from rayvive.envs.api import SINGLE_AGENT, AgentId, Spaces, check_spaces
from rayvive.envs.mapping import PolicyChoice, PolicyMapping
from rayvive.errors import RayviveError, RayviveWarning
from rayvive.evaluation.from_script import ScriptEnv
from rayvive.evaluation.prepare import check_agents, find_mapping
from rayvive.graph.model import VALUE
from rayvive.graph.policy_spec import PolicySpec, with_dict_order
from rayvive.rllib import callbacks, connectors, roster
from rayvive.rllib.conversion import to_rl_module
from rayvive.rllib.env_runners import MultiAgentRunner, SingleAgentRunner
from rayvive.rllib.environment import (
    Environment,
    Portable,
    choose_recipe,
    inspect_environment,
    set_environment,
)
from rayvive.rllib.learner import OldPPOLearner
from rayvive.rllib.module import DEFAULT_MAX_SEQ_LEN, SOURCE_KEY, Source, StepGraphModule
from rayvive.rllib.settings import translate_settings
from rayvive.runtime.agent import Agent
from rayvive.runtime.policy import Policy
from rayvive.runtime.stored_config import from_stored, public_config
from rayvive.spaces import from_gym

# What `EnvRecipe` reads of a config, besides the environment and its settings.
_ENVIRONMENT_KEYS = (
    "horizon soft_horizon no_done_at_end preprocessor_pref normalize_actions image_library model"
)
_PIPELINES = ("_env_to_module_connector", "_module_to_env_connector", "_learner_connector")


def to_config(
    agent: roster.Policies,
    config: PPOConfig | None = None,
    *,
    frozen: Collection[str] = (),
    env: Any = None,
    env_config: Mapping[str, Any] | None = None,
    policy: PolicyChoice | PolicyMapping = (),
    settings: Mapping[str, Any] | None = None,
) -> PPOConfig:
    """Return a config of today's PPO that trains on from an agent's weights. It starts no Ray.

    Args:
        agent: An agent, one policy, or a dict of policies by module id.
        config: Your own config, which is copied. Without one, the agent's saved settings are translated,
            and one `RayviveWarning` lists those that are changed or have no counterpart.
        frozen: The policies that act and are not trained.
        env: The environment, as `evaluate` takes it. The default is the config's, or else the agent's own.
        env_config: Its settings, in place of the saved ones.
        policy: Which policy plays which agent, as `evaluate` takes it. An unknown id starts untrained.
        settings: Values in place of the saved settings, by their old names or today's.

    Raises:
        MissingInformation: The environment, or who plays in it, is not known.
        RayviveError: PPO cannot train a policy, the spaces differ, or the config would change how it acts.
    """
    agent, is_saved = roster.as_agent(agent), config is None
    if settings and not is_saved:
        raise RayviveError("`settings` replace the saved ones. With a config of your own, set them there.")
    config = PPOConfig() if config is None else _own_copy(config)
    recipe = choose_recipe(agent, config, env, env_config)
    environment, observations = inspect_environment(recipe)

    has_mapping = config.policy_mapping_fn is not AlgorithmConfig.DEFAULT_POLICY_MAPPING_FN
    mapping = PolicyMapping.parse(policy) if has_mapping else find_mapping(agent, policy)
    check_agents(mapping, environment.spaces)
    policy_ids = roster.assign_modules(agent, config, environment, mapping)
    players = {name: roster.assignable_modules(name, agent, config) for name in environment.spaces}
    specs = {module_id: agent.policy(policy_id).spec for module_id, policy_id in policy_ids.items()}
    environment = _fit(environment, observations, players, specs, config)
    if is_saved:
        _apply_saved_settings(config, agent, settings or {}, environment, policy_ids)
    trained = roster.freeze(config, frozen)
    for module_id, spec in specs.items():
        _check_module(policy_ids[module_id], spec, module_id in trained)

    set_environment(config, environment, shows_settings=agent.script is None)
    described = _describe(agent, environment)
    sources = {name: Source(specs[name], policy_ids[name], name not in trained, described) for name in specs}
    _set_modules(config, sources, (agent.config.get("model") or {}).get("max_seq_len"))
    _set_connectors(config, are_all_old=len(sources) == len(config.policies))
    if config.learner_class is OldPPOLearner and not (config.env_runner_cls or config.output):
        config.env_runners(env_runner_cls=MultiAgentRunner if config.is_multi_agent else SingleAgentRunner)
    if any(map(connectors.remembers, specs.values())):
        # RLlib keeps this many steps where it cuts an episode, and each agent needs two turns of them.
        steps = max(32, 4 * len(players)) if environment.is_multi_agent else 1
        config.env_runners(episode_lookback_horizon=max(config.episode_lookback_horizon, steps))
    callbacks.adapt_callbacks(config, agent.timesteps_total or 0)
    return config


def _own_copy(config: PPOConfig) -> PPOConfig:
    """A copy without the connectors that an earlier `to_config` added, which would scale actions twice."""
    if not isinstance(config, PPOConfig):
        raise RayviveError(f"The config must be a PPOConfig of today's RLlib, not {type(config).__name__}.")
    is_new_stack = config.enable_rl_module_and_learner and config.enable_env_runner_and_connector_v2
    if not is_new_stack or config.framework_str != "torch":
        raise RayviveError(
            "The config must use RLlib's new API stack and torch: leave both at their defaults."
        )
    config = config.copy(copy_frozen=False)
    if config.env_runner_cls in (SingleAgentRunner, MultiAgentRunner):
        config.env_runner_cls = None
    added = [name for name in _PIPELINES if isinstance(getattr(config, name), connectors.Appended)]
    if added:
        config.add_default_connectors_to_env_to_module_pipeline = True
        config.add_default_connectors_to_module_to_env_pipeline = True
    for name in added:
        earlier = getattr(config, name)
        setattr(config, name, earlier.users)
        if getattr(earlier.ours, "func", None) is connectors.ScaleOldActions:
            config.environment(**earlier.ours.keywords)
    return config


def _apply_saved_settings(
    config: PPOConfig,
    agent: Agent,
    overrides: Mapping[str, Any],
    environment: Environment,
    policy_ids: Mapping[str, str],
) -> None:
    cpus = ray.cluster_resources().get("CPU") if ray.is_initialized() else get_num_cpus()
    translation = translate_settings(agent, overrides, cpus=int(cpus or 0))
    # The old sampler had no time limit, failed with its workers, and by default clipped Atari's rewards.
    settings = {"sample_timeout_s": None, "restart_failed_env_runners": False}
    settings |= {"clip_rewards": environment.is_atari, **translation.settings}
    by_module = {name: translation.by_policy.get(policy_id, {}) for name, policy_id in policy_ids.items()}
    if not config.is_multi_agent:
        settings |= by_module.pop(DEFAULT_MODULE_ID)
    if (max_seq_len := settings.pop("max_seq_len", None)) is not None:
        config.rl_module(model_config={"max_seq_len": max_seq_len})
    for name, value in settings.items():
        _set(config, name, value)
    config.algorithm_config_overrides_per_module = {name: own for name, own in by_module.items() if own}
    config.learners(learner_class=OldPPOLearner)

    trained = (agent.config.get("multiagent") or agent.config).get("policies_to_train")
    if (
        isinstance(trained, list | tuple | set | str)
        and config.is_multi_agent
        and config.policies_to_train is None
    ):
        untrained = {name for name, policy_id in policy_ids.items() if policy_id not in trained}
        config.multi_agent(policies_to_train=sorted(set(config.policies) - untrained))
    if agent.script is not None and (old := compat.script_object(agent.script, "callbacks")):
        config.callbacks(callbacks.wrap(Portable(old), agent.timesteps_total or 0))
    if translation.changes:
        lines = "".join(f"\n  {change}" for change in translation.changes)
        warnings.warn(RayviveWarning(f"The saved settings carry over, but for these:{lines}"), stacklevel=3)


def _set(config: PPOConfig, name: str, value: Any) -> None:
    """`PPOConfig` itself would take any name and any value."""
    names = [each.lstrip("_") for each in vars(config)]
    if name not in names:
        close = difflib.get_close_matches(name, names, 1)
        raise RayviveError(f"PPO has no setting {name!r}." + "".join(f" Did you mean {c!r}?" for c in close))
    before = getattr(config, name, None)
    is_schedule = name in ("lr", "entropy_coeff") and isinstance(value, list)
    if isinstance(before, int | float) and not (isinstance(value, int | float | None) or is_schedule):
        raise RayviveError(f"The setting {name} is {value!r:.60}. Give a number, or true or false.")
    is_count = type(before) is int and isinstance(value, float) and value.is_integer()
    setattr(config, name if name in vars(config) else f"_{name}", int(value) if is_count else value)


def _fit(
    environment: Environment,
    observations: Mapping[AgentId, Any],
    players: Mapping[AgentId, list[str]],
    specs: dict[str, PolicySpec],
    config: PPOConfig,
) -> Environment:
    """Check each old policy against each agent that it may play, and settle its Dict order in `specs`."""
    old = {agent: [name for name in module_ids if name in specs] for agent, module_ids in players.items()}
    saved = {name: Spaces(spec.observation_space, spec.action_space) for name, spec in specs.items()}
    environment = environment.with_spaces(lambda agent: saved[old[agent][0]] if old[agent] else None)
    connected = _check_connectors(config, environment)
    for agent, module_ids in old.items():
        for name in module_ids:
            check_spaces(name, specs[name], (connected or environment.spaces)[agent])
            specs[name] = with_dict_order(specs[name], None if connected else observations.get(agent))
    return environment


def _check_connectors(config: PPOConfig, environment: Environment) -> dict[AgentId, Spaces] | None:
    """Refuse a second filter or scaling. Return the spaces that the user's connectors leave, if any."""
    if not any(getattr(config, name) for name in _PIPELINES):
        return None
    by_agent = environment.gym_spaces()
    given = tuple(
        gymnasium.spaces.Dict(s) if environment.is_multi_agent else s[SINGLE_AGENT] for s in by_agent
    )
    spaces = {INPUT_ENV_SINGLE_SPACES: given, INPUT_ENV_SPACES: given}
    bare = config.copy(copy_frozen=False).learners(add_default_connectors_to_learner_pipeline=False)
    bare.add_default_connectors_to_env_to_module_pipeline = False
    bare.add_default_connectors_to_module_to_env_pipeline = False
    inputs = bare.build_env_to_module_connector(spaces=spaces)
    for pipeline in (
        inputs,
        bare.build_module_to_env_connector(spaces=spaces),
        bare.build_learner_connector(*given),
    ):
        _refuse_repeated_work(pipeline)
    if not len(inputs):
        return None
    left = (
        inputs.observation_space if environment.is_multi_agent else {SINGLE_AGENT: inputs.observation_space}
    )
    return {a: own._replace(observation_space=from_gym(left[a])) for a, own in environment.spaces.items()}


def _refuse_repeated_work(connector: ConnectorV2) -> None:
    if isinstance(connector, MeanStdFilter):
        raise RayviveError(
            "The config has a MeanStdFilter, which would give the old policy other inputs than it was "
            "trained on. Remove it: the module applies the saved filter, if there was one."
        )
    if isinstance(connector, NormalizeAndClipActions):
        raise RayviveError(
            "The config has a NormalizeAndClipActions connector, which would scale actions twice. Remove it: "
            "each old policy's actions are scaled as its release did."
        )
    for member in getattr(connector, "connectors", ()):
        _refuse_repeated_work(member)


def _check_module(policy_id: str, spec: PolicySpec, is_trained: bool) -> None:
    if is_trained and VALUE not in spec.graph.outputs:
        releases = spec.origin.release_range
        release = ".".join(map(str, releases.latest)) if releases else "VERSION"
        raise RayviveError(
            f"The policy {policy_id!r} has no value function, which PPO needs: "
            f"{spec.origin.algorithm or 'its algorithm'} did not learn one. Train it on with its own Ray: "
            f"rayvive stack DIR --release {release}. In a multi-agent environment it can also be `frozen`."
        )
    spec.action_rule.check_can_sample()
    to_rl_module(Policy(spec))  # its refusals are plain here, and would be buried in a worker


def _describe(agent: Agent, environment: Environment) -> dict[str, Any]:
    """The environment in the keys of an old config, so that the trained agent can be played in it."""
    recipe, saved = environment.recipe, from_stored(public_config(agent.config))
    is_scripts = isinstance(recipe.env, ScriptEnv)
    return {
        **{key: saved[key] for key in _ENVIRONMENT_KEYS.split() if key in saved},
        "env": recipe.env if isinstance(recipe.env, str) else agent.env_id if is_scripts else None,
        "env_config": agent.env_config if is_scripts else dict(recipe.context()),
    }


def _set_modules(config: PPOConfig, sources: Mapping[str, Source], saved_max_seq_len: int | None) -> None:
    max_seq_len = config.model_config.get("max_seq_len", saved_max_seq_len or DEFAULT_MAX_SEQ_LEN)
    specs = {
        module_id: RLModuleSpec(
            StepGraphModule, model_config={SOURCE_KEY: source, "max_seq_len": max_seq_len}, **source.spaces()
        )
        for module_id, source in sources.items()
    }
    if config.is_multi_agent:  # RLlib would look for an agent of each module's name
        given = config.policies if isinstance(config.policies, dict) else {}
        config.policies = {name: given.get(name, RLlibPolicySpec()) for name in config.policies} | {
            name: RLlibPolicySpec(config=getattr(given.get(name), "config", None), **source.spaces())
            for name, source in sources.items()
        }
    users = config._rl_module_spec
    if not config.is_multi_agent:
        config.rl_module(rl_module_spec=specs[DEFAULT_MODULE_ID])
    elif isinstance(users, MultiRLModuleSpec):
        users.add_modules({name: RLModuleSpec() for name in config.policies if name not in users} | specs)
    else:
        others = dict.fromkeys(config.policies, users or RLModuleSpec())
        config.rl_module(rl_module_spec=MultiRLModuleSpec(rl_module_specs=others | specs))


def _set_connectors(config: PPOConfig, are_all_old: bool) -> None:
    scaling = {"normalize_actions": config.normalize_actions, "clip_actions": config.clip_actions}
    ours: list[Callable[[], ConnectorV2]] = [
        connectors.AddOldInputs,
        functools.partial(connectors.ScaleOldActions, **scaling),
        functools.partial(connectors.AddOldInputs, as_learner_connector=True),
    ]
    config.environment(normalize_actions=False, clip_actions=False)
    is_plain = not (config.num_gpus_per_env_runner or any(getattr(config, name) for name in _PIPELINES))
    if are_all_old and is_plain and config.learner_class is OldPPOLearner:
        ours[:2] = connectors.BatchOldInputs, connectors.ChooseOldActions
        config.add_default_connectors_to_env_to_module_pipeline = False
        config.add_default_connectors_to_module_to_env_pipeline = False
    for name, connector in zip(_PIPELINES, ours, strict=True):
        setattr(config, name, connectors.Appended(getattr(config, name), connector))
