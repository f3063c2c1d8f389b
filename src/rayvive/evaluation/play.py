"""Playing one episode, so that its result depends on its seed and on nothing else."""

from __future__ import annotations

import functools
import math
import pickle
import random
import sys
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, redirect_stdout
from dataclasses import dataclass

import numpy as np

from rayvive.envs.env_api import AgentId, Game
from rayvive.envs.make import EnvRecipe, describe
from rayvive.errors import RayviveError
from rayvive.evaluation.lineup import Lineup, check_spaces
from rayvive.runtime.agent import Agent
from rayvive.runtime.policy import Episode

DEFAULT_MAX_STEPS = 100_000


@dataclass(frozen=True)
class Match:
    """All that a process needs to play any episode of an evaluation."""

    agent: Agent
    env: EnvRecipe
    lineup: Lineup
    seed: int = 0
    explore: bool = False
    max_steps: int = DEFAULT_MAX_STEPS


@dataclass(frozen=True)
class EpisodeResult:
    """`total` sums the agents' returns, as RLlib's `episode_reward` did."""

    index: int
    seed: int
    total: float
    returns: dict[str, float]
    steps: int
    hit_step_limit: bool


def episode_seed(seed: int, index: int) -> int:
    """Hashed, so that the evaluations of seeds 0 and 1 share no episode."""
    return int(np.random.SeedSequence(seed, spawn_key=(index,)).generate_state(1)[0] >> 1)


@contextmanager
def started(match_seed: int, index: int, env: EnvRecipe, for_pictures: bool = False) -> Iterator[Game]:
    """A new environment for each episode: one that is reused can carry something over."""
    seed = episode_seed(match_seed, index)
    saved_python, saved_numpy = random.getstate(), np.random.get_state()
    try:
        with redirect_stdout(sys.stderr):
            env.import_code()
            # Many old environments draw from the global generators.
            random.seed(seed)
            np.random.seed(seed)
            made = env.make(for_pictures)
            with _blamed_on_episode(index, seed), ExitStack() as ending:
                if env.makes_new_ones and hasattr(made, "close"):
                    ending.callback(made.close)
                yield Game(made, seed)
    finally:
        random.setstate(saved_python)
        np.random.set_state(saved_numpy)


@contextmanager
def _blamed_on_episode(index: int, seed: int) -> Iterator[None]:
    try:
        yield
    except RayviveError as error:
        raise type(error)(f"Episode {index} (seed {seed}): {error}") from error
    except Exception as error:
        raise RayviveError(
            f"Episode {index} (seed {seed}): the environment raised {describe(error)}. "
            "Reset it with that seed to look into it."
        ) from error


def play_episode(match: Match, index: int, watch: Callable[[Game], None] | None = None) -> EpisodeResult:
    """`watch` sees the game before the first step and after each."""
    seed = episode_seed(match.seed, index)
    players: dict[AgentId, Episode] = {}
    returns: dict[str, float] = defaultdict(float)
    earned_since_acting: dict[AgentId, float] = defaultdict(float)
    with started(match.seed, index, match.env, for_pictures=watch is not None) as game:
        turn, steps = game.first_turn, 0
        while True:
            if watch:
                watch(game)
            if turn.is_over or steps == match.max_steps:
                break
            actions = {}
            for agent in sorted(turn.observations, key=str):
                if agent not in players:
                    players[agent] = _player(match, game, agent, seed)
                    returns[str(agent)] += 0.0
                actions[agent] = players[agent].act(
                    turn.observations[agent], earned_since_acting.pop(agent, 0.0)
                )
            turn, steps = game.step(actions), steps + 1
            for agent, reward in turn.rewards.items():
                if not math.isfinite(reward):
                    raise RayviveError(f"step {steps} gave the reward {reward}. Check the environment.")
                returns[str(agent)] += reward
                earned_since_acting[agent] += reward
    total = math.fsum(returns.values())
    return EpisodeResult(index, seed, total, dict(sorted(returns.items())), steps, not turn.is_over)


def play_parcel(parcel: bytes, index: int) -> EpisodeResult | RayviveError:
    """In a worker. Failures are returned: one that is raised comes back wrapped in a traceback."""
    try:
        return play_episode(_unpacked(parcel), index)
    except RayviveError as error:
        return type(error)(str(error))


def to_parcel(match: Match) -> bytes:
    """cloudpickle, which comes with gymnasium, also carries a lambda, or a factory from a script."""
    import cloudpickle

    if not match.env.makes_new_ones:
        raise RayviveError("Workers make their own environments. Pass an id, or a function that makes one.")
    parcel: bytes = cloudpickle.dumps(match)
    return parcel


@functools.lru_cache(maxsize=1)
def _unpacked(parcel: bytes) -> Match:
    match: Match = pickle.loads(parcel)
    return match


def _player(match: Match, game: Game, agent: AgentId, seed: int) -> Episode:
    policy_id = match.lineup.policy_id(agent, match.agent.acting_policy_ids)
    policy = match.agent.policy(policy_id)
    check_spaces(game, agent, policy_id, policy.spec)
    rng = np.random.default_rng([seed, zlib.crc32(str(agent).encode())])
    return policy.episode(rng, explore=match.explore)
