"""The dict that a policy returned beside its actions and state, and the probabilities in it."""

from __future__ import annotations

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
from rayvive.spaces import Discrete, leaf_values
from rayvive.stubs.catalog import ModelCatalog
from rayvive.stubs.inert import Placeholder

# Up to this many logits, Python's own arithmetic is faster than calls to NumPy.
_FEW_LOGITS = 32


def fetches(spec: PolicySpec, release: Behaviour) -> Callable[[Step, bool], dict[str, Any]]:
    """A function from a step, and whether it explored, to that dict. The step may be a batch."""
    distribution, float32 = spec.action_rule.distribution, np.float32
    is_certain = distribution in ("q_values", "deterministic")
    returns_prob, greedy_is_certain = release.returns_action_prob, release.greedy_logp_is_zero
    is_small = isinstance(spec.action_space, Discrete) and spec.action_space.n <= _FEW_LOGITS
    logits_keys = ["q_values"] if distribution == "q_values" else []
    if release.returns_dist_inputs or distribution == "default":
        logits_keys.append("action_dist_inputs" if release.returns_dist_inputs else "behaviour_logits")

    def probabilities(logits: Array, action: Any, explored: bool) -> dict[str, Any]:
        logp: Any
        if is_certain or (greedy_is_certain and not explored):
            logp = 0.0 if logits.ndim == 1 else np.zeros(len(logits))
        elif distribution == "traced":
            return {}
        elif is_small and logits.ndim == 1:
            scores = logits.tolist()
            best = max(scores)
            logp = scores[action] - best - math.log(sum([math.exp(score - best) for score in scores]))
        else:
            logp = log_probability(spec, logits, action)
        prob = math.exp(logp) if type(logp) is float else np.exp(logp)
        return {"action_prob": float32(prob), "action_logp": float32(logp)}

    def of_step(step: Step, explored: bool) -> dict[str, Any]:
        _, action, logits, value, _ = step
        found = probabilities(logits, action, explored) if returns_prob else {}
        for key in logits_keys:
            found[key] = logits
        if value is not None:
            found["vf_preds"] = float32(value)
        return found

    return of_step


def log_probability(spec: PolicySpec, logits: Array, raw_action: Any) -> Array:
    """The log density of `raw_action`, for one row of logits or a batch."""
    heads = action_heads(spec.action_space, spec.action_rule)
    total = np.zeros(logits.shape[:-1])
    for head, action in zip(heads, leaf_values(spec.action_space, raw_action), strict=True):
        flat = np.reshape(action, (*logits.shape[:-1], head.leaf.size))
        inputs = logits[..., head.start : head.stop].astype(np.float64)
        total = total + (
            _of_categories(head, inputs, flat)
            if head.categories
            else _of_box(head, spec.action_rule, inputs, flat)
        )
    return np.asarray(total)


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


def _of_categories(head: ActionHead, inputs: Array, chosen: Array) -> Any:
    total = 0.0
    for position, scores in enumerate(np.split(inputs, np.cumsum(head.categories)[:-1], axis=-1)):
        scores = scores - scores.max(-1, keepdims=True)
        picked = np.take_along_axis(scores, chosen[..., position, None].astype(int), -1)[..., 0]
        total = total + picked - np.log(np.exp(scores).sum(-1))
    return total


def _of_box(head: ActionHead, rule: ActionRule, inputs: Array, action: Array) -> Any:
    if head.kind == "beta":
        alpha, beta = np.split(
            np.log1p(np.exp(inputs.clip(-BETA_INPUT_LIMIT, BETA_INPUT_LIMIT))) + 1, 2, axis=-1
        )
        lgamma = np.vectorize(math.lgamma)
        normalizer = lgamma(alpha) + lgamma(beta) - lgamma(alpha + beta)
        return ((alpha - 1) * np.log(action) + (beta - 1) * np.log1p(-action) - normalizer).sum(-1)
    mean, log_std = np.split(inputs, 2, axis=-1)
    stretch = 0.0
    if head.kind == "squashed_gaussian":
        log_std, inside = (
            log_std.clip(*rule.log_std_range),
            action.astype(np.float64).clip(-1 + 1e-6, 1 - 1e-6),
        )
        action, stretch = np.arctanh(inside), np.log(1 - inside**2 + 1e-6)
    density = -0.5 * ((action - mean) / np.exp(log_std)) ** 2 - log_std - 0.5 * math.log(2 * math.pi)
    return (density - stretch).sum(-1)
