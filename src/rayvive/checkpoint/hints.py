"""The hints that a caller can add to the files of a checkpoint, and the forms of the config hint."""

from __future__ import annotations

import os
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from rayvive.checkpoint import limits
from rayvive.checkpoint.config.checks import model_differences
from rayvive.checkpoint.config.merge import (
    Config,
    KeyPath,
    as_config,
    is_rllib_config,
    merge_configs,
    setting_at,
    wraps_config,
)
from rayvive.checkpoint.config.saved_config import read_config_file
from rayvive.checkpoint.files import display_path
from rayvive.checkpoint.saved import Named
from rayvive.errors import RayviveError
from rayvive.outputs import user_path
from rayvive.releases.history import MODEL_DEFAULTS, Release
from rayvive.spaces import Space

_OF_EXPERIMENT = {"run", "env", "stop"}
# The values of these go to the user's own code, which may need the objects themselves.
_USER_SECTIONS = ("env_config", "custom_options", "custom_model_config")


@dataclass(frozen=True)
class ScriptHints:
    """What a training script set up. It fills in what the files lack, and must agree with what they have.

    `spaces` are by role and then by policy id. `observations` are first ones, by policy id. With no
    arguments, it stands for a script that is yet to run.
    """

    location: str = ""
    config: Config = field(default_factory=dict)
    algorithm: str | None = None
    spaces: Mapping[str, Mapping[str, Space]] = field(default_factory=dict)
    observations: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Hints:
    """A space is a gym or gymnasium space, one of ours, its text form, or a dict of those by policy id.

    `config` is a dict or a JSON, YAML or pickle file. `env` is an environment or the id of one.
    `release` is such as "0.8.5", and `algorithm` such as "PPO".

    With `from_script`, the hints are the trainer config and environment of a script that runs on the shim.
    Their spaces then
    outrank the saved ones, as they did on old Ray.
    """

    config: Mapping[str, Any] | str | os.PathLike[str] | None = None
    observation_space: Any = None
    action_space: Any = None
    env: Any = None
    release: str | Release | None = None
    algorithm: str | None = None
    from_script: bool = False
    training_script: ScriptHints | None = None


@dataclass(frozen=True)
class GivenConfig:
    """`written` is all that `source` holds, and `root` the keys that lead to the trainer's config in it."""

    config: Config | None = None
    user_settings: Config = field(default_factory=dict)
    algorithm: str | None = None
    source: str = "config"
    written: Config = field(default_factory=dict)
    root: KeyPath = ()

    @property
    def is_file(self) -> bool:
        return self.source != "config"


def read_given_config(given: Any) -> GivenConfig:
    if given is None:
        return GivenConfig()
    if isinstance(given, str | os.PathLike):
        path = user_path(given)
        written, source = read_config_file(path), str(path)
    elif isinstance(given, Mapping) or (hasattr(given, "to_dict") and not isinstance(given, type)):
        live = given if isinstance(given, Mapping) else given.to_dict()
        written, source = as_config(_from_live(live, depth=0)), "config"
    else:
        raise RayviveError(f"config must be a dict or the path of a file, not a {type(given).__name__}.")
    written = _out_of_wandb(written)
    root = _root(written, source)
    experiment = setting_at(written, root[:-1]) if root else {}
    config = as_config(setting_at(written, root))
    if experiment.get("env") is not None:
        config["env"] = experiment["env"]
    if wraps_config(config) and not is_rllib_config(config):
        return GivenConfig(None, config, None, source, written, root)
    if not isinstance(config.get("model", {}), dict):
        raise RayviveError(f"{source}: `model` must be a mapping of settings, such as {{'use_lstm': true}}.")
    run = experiment.get("run")
    return GivenConfig(config, {}, run if isinstance(run, str) else None, source, written, root)


def find_adjacent_config(
    near: list[Path], far: list[Path], given: GivenConfig, has_script: bool, notes: list[str]
) -> Path | None:
    """The author's own config.yaml, for a trial that has none of Tune's config files.

    Only one that is `near`, in the checkpoint's own trial, is ever taken. The other candidates are named,
    unless a training script gives the config.
    """
    files, configs = near + far, {}
    for path in files:
        with suppress(RayviveError):
            if is_rllib_config(config := read_given_config(path).config or {}):
                configs[path] = config
    if given.is_file or given.user_settings:
        return None
    own = [path for path in near if path in configs]
    if given.config != {} and len(own) == 1 and (path := own[0]).stem in ("config", "params"):
        notes.append(f"Took the settings from {display_path(path)}, since Tune's params.json is not there.")
        return path
    hinted = merge_configs({"model": dict(MODEL_DEFAULTS)}, given.config or {})
    for path in [] if has_script else files:
        name = display_path(path)
        if given.config is None and (path in configs or path.stem in ("config", "params")):
            notes.append(f"{name} may be this agent's config. If so, pass it as config= (--config FILE).")
        elif differences := ", ".join(map(".".join, model_differences(configs.get(path, {}), hinted))):
            notes.append(f"{name} was not read, as a config was given. It differs in {differences}.")
    return None


def _out_of_wandb(config: Config) -> Config:
    """The config.yaml of Weights & Biases wraps each setting: {lr: {desc: null, value: 0.1}}."""
    settings = {key: entry for key, entry in config.items() if key != "wandb_version"}
    if all(isinstance(entry, dict) and entry.keys() - {"desc"} == {"value"} for entry in settings.values()):
        return {key: entry["value"] for key, entry in settings.items()}
    return config


def _root(written: Config, source: str) -> KeyPath:
    """`rllib train` wraps the config, {name: {run: PPO, config: {...}}}, as does a line of result.json."""
    if _is_experiment(written):
        return ("config",)
    # With nothing but a config under it, a name could as well be a policy's.
    names = [
        name for name, value in written.items() if _is_experiment(value) and value.keys() & _OF_EXPERIMENT
    ]
    if len(names) < len(written) or "env_config" in names:
        return ()
    if len(names) > 1:
        raise RayviveError(
            f"{source}: it describes several experiments ({', '.join(names[:10])}). Keep only this agent's."
        )
    return (names[0], "config") if names else ()


def _is_experiment(value: Any) -> bool:
    if not isinstance(value, dict) or "model" in value:
        return False
    if isinstance(value.get("config"), dict):
        return "run" in value or not is_rllib_config({k: v for k, v in value.items() if k != "env"})
    return "run" in value and value.keys() <= {*_OF_EXPERIMENT, "config"} and len(value) > 1


def _from_live(value: Any, depth: int) -> Any:
    """A copy of the caller's containers, with classes known by their names as they are in a file."""
    if depth > limits.MAX_NESTING:
        raise RayviveError(f"config nests more than {limits.MAX_NESTING} deep, or contains itself.")
    if type(value) is dict or (isinstance(value, Mapping) and not hasattr(value, "spaces")):
        return {
            key: item if key in _USER_SECTIONS else _from_live(item, depth + 1) for key, item in value.items()
        }
    if isinstance(value, list | tuple):
        items = [_from_live(item, depth + 1) for item in value]
        return items if isinstance(value, list) else tuple(items)
    return Named(value.__module__, value.__name__) if isinstance(value, type) else value
