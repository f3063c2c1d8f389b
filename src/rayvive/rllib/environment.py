"""What a config's environment offers each of its agents, and whether the old policies fit that.

An old environment behind today's API, in this process and in Ray's workers.
"""

from __future__ import annotations

import copy
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import gymnasium
import numpy as np
from ray import cloudpickle, tune
from ray.rllib.algorithms.algorithm import Algorithm
from ray.rllib.algorithms.algorithm_config import AlgorithmConfig
from ray.rllib.core import DEFAULT_MODULE_ID
from ray.rllib.env import INPUT_ENV_SINGLE_SPACES
from ray.rllib.env.env_context import EnvContext
from ray.rllib.env.multi_agent_env import MultiAgentEnv
from ray.rllib.env.multi_agent_episode import MultiAgentEpisode
from ray.tune.registry import ENV_CREATOR, _global_registry

from rayvive import compat
from rayvive.compat.actions import map_leaves
from rayvive.envs import atari, env_api, gym_registry
from rayvive.envs.tune_registry import is_gym_id
from rayvive.errors import RayviveError
from rayvive.evaluation.lineup import SPACE_NAMES, agree, space_mismatch
from rayvive.graph.policy_spec import PolicySpec
from rayvive.spaces import Space, from_gym, to_gymnasium

# A mapping function may choose at random, as in self-play.
_MAPPING_DRAWS = 32


@dataclass(frozen=True)
class Seats:
    """The observation and action space of each agent. A single-agent environment has the one key None."""

    spaces: Mapping[Any, tuple[Any, Any]]

    @property
    def is_multi_agent(self) -> bool:
        return None not in self.spaces


def read_seats(config: Any) -> Seats:
    """Makes the environment once, here. Observations are as the user's own connectors leave them."""
    if config.env is None:
        raise RayviveError("The config has no environment. Set one: config.environment(ENV).")
    try:
        _, make = Algorithm._get_env_id_and_creator(config.env, config)
        env = make(EnvContext(config.env_config, worker_index=0, num_workers=config.num_env_runners))
    except Exception as error:
        raise RayviveError(f"The environment {config.env!r} could not be made: {error!r:.300}") from error
    try:
        game = getattr(env, "unwrapped", env)
        if not isinstance(game, MultiAgentEnv):
            spaces = (getattr(env, f"single_{name}", None) or getattr(env, name) for name in SPACE_NAMES)
            observations, actions = spaces
            return Seats({None: (_connected(config, observations, actions), actions)})
        agents = game.possible_agents or game.agents or game.get_agent_ids()
        actions = gymnasium.spaces.Dict({agent: game.get_action_space(agent) for agent in agents})
        observations = gymnasium.spaces.Dict({agent: game.get_observation_space(agent) for agent in agents})
        observations = _connected(config, observations, actions)
        return Seats({agent: (observations[agent], actions[agent]) for agent in agents})
    finally:
        env.close()


def _connected(config: Any, observations: Any, actions: Any) -> Any:
    config = config.copy(copy_frozen=False).env_runners(
        add_default_connectors_to_env_to_module_pipeline=False
    )
    spaces = {INPUT_ENV_SINGLE_SPACES: (observations, actions)}
    pipeline = config.build_env_to_module_connector(spaces=spaces)
    return pipeline.observation_space if len(pipeline) else observations


def check_seats(seats: Seats, config: Any, specs: Mapping[str, PolicySpec]) -> None:
    """`specs` has the old policies, by module id."""
    for agent, offered in seats.spaces.items():
        module_ids = _modules_of(agent, config) if seats.is_multi_agent else {DEFAULT_MODULE_ID}
        for module_id in module_ids.intersection(specs):
            for name, space in zip(SPACE_NAMES, offered, strict=True):
                ours, theirs = getattr(specs[module_id], name), from_gym(space)
                if not agree(ours, theirs, mind_bounds=name == "action_space"):
                    raise space_mismatch(name, module_id, ours, theirs)


def _modules_of(agent: Any, config: Any) -> set[str]:
    module_ids = {config.policy_mapping_fn(agent, MultiAgentEpisode()) for _ in range(_MAPPING_DRAWS)}
    if unknown := module_ids.difference(config.policies):
        raise RayviveError(
            f"The environment's agent {agent!r} is mapped to {unknown.pop()!r}, which is none of the "
            f"policies {list(config.policies)}. Set config.multi_agent(policy_mapping_fn=...)."
        )
    return module_ids


Spaces = tuple[Space, Space]

# An old environment announced no agents, and may draw them anew for each episode.
_TRIAL_RESETS = 16


def adapt_environment(config: Any, spaces: Mapping[str, Spaces]) -> None:
    """If the environment of `config` is an old one, put one of today's API in its place.

    `spaces` are the observation and action space of each old policy, by module id. They serve for the agents
    that the environment gives none for, as the `policies` of an old config did.
    """
    if config.env is None:
        return
    try:
        create = _creator(config)
        env = create(EnvContext(copy.deepcopy(config.env_config), worker_index=0, num_workers=0))
    except RayviveError:
        raise
    except Exception as error:
        raise RayviveError(f"The environment {config.env!r} could not be made: {error!r:.300}") from error
    try:
        if _is_current(env, spaces):
            return
        seats = _seats(env, config, spaces)
    finally:
        getattr(env, "close", lambda: None)()
    name = config.env if isinstance(config.env, str) else config.env.__name__
    tune.register_env(f"rayvive:{name}", _Creator(cloudpickle.dumps(create), seats))
    config.environment(f"rayvive:{name}")


