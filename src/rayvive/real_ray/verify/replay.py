"""Loading a case's agent, and comparing each policy with its recording."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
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
# Weights are changed by this much, 16 times float32's precision, to see what rounding can do to a result.
_PERTURBATION = 2.0**-19
_PERTURBED_PAIRS = 4


@dataclass(frozen=True)
class Difference:
    step: int
    quantity: str
    error: float

    def __str__(self) -> str:
        return f"step {self.step}: {self.quantity} off by {self.error:.2g}"


@dataclass(frozen=True)
class Comparison:
    """How one policy compares with its recording.

    An error is |ours - theirs| / (1 + |theirs|); it is infinite for NaN or another shape. `is_rounding` says
    that there are differences, and that float32 rounding explains them all.
    """

    steps: int
    largest_error: float
    first_difference: Difference | None
    is_rounding: bool = False

    @property
    def matches(self) -> bool:
        """Whether every number is within the tolerance."""
        return self.first_difference is None

    @property
    def agrees(self) -> bool:
        """Whether both sides compute the same function."""
        return self.matches or self.is_rounding

    def __str__(self) -> str:
        if self.agrees:
            verdict = "no step differs" + " by more than rounding" * self.is_rounding
        else:
            verdict = f"first difference at {self.first_difference}"
        return f"largest error {self.largest_error:.1e} over {self.steps} steps; {verdict}"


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
    attempts = [{}, spaces, settings, {**settings, **origin}]
    if case.details.get("needs_hints"):  # they overruled files that would load without complaint
        attempts = attempts[-1:]
    # How the recording was made answers what the files leave open.
    recorded_with = {"observation_dicts": "ordered", "image_library": "opencv"}
    version = str(case.details.get("tensorflow_version", case.details.get("framework_version")))[:1]
    is_tensorflow = case.details.get("framework") != "torch" and version in ("1", "2")
    answers = {**recorded_with, **({"tensorflow_version": int(version)} if is_tensorflow else {})}
    last_attempt = {**attempts[-1], "config": {**answers, **settings["config"]}}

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
    """Compare each recorded policy of `agent` with its recording."""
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
    is_rounding = first is not None and math.isfinite(largest) and _is_rounding(policy, recording, tolerance)
    return Comparison(recording.steps, largest, first, is_rounding)


def _is_rounding(policy: Policy, recording: Recording, tolerance: float) -> bool:
    """Whether each single step is as near to the recording as float32 allows.

    Every step starts from the recorded state, so that errors do not add up, and gets a tenth of the
    tolerance. Beyond that, a result may differ by twice what slightly perturbed weights do to it. That covers
    large activations that cancel, and a tie between two actions.
    """
    perturbed, state = list(_perturbed_copies(policy)), policy.initial_state()
    for t in range(recording.steps):
        inputs = recording.obs(t), state, recording.prev_action(t), recording.prev_reward(t)
        step = policy.step(*inputs)
        pairs = list(_pairs(policy, step, recording, t))
        if any(relative_error(ours, theirs) > tolerance / 10 for _, ours, theirs in pairs):
            others = [list(_pairs(policy, each.step(*inputs), recording, t)) for each in perturbed]
            for (_, ours, theirs), *results in zip(pairs, *others, strict=True):
                ours, theirs = _flat(ours), _flat(theirs)
                noise = max(np.abs(_flat(other) - ours).max(initial=0) for _, other, _ in results)
                if not (np.abs(ours - theirs) <= tolerance / 10 * (1 + np.abs(theirs)) + 2 * noise).all():
                    return False
        state = tuple(map(np.array, step.state))
        for index, part in enumerate(state):
            if (recorded := recording.arrays.get(f"state_{index}")) is not None:
                part.flat[-recorded[t].size :] = recorded[t].ravel()  # of a memory, only the newest row
    return True


def _perturbed_copies(policy: Policy) -> Iterator[Policy]:
    """In pairs of opposite sign, so that a tie falls both ways."""
    spec, rng = policy.spec, np.random.default_rng(0)
    for _ in range(_PERTURBED_PAIRS):
        noise = {name: _PERTURBATION * rng.standard_normal(w.shape) for name, w in spec.graph.weights.items()}
        for sign in (1, -1):
            weights = {
                name: np.asarray(weight * (1 + sign * noise[name]), weight.dtype)
                for name, weight in spec.graph.weights.items()
            }
            yield Policy(replace(spec, graph=replace(spec.graph, weights=weights)))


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
    """The largest |ours - theirs| / (1 + |theirs|) of two arrays, or of nested values."""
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
