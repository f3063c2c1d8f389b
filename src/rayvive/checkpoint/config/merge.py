"""Merges and compares RLlib configs, and finds the policies' entries in them."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from rayvive.checkpoint.limits import ReadBudget
from rayvive.checkpoint.pickles.values import SPEC_FIELDS
from rayvive.checkpoint.saved import Named, policy_id

Config = dict[str, Any]
KeyPath = tuple[str, ...]
"""The keys that lead to a setting."""
ABSENT = object()

# An AlgorithmConfig's attributes, and the keys that they have in a config dict.
_KEYS_OF_ATTRIBUTES = {
    "framework_str": "framework",
    "lambda_": "lambda",
    "input_": "input",
    "callbacks_class": "callbacks",
    "num_rollout_workers": "num_workers",
}
_TYPICAL_KEYS = frozenset(
    [
        "env",
        "env_config",
        "num_workers",
        "train_batch_size",
        "sample_batch_size",
        "rollout_fragment_length",
        "framework",
        "eager",
        "use_pytorch",
        "observation_filter",
        "batch_mode",
        "num_envs_per_worker",
        "sgd_minibatch_size",
        "num_sgd_iter",
        "vf_share_layers",
        "clip_actions",
        "hiddens",
        "actor_hiddens",
        "exploration_config",
    ]
)
_TYPICAL_MODEL_KEYS = frozenset(
    [
        "fcnet_hiddens",
        "fcnet_activation",
        "conv_filters",
        "use_lstm",
        "use_attention",
        "custom_model",
        "vf_share_layers",
    ]
)


@dataclass(frozen=True)
class PolicyEntry:
    """A policy's entry in `multiagent.policies`, or its spec in a checkpoint."""

    policy_class: Named | None = None
    observation_space: Any = None
    action_space: Any = None
    config: Config = field(default_factory=dict)


def is_rllib_config(config: Config) -> bool:
    """Tells a trainer's config from the authors' own settings, which are often saved under the same name."""
    model = config.get("model", {})
    if not isinstance(model, dict):
        return False
    if model.keys() & _TYPICAL_MODEL_KEYS or isinstance(config.get("multiagent"), dict):
        return True
    return len(config.keys() & _TYPICAL_KEYS) > (4 if wraps_config(config) else 1) or config.keys() == {"env"}


def wraps_config(settings: Config) -> bool:
    """Whether a trainer's settings lie under a key that RLlib does not have."""
    return any(
        isinstance(value, dict) and len(value.keys() & _TYPICAL_KEYS) > 1
        for key, value in settings.items()
        if key not in ("env_config", "evaluation_config", "model")
    )


def overcooked_config(user_settings: Config) -> Config:
    """The trainer's settings in the config.pkl of Overcooked's authors, but for the model. Else empty."""
    training, environment = (user_settings.get(f"{name}_params") for name in ("training", "environment"))
    if "ray_params" not in user_settings or not isinstance(training, dict):
        return {}
    return as_config({**training, **({"env_config": environment} if isinstance(environment, dict) else {})})


def as_config(value: Any) -> Config:
    """A dict with the keys of a config dict, also where it held an AlgorithmConfig's attributes."""
    if not isinstance(value, dict):
        return {}
    config = {key: item for key, item in value.items() if isinstance(key, str)}
    for attribute, key in _KEYS_OF_ATTRIBUTES.items():
        if attribute in config:
            config.setdefault(key, config.pop(attribute))
    return config


def setting_at(config: Any, place: KeyPath) -> Any:
    for key in place:
        config = config.get(key, ABSENT) if isinstance(config, dict) else ABSENT
    return config


def same_setting(one: Any, other: Any) -> bool:
    """Equal, however a file spells a list."""
    one, other = (value.tolist() if isinstance(value, np.ndarray) else value for value in (one, other))
    if isinstance(one, list | tuple) and isinstance(other, list | tuple):
        return len(one) == len(other) and all(map(same_setting, one, other))
    if isinstance(one, dict) and isinstance(other, dict):
        return one.keys() == other.keys() and all(same_setting(one[key], other[key]) for key in one)
    return (one == other) is True


def differing_settings(one: Any, other: Any, place: KeyPath = ()) -> Iterator[KeyPath]:
    """The keys at which two configs differ."""
    if isinstance(one, dict) and isinstance(other, dict):
        for key in {**one, **other}:
            yield from differing_settings(one.get(key, ABSENT), other.get(key, ABSENT), (*place, key))
    elif not same_setting(one, other):
        yield place


def policy_config(config: Config, policy_id: str) -> Config:
    """A trainer's config with one policy's overrides."""
    return merge_configs(config, policy_entries(config).get(policy_id, PolicyEntry()).config)


def merge_configs(base: Config, top: Config, budget: ReadBudget | None = None) -> Config:
    """A copy of `base` with the settings of `top`, merged section by section. Neither is changed.

    As in RLlib, an `exploration_config` of another type replaces the earlier one. A grid search with several
    values leaves the value of `base`.
    """
    if budget:
        budget.spend_values(len(base) // 4)
    merged = dict(base)
    for key, value in top.items():
        below = merged.get(key)
        if isinstance(value, dict) and value.keys() == {"grid_search"}:
            choices = value["grid_search"]
            if isinstance(choices, list) and len(choices) == 1:
                merged[key] = choices[0]
            else:  # the trial's own files say which one it took
                merged.setdefault(key, value)
        elif isinstance(value, dict):
            is_same_kind = isinstance(below, dict) and (
                key != "exploration_config"
                or "type" not in value
                or str(value["type"]) == str(below.get("type"))
            )
            merged[key] = merge_configs(
                below if is_same_kind and isinstance(below, dict) else {}, value, budget
            )
        else:
            merged[key] = value
    return merged


def policy_entries(config: Config) -> dict[str, PolicyEntry]:
    multiagent = config.get("multiagent")
    multiagent = multiagent if isinstance(multiagent, dict) else {}
    places = (multiagent.get("policies"), multiagent.get("policy_graphs"), config.get("policies"))
    policies = next((place for place in places if isinstance(place, dict) and place), {})
    return {name: as_policy_entry(entry) for key, entry in policies.items() if (name := policy_id(key))}


def as_policy_entry(entry: Any) -> PolicyEntry:
    if isinstance(entry, dict):
        entry = [entry.get(name) for name in SPEC_FIELDS]
    elif hasattr(entry, "policy_class"):
        entry = [getattr(entry, name, None) for name in SPEC_FIELDS]
    if not (isinstance(entry, list | tuple) and len(entry) == len(SPEC_FIELDS)):
        return PolicyEntry()
    policy_class, observation_space, action_space, config = entry
    if isinstance(policy_class, str):  # the name under which RLlib registers one of its own
        policy_class = Named("ray.rllib", policy_class[:256])
    elif isinstance(policy_class, type):
        policy_class = Named(policy_class.__module__, policy_class.__name__)
    policy_class = policy_class if isinstance(policy_class, Named) else None
    return PolicyEntry(policy_class, observation_space, action_space, as_config(config))