def _creator(config: Any) -> Callable[[Any], Any]:
    env = config.env
    if isinstance(env, type):
        return env
    if is_gym_id(env) and env not in gymnasium.registry and not _global_registry.contains(ENV_CREATOR, env):
        return gym_registry.portable_creator(env)
    creator: Callable[[Any], Any] = Algorithm._get_env_id_and_creator(env, config)[1]
    return creator


def _is_current(env: Any, spaces: Mapping[str, Spaces]) -> bool:
    if isinstance(env, gymnasium.vector.VectorEnv):
        return True
    if not isinstance(env, gymnasium.Env) or not env_api.takes_seed_at_reset(env) or compat.is_in_use():
        return False
    if env_api.is_multi_agent(env):
        return bool(getattr(env.unwrapped, "possible_agents", None) or getattr(env.unwrapped, "agents", None))
    return all(atari.wrapped_for(env, getattr(own[0], "shape", None)) is env for own in spaces.values())


def _seats(env: Any, config: Any, spaces: Mapping[str, Spaces]) -> dict[Any, Spaces]:
    """By agent. A single one has the id None."""
    if not env_api.is_multi_agent(env):
        saved: Any = spaces.get(DEFAULT_MODULE_ID) or next(iter(spaces.values()))
        env = atari.wrapped_for(env, getattr(saved[0], "shape", None))
        return {None: (from_gym(env.observation_space), from_gym(env.action_space))}
    agents = {*(getattr(env, "possible_agents", None) or getattr(env, "_agent_ids", None) or ())}
    for _ in range(1 if agents else _TRIAL_RESETS):
        agents.update(env_api.reset(env)[0])
    seats = {}
    for agent in sorted(agents, key=str):
        saved = spaces.get(_module_of(agent, config, spaces)) or (None, None)
        own = [_declared(env, role, agent) for role in ("observation_space", "action_space")]
        pair = [
            from_gym(space) if space is not None else other for space, other in zip(own, saved, strict=True)
        ]
        if None in pair:
            raise RayviveError(
                f"The environment gives no spaces for its agent {agent!r}, and no old policy plays it. "
                "Give the environment observation_spaces and action_spaces, as dicts by agent."
            )
        seats[agent] = (pair[0], pair[1])
    return seats


def _module_of(agent: Any, config: Any, spaces: Mapping[str, Spaces]) -> Any:
    if config.policy_mapping_fn is AlgorithmConfig.DEFAULT_POLICY_MAPPING_FN:
        return next(iter(spaces)) if len(spaces) == 1 else agent
    return config.policy_mapping_fn(agent, MultiAgentEpisode())


def _declared(env: Any, role: str, agent: Any) -> Any:
    for by_agent in (getattr(env, f"{role}s", None), getattr(getattr(env, role, None), "spaces", None)):
        if isinstance(by_agent, Mapping) and agent in by_agent:
            return by_agent[agent]
    space = getattr(env, role, None)
    return space.get(agent) if isinstance(space, dict) else space


class _Creator:
    """Holds the old creator as bytes: a worker can open those only once old modules can be imported."""

    def __init__(self, pickled: bytes, seats: dict[Any, Spaces]) -> None:
        self._pickled, self._seats = pickled, seats

    def __call__(self, env_config: Any) -> Any:
        compat.install_for_environment()
        env = cloudpickle.loads(self._pickled)(env_config)
        return _Single(env, *self._seats[None]) if None in self._seats else _Several(env, self._seats)


def _fitted(observation: Any, space: Space) -> Any:
    """Old RLlib took any dtype, and a scalar for an array of one."""
    return map_leaves(
        lambda part, leaf: np.asarray(part, leaf.dtype).reshape(leaf.shape)[()], observation, space
    )


class _Adapter:
    env: Any

    def __getattr__(self, name: str) -> Any:
        """For callbacks that reach into the environment."""
        if name.startswith("_") or name == "env":
            raise AttributeError(name)
        return getattr(self.env, name)

    def close(self) -> None:
        getattr(self.env, "close", lambda: None)()


class _Single(_Adapter, gymnasium.Env[Any, Any]):
    def __init__(self, env: Any, observations: Space, actions: Space) -> None:
        self.env, self._space = atari.wrapped_for(env, getattr(observations, "shape", None)), observations
        self.observation_space, self.action_space = to_gymnasium(observations), to_gymnasium(actions)

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        super().reset(seed=seed)
        observation, info = env_api.reset(self.env, seed)
        return _fitted(observation, self._space), info

    def step(self, action: Any) -> Any:
        observation, reward, terminated, truncated, info = env_api.step(self.env, action)
        return _fitted(observation, self._space), float(reward), terminated, truncated, info or {}


class _Several(_Adapter, MultiAgentEnv):  # type: ignore[misc]
    def __init__(self, env: Any, seats: dict[Any, Spaces]) -> None:
        self.env, self._seats = env, seats
        self.agents, self.possible_agents = list(seats), list(seats)
        self.observation_spaces = {agent: to_gymnasium(own[0]) for agent, own in seats.items()}
        self.action_spaces = {agent: to_gymnasium(own[1]) for agent, own in seats.items()}
        super().__init__()

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        observations, info = env_api.reset(self.env, seed)
        return self._seen(observations), info

    def step(self, action_dict: Any) -> Any:
        observations, rewards, terminated, truncated, info = env_api.step(self.env, action_dict)
        return self._seen(observations), rewards, terminated, truncated, info

    def _seen(self, observations: Mapping[Any, Any]) -> dict[Any, Any]:
        if strangers := observations.keys() - self._seats.keys():
            raise RayviveError(
                f"The agents {sorted(strangers, key=str)} joined the game unannounced, which today's RLlib "
                "does not allow. List every agent in the environment's possible_agents."
            )
        return {agent: _fitted(own, self._seats[agent][0]) for agent, own in observations.items()}
