"""Gymnasium's API for an environment of any age: gym's, gymnasium's, RLlib's or PettingZoo's."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import gymnasium
import numpy as np

from rayvive.errors import RayviveError
from rayvive.graph.policy_spec import PolicySpec
from rayvive.spaces import Box, Space, from_gym, leaves
from rayvive.spaces.gym import env_agent_ids, env_space

AgentId = Hashable
StepResult = tuple[Any, Any, Any, Any, Any]
"""Observation, reward, terminated, truncated and info. With several agents, each is a dict."""

ALL = "__all__"
SINGLE_AGENT = "agent"


class Spaces(NamedTuple):
    """The spaces of one agent. None means that the environment declares none."""

    observation_space: Space | None
    action_space: Space | None


@dataclass(frozen=True)
class Horizon:
    """How RLlib's sampler ended episodes, on top of the environment's own rules.

    Attributes:
        steps: The number of steps after which an episode ends.
        is_soft: Whether the next episode then continues the same game, with no reset.
        no_done_at_end: Whether training treated every end as a truncation.
        follows_spec: Whether `env.spec.max_episode_steps` applies when `steps` is None.
        keeps_state: Whether a recurrent policy keeps its state across a soft horizon.
    """

    steps: int | None = None
    is_soft: bool = False
    no_done_at_end: bool = False
    follows_spec: bool = False
    keeps_state: bool = False


class EnvAdapter:
    """An environment behind gymnasium's `reset` and `step`, with a horizon.

    Attributes:
        env: The environment itself.
        is_multi_agent: Whether values are dicts by agent. It is final after the first reset.
        is_suspended: Whether the last step reached a soft horizon, so that `reset` continues the game.
        max_steps: The horizon in effect, if any.
    """

    def __init__(self, env: Any, horizon: Horizon | None = None, owns_env: bool = True) -> None:
        if not (hasattr(env, "reset") and hasattr(env, "step")) or hasattr(env, "agent_iter"):
            raise RayviveError(
                f"A {type(env).__name__} is not an environment that can be played. Name a gym, gymnasium, "
                "RLlib multi-agent or PettingZoo parallel environment."
            )
        self.env, self.horizon, self._owns_env = env, horizon or Horizon(), owns_env
        self.is_multi_agent, self.is_suspended = is_multi_agent(env), False
        self.max_steps = self.horizon.steps or (time_limit(env) if self.horizon.follows_spec else None)
        self._steps = 0
        self._start: tuple[Any, Any] = {}, {}

    @property
    def agent_ids(self) -> list[AgentId]:
        """The agents that the environment announces or starts with. More may join."""
        if not self.is_multi_agent:
            return [SINGLE_AGENT]
        return sorted({*self._start[0], *env_agent_ids(self.env)}, key=str)

    def spaces(self, agent: AgentId = SINGLE_AGENT) -> Spaces:
        """Return the spaces that the environment declares for `agent`."""
        found = (env_space(self.env, role, agent if self.is_multi_agent else None) for role in Spaces._fields)
        return Spaces(*(None if space is None else from_gym(space) for space in found))

    def reset(self, seed: int | None = None) -> tuple[Any, Any]:
        """Start an episode, and return its first observation and info."""
        if not self.is_suspended:
            self._start = reset(self.env, seed)
            self.is_multi_agent = self.is_multi_agent or _is_by_agent(self.env, self._start[0])
        self._steps, self.is_suspended = 0, False
        return self._start

    def step(self, action: Any) -> StepResult:
        """Take a step. With several agents, both dicts of flags have the key `"__all__"`."""
        result = self.env.step(action)
        observation, reward, terminated, truncated, info = (
            result if len(result) == 5 else _five_values(*result)
        )
        self._steps += 1
        if self.is_multi_agent:
            return self._end_for_agents(observation, reward, terminated, truncated, info)
        if self._steps == self.max_steps and not (terminated or truncated):
            truncated, self.is_suspended, self._start = True, self.horizon.is_soft, (observation, info)
        elif terminated and self.horizon.no_done_at_end:
            terminated, truncated = False, True
        return observation, reward, terminated, truncated, info

    def _end_for_agents(
        self, observations: Any, rewards: Any, terminated: Any, truncated: Any, info: Any
    ) -> StepResult:
        def still_playing() -> dict[AgentId, Any]:
            return {a: own for a, own in observations.items() if not (terminated.get(a) or truncated.get(a))}

        if ALL not in terminated and ALL not in truncated:  # PettingZoo
            is_over = not (self.env.agents if hasattr(self.env, "agents") else still_playing())
            ran_out = is_over and any(truncated.values())
            terminated, truncated = {**terminated, ALL: is_over and not ran_out}, {**truncated, ALL: ran_out}
        elif ALL not in terminated or ALL not in truncated:
            terminated, truncated = {ALL: False, **terminated}, {ALL: False, **truncated}
        if self._steps == self.max_steps and not (terminated[ALL] or truncated[ALL]):
            playing = still_playing()
            self.is_suspended, self._start = self.horizon.is_soft, (playing, {})
            truncated = {**truncated, **dict.fromkeys([*playing, ALL], True)}
        if self.horizon.no_done_at_end:
            truncated = {**truncated, **{agent: True for agent, ended in terminated.items() if ended}}
            terminated = dict.fromkeys(terminated, False)
        return observations, rewards, terminated, truncated, info

    def close(self) -> None:
        """Close the environment, unless it is the caller's."""
        if self._owns_env and hasattr(self.env, "close"):
            try:
                self.env.close()
            except KeyboardInterrupt:  # a signal must not leave a simulator running
                self.env.close()
                raise


