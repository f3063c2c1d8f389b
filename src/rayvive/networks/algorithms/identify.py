"""Which algorithms can have trained a policy, where no file says so.

How much a policy explored once its schedule had ended.

None of this changes a greedy action. So that it never makes us ask for a release or an algorithm, it is read
for the likeliest algorithm and the latest release that the files allow.
"""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Collection, Iterator, Mapping

import numpy as np

from rayvive.checkpoint.saved import SavedPolicy
from rayvive.graph.policy_spec import ActionRule
from rayvive.networks.algorithms.shared import is_doubled
from rayvive.networks.context import Context
from rayvive.networks.layers import Tensor
from rayvive.networks.settings import Settings
from rayvive.releases.algorithms import REPRODUCED, Algorithm, Family, family_of, users_of_policy
from rayvive.releases.behaviour import Behaviour
from rayvive.releases.history import UNSET, as_version
from rayvive.spaces import Box

_DISTINCT = [algorithm for algorithm in REPRODUCED.values() if not algorithm.acts_as]


def candidate_algorithms(saved: SavedPolicy) -> list[str]:
    """The likeliest first; none where the files name an algorithm that we do not reproduce."""
    if saved.algorithm is not None:
        return _acting_as(saved.algorithm)
    is_evolution = "episodes_so_far" in saved.traces
    possible = [each.name for each in _DISTINCT if (each.family == "evolution") == is_evolution]
    for allowed in _evidence(saved):  # what contradicts firmer evidence is passed over
        possible = [name for name in possible if name in allowed] or possible
    # Its network is any policy's, so it takes a sign of Q-learning. PG is left only where there is none.
    if "PG" in possible and not is_doubled(saved):
        possible = [name for name in possible if name != "SimpleQ"]
    if possible[0] == "DDPG" and _looks_like_td3(saved):
        possible.sort(key=lambda name: name != "TD3")
    return possible


def likeliest(saved: SavedPolicy, family: Family) -> Algorithm:
    names = [*candidate_algorithms(saved), *REPRODUCED]
    return next(REPRODUCED[name] for name in names if family_of(name) == family)


def _acting_as(name: str) -> list[str]:
    return [REPRODUCED[name].acts_as or name] if name in REPRODUCED else []


def _evidence(saved: SavedPolicy) -> Iterator[Collection[str]]:
    if saved.policy_class is not None:
        yield users_of_policy(saved.policy_class.name)
    yield from _listing("weights", lambda pattern: any(re.search(pattern, name) for name in saved.weights))
    yield from _listing("traces", lambda name: name in saved.traces)
    yield from _listing("settings", lambda key: _is_set(saved.config.get(key)))
    if saved.folder_algorithm is not None:
        yield _acting_as(saved.folder_algorithm)
    yield [each.name for each in _DISTINCT if as_version(each.first) <= saved.release.latest]
    model = _section(saved, "model")
    if "num_replay_buffer_shards" in _section(saved, "optimizer"):
        yield ("APEX", "APEX_DDPG")
    is_recurrent = model.get("use_lstm") is True or model.get("use_attention") is True
    if not (is_recurrent or model.get("custom_model") is not None):
        yield REPRODUCED.keys() - {"R2D2"}


def _listing(field: str, is_found: Callable[[str], bool]) -> list[list[str]]:
    """For each sign that is found, the algorithms that list it; the most telling sign first."""
    by_sign: dict[str, list[str]] = {}
    for algorithm in _DISTINCT:
        for sign in getattr(algorithm, field).split():
            by_sign.setdefault(sign, []).append(algorithm.name)
    return sorted((names for sign, names in by_sign.items() if is_found(sign)), key=len)


def _section(saved: SavedPolicy, key: str) -> Mapping[str, object]:
    section = saved.config.get(key)
    return section if isinstance(section, dict) else {}


def _is_set(value: object) -> bool:
    """From Ray 2.0, a full config lists other algorithms' retired keys too."""
    return value is not None and not (isinstance(value, int) and value == UNSET)


