"""Loading a case's agent, and comparing each policy with its recording."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from rayvive.errors import MissingInformation
from rayvive.graph.model import Array
from rayvive.loading import load
from rayvive.real_ray.verify.case import Case, Recording
from rayvive.runtime.agent import Agent
from rayvive.runtime.policy import Policy
from rayvive.runtime.steppers import Step

TOLERANCE = 1e-4


@dataclass(frozen=True)
class Difference:
    step: int
    quantity: str
    error: float

    def __str__(self) -> str:
        return f"step {self.step}: {self.quantity} off by {self.error:.2g}"


@dataclass(frozen=True)
class Comparison:
    """An error is |ours - theirs| / (1 + |theirs|); it is infinite for NaN or another shape."""

    steps: int
    largest_error: float
    first_difference: Difference | None

    @property
    def matches(self) -> bool:
        return self.first_difference is None


def load_case_agent(case: Case, **hints: Any) -> Agent:
    """Load with as little help from `case.json` as will do, so that the files are tested too.

    The case's `models.py`, if it has one, is run. `hints` are as for `load`, and always apply.
    """
    given = {name: hint for name, hint in hints.items() if hint is not None}
    spaces = {
        name: {policy_id: getattr(recording, name) for policy_id, recording in case.recordings.items()}
        for name in ("observation_space", "action_space")
    }
    settings = {**spaces, "config": case.details.get("config_hint", {})}
    release = case.details.get("ray")
    origin = {"algorithm": case.details.get("algorithm"), "release": None if "x" in str(release) else release}
    *attempts, last_attempt = [{}, spaces, settings, {**settings, **origin}]
    if case.details.get("needs_hints"):  # they overruled files that would load without complaint
        attempts = []

    def attempt(help_from_case: dict[str, Any]) -> Agent:
        model = {"model_file": case.model_file, "model_class": case.details.get("model_class")}
        agent = load(case.agent_path, **{**model, **help_from_case, **given})
        for policy_id in case.recordings:
            agent.policy(policy_id)
        return agent

    for help_from_case in attempts:
        try:
            return attempt(help_from_case)
        except MissingInformation:
            continue
    return attempt(last_attempt)


def replay_case(case: Case, agent: Agent, tolerance: float = TOLERANCE) -> dict[str, Comparison]:
    return {
        policy_id: replay(agent.policy(policy_id), recording, tolerance)
        for policy_id, recording in case.recordings.items()
    }


def replay(policy: Policy, recording: Recording, tolerance: float = TOLERANCE) -> Comparison:
    """Feed the recorded inputs, with the state that `policy` itself carries."""
    state, largest, first = policy.initial_state(), 0.0, None
    for t in range(recording.steps):
        step = policy.step(recording.obs(t), state, recording.prev_action(t), recording.prev_reward(t))
        state = step.state
        for quantity, ours, theirs in _pairs(policy, step, recording, t):
            error = relative_error(ours, theirs)
            largest = max(largest, error)
            if first is None and error > tolerance:
                first = Difference(t, quantity, error)
    return Comparison(recording.steps, largest, first)


def _pairs(policy: Policy, step: Step, recording: Recording, t: int) -> Iterator[tuple[str, Any, Any]]:
    arrays = recording.arrays
    for name in ("logits", "value"):
        if name in arrays:
            yield name, getattr(step, name), arrays[name][t]
    yield "action", step.action, recording.action(t)
    index = 0
    while (name := f"state_{index}") in arrays:
        ours = step.state[index] if index < len(step.state) else None
        if ours is not None and index in policy.spec.graph.memory_states and ours.ndim == arrays[name].ndim:
            ours = ours[-1]
        yield name, ours, arrays[name][t]
        index += 1


def relative_error(ours: Any, theirs: Any) -> float:
    if ours is None:
        return math.inf
    ours, theirs = _flat(ours), _flat(theirs)
    if ours.shape != theirs.shape:
        return math.inf
    with np.errstate(invalid="ignore"):
        errors = np.where(ours == theirs, 0, np.abs(ours - theirs) / (1 + np.abs(theirs)))
    return math.inf if np.isnan(errors).any() else float(errors.max(initial=0))


def _flat(value: Any) -> Array:
    if isinstance(value, Mapping):
        value = tuple(value[key] for key in sorted(value, key=str))
    if isinstance(value, tuple):
        return np.concatenate([_flat(member) for member in value])
    return np.asarray(value, np.float64).ravel()
