"""Playing episodes, so that each result depends on the seed and on nothing else."""

from __future__ import annotations

import math
import random
import sys
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from rayvive.envs import atari
from rayvive.envs.api import ALL, SINGLE_AGENT, AgentId, EnvAdapter, StepResult, check_spaces
from rayvive.envs.mapping import PolicyMapping
from rayvive.envs.recipe import EnvRecipe
from rayvive.envs.user_code import report_failures
from rayvive.errors import MissingInformation, RayviveError
from rayvive.evaluation.report import EpisodeResult
from rayvive.evaluation.teams import Team
from rayvive.runtime.agent import Agent
from rayvive.runtime.policy import Policy
from rayvive.runtime.stored_config import trained_policy_ids
from rayvive.spaces import has_dict, order_as_read

ENDLESS_STEPS = 100_000
"""An episode that nothing limits is refused after this many steps."""

Watcher = Callable[[Any], None]
StepFunction = Callable[[Any], StepResult]


@dataclass(frozen=True)
class Evaluation:
    """All that a process needs to play any episode. The fields are the arguments of `evaluate`."""

    agent: Agent
    recipe: EnvRecipe
    mapping: PolicyMapping = field(default_factory=PolicyMapping)
    seed: int = 0
    explore: bool = False
    max_steps: int | None = None

    def episode_seed(self, index: int) -> int:
        """Return the seed of an episode. It is hashed, so that seeds 0 and 1 share no episode."""
        return int(np.random.SeedSequence(self.seed, spawn_key=(index,)).generate_state(1)[0] >> 1)

    def policy_id(self, agent: AgentId, seed: int) -> str:
        """Return the policy that plays `agent` in the episode of this seed."""
        return self.mapping.policy_id(agent, self.agent.policy_ids, seed, self._trained_policy_ids)

    @cached_property
    def _trained_policy_ids(self) -> list[str]:
        return trained_policy_ids(self.agent.config)


