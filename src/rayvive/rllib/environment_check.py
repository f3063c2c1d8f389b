"""What a config's environment offers each of its agents, and whether the old policies fit that."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import gymnasium
from ray.rllib.algorithms.algorithm import Algorithm
from ray.rllib.core import DEFAULT_MODULE_ID
from ray.rllib.env import INPUT_ENV_SINGLE_SPACES
from ray.rllib.env.env_context import EnvContext
from ray.rllib.env.multi_agent_env import MultiAgentEnv
from ray.rllib.env.multi_agent_episode import MultiAgentEpisode

from rayvive.errors import RayviveError
from rayvive.evaluation.lineup import SPACE_NAMES, agree, space_mismatch
from rayvive.graph.policy_spec import PolicySpec
from rayvive.spaces import from_gym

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
