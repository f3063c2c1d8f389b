"""`DEFAULT_CONFIG`, and telling a script's own settings from the defaults that it copied."""

from __future__ import annotations

import copy
import functools
import json
from collections.abc import Mapping
from importlib import resources
from typing import Any

from rayvive.compat.training import DefaultCallbacks
from rayvive.releases.versions import Version
from rayvive.standins.model_defaults import model_defaults

Config = dict[str, Any]
_Section = dict[str, dict[Version, Any]]

_ABSENT = "<absent>"
_CALLBACK_CLASSES_SINCE = (0, 8, 5)


@functools.cache
def _table() -> dict[str, _Section]:
    """Read from real releases by tests/compat/old_stack/tabulate_defaults.py."""
    sections = json.loads(resources.files(__package__).joinpath("default_configs.json").read_bytes())
    return {
        name: {key: {_version(v): x for v, x in history.items()} for key, history in section.items()}
        for name, section in sections.items()
    }


def _version(text: str) -> Version:
    major, minor, patch = map(int, text.split("."))
    return major, minor, patch


def _releases(section: _Section) -> list[Version]:
    return sorted({release for history in section.values() for release in history})


def _at(section: _Section, release: Version) -> Config:
    latest = {
        key: [x for since, x in history.items() if since <= release][-1:] for key, history in section.items()
    }
    return {key: found[0] for key, found in latest.items() if found and found != [_ABSENT]}


def default_config(algorithm: str | None, release: Version) -> Config:
    """A new copy. A release that was not read gets the next that was: those match in all that acts."""
    common, own = _table()["common"], _table().get(algorithm or "", {})
    read = _releases(common)
    release = next((version for version in read if version >= release), read[-1])
    release = max([release, *_releases(own)[:1]])
    config, changes = _at(common, release), _at(own, release)
    config = {**config, **changes, "model": {**config["model"], **changes.get("model", {})}}
    # Ray 2 lists a default policy here, and replaced it with the script's own where we would merge.
    config["multiagent"] = {**config["multiagent"], "policies": {}}
    if release >= _CALLBACK_CLASSES_SINCE:
        config["callbacks"] = DefaultCallbacks
    return copy.deepcopy(config)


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
    model, model_copies = config.get("model"), (defaults["model"], model_defaults())
    for copied in model_copies:
        if isinstance(model, dict) and copied.keys() <= model.keys():
            return {**config, "model": changed_from(copied, model)}
    return dict(config)


def changed_from(defaults: Mapping[str, Any], config: Mapping[str, Any]) -> Config:
    changed = {}
    for key, value in config.items():
        default = defaults.get(key, _ABSENT)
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
