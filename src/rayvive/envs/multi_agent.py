"""Stubs of RLlib's `MultiAgentEnv` and its wrappers. They have the API of the release that made them."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import gymnasium

from rayvive.envs import api
from rayvive.envs.api import ALL
from rayvive.envs.recipe import EnvRecipe
from rayvive.stubs import active_release
from rayvive.stubs.preprocessors import gym_spaces

_Base: Any = gymnasium.Env  # its signatures are not those of old subclasses


class MultiAgentEnv(_Base):  # type: ignore[misc]
    """The base class of an environment whose observations, actions and rewards are dicts by agent."""

    observation_space: Any = None
    action_space: Any = None

    def __init__(self) -> None:
        if not hasattr(self, "_agent_ids"):
            self._agent_ids: Any = set()

    def get_agent_ids(self) -> set[Any]:
        return set(getattr(self, "_agent_ids", ()))

    def seed(self, seed: int | None = None) -> Any:
        return None

    def render(self, *args: Any, **kwargs: Any) -> Any:
        return None

    def observation_space_sample(self, agent_ids: Any = None) -> dict[Any, Any]:
        return self._samples(self.observation_space, agent_ids)

    def action_space_sample(self, agent_ids: Any = None) -> dict[Any, Any]:
        return self._samples(self.action_space, agent_ids)

    def _samples(self, space: Any, agent_ids: Any) -> dict[Any, Any]:
        is_by_agent = isinstance(space, Mapping) and set(space) == self.get_agent_ids()
        return {
            agent: (space[agent] if is_by_agent else space).sample() for agent in agent_ids or self._agent_ids
        }


class _Wrapper(MultiAgentEnv):
    """Returns four values or five, whatever the API of the game inside."""

    def __init__(self) -> None:
        self._uses_gymnasium = active_release.script().uses_gymnasium

    def _first(self, observations: Any, info: Any) -> Any:
        return (observations, info) if self._uses_gymnasium else observations

    def _outcome(
        self, observations: Any, rewards: Any, terminated: Any, truncated: Any, info: Any
    ) -> tuple[Any, ...]:
        if self._uses_gymnasium:
            return observations, rewards, terminated, truncated, info
        ended = {agent: flag or truncated.get(agent, False) for agent, flag in terminated.items()}
        return observations, rewards, ended, info


class _PettingZoo(_Wrapper):
    def __init__(self, env: Any) -> None:
        super().__init__()
        self.env = self.aec_env = self.par_env = env
        env.reset()
        self.agents, self._agent_ids = list(env.agents), set(env.agents)
        self.observation_space, self.action_space = map(self._space, ("observation_space", "action_space"))

    def _space(self, role: str) -> Any:
        of_agent = getattr(self.env, role, None) or getattr(self.env, f"{role}s").get
        spaces = {agent: of_agent(agent) for agent in self.agents}
        if active_release.script().pettingzoo_spaces_by_agent:
            return gym_spaces().Dict(spaces)
        first = spaces[self.agents[0]]
        if any(space != first for space in spaces.values()):
            raise ValueError(f"Every agent must have the same {role}, but they have {spaces}.")
        return first

    @property
    def get_sub_environments(self) -> Any:
        return self.env.unwrapped

    def seed(self, seed: int | None = None) -> None:
        api.reset(self.env, seed)

    def render(self, mode: str = "human") -> Any:
        return self.env.render(mode) if "mode" in api.parameters_of(self.env.render) else self.env.render()

    def close(self) -> None:
        self.env.close()


class PettingZooEnv(_PettingZoo):
    """For a game of turns: each step shows the agent that moves next, and those that have just left."""

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        api.reset(self.env, seed)
        return self._first({self.env.agent_selection: self.env.observe(self.env.agent_selection)}, {})

    def step(self, action_dict: Mapping[Any, Any]) -> tuple[Any, ...]:
        game, turns = self.env, {}
        game.step(action_dict[game.agent_selection])
        while game.agents:
            observation, reward, *ends, info = game.last()
            turns[game.agent_selection] = observation, reward, ends[0], any(ends[1:]), info
            if not any(ends):
                break
            game.step(None)
        columns = [{agent: turn[index] for agent, turn in turns.items()} for index in range(5)]
        for ends_by_agent in columns[2:4]:
            ends_by_agent[ALL] = not game.agents and all(ends_by_agent.values())
        columns[2][ALL] |= not game.agents and not columns[3][ALL]
        return self._outcome(*columns)


class ParallelPettingZooEnv(_PettingZoo):
    """For a game in which all agents move at once."""

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        return self._first(*api.reset(self.env, seed))

    def step(self, action_dict: Mapping[Any, Any]) -> tuple[Any, ...]:
        observations, rewards, *ends, info = api.step(self.env, action_dict)
        terminated, truncated = ({**flags, ALL: all(flags.values())} for flags in ends)
        return self._outcome(observations, rewards, terminated, truncated, info)

    @property
    def unwrapped(self) -> Any:
        return self.env.unwrapped


def make_multi_agent(env_name_or_creator: Any) -> type[MultiAgentEnv]:
    """Return a class whose `num_agents` agents each play a copy of their own."""

    class MultiEnv(_Wrapper):
        def __init__(self, config: Any = None) -> None:
            super().__init__()
            config = dict(config or {})
            count = config.pop("num_agents", 1)
            # RLlib passed the settings to a function, and never to a Gym id.
            recipe = EnvRecipe(env_name_or_creator, config if callable(env_name_or_creator) else {})
            self.envs = self.agents = [recipe.create(gym_api=not self._uses_gymnasium) for _ in range(count)]
            self.observation_space, self.action_space = (
                self.envs[0].observation_space,
                self.envs[0].action_space,
            )
            self._agent_ids, self._playing = set(range(count)), set(range(count))

        def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
            self._playing = set(self._agent_ids)
            return self._first({agent: api.reset(env, seed)[0] for agent, env in enumerate(self.envs)}, {})

        def step(self, action_dict: Mapping[int, Any]) -> tuple[Any, ...]:
            turns = {agent: api.step(self.envs[agent], action) for agent, action in action_dict.items()}
            self._playing -= {agent for agent, turn in turns.items() if turn[2] or turn[3]}
            columns = [{agent: turn[index] for agent, turn in turns.items()} for index in range(5)]
            columns[2][ALL], columns[3][ALL] = not self._playing, False  # type: ignore[index]
            return self._outcome(*columns)

        def close(self) -> None:
            for env in self.envs:
                env.close()

    return MultiEnv
