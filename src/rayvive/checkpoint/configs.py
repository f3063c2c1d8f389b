"""Reads the config files of a trial, and the config that a caller gives."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from rayvive.checkpoint import damage, limits
from rayvive.checkpoint.config_mistakes import model_differences, refuse_mistakes
from rayvive.checkpoint.config_shapes import (
    Config,
    as_config,
    is_rllib_config,
    laid_over,
    policy_entries,
    wraps_config,
)
from rayvive.checkpoint.files import blaming, read_bytes, read_head, read_pickle, shown
from rayvive.checkpoint.limits import Allowance, OverLimit, Unreadable
from rayvive.checkpoint.pickles.values import ValueReader
from rayvive.checkpoint.saved import Named
from rayvive.errors import RayviveError

# The values of these go to the user's own code, which may need the objects themselves.
_USER_SECTIONS = ("env_config", "custom_options", "custom_model_config")
# Given a config object, Ray 2 wrote only this into params.json. Its checkpoints hold the config anyway.
_CONFIG_REPR = re.compile(rb'"<[\w.]+ object at 0x')
_MEND_IT = "Mend the file, or give another config."
_CLASS_REPR = re.compile(r"<class '(?:([\w.<>]{1,200})\.)?(\w{1,200})'>")
_FUNCTION_REPR = re.compile(r"<function (?:[\w.<>]{1,200}\.)?([\w<>]{1,200}) at 0x[0-9a-fA-F]+>")
_GIVE_A_CONFIG = "Give a file with the trainer's config, such as params.json."


@dataclass
class TrialConfig:
    """`config` is None where no file gave one. `failures` are the files that could not be read."""

    config: Config | None = None
    user_settings: Config = field(default_factory=dict)
    files: list[Path] = field(default_factory=list)
    failures: list[RayviveError] = field(default_factory=list)


@dataclass(frozen=True)
class GivenConfig:
    config: Config | None = None
    user_settings: Config = field(default_factory=dict)
    algorithm: str | None = None


def read_trial_config(files: list[Path], policy_ids: set[str], notes: list[str]) -> TrialConfig:
    trial = TrialConfig()
    for path in files:
        try:
            with blaming(path):
                if _CONFIG_REPR.match(read_head(path)):
                    continue
            config = read_config_file(path, is_pickle=path.suffix == ".pkl")
        except RayviveError as error:
            trial.failures.append(error)
            continue
        named = policy_entries(config).keys()
        if named and policy_ids.isdisjoint(named) and named != {"default_policy"}:
            notes.append(f"{shown(path)} was left out: it names other policies than the checkpoint holds.")
            continue
        trial.files.append(path)
        if (path.stem == "config" and not is_rllib_config(config)) or not isinstance(
            config.get("model", {}), dict
        ):
            trial.user_settings = config
        elif path.name == "params.pkl":  # the same config as params.json, with nothing lost to text
            if differences := model_differences(trial.config or {}, config):
                notes.append(
                    f"{shown(path)} and params.json differ in {', '.join(differences)}. Took the pickle's, "
                    "as RLlib did; to take the other's, pass it as config (--config FILE)."
                )
            trial.config = {**(trial.config or {}), **config}
        else:
            trial.config = laid_over(trial.config or {}, config)
    return trial


def read_config_file(path: Path, is_pickle: bool | None = None) -> Config:
    allowance = Allowance(limits.MAX_CONFIG_INSTRUCTIONS)
    with blaming(path):
        if damage.is_pickle(read_head(path)) if is_pickle is None else is_pickle:
            config = ValueReader(allowance).read(
                read_pickle(path, limits.MAX_PICKLED_CONFIG_BYTES, allowance)
            )
        else:
            tree = _parse_text(path, read_bytes(path, limits.MAX_JSON_BYTES))
            config = _with_names(ValueReader(allowance).read(tree))
        if not isinstance(config, dict):
            raise Unreadable("it does not hold a config, which is a mapping of settings", _GIVE_A_CONFIG)
        if "worker" in config and not is_rllib_config(as_config(config)):
            raise Unreadable("it is a checkpoint, not a config", _GIVE_A_CONFIG)
    return as_config(config)


def read_given_config(given: Any) -> GivenConfig:
    if given is None:
        return GivenConfig()
    if isinstance(given, str | os.PathLike):
        path = Path(os.path.expanduser(given))
        config, source = read_config_file(path), str(path)
    elif isinstance(given, Mapping) or hasattr(given, "to_dict"):
        live = given if isinstance(given, Mapping) else given.to_dict()
        config, source = as_config(_from_live(live, depth=0)), "config"
    else:
        raise RayviveError(f"config must be a dict or the path of a file, not a {type(given).__name__}.")
    config, algorithm = _out_of_experiment(_out_of_wandb(config), source)
    if wraps_config(config) and not is_rllib_config(config):
        return GivenConfig(user_settings=config)
    refuse_mistakes(config, source)
    return GivenConfig(config, algorithm=algorithm)


def _parse_text(path: Path, content: bytes) -> Any:
    if path.suffix.lower() == ".json":
        return _parse_json(content)
    try:  # JSON is all but a part of YAML: tabs and Infinity are the exceptions
        return _parse_json(content)
    except Unreadable:
        return _parse_yaml(content)


def _out_of_wandb(config: Config) -> Config:
    """The config.yaml of Weights & Biases wraps each setting: {lr: {desc: null, value: 0.1}}."""
    settings = {key: entry for key, entry in config.items() if key != "wandb_version"}
    if all(isinstance(entry, dict) and entry.keys() - {"desc"} == {"value"} for entry in settings.values()):
        return {key: entry["value"] for key, entry in settings.items()}
    return config


def _out_of_experiment(config: Config, source: str) -> tuple[Config, str | None]:
    """The files of `rllib train` wrap the config: {name: {run: PPO, env: CartPole-v0, config: {...}}}."""
    if config and all(map(_is_experiment, config.values())):
        if len(config) > 1:
            names = ", ".join(list(config)[:10])
            raise RayviveError(
                f"{source}: it describes several experiments ({names}). Keep only this agent's."
            )
        (config,) = config.values()
    if not _is_experiment(config):
        return config, None
    inner, run = as_config(config.get("config")), config.get("run")
    environment = {"env": config["env"]} if config.get("env") is not None else {}
    return {**inner, **environment}, run if isinstance(run, str) else None


def _is_experiment(value: Any) -> bool:
    if not isinstance(value, dict) or "model" in value:
        return False
    has_config = isinstance(value.get("config"), dict)
    is_bare = value.keys() <= {"run", "env", "stop", "config"} and ("env" in value or "stop" in value)
    return (has_config and ("run" in value or is_bare)) or ("run" in value and is_bare)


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


def _parse_json(content: bytes) -> Any:
    try:
        return json.loads(_text(content))
    except RecursionError:
        raise OverLimit(f"it nests more than {limits.MAX_NESTING} deep") from None
    except ValueError as error:
        raise Unreadable(f"it is not valid JSON, or is cut short ({error})", _MEND_IT) from None


def _parse_yaml(content: bytes) -> Any:
    if len(content) > limits.MAX_YAML_BYTES:
        raise OverLimit(f"it is YAML of more than {limits.MAX_YAML_BYTES // 1024} KiB")
    import yaml

    class Loader(yaml.SafeLoader):
        """Also reads `1e-4` as a number, and Python's tags as inert values."""

    Loader.add_implicit_resolver(
        "tag:yaml.org,2002:float",
        re.compile(r"[-+]?(\d++\.?\d*+|\.\d++)[eE][-+]?\d++$"),
        list("-+0123456789."),
    )
    Loader.add_multi_constructor("tag:yaml.org,2002:python/", _python_value)
    Loader.add_constructor("tag:yaml.org,2002:timestamp", lambda _, node: node.value)
    try:
        # Indentation copied from a web page is made of no-break spaces, which YAML reads as part of the key.
        loader = Loader(_text(content).replace("\xa0", " "))
        node = loader.get_single_node()
        # Merge keys copy what they refer to, so aliases are counted before anything is built.
        _expanded_size(node, {})
        return None if node is None else loader.construct_document(node)
    except RecursionError:
        raise OverLimit(f"it nests more than {limits.MAX_NESTING} deep") from None
    except (yaml.YAMLError, ValueError, LookupError, OverflowError, TypeError) as error:
        raise Unreadable(f"it is not valid YAML ({' '.join(str(error).split())[:300]})", _MEND_IT) from None


