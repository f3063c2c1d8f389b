"""`DEFAULT_CONFIG`, and telling a script's own settings from the defaults that it copied."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from rayvive.compat.old_pickles import claim_old_name
from rayvive.compat.training import DefaultCallbacks
from rayvive.releases import chosen
from rayvive.releases.behaviour import Behaviour
from rayvive.releases.defaults import ABSENT, model_defaults
from rayvive.releases.defaults import default_config as release_defaults
from rayvive.releases.versions import Version

Config = dict[str, Any]


def default_config(algorithm: str | None, release: Version) -> Config:
    config = release_defaults(algorithm, release)
    # Ray 2 lists a default policy here, and replaced it with the script's own where we would merge.
    if "multiagent" in config:
        config["multiagent"]["policies"] = {}
    if Behaviour(release).callbacks_are_a_class:
        claim_old_name("{home}.callbacks", "DefaultCallbacks")
        config["callbacks"] = DefaultCallbacks
    return config


def merge_dicts(d1: Mapping[str, Any], d2: Mapping[str, Any]) -> Config:
    """Copies the dicts, and shares what they hold: a config can hold a whole simulator."""
    return deep_update(deep_update({}, d1), d2)


def deep_update(original: Config, new_dict: Mapping[str, Any], *permissions: Any, **more: Any) -> Config:
    for key, value in new_dict.items():
        if type(value) is dict:
            below = original.get(key)
            value = deep_update(below if isinstance(below, dict) else {}, value)
        original[key] = value
    return original


def without_copied_defaults(defaults: Mapping[str, Any], config: Mapping[str, Any]) -> Config:
    """A config with every key of the defaults began as their copy, and only its changes are the script's."""
    if defaults.keys() <= config.keys():
        return changed_from(defaults, config)
    model, model_copies = config.get("model"), (defaults["model"], model_defaults(chosen.current().version))
    for copied in model_copies:
        if isinstance(model, dict) and copied.keys() <= model.keys():
            return {**config, "model": changed_from(copied, model)}
    return dict(config)


def changed_from(defaults: Mapping[str, Any], config: Mapping[str, Any]) -> Config:
    changed = {}
    for key, value in config.items():
        default = defaults.get(key, ABSENT)
        if isinstance(value, dict) and isinstance(default, dict):
            if inner := changed_from(default, value):
                changed[key] = inner
        elif not is_same(value, default):
            changed[key] = value
    return changed


def is_same(first: Any, second: Any) -> bool:
    if isinstance(first, list | tuple) and isinstance(second, list | tuple):
        return len(first) == len(second) and all(map(is_same, first, second))
    is_plain = all(isinstance(value, int | float | str) for value in (first, second))
    return first is second or (is_plain and bool(first == second))
