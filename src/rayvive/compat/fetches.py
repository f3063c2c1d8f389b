"""The dict that a policy returned beside its actions and state."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from rayvive.compat.actions import members
from rayvive.graph.actions import ActionHead, action_heads
from rayvive.graph.model import Array
from rayvive.graph.policy_spec import ActionRule, PolicySpec
from rayvive.releases.behaviour import Behaviour
from rayvive.runtime.distributions import BETA_INPUT_LIMIT
from rayvive.runtime.step import Step
from rayvive.standins.catalog import ModelCatalog


def fetches(spec: PolicySpec, step: Step, explored: bool, conventions: Behaviour) -> dict[str, Any]:
    """`step` is one row or a batch, and so is each value."""
    found: dict[str, Any] = {}
    distribution = spec.action_rule.distribution
    is_certain = distribution in ("q_values", "deterministic") or (
        not explored and conventions.greedy_logp_is_zero
    )
    if conventions.returns_action_prob and (is_certain or distribution != "traced"):
        logp = (
            np.zeros(step.logits.shape[:-1])
            if is_certain
            else log_probability(spec, step.logits, step.raw_action)
        )
        found.update(action_prob=np.exp(logp).astype(np.float32)[()], action_logp=logp.astype(np.float32)[()])
    if conventions.returns_dist_inputs:
        found["action_dist_inputs"] = step.logits
    elif distribution == "default":
        found["behaviour_logits"] = step.logits
    if distribution == "q_values":
        found["q_values"] = step.logits
    if step.value is not None:
        found["vf_preds"] = np.asarray(step.value, np.float32)[()]
    return found


def log_probability(spec: PolicySpec, logits: Array, raw_action: Any) -> Array:
    heads = action_heads(spec.action_space, spec.action_rule)
    total = np.zeros(logits.shape[:-1])
    for head, action in zip(heads, members(raw_action, spec.action_space), strict=True):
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
    return ModelCatalog.get_action_dist(action_space, model_config, framework=spec.origin.framework or "tf")[
        0
    ]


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
