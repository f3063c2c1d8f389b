"""The Python API, the shim and `evaluate` beside their floors, on every recording that needs no framework."""

from __future__ import annotations

import tempfile
import warnings
from collections.abc import Iterator
from contextlib import suppress
from functools import partial

import numpy as np

import rayvive
from benchmarks.bare import bare_call
from benchmarks.inputs import CARTPOLE, Crowd, plain_loop
from benchmarks.speed.subjects import ROOT
from benchmarks.table import Call, Figure, Row, fastest, over, show
from rayvive.compat.trainer import Trainer
from rayvive.real_ray.verify.case import Case, Recording, find_cases, read_case
from rayvive.real_ray.verify.replay import load_case_agent
from rayvive.spaces import stack


def api_calls(policy: rayvive.Policy, recording: Recording) -> dict[str, Call]:
    obs, action, rng = recording.obs(1), recording.prev_action(1), np.random.default_rng(0)
    one = (obs, policy.initial_state(), action, 0.0)
    state = policy.predict(obs, deterministic=True, reward=0.0)[1]
    batch = (stack([obs]), policy.initial_state(1), stack([action]), np.zeros(1))
    calls = {
        "bare": bare_call(policy, with_value=False),
        "act": partial(policy.episode().act, obs, 0.0),
        "predict": partial(policy.predict, obs, state, deterministic=True, reward=0.0),
        "step": partial(policy.step, *one),
        "one row": partial(policy.step_batch, *batch),
    }
    with suppress(rayvive.RayviveError):  # its exploration is not reproduced
        policy.step(*one, True, rng)
        calls["sampled act"] = partial(policy.episode(0).act, obs, 0.0)
        calls["sampled step"] = partial(policy.step, *one, True, rng)
    return calls


def shim_calls(agent: rayvive.Agent, policy_id: str, recording: Recording) -> dict[str, Call]:
    """As an old script makes them, so they sample."""
    with tempfile.TemporaryDirectory() as converted:
        agent.save(converted)
        trainer = Trainer.from_checkpoint(converted, [policy_id])
    policy, obs = trainer.get_policy(policy_id), recording.obs(1)
    inputs = policy.get_initial_state(), recording.prev_action(1), 0.0
    calls = {"compute_action": partial(trainer.compute_action, obs, *inputs, policy_id=policy_id)}
    with suppress(rayvive.RayviveError):  # the shim has no preprocessor for screens
        flat = trainer.workers.local_worker().preprocessed(policy_id, obs)
        calls["compute_single_action"] = partial(policy.compute_single_action, flat, *inputs)
    return calls


def time_case(case: Case) -> dict[str, float]:
    """The seconds of each call, for the case's first policy."""
    agent, (policy_id, recording) = load_case_agent(case), next(iter(case.recordings.items()))
    calls = api_calls(agent.policy(policy_id), recording)
    if "sampled step" in calls:
        calls |= shim_calls(agent, policy_id, recording)
    return fastest(calls, number=100)


def acting_rows(cases: list[Case]) -> Iterator[Row]:
    timed = sorted(map(time_case, cases), key=lambda seconds: seconds["bare"])
    floors = {"bare": "a bare call", "step": "a greedy `step`", "sampled step": "a sampled `step`"}
    for interface, call, floor, target in (
        ("`episode.act`", "act", "bare", None),
        ("`episode.act`, sampled", "sampled act", "bare", 2),
        ("`policy.predict`", "predict", "bare", 2),
        ("`policy.step`, sampled", "sampled step", "step", 1.3),
        ("`step_batch` of one row", "one row", "step", 1.3),
        ("Shim: `compute_action`", "compute_action", "sampled step", None),
        ("Shim: `compute_single_action`", "compute_single_action", "sampled step", None),
    ):
        figures = [Figure(each[call] / each[floor], each[call]) for each in timed if call in each]
        yield Row(interface, f"Time over {floors[floor]}", f"{len(figures)} recordings", figures, target)


def evaluation_rows() -> Iterator[Row]:
    agent, alone, crowded = rayvive.load(CARTPOLE), [], []
    for episodes in (20, 200):
        play = partial(rayvive.evaluate, agent, "CartPole-v1", episodes)
        steps = sum(episode.steps for episode in play().episodes)
        alone.append(over(play, partial(plain_loop, agent.policy(), steps)))
    for agents in (100, 1000):
        batches = [np.zeros((agents, 4), np.float32)] * Crowd.steps
        play = partial(rayvive.evaluate, agent, Crowd, 1, env_config={"agents": agents})
        ratio, seconds = over(play, lambda batches=batches: [*map(agent.policy().step_batch, batches)])
        crowded.append(Figure(ratio, seconds / agents / Crowd.steps))
    yield Row("`evaluate`", "Time over a plain loop", "20, 200 episodes", alone, 1.2)
    yield Row("`evaluate`, an agent's step", "Time over `step_batch`", "100, 1,000 agents", crowded, 1.2)


if __name__ == "__main__":
    warnings.simplefilter("ignore", rayvive.RayviveWarning)
    found = map(read_case, find_cases([ROOT / "agents", ROOT / "tests" / "recorded"]))
    show(acting_rows([case for case in found if not case.model_file]))
    show(evaluation_rows())
