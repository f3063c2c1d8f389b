"""Gives RLlib an agent's environment behind today's API, in this process and in Ray's workers.

RLlib's checkpoints name the adapters and `_unpickle` by import path, so they never move.
"""

from __future__ import annotations

import copy
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Generic, Self, TypeVar

import gymnasium
import numpy as np
from ray import cloudpickle
from ray.rllib.algorithms.ppo import PPOConfig
from ray.rllib.env.env_context import EnvContext
from ray.rllib.env.multi_agent_env import MultiAgentEnv

from rayvive import compat
from rayvive.envs import atari
from rayvive.envs.api import SINGLE_AGENT, AgentId, EnvAdapter, Spaces, StepResult, innermost, parameters_of
from rayvive.envs.recipe import EnvRecipe
from rayvive.envs.tune_registry import find_creator
from rayvive.errors import RayviveError
from rayvive.evaluation.prepare import find_recipe
from rayvive.runtime.agent import Agent
from rayvive.spaces import from_gym, map_leaves, to_gymnasium
from rayvive.spaces.gym import env_agent_ids

T = TypeVar("T")

# The key of `env_config` under which an adapter finds its `Environment`.
_KEY = "rayvive_env"
# An old environment announced no agents, and may draw them anew for each episode.
_TRIAL_RESETS = 16


class Portable(Generic[T]):
    """Holds an object that may need old modules, and prepares a process for those before it is unpickled."""

    def __init__(self, value: T) -> None:
        self._value = value

    def __call__(self) -> T:
        return self._value

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        own_folders = [folder for folder in sys.path if not folder.startswith((sys.prefix, sys.base_prefix))]
        return _unpickle, (cloudpickle.dumps(self._value), own_folders if compat.is_in_use() else None)


def _unpickle(pickled: bytes, folders: list[str] | None) -> Portable[Any]:
    if folders is not None:
        compat.install_for_environment()
        sys.path += [folder for folder in folders if folder not in sys.path]
    return Portable(cloudpickle.loads(pickled))


@dataclass(frozen=True)
class Environment:
    """An environment, and what one trial of it has shown.

    Attributes:
        spaces: The spaces of each agent. The only agent of a single-agent one is `SINGLE_AGENT`.
        is_current: Whether RLlib can make and play it with no adapter.
        is_atari: Whether it is an Atari game, whose rewards old RLlib clipped by default.
    """

    recipe: EnvRecipe
    spaces: Mapping[AgentId, Spaces]
    is_multi_agent: bool
    is_current: bool
    is_atari: bool

    def with_spaces(self, policy_spaces: Callable[[AgentId], Spaces | None]) -> Environment:
        """Fill in the spaces that are not declared from each agent's policy, as old configs did."""
        spaces = {}
        for agent, own in self.spaces.items():
            others = policy_spaces(agent) or own
            spaces[agent] = Spaces(*(b if a is None else a for a, b in zip(own, others, strict=True)))
            if None in spaces[agent]:
                raise RayviveError(
                    f"The environment gives no spaces for its agent {agent!r}, and no old policy plays it. "
                    "Give the environment observation_spaces and action_spaces, as dicts by agent."
                )
        return replace(self, spaces=spaces)

    def gym_spaces(self) -> list[dict[Any, gymnasium.Space[Any]]]:
        """Return the observation spaces and the action spaces, each by agent, as RLlib takes them."""
        return [
            {agent: to_gymnasium(getattr(own, role)) for agent, own in self.spaces.items()}
            for role in Spaces._fields
        ]


def choose_recipe(
    agent: Agent, config: PPOConfig, env: Any, env_config: Mapping[str, Any] | None
) -> EnvRecipe:
    """Return the recipe of `env`, else of the config's environment, else of the agent's own."""
    if isinstance(env, EnvRecipe):
        return env
    settings = dict(config.env_config)
    earlier = settings.pop(_KEY, None)
    if env is None and config.env in (SingleAgentAdapter, MultiAgentAdapter):  # made by `to_config`
        recipe: EnvRecipe = earlier().recipe
        settings = {**recipe.context(), **settings}
    else:
        recipe = find_recipe(agent, config.env if env is None else env, env_config)
        if env is None and config.env is not None:  # RLlib passes a class its settings as one dict
            recipe = replace(recipe, infers_call=False)
    if not recipe.makes_new_ones:
        raise RayviveError("Each runner makes its own environment. Pass its class, or a function.")
    if settings:  # those of the config are whole
        settings |= env_config or {}
        recipe = replace(
            recipe, env_config={}, missing_settings=None, load_settings=None, given_settings=settings
        )
    return recipe


