"""A script's config: its defaults, the settings that the script chose, and what it says of each policy."""

from __future__ import annotations

import pkgutil
import sys
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from rayvive.checkpoint import (
    ABSENT,
    MODEL_SECTIONS,
    OWN_SETTINGS,
    Named,
    merge_configs,
    read_given_config,
    same_setting,
)
from rayvive.compat.callbacks import DefaultCallbacks
from rayvive.compat.pickles.old_pickles import assign_old_name
from rayvive.errors import RayviveError
from rayvive.releases.behaviour import Behaviour
from rayvive.releases.defaults import default_config as release_defaults
from rayvive.releases.defaults import model_defaults
from rayvive.releases.history import Version
from rayvive.stubs import active_release
from rayvive.stubs.active_release import answers
from rayvive.stubs.catalog import registered_models
from rayvive.stubs.modelv2 import DEFAULT_POLICY_ID as DEFAULT_POLICY_ID
from rayvive.tracing.sources import register

Config = dict[str, Any]

POLICY_KEYS = ("multiagent", "policies")
# How the old network was run. The weights tell which it was, and all lead to one step graph.
_EXECUTION_KEYS = ("eager", "eager_tracing", "framework", "use_pytorch")


def default_config(algorithm: str | None, release: Version) -> Config:
    """A new copy of an algorithm's `DEFAULT_CONFIG`, or of the common one."""
    config = release_defaults(algorithm, release)
    # Ray 2 lists a default policy here, and replaced it with the script's own where we would merge.
    if "multiagent" in config:
        config["multiagent"]["policies"] = {}
    if Behaviour(release).callbacks_are_a_class:
        assign_old_name("{home}.callbacks", "DefaultCallbacks")
        config["callbacks"] = DefaultCallbacks
    return config


def merge_dicts(d1: Mapping[str, Any], d2: Mapping[str, Any]) -> Config:
    """Ray's function. It copies plain dicts and shares all else: a live config can hold a whole simulator."""
    return deep_update(deep_update({}, d1), d2)


def deep_update(original: Config, new_dict: Mapping[str, Any], *permissions: Any, **more: Any) -> Config:
    """Ray's function, which changes `original`. Its other arguments said which new keys to refuse."""
    for key, value in new_dict.items():
        if type(value) is dict:
            below = original.get(key)
            value = deep_update(below if isinstance(below, dict) else {}, value)
        original[key] = value
    return original


def without_copied_defaults(defaults: Mapping[str, Any], config: Mapping[str, Any]) -> Config:
    """A config with every key of the defaults began as their copy, and only its changes are the script's."""
    if defaults.keys() <= config.keys():
        return non_default_settings(defaults, config)
    model, model_copies = (
        config.get("model"),
        (defaults["model"], model_defaults(active_release.current().version)),
    )
    for copied in model_copies:
        if isinstance(model, dict) and copied.keys() <= model.keys():
            return {**config, "model": non_default_settings(copied, model)}
    return dict(config)


def non_default_settings(defaults: Mapping[str, Any], config: Mapping[str, Any]) -> Config:
    """The settings of `config` that differ from `defaults`."""
    changed = {}
    for key, value in config.items():
        default = defaults.get(key, ABSENT)
        if isinstance(value, dict) and isinstance(default, dict):
            if inner := non_default_settings(default, value):
                changed[key] = inner
        elif not same_setting(value, default):
            changed[key] = value
    return changed


@dataclass(frozen=True)
class PolicySetup:
    """`settings` are the script's own, with this policy's `overrides`. `config` has the defaults too."""

    policy_id: str
    policy_class: type | None
    observation_space: Any
    action_space: Any
    settings: Config
    config: Config
    overrides: Config = field(default_factory=dict)
    is_declared: bool = True

    @property
    def answers(self) -> Config:
        """Those that the script itself gives, and that the user's do not replace."""
        return {
            key: self.settings[key] for key in OWN_SETTINGS if key in self.settings and key not in answers
        }


def policy_setups(config: Config, settings: Config) -> dict[str, PolicySetup]:
    """The policies that a trainer's config lists, or else the default one."""
    section = config.get("multiagent") or {}
    declared = section.get("policies") or section.get("policy_graphs") or config.get("policies")
    if not isinstance(declared, Mapping):
        declared = dict.fromkeys(sorted(declared or [DEFAULT_POLICY_ID], key=str))
    setups = {}
    for policy_id, entry in (declared or {DEFAULT_POLICY_ID: None}).items():
        policy_class, observation_space, action_space, overrides = _entry(policy_id, entry)
        overrides = overrides.own_settings() if hasattr(overrides, "own_settings") else overrides or {}
        setups[policy_id] = PolicySetup(
            policy_id,
            policy_class if isinstance(policy_class, type) else None,
            config.get("observation_space") if observation_space is None else observation_space,
            config.get("action_space") if action_space is None else action_space,
            merge_dicts(settings, overrides),
            merge_dicts(config, overrides),
            dict(overrides),
        )
    return setups


def multiagent_setting(config: Mapping[str, Any], key: str) -> Any:
    """Ray 2 moved these from the section `multiagent` to the top."""
    return (config.get("multiagent") or {}).get(key) or config.get(key)


def _entry(policy_id: str, entry: Any) -> tuple[Any, ...]:
    if entry is None or hasattr(entry, "policy_class"):
        names = ("policy_class", "observation_space", "action_space", "config")
        return tuple(getattr(entry, name, None) for name in names)
    if not (isinstance(entry, list | tuple) and len(entry) == 4):
        raise RayviveError(
            f"The config's policy {policy_id!r} is {entry!r:.80}. Give a PolicySpec, or a tuple of class "
            "or None, observation space, action space and config."
        )
    return tuple(entry)


def as_saved_config(settings: Config) -> Config:
    """A script's settings in the form that a config from a file has."""
    kept = {key: value for key, value in settings.items() if key not in (*_EXECUTION_KEYS, *POLICY_KEYS)}
    return merge_configs(
        {}, read_given_config({"model": {}, **with_model_names(kept, may_import=True)}).config or {}
    )


def execution_settings(config: Config) -> Config:
    """Those that name the framework and its mode."""
    return {key: config[key] for key in _EXECUTION_KEYS if key in config}


def with_imported_models(config: Config) -> Config:
    """A file may name a model class that the script has imported. It cannot make us import one."""
    return with_model_names(config, may_import=False)


def with_model_names(config: Config, may_import: bool) -> Config:
    """Register each model that `config` gives as a class or a dotted path, and put its name there."""
    config = dict(config)
    for key in MODEL_SECTIONS:
        section = config.get(key)
        if isinstance(section, dict) and (cls := _model_class(section.get("custom_model"), may_import)):
            config[key] = {**section, "custom_model": register(cls)}
    return config


def _model_class(named: Any, may_import: bool) -> type | None:
    if isinstance(named, Named) or (
        isinstance(named, str) and "." in named and named not in registered_models
    ):
        module, _, name = str(named).rpartition(".")
        if may_import and isinstance(named, str):
            try:
                return _model_class(pkgutil.resolve_name(named), may_import)
            except (ImportError, AttributeError, ValueError):
                return None
        named = vars(sys.modules[module]).get(name) if module in sys.modules else None
    return named if isinstance(named, type) else None