def reset(env: Any, seed: int | None = None) -> tuple[Any, dict[Any, Any]]:
    """Seed and reset `env` in its own way, and return the first observation and the info."""
    parameters = parameters_of(innermost(env).reset)
    if "seed" not in parameters and seed is not None and callable(getattr(env, "seed", None)):
        env.seed(seed)
    if "seed" not in parameters and "**" not in parameters:
        return env.reset(), {}
    result = env.reset() if seed is None else env.reset(seed=seed)
    # gym 0.22 to 0.25 took a seed, and still returned the observation alone.
    has_info = isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], dict)
    return result if has_info and "return_info" not in parameters else (result, {})


def step(env: Any, action: Any) -> StepResult:
    """Step `env`, and return five values even if it returns four."""
    result = env.step(action)
    return result if len(result) == 5 else _five_values(*result)


def _five_values(observation: Any, reward: Any, done: Any, info: Any) -> StepResult:
    if type(done) is not bool and isinstance(done, Mapping):
        return observation, reward, done, dict.fromkeys(done, False), info
    ran_out = bool(done and isinstance(info, Mapping) and info.get("TimeLimit.truncated"))
    return observation, reward, bool(done) and not ran_out, ran_out, info


def innermost(env: Any) -> Any:
    """Return the environment that shows the API: wrappers forward any keyword to it."""
    while "**" in parameters_of(env.reset) and hasattr(getattr(env, "env", None), "reset"):
        env = env.env
    return env


def parameters_of(method: Callable[..., Any]) -> frozenset[str]:
    """Return the names of a method's parameters, with `"**"` if it takes any keyword."""
    return _parameters(getattr(method, "__func__", method))


@functools.lru_cache(maxsize=64)
def _parameters(function: Callable[..., Any]) -> frozenset[str]:
    parameters = inspect.signature(function).parameters.values()
    return frozenset("**" if each.kind == each.VAR_KEYWORD else each.name for each in parameters)


def time_limit(env: Any) -> int | None:
    """Return the limit on an episode's steps that the environment's spec states."""
    if type(env) is gymnasium.wrappers.TimeLimit:  # its `spec` is a slow deep copy
        return env._max_episode_steps
    return getattr(getattr(env, "spec", None), "max_episode_steps", None)


def is_multi_agent(env: Any) -> bool:
    """Check for RLlib's base class by name, since it may be a stub or a real Ray's."""
    layers = (env, getattr(env, "unwrapped", env))
    return any(cls.__name__ == "MultiAgentEnv" for layer in layers for cls in type(layer).__mro__)


def _is_by_agent(env: Any, observation: Any) -> bool:
    """Whether an environment with no such base class has several agents."""
    if not isinstance(observation, Mapping):
        return False
    if env_agent_ids(env):
        return True
    if (space := getattr(env, "observation_space", None)) is None:
        return not any(cls.__name__ == "Env" for cls in type(env).__mro__)
    members = getattr(space, "spaces", None)
    return not (isinstance(members, Mapping) and set(members) == set(observation))


def check_spaces(
    policy_id: str, spec: PolicySpec | Spaces, spaces: tuple[Space | None, Space | None]
) -> None:
    """Check that a policy can play an agent that has these spaces.

    An observation's bounds and dtype may differ: they reach no network, and gym changed them over time.

    Raises:
        RayviveError: The structure or a shape differs, or the bounds of an action.
    """
    for role, theirs in zip(Spaces._fields, spaces, strict=True):
        ours = getattr(spec, role)
        if ours is not None and theirs is not None and not _agree(ours, theirs, role == "action_space"):
            raise RayviveError(
                f"The environment's {role.replace('_', ' ')} differs from that of the policy {policy_id!r}.\n"
                f"  environment: {theirs}\n"
                f"  policy:      {ours}\n"
                "Name the environment that the agent was trained on, with the same wrappers and settings."
            )


def _agree(ours: Space, theirs: Space, compares_bounds: bool) -> bool:
    our_leaves, their_leaves = dict(leaves(ours)), dict(leaves(theirs))
    if our_leaves.keys() != their_leaves.keys():
        return False
    for path, leaf in our_leaves.items():
        other = their_leaves[path]
        if not (isinstance(leaf, Box) and isinstance(other, Box)):
            if leaf != other:
                return False
        elif leaf.shape != other.shape or (
            compares_bounds and leaf.has_bounds and not np.allclose(leaf.bounds(), other.bounds())
        ):
            return False
    return True