def _with_names(value: Any) -> Any:
    """Tune writes classes and functions into params.json as their reprs; these become `Named`."""
    if isinstance(value, dict):
        return {key: _with_names(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_with_names(item) for item in value]
    if isinstance(value, str) and value.startswith("<"):
        if match := _CLASS_REPR.fullmatch(value):
            return Named(match[1] or "", match[2])
        if match := _FUNCTION_REPR.fullmatch(value):
            return Named("", match[1])
    return value


def _text(content: bytes) -> str:
    return content.decode(json.detect_encoding(content), "replace")


def _python_value(loader: Any, kind: str, node: Any) -> Any:
    if kind == "tuple":
        return loader.construct_sequence(node, deep=True)
    module, _, name = kind.partition(":")[2].rpartition(".")
    return Named(module, name or kind)


def _expanded_size(node: Any, sizes: dict[int, int]) -> int:
    if id(node) not in sizes:
        children = node.value if isinstance(getattr(node, "value", None), list) else []
        nodes = [part for child in children for part in (child if isinstance(child, tuple) else [child])]
        sizes[id(node)] = 1 + sum([_expanded_size(child, sizes) for child in nodes])
        if sizes[id(node)] > limits.MAX_VALUES:
            raise OverLimit(f"its aliases expand to more than {limits.MAX_VALUES:,} values")
    return sizes[id(node)]
