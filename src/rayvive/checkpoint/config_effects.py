"""Which settings change actions, where each value came from, and which of the caller's had no effect."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from rayvive.checkpoint.config_shapes import ABSENT, Config, Place, at, laid_over, policy_config
from rayvive.checkpoint.saved import SavedAgent, SavedPolicy
from rayvive.releases.history import MODEL_DEFAULTS, UNSET

TRAINER_SETTINGS = (
    *("clip_actions", "normalize_actions", "observation_filter", "_use_beta_distribution"),
    *("hiddens", "dueling", "noisy", "num_atoms", "v_min", "v_max"),
    *("actor_hiddens", "actor_hidden_activation", "use_state_preprocessor"),
)
MODEL_SECTIONS = ("model", "policy_model", "policy_model_config")
_NOT_FOR_ACTING = re.compile(r"_.*|.*(initializer|_init_|_training|_seq_len|_shape|_share_|_clip_).*")
MODEL_SETTINGS = (
    *(key for key in MODEL_DEFAULTS if not _NOT_FOR_ACTING.fullmatch(key)),
    "hidden_activation",
)
# Nobody writes so many by hand.
KEYS_OF_WHOLE_CONFIG = 30

Consulted = Mapping[str, tuple[Any, bool]]
"""The settings that a network looked up, by dotted name: the value, and whether a config stated it."""


def acting_settings(saved: SavedAgent, policy_id: str, used: Consulted) -> dict[str, tuple[Any, str]]:
    """Each setting that decides how this policy acts, with its value and where that came from."""
    policy, settings = saved.policies[policy_id], {}
    used = {**used, "observation_filter": (_filter_name(policy), policy.filter is not None)}
    if "model.*" in used:
        used |= {".".join(place): (value, True) for place, value in _stated(policy.config) if len(place) > 1}
    layers = [(source, _for_policy(layer, policy)) for source, layer in reversed(saved.layers)]
    of_authors = [source for source, layer in saved.layers if layer and layer is policy.user_settings]
    for name, (value, is_stated) in sorted(used.items()):
        place = tuple(name.split("."))
        is_off = (value is None and "activation" not in name) or (same(value, UNSET) and name != "v_min")
        if is_off or (place[-1].startswith("_") and same(value, False)):
            continue
        # The files' own `model` is the old stack's, which a module never read.
        holders = layers[:1] if policy.module and place[0] == "model" else layers
        sources = [source for source, layer in holders if same(at(layer, place), value)]
        if is_stated or sources:
            settings[name] = value, (*sources, *of_authors, str(policy.path))[0]
        else:
            settings[name] = value, f"default of Ray {policy.release}"
    return settings


def unused_settings(saved: SavedAgent, consulted: Mapping[str, Consulted]) -> list[str]:
    """Warnings of the settings that the caller changed, and that no policy's network took up."""
    given = saved.layers[-1][1] if saved.layers else {}
    unused: dict[str, bool] = {}
    for policy_id, used in consulted.items() if given else ():
        policy = saved.policies[policy_id]
        used = {**used, "observation_filter": (_filter_name(policy), True)}
        own, asked = policy_config(saved.config, policy_id), _for_policy(given, policy)
        changes = dict(_stated(asked))
        if policy.module and len(given) < KEYS_OF_WHOLE_CONFIG:  # each release gave modules other keys
            own = {**own, "model": policy.module.model_config}
            changes |= {("model", str(key)): value for key, value in asked.get("model", {}).items()}
        for place, value in changes.items():
            name = ".".join(place)
            is_used = f"{place[0]}.*" in used or any(key.startswith(f"{name}.") for key in used)
            is_used |= name in used and (same(used[name][0], value) or not isinstance(value, str | int))
            # A whole config also has the defaults of all that its algorithm did not use.
            is_default = len(given) >= KEYS_OF_WHOLE_CONFIG and at(own, place) is ABSENT
            is_idle = not (is_used or is_default or same(in_force(own, place), value))
            unused[name] = unused.get(name, True) and is_idle
    notes = []
    for name in filter(unused.get, unused):
        kind = re.split("[._]", name)[-1]
        alike = sorted({f"`{key}`" for used in consulted.values() for key in used if key.endswith(kind)})
        instead = f" It reads {', '.join(alike)}." if alike and f"`{name}`" not in alike else ""
        notes.append(f"The config's `{name}` has no effect: this agent does not use it.{instead}")
    return notes


def _for_policy(config: Config, policy: SavedPolicy) -> Config:
    config = policy_config(config, policy.policy_id)
    section = config.get("model_config")
    return laid_over(config, {"model": section}) if policy.module and isinstance(section, dict) else config


def _filter_name(policy: SavedPolicy) -> str:
    """Only saved statistics make a filter, whatever the config says."""
    named = policy.config.get("observation_filter")
    if policy.filter is None:
        return "NoFilter"
    return named if isinstance(named, str) and named != "NoFilter" else "MeanStdFilter"


def model_differences(first: Config, second: Config) -> list[str]:
    """The settings that two files of one trial give differently, as after an edit of one."""
    pairs = {place: (value, at(second, place)) for place, value in _stated(first)}
    plain = {place: pair for place, pair in pairs.items() if all(map(_is_plain, pair))}
    return [".".join(place) for place, pair in plain.items() if not same(*pair)]


def same(one: Any, other: Any) -> bool:
    """Equal, however a file spells a list."""
    one, other = (value.tolist() if isinstance(value, np.ndarray) else value for value in (one, other))
    if isinstance(one, list | tuple) and isinstance(other, list | tuple):
        return len(one) == len(other) and all(map(same, one, other))
    if isinstance(one, dict) and isinstance(other, dict):
        return one.keys() == other.keys() and all(same(one[key], other[key]) for key in one)
    return (one == other) is True


def _is_plain(value: Any) -> bool:
    """Whether it reads the same from JSON as from a pickle."""
    if isinstance(value, list | tuple):
        return all(type(item) is int for item in value)
    return isinstance(value, int) or (isinstance(value, str) and not value.startswith("<"))


def in_force(config: Config, place: Place) -> Any:
    value = at(config, place)
    return at({"model": dict(MODEL_DEFAULTS)}, place) if value is ABSENT else value


def _stated(config: Config) -> Iterator[tuple[Place, Any]]:
    """Those of its settings that can change actions."""
    places: list[Place] = [(name,) for name in TRAINER_SETTINGS]
    places += [(section, name) for section in MODEL_SECTIONS for name in MODEL_SETTINGS]
    return ((place, value) for place in places if (value := at(config, place)) is not ABSENT)
