"""Resets and steps an environment of any age, and gives the results in today's form.

One view of gymnasium, old gym, RLlib multi-agent and PettingZoo parallel environments.
"""

from __future__ import annotations

import inspect
from collections.abc import Hashable, Mapping
from typing import Any, NamedTuple

from rayvive.errors import RayviveError


def innermost(env: Any) -> Any:
    """Wrappers forward any keyword, so only the environment that they wrap shows its API."""
    method = inspect.signature(env.reset).parameters.values()
    inner = getattr(env, "env", None)
    forwards = any(parameter.kind == parameter.VAR_KEYWORD for parameter in method)
    return innermost(inner) if forwards and hasattr(inner, "reset") else env


def takes_seed_at_reset(env: Any) -> bool:
    return "seed" in inspect.signature(innermost(env).reset).parameters


def reset(env: Any, seed: int | None = None) -> tuple[Any, dict[Any, Any]]:
    """The first observation, and the info."""
    parameters = inspect.signature(innermost(env).reset).parameters
    takes_keywords = any(parameter.kind == parameter.VAR_KEYWORD for parameter in parameters.values())
    if "seed" not in parameters and seed is not None and callable(getattr(env, "seed", None)):
        env.seed(seed)
    if "seed" not in parameters and not takes_keywords:
        return env.reset(), {}
    result = env.reset() if seed is None else env.reset(seed=seed)
    # gym 0.22 to 0.25 took a seed, and still returned the observation alone.
    has_info = isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], dict)
    return result if has_info and "return_info" not in parameters else (result, {})


def step(env: Any, action: Any) -> tuple[Any, Any, Any, Any, Any]:
    """Observation, reward, terminated, truncated and info. With several agents, each is a dict."""
    observation, reward, *ends, info = env.step(action)
    if len(ends) == 2:
        return observation, reward, ends[0], ends[1], info
    if isinstance(ends[0], Mapping):
        return observation, reward, ends[0], dict.fromkeys(ends[0], False), info
    ran_out = bool(ends[0] and info and info.get("TimeLimit.truncated"))
    return observation, reward, bool(ends[0]) and not ran_out, ran_out, info


def is_multi_agent(env: Any) -> bool:
    """By name, since the base class may be a stand-in's or a real Ray's."""
    layers = (env, getattr(env, "unwrapped", env))
    return any(cls.__name__ == "MultiAgentEnv" for layer in layers for cls in type(layer).__mro__)


SOLO = "agent"
AgentId = Hashable


class Turn(NamedTuple):
    """`observations` are those of the agents that act next."""

    observations: dict[AgentId, Any]
    rewards: dict[AgentId, float]
    is_over: bool


class Game:
    """An environment after its seeded reset. A single agent has the id `SOLO`."""

    def __init__(self, env: Any, seed: int) -> None:
        if not (hasattr(env, "reset") and hasattr(env, "step")) or hasattr(env, "agent_iter"):
            raise RayviveError(
                f"--env gives a {type(env).__name__}, which is not an environment that can be played. Name "
                "a gym, gymnasium, RLlib multi-agent or PettingZoo parallel environment."
            )
        self.env = env
        first = reset(env, seed)[0]
        self.is_multi_agent = _is_multi_agent(env, first)
        self.first_turn = Turn(dict(first) if self.is_multi_agent else {SOLO: first}, {}, False)

    @property
    def agent_ids(self) -> list[AgentId]:
        """Those that the environment announces or starts with; more may join."""
        announced = getattr(self.env, "possible_agents", None) or getattr(self.env, "_agent_ids", None) or ()
        return sorted({*self.first_turn.observations, *announced}, key=str)

    def space(self, name: str, agent: AgentId) -> Any:
        """The `observation_space` or `action_space` of one agent, or None where none is declared."""
        space = getattr(self.env, name, None)
        if not self.is_multi_agent:
            return space
        if agent in (by_agent := getattr(self.env, f"{name}s", None) or {}):
            return by_agent[agent]
        if callable(space):
            return space(agent)
        members = getattr(space, "spaces", space)
        return members[agent] if isinstance(members, Mapping) and agent in members else space

    def step(self, actions: dict[AgentId, Any]) -> Turn:
        observations, rewards, *ends, _ = self.env.step(actions if self.is_multi_agent else actions[SOLO])
        if not self.is_multi_agent:
            return Turn({SOLO: observations}, {SOLO: float(rewards)}, any(map(bool, ends)))
        acting = {
            agent: observation
            for agent, observation in observations.items()
            if observation is not None and not any(end.get(agent) for end in ends)
        }
        if any("__all__" in end for end in ends):
            is_over = any(end.get("__all__") for end in ends)
        else:
            is_over = not getattr(self.env, "agents", acting)
        return Turn(acting, {agent: float(reward) for agent, reward in rewards.items()}, is_over)

    def frame(self) -> Any:
        takes_mode = "mode" in inspect.signature(innermost(self.env).render).parameters
        return self.env.render(mode="rgb_array") if takes_mode else self.env.render()


def _is_multi_agent(env: Any, observation: Any) -> bool:
    classes = {cls.__name__ for layer in (env, getattr(env, "unwrapped", env)) for cls in type(layer).__mro__}
    if not isinstance(observation, Mapping):
        return False
    if classes & {"MultiAgentEnv", "ParallelEnv"} or hasattr(env, "possible_agents"):
        return True
    members = getattr(getattr(env, "observation_space", None), "spaces", None)
    return not (isinstance(members, Mapping) and set(members) == set(observation))
