"""The dict that a policy returned beside its actions and state, and the probabilities in it."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from rayvive.errors import missing_extra
from rayvive.graph.actions import BETA_INPUT_LIMIT, ActionHead, action_heads
from rayvive.graph.model import Array
from rayvive.graph.policy_spec import ActionRule, PolicySpec
from rayvive.releases.behaviour import Behaviour
from rayvive.runtime.policy import Step
from rayvive.spaces import Dict, Discrete, Tuple, member_at
from rayvive.stubs.catalog import ModelCatalog
from rayvive.stubs.inert import Placeholder

Density = Callable[[Array, Any], Any]

# Up to this many logits, Python's own arithmetic is faster than calls to NumPy.
_FEW_LOGITS = 32


def fetches(spec: PolicySpec, release: Behaviour) -> Callable[[Step, bool], dict[str, Any]]:
    """A function from a step, and whether it explored, to that dict. The step may be a batch."""
    distribution, float32 = spec.action_rule.distribution, np.float32
    is_certain = distribution in ("q_values", "deterministic")
    returns_prob, greedy_is_certain = release.returns_action_prob, release.greedy_logp_is_zero
    density = None if is_certain or distribution == "traced" else log_density(spec)
    logits_keys = ["q_values"] if distribution == "q_values" else []
    if release.returns_dist_inputs or distribution == "default":
        logits_keys.append("action_dist_inputs" if release.returns_dist_inputs else "behaviour_logits")

    def of_step(step: Step, explored: bool) -> dict[str, Any]:
        _, action, logits, value, _ = step
        found: dict[str, Any] = {}
        if returns_prob:
            logp: Any = None
            if is_certain or (greedy_is_certain and not explored):
                logp = 0.0 if logits.ndim == 1 else np.zeros(len(logits))
            elif density:
                logp = density(logits, action)
            if logp is not None:
                prob = math.exp(logp) if type(logp) is float else np.exp(logp)
                found = {"action_prob": float32(prob), "action_logp": float32(logp)}
        for key in logits_keys:
            found[key] = logits
        if value is not None:
            found["vf_preds"] = float32(value)
        return found

    return of_step


def log_density(spec: PolicySpec) -> Density:
    """A function from logits and a raw action, one row or a batch, to that action's log density."""
    rule = spec.action_rule
    parts = [
        (head, _of_categories(head) if head.categories else _of_box(head, rule))
        for head in action_heads(spec.action_space, rule)
    ]
    if not isinstance(spec.action_space, Tuple | Dict):
        return parts[0][1]
    return lambda logits, action: sum(
        [
            density(logits[..., head.start : head.stop], member_at(action, head.path))
            for head, density in parts
        ]
    )


def distribution_class(spec: PolicySpec, action_space: Any, model_config: Mapping[str, Any]) -> Any:
    """`policy.dist_class`, in the agent's framework. DQN, DDPG and SAC chose theirs in a function."""
    if spec.action_rule.distribution not in ("default", "traced"):
        return None
    framework = spec.origin.framework or "tf"
    try:
        return ModelCatalog.get_action_dist(action_space, model_config, framework=framework)[0]
    except ModuleNotFoundError as error:  # scripts may read the attribute and never call it
        extra = "torch" if framework == "torch" else "tensorflow"
        return Placeholder("dist_class", missing_extra(error.name or extra, extra, "policy.dist_class"))


def _of_categories(head: ActionHead) -> Density:
    ends = list(itertools.accumulate(head.categories))
    groups = [slice(end - count, end) for end, count in zip(ends, head.categories, strict=True)]

    def of_one_choice(logits: Array, chosen: Any) -> Any:
        if logits.ndim == 1 and len(logits) <= _FEW_LOGITS:
            few = logits.tolist()
            best = max(few)
            return few[int(chosen)] - best - math.log(sum([math.exp(score - best) for score in few]))
        scores = logits.astype(np.float64)
        scores -= np.maximum.reduce(scores, -1, keepdims=True)
        index = np.asarray(chosen, np.intp)
        picked = scores[index] if scores.ndim == 1 else scores[np.arange(len(scores)), index]
        return picked - np.log(np.add.reduce(np.exp(scores), -1))

    def of_choices(logits: Array, chosen: Array) -> Any:
        columns = chosen.reshape(*logits.shape[:-1], -1).T
        return sum(
            [of_one_choice(logits[..., group], each) for group, each in zip(groups, columns, strict=True)]
        )

    return of_one_choice if isinstance(head.leaf, Discrete) else of_choices


def _of_box(head: ActionHead, rule: ActionRule) -> Density:
    size = head.leaf.size
    first, second = (..., slice(size)), (..., slice(size, None))
    lowest, highest = rule.log_std_range
    constant, lgamma = size * 0.5 * math.log(2 * math.pi), np.frompyfunc(math.lgamma, 1, 1)

    def beta(logits: Array, raw_action: Array) -> Any:
        inputs = logits.astype(np.float64).clip(-BETA_INPUT_LIMIT, BETA_INPUT_LIMIT)
        concentrations = np.log1p(np.exp(inputs)) + 1
        a, b = concentrations[first], concentrations[second]
        action, normalizer = raw_action.reshape(a.shape), lgamma(a) + lgamma(b) - lgamma(a + b)
        terms = (a - 1) * np.log(action) + (b - 1) * np.log1p(-action) - normalizer.astype(np.float64)
        return np.add.reduce(terms, -1)

    def gaussian(logits: Array, raw_action: Array) -> Any:
        inputs = logits.astype(np.float64)
        mean, log_std = inputs[first], inputs[second]
        action = raw_action.reshape(mean.shape).astype(np.float64)
        log_scale = log_std
        if head.kind == "squashed_gaussian":
            log_std, inside = log_std.clip(lowest, highest), action.clip(-1 + 1e-6, 1 - 1e-6)
            action, log_scale = np.arctanh(inside), log_std + np.log(1 + 1e-6 - inside * inside)
        z = (action - mean) / np.exp(log_std)
        return -constant - np.add.reduce(0.5 * z * z + log_scale, -1)

    return beta if head.kind == "beta" else gaussian