def _looks_like_td3(saved: SavedPolicy) -> bool:
    return saved.config.get("twin_q") is True or any("twin_q" in name for name in saved.weights)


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
    return Behaviour(context.saved.release.latest)


def has_parameter_noise(context: Context) -> bool:
    """It put layer normalization into the heads."""
    return _kind(context, "") == "ParameterNoise"


def tempered(context: Context, q_values: Tensor) -> Tensor:
    """torch divided the Q-values in place, and so returned them divided."""
    if context.framework != "torch" or temperature(context) == 1:
        return q_values
    return Tensor(context.builder.op("Div", q_values.name, float(temperature(context))), q_values.shape)


def temperature(context: Context) -> float:
    """What Q-values were divided by before sampling."""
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
    is_per_worker = likeliest(context.saved, "dqn").name == "APEX"
    kind, settings = _kind(context, "PerWorker" if is_per_worker else "EpsilonGreedy"), _settings(context)
    if kind == "EpsilonGreedy":
        epsilon = settings.number("final_epsilon", _FINAL_EPSILON)
        return ActionRule("q_values", epsilon=min(max(epsilon, 0.0), 1.0))
    if kind in ("StochasticSampling", "SoftQ"):
        if context.framework == "torch" or temperature(context) == 1:
            return ActionRule("default")
        kind += " at a temperature other than 1"
    _note_unless_per_worker(context, kind)
    return ActionRule("q_values")


def action_noise(context: Context, box: Box) -> float:
    """DDPG's noise. Ornstein-Uhlenbeck noise becomes independent draws of the spread that it settles at."""
    algorithm = likeliest(context.saved, "ddpg").name
    usual = {"DDPG": "OrnsteinUhlenbeckNoise", "TD3": "GaussianNoise", "APEX_DDPG": "PerWorker"}[algorithm]
    kind, release = _kind(context, usual), latest_release(context)
    final_scale = 1.0 if algorithm == "TD3" else release.ddpg_final_noise_scale
    settings = _settings(context).with_defaults({**_NOISE, "final_scale": final_scale})
    if kind == "GaussianNoise":
        return abs(settings.number("final_scale") * settings.number("stddev"))
    if kind == "OrnsteinUhlenbeckNoise" and 0 < (theta := settings.number("ou_theta")) < 2:
        low, high = box.bounds()
        width = float(np.mean(np.where(np.isfinite(high - low), high - low, 1.0)))
        spread = settings.number("ou_sigma") / math.sqrt(theta * (2 - theta))
        return abs(settings.number("final_scale") * settings.number("ou_base_scale") * spread * width)
    _note_unless_per_worker(context, kind)
    return 0.0


def evolution_noise(context: Context) -> float:
    usual = likeliest(context.saved, "evolution").defaults["action_noise_std"]
    return abs(Settings(context.saved.config, context.where).number("action_noise_std", usual))


def _note_unless_per_worker(context: Context, kind: str) -> None:
    """Ape-X gave each worker its own rate, and the trainer's policy none."""
    if not kind.startswith("PerWorker"):
        context.notes.append(
            f"{context.where} explored with {kind}, which is not reproduced: explore=True acts greedily."
        )


def _former(context: Context, key: str) -> object:
    value = context.config.get(key)
    return None if isinstance(value, int) and value == UNSET else value


def _settings(context: Context) -> Settings:
    former = {key: value for key, old in _FORMER_KEYS.items() if (value := _former(context, old)) is not None}
    return context.config.section("exploration_config").replaced(**former)


def _kind(context: Context, usual: str) -> str:
    """The name of the exploration class, which a config may give as text, as a path or as the class."""
    for key, kind in _FORMER_SWITCHES.items():
        if _former(context, key) is True:
            return kind
    if _former(context, "per_worker_exploration") is True:
        return "PerWorker"
    named = context.config.section("exploration_config").get("type")
    named = getattr(named, "name", named)
    if isinstance(named, str):
        return named.removesuffix("'>").rpartition(".")[2][:100]
    former = _former(context, "exploration_noise_type")
    return _FORMER_TYPES.get(former, usual) if isinstance(former, str) else usual
