"""What a script's config says of each of its policies."""

from __future__ import annotations

import pkgutil
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from rayvive.checkpoint import Named, laid_over, read_given_config
from rayvive.compat.defaults import Config, merge_dicts
from rayvive.errors import RayviveError
from rayvive.standins.catalog import registered_models

DEFAULT_POLICY_ID = "default_policy"

# How the old network was run. The weights tell which it was, and all lead to one step graph.
_EXECUTION_KEYS = ("eager", "eager_tracing", "framework", "use_pytorch")
POLICY_KEYS = ("multiagent", "policies")
_MODEL_SECTIONS = ("model", "policy_model", "policy_model_config")


@dataclass(frozen=True)
class PolicySetup:
    """`settings` are those that the script chose, and `config` has the defaults too."""

    policy_id: str
    policy_class: type | None
    observation_space: Any
    action_space: Any
    settings: Config
    config: Config
    is_declared: bool = True


def policy_setups(config: Config, settings: Config) -> dict[str, PolicySetup]:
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
        )
    return setups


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
    return laid_over(
        {}, read_given_config({"model": {}, **_with_model_names(kept, may_import=True)}).config or {}
    )


def execution_settings(config: Config) -> Config:
    return {key: config[key] for key in _EXECUTION_KEYS if key in config}


def with_imported_models(config: Config) -> Config:
    """A file may name a model class that the script has imported. It cannot make us import one."""
    return _with_model_names(config, may_import=False)


def _with_model_names(config: Config, may_import: bool) -> Config:
    config = dict(config)
    for key in _MODEL_SECTIONS:
        section = config.get(key)
        if isinstance(section, dict) and (cls := _model_class(section.get("custom_model"), may_import)):
            from rayvive.capture.sources import register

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