class Runner:
    """Plays episodes in this process.

    Each gets a new environment, since one that is reused can carry something over. The exceptions are a
    game that a soft horizon has suspended, and one that is known to carry nothing. `close` closes those.

    Args:
        evaluation: What to play.
        watch: Called with the environment before the first step and after each.
    """

    def __init__(self, evaluation: Evaluation, watch: Watcher | None = None) -> None:
        self._evaluation, self._watch = evaluation, watch
        self._env: EnvAdapter | None = None
        self._teams: dict[str, Team] = {}
        self._policy_ids: dict[AgentId, str] = {}
        self._checked: set[tuple[AgentId, str]] = set()
        # The new API stack read a dict by name.
        self._checks_dicts = evaluation.agent.config.get("enable_rl_module_and_learner") is not True

    @contextmanager
    def start(self, index: int) -> Iterator[tuple[EnvAdapter, Any, int]]:
        """Yield an episode's environment after its reset, the first observation and the seed."""
        seed = self._evaluation.episode_seed(index)
        with redirect_stdout(sys.stderr), _global_generators_restored():
            env = self._seeded_env(seed)
            with _failures_of_episode(index, seed):
                is_kept = False
                try:
                    yield env, env.reset(seed)[0], seed
                    is_kept = env.is_suspended or (self._evaluation.recipe.is_reusable and not self._watch)
                finally:
                    if not env.is_suspended:
                        self._teams, self._policy_ids = {}, {}
                    if not is_kept:
                        self._close_env()

    def play(self, index: int) -> EpisodeResult:
        """Play the episode of this number."""
        with self.start(index) as (env, observation, seed):
            limit = self._evaluation.max_steps or max(ENDLESS_STEPS, env.max_steps or 0)
            if self._watch:
                self._watch(env.env)
            is_alone = not (env.is_multi_agent or env.horizon.is_soft)
            play = self._play_alone if is_alone else self._play_in_teams
            returns, steps, is_over = play(env, observation, seed, limit)
            if not (is_over or self._evaluation.max_steps):
                raise MissingInformation(
                    f"it has not ended after {steps:,} steps. Pass --max-steps N, to cut episodes short or "
                    "to let them go on."
                )
            has_choice = len(self._evaluation.agent.policy_ids) > 1
            policies = {str(agent): name for agent, name in self._policy_ids.items() if has_choice}
        by_name = dict(sorted((str(agent), value) for agent, value in returns.items()))
        total = math.fsum(returns.values())
        return EpisodeResult(index, seed, total, by_name, steps, not is_over, dict(sorted(policies.items())))

    def close(self) -> None:
        """Close the environment that a soft horizon has left open."""
        with redirect_stdout(sys.stderr), report_failures("The environment cannot be closed:"):
            self._close_env()

    def _close_env(self) -> None:
        env, self._env = self._env, None
        if env:
            env.close()

    def _seeded_env(self, seed: int) -> EnvAdapter:
        """Seed the global generators, which many old environments draw from, and make the environment."""
        recipe = self._evaluation.recipe
        if self._env is None:
            with recipe.report_failures():
                recipe.import_code()
        for is_first_try in (True, False):
            modules = len(sys.modules)
            random.seed(seed)
            np.random.seed(seed)
            env = self._env = self._env or recipe.adapter(render=self._watch is not None)
            # An import may draw from them too, and only a process's first episode would see that.
            if not (is_first_try and len(sys.modules) > modules):
                break
            self.close()
        return env

    def _policy(self, env: EnvAdapter, agent: AgentId, seed: int) -> tuple[str, Policy]:
        if agent not in self._policy_ids:
            self._policy_ids[agent] = self._evaluation.policy_id(agent, seed)
        policy_id = self._policy_ids[agent]
        policy = self._evaluation.agent.policy(policy_id)
        if (agent, policy_id) not in self._checked:
            check_spaces(policy_id, policy.spec, env.spaces(agent))
            self._checked.add((agent, policy_id))
        return policy_id, policy

    def _rng(self, seed: int, name: str) -> np.random.Generator | None:
        return np.random.default_rng([seed, zlib.crc32(name.encode())]) if self._evaluation.explore else None

    def _step_function(self, env: EnvAdapter, first: Any) -> StepFunction:
        """Return `env.step`. The first time, it checks that a reset showed how RLlib read a step's dicts."""
        if not (self._checks_dicts and (agents := list(first) if env.is_multi_agent else [SINGLE_AGENT])):
            return env.step
        agent, self._checks_dicts = agents[0], False
        space, first = env.spaces(agent).observation_space, first[agent] if env.is_multi_agent else first
        if first is None or space is None or not has_dict(space):
            return env.step
        expected = [order_as_read(space, first)]

        def step(action: Any) -> StepResult:
            result = env.step(action)
            seen = result[0].get(agent) if env.is_multi_agent else result[0]
            if expected and seen is not None and order_as_read(space, seen) != expected.pop():
                raise RayviveError(
                    "RLlib read the dicts of `reset` and of `step` in different orders: it sorted any but an "
                    "OrderedDict. Make `reset` return the type and order that `step` does."
                )
            return result

        return step

    def _play_alone(
        self, env: EnvAdapter, observation: Any, seed: int, limit: int
    ) -> tuple[dict[AgentId, float], int, bool]:
        """Return the agent's return, the number of steps, and whether the episode ended."""
        episode = self._policy(env, SINGLE_AGENT, seed)[1].episode(self._rng(seed, SINGLE_AGENT))
        act, step, watch, is_finite = (
            episode.act,
            self._step_function(env, observation),
            self._watch,
            math.isfinite,
        )
        # The wrappers of an Atari game make each life an episode, but RLlib reported whole games.
        if monitor := atari.get_wrapper_by_cls(env.env, atari.MonitorEnv):
            monitor.next_episode_results()
        total = reward = 0.0
        for steps in range(1, limit + 1):
            observation, reward, terminated, truncated, _ = step(act(observation, reward))
            total += (reward := float(reward))
            if not is_finite(reward):
                raise _bad_reward(steps, reward)
            if watch:
                watch(env.env)
            if terminated or truncated:
                if monitor:
                    observation, reward = env.reset()[0], 0.0
                    episode.reset()
                    if (game := next(monitor.next_episode_results(), None)) is None:
                        continue
                    total = float(game[0])
                return {SINGLE_AGENT: total}, steps, True
        return {SINGLE_AGENT: total}, limit, False

    def _play_in_teams(
        self, env: EnvAdapter, observations: Any, seed: int, limit: int
    ) -> tuple[dict[AgentId, float], int, bool]:
        """Like `_play_alone`, for any number of agents."""
        for team in self._teams.values():  # after a soft horizon
            team.forget_actions()
        if not env.horizon.keeps_state:
            self._teams = {}
        step = self._step_function(env, observations)
        if not env.is_multi_agent:
            step, observations = _as_multi_agent(step), {SINGLE_AGENT: observations}
        returns: dict[AgentId, float] = defaultdict(float)
        earned: dict[AgentId, float] = defaultdict(float)
        acting = [agent for agent, own in observations.items() if own is not None]
        last_acting, batches = None, []
        for steps in range(1, limit + 1):
            if acting != last_acting:
                last_acting, batches = acting, self._batches(env, acting, seed)
                for agent in acting:
                    returns[agent] += 0.0
            actions = dict.fromkeys(acting)  # in the environment's order
            for team, agents in batches:
                actions.update(zip(agents, team.act(agents, observations, earned), strict=True))
            observations, rewards, terminated, truncated, _ = step(actions)
            for agent, reward in rewards.items():
                if reward is not None:
                    if not math.isfinite(reward := float(reward)):
                        raise _bad_reward(steps, reward)
                    returns[agent] += reward
                    earned[agent] += reward
            if self._watch:
                self._watch(env.env)
            if terminated[ALL] or truncated[ALL]:
                return returns, steps, True
            acting = [agent for agent, own in observations.items() if own is not None]
            if any(terminated.values()) or any(truncated.values()):
                acting = [agent for agent in acting if not (terminated.get(agent) or truncated.get(agent))]
        return returns, limit, False

    def _batches(self, env: EnvAdapter, acting: list[AgentId], seed: int) -> list[tuple[Team, list[AgentId]]]:
        """Group the agents by policy. They are sorted, since a set's order differs between processes."""
        members = defaultdict(list)
        for agent in sorted(acting, key=str):
            policy_id, policy = self._policy(env, agent, seed)
            if policy_id not in self._teams:
                self._teams[policy_id] = Team(policy, self._rng(seed, policy_id))
            members[policy_id].append(agent)
        return [(self._teams[policy_id], agents) for policy_id, agents in members.items()]


def _as_multi_agent(step_alone: StepFunction) -> StepFunction:
    def step(actions: Any) -> StepResult:
        observation, reward, terminated, truncated, info = step_alone(actions[SINGLE_AGENT])
        return {SINGLE_AGENT: observation}, {SINGLE_AGENT: reward}, {ALL: terminated}, {ALL: truncated}, info

    return step


def _bad_reward(step: int, reward: float) -> RayviveError:
    return RayviveError(f"step {step} gave the reward {reward}. Check the environment.")


@contextmanager
def _global_generators_restored() -> Iterator[None]:
    python_state, numpy_state = random.getstate(), np.random.get_state()
    try:
        yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)


@contextmanager
def _failures_of_episode(index: int, seed: int) -> Iterator[None]:
    try:
        with report_failures("the environment failed:", "Reset it with that seed to look into it."):
            yield
    except RayviveError as error:
        error.args = (f"Episode {index} (seed {seed}): {error}",)
        raise