def inspect_environment(recipe: EnvRecipe) -> tuple[Environment, dict[AgentId, Any]]:
    """Make the environment once. Return what it showed, and an observation of each agent that had one."""
    with recipe.open() as adapter:
        env = adapter.env
        observations: dict[AgentId, Any] = {}
        if isinstance(env, gymnasium.vector.VectorEnv):
            single = Spaces(from_gym(env.single_observation_space), from_gym(env.single_action_space))
            return Environment(recipe, {SINGLE_AGENT: single}, False, is_current=True, is_atari=False), {}
        for _ in range(_TRIAL_RESETS):
            first, _ = adapter.reset()
            observations.update(first if adapter.is_multi_agent else {SINGLE_AGENT: first})
            if not adapter.is_multi_agent or env_agent_ids(env):
                break
        agents = sorted({*observations, *adapter.agent_ids}, key=str)
        spaces = {agent: adapter.spaces(agent) for agent in agents}
        facts = adapter.is_multi_agent, _is_current(recipe, adapter), atari.is_atari(env)
        return Environment(recipe, spaces, *facts), observations


def _is_current(recipe: EnvRecipe, adapter: EnvAdapter) -> bool:
    env, name, horizon = adapter.env, recipe.env, recipe.horizon
    if not isinstance(name, str):
        is_known, is_users = isinstance(name, type) and not recipe.infers_call, True
    elif find_creator(name) or name not in gymnasium.registry:
        is_known, is_users = find_creator(name) is not None, True
    else:
        is_known, is_users = True, not type(env.unwrapped).__module__.startswith("gymnasium.")
    return (
        is_known
        and not (is_users and compat.is_in_use())  # a worker could not import it unprepared
        and not (horizon.steps or horizon.no_done_at_end or atari.is_atari(env))
        and isinstance(env, gymnasium.Env)
        and not {"seed", "**"}.isdisjoint(parameters_of(innermost(env).reset))
        and adapter.is_multi_agent == bool(env_agent_ids(env))
    )


def set_environment(config: PPOConfig, environment: Environment, shows_settings: bool) -> None:
    """Make `config` name the environment itself, or an adapter of it.

    Args:
        shows_settings: Whether the environment's settings are plain enough to lie in `env_config`.
    """
    recipe = environment.recipe
    config.env_config = dict(recipe.context()) if shows_settings or environment.is_current else {}
    if environment.is_current:
        config.env = recipe.env
    else:
        config.env = MultiAgentAdapter if environment.is_multi_agent else SingleAgentAdapter
        config.env_config[_KEY] = Portable(environment)


def original_env(env: gymnasium.Env[Any, Any]) -> Any:
    """Return the user's own object for one of a runner's environments."""
    return env.unwrapped.env if isinstance(env.unwrapped, _Adapter) else env.unwrapped


class _Adapter:
    def __init__(self, env_config: EnvContext) -> None:
        context = copy.deepcopy(env_config)
        environment: Environment = context.pop(_KEY)()
        context.update({**environment.recipe.context(), **context})
        self._environment, self._adapter = environment, environment.recipe.adapter(context)
        self.env = self._adapter.env

    def __getattr__(self, name: str) -> Any:
        """For callbacks that reach into the environment."""
        if name.startswith("_") or name == "env":
            raise AttributeError(name)
        return getattr(self.env, name)

    def close(self) -> None:
        self._adapter.close()

    def _conform(self, observation: Any, agent: AgentId = SINGLE_AGENT) -> Any:
        """Old RLlib took any dtype, and a scalar for an array of one."""
        space, _ = self._environment.spaces.get(agent, (None, None))
        if space is None:
            raise RayviveError(
                f"The agent {agent!r} joined the game unannounced, which today's RLlib does not allow. "
                "List every agent in the environment's possible_agents."
            )
        return map_leaves(
            lambda part, leaf: np.array(part, leaf.dtype).reshape(leaf.shape)[()], observation, space
        )


class SingleAgentAdapter(_Adapter, gymnasium.Env[Any, Any]):
    """Any single-agent environment as a `gymnasium.Env`."""

    def __init__(self, env_config: EnvContext) -> None:
        super().__init__(env_config)
        self.observation_space, self.action_space = (
            own[SINGLE_AGENT] for own in self._environment.gym_spaces()
        )

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, Any]:
        super().reset(seed=seed)
        observation, info = self._adapter.reset(seed)
        return self._conform(observation), info

    def step(self, action: Any) -> StepResult:
        observation, reward, terminated, truncated, info = self._adapter.step(action)
        return self._conform(observation), float(reward), terminated, truncated, info or {}


class MultiAgentAdapter(_Adapter, MultiAgentEnv):  # type: ignore[misc]
    """Any multi-agent environment as today's `MultiAgentEnv`."""

    def __init__(self, env_config: EnvContext) -> None:
        super().__init__(env_config)
        self.observation_spaces, self.action_spaces = self._environment.gym_spaces()
        self.agents, self.possible_agents = list(self.action_spaces), list(self.action_spaces)
        MultiAgentEnv.__init__(self)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, Any]:
        observations, infos = self._adapter.reset(seed)
        return {agent: self._conform(own, agent) for agent, own in observations.items()}, infos

    def step(self, action_dict: Mapping[AgentId, Any]) -> StepResult:
        observations, rewards, terminated, truncated, infos = self._adapter.step(action_dict)
        observations = {agent: self._conform(own, agent) for agent, own in observations.items()}
        return observations, rewards, terminated, truncated, infos
