"""How a policy explored once its schedule had ended.

None of this changes a greedy action. So that it never makes us ask for a release or an algorithm, it is read
for the likeliest algorithm and the latest release that the files allow.
"""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from rayvive.graph.policy_spec import ActionRule
from rayvive.networks.algorithms.identify import likeliest_algorithm
from rayvive.networks.context import Context
from rayvive.networks.layers import Tensor
from rayvive.networks.settings import Settings
from rayvive.releases.behaviour import Behaviour
from rayvive.releases.history import is_unset
from rayvive.spaces import Box

_FINAL_EPSILON = 0.02
_NOISE = {"stddev": 0.1, "ou_base_scale": 0.1, "ou_theta": 0.15, "ou_sigma": 0.2}
# The names that `exploration_config` gave to the top-level settings of Ray 0.8.2 and earlier.
_FORMER_KEYS = {
    "final_epsilon": "exploration_final_eps",
    "temperature": "softmax_temp",
    "final_scale": "exploration_final_scale",
    "stddev": "exploration_gaussian_sigma",
    "ou_base_scale": "exploration_ou_noise_scale",
    "ou_theta": "exploration_ou_theta",
    "ou_sigma": "exploration_ou_sigma",
}
_FORMER_SWITCHES = {"parameter_noise": "ParameterNoise", "soft_q": "SoftQ"}
_FORMER_TYPES = {"ou": "OrnsteinUhlenbeckNoise", "gaussian": "GaussianNoise"}


def latest_release(context: Context) -> Behaviour:
    """Return the latest release that can have saved the policy."""
    return Behaviour(context.saved.release.latest)


def has_parameter_noise(context: Context) -> bool:
    """Return whether the policy explored with parameter noise, which put layer norms into the heads."""
    return _kind(context, "") == "ParameterNoise"


def apply_temperature(context: Context, q_values: Tensor) -> Tensor:
    """Divide the Q-values by the temperature in torch, which did that in place."""
    if context.framework != "torch" or temperature(context) == 1:
        return q_values
    return Tensor(context.builder.op("Div", q_values.name, float(temperature(context))), q_values.shape)


def temperature(context: Context) -> float:
    """Return the number that Q-values were divided by before sampling."""
    factors = (
        [] if context.algorithm == "R2D2" else [(context.config, "categorical_distribution_temperature")]
    )
    if _kind(context, "") == "SoftQ":
        factors.append((_settings(context), "temperature"))
    for settings, key in factors:
        if not 1e-15 < settings.number(key, 1.0) < 1e15:
            raise settings.invalid(key, "a positive number")
    return math.prod(settings.number(key, 1.0) for settings, key in factors)


def q_value_rule(context: Context) -> ActionRule:
    """Return how a Q network chose its actions."""
    is_per_worker = likeliest_algorithm(context.saved, "dqn").name == "APEX"
    kind, settings = _kind(context, "PerWorker" if is_per_worker else "EpsilonGreedy"), _settings(context)
    if kind == "EpsilonGreedy":
        epsilon = settings.number("final_epsilon", _FINAL_EPSILON)
        return ActionRule("q_values", epsilon=min(max(epsilon, 0.0), 1.0))
    if kind in ("StochasticSampling", "SoftQ"):
        if context.framework == "torch" or temperature(context) == 1:
            return ActionRule("default")
        kind += " at a temperature other than 1"
    return ActionRule("q_values", unsupported_exploration=_unsupported_exploration(kind))


def with_sampling(context: Context, rule: ActionRule) -> ActionRule:
    """Return `rule`, marked as greedy only if the config explores other than by sampling."""
    kind = _kind(context, "StochasticSampling")
    if kind in ("Curiosity", "RE3"):  # these change rewards, and leave actions to another class
        kind = (
            _class_name(context.config.section("exploration_config").section("sub_exploration"))
            or "StochasticSampling"
        )
    return rule if kind == "StochasticSampling" else replace(rule, unsupported_exploration=kind)


def with_action_noise(context: Context, rule: ActionRule, box: Box) -> ActionRule:
    """Return `rule` with DDPG's action noise.

    Ornstein-Uhlenbeck noise becomes independent draws with its stationary standard deviation.
    """
    algorithm = likeliest_algorithm(context.saved, "ddpg").name
    usual = {"DDPG": "OrnsteinUhlenbeckNoise", "TD3": "GaussianNoise", "APEX_DDPG": "PerWorker"}[algorithm]
    kind, release = _kind(context, usual), latest_release(context)
    final_scale = 1.0 if algorithm == "TD3" else release.ddpg_final_noise_scale
    settings = _settings(context).with_defaults({**_NOISE, "final_scale": final_scale})
    if kind == "GaussianNoise":
        return replace(rule, noise_stddev=abs(settings.number("final_scale") * settings.number("stddev")))
    if kind == "OrnsteinUhlenbeckNoise" and 0 < (theta := settings.number("ou_theta")) < 2:
        low, high = box.bounds()
        width = float(np.mean(np.where(np.isfinite(high - low), high - low, 1.0)))
        spread = settings.number("ou_sigma") / math.sqrt(theta * (2 - theta))
        scale = settings.number("final_scale") * settings.number("ou_base_scale")
        return replace(rule, noise_stddev=abs(scale * spread * width))
    return replace(rule, unsupported_exploration=_unsupported_exploration(kind))


def evolution_noise(context: Context) -> float:
    """Return the standard deviation of the noise that ES or ARS added to an action."""
    usual = likeliest_algorithm(context.saved, "evolution").defaults["action_noise_std"]
    return abs(Settings(context.saved.config, context.where).number("action_noise_std", usual))


def _unsupported_exploration(kind: str) -> str | None:
    """Return `kind`, or None for Ape-X, where only the workers explored and the trainer was greedy."""
    return None if kind.startswith("PerWorker") else kind


def _former(context: Context, key: str) -> object:
    value = context.config.get(key)
    return None if is_unset(value) else value


def _settings(context: Context) -> Settings:
    former = {key: value for key, old in _FORMER_KEYS.items() if (value := _former(context, old)) is not None}
    return context.config.section("exploration_config").replaced(**former)


def _kind(context: Context, usual: str) -> str:
    """Return the name of the exploration class. `usual` is the algorithm's default."""
    for key, kind in _FORMER_SWITCHES.items():
        if _former(context, key) is True:
            return kind
    if _former(context, "per_worker_exploration") is True:
        return "PerWorker"
    if named := _class_name(context.config.section("exploration_config")):
        return named
    former = _former(context, "exploration_noise_type")
    return _FORMER_TYPES.get(former, usual) if isinstance(former, str) else usual


def _class_name(section: Settings) -> str | None:
    """Return the name of the section's `type`, which may be a name, a dotted path or a class."""
    named = section.get("type")
    named = getattr(named, "name", named)
    return named.removesuffix("'>").rpartition(".")[2][:100] if isinstance(named, str) else None
