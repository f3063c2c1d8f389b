"""Reads config files: pickles, and JSON and YAML as Tune writes them and as editors save them."""

from __future__ import annotations

import json
import os
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from rayvive.checkpoint import limits
from rayvive.checkpoint.config.checks import is_lost, model_differences
from rayvive.checkpoint.config.merge import (
    Config,
    KeyPath,
    as_config,
    is_rllib_config,
    merge_configs,
    policy_entries,
)
from rayvive.checkpoint.files import (
    display_path,
    is_pickle,
    read_bytes,
    read_head,
    read_pickle,
    report_errors_for,
)
from rayvive.checkpoint.limits import OverLimit, ReadBudget, Unreadable
from rayvive.checkpoint.pickles.values import ValueReader
from rayvive.checkpoint.saved import Named
from rayvive.errors import RayviveError

# Given a config object, Ray 2 wrote only this into params.json. Its checkpoints hold the config anyway.
_CONFIG_REPR = re.compile(rb'"<[\w.]+ object at 0x')
_MEND_IT = "Mend it, or give another config."
_CLASS_REPR = re.compile(r"<class '(?:([\w.<>]{1,200})\.)?(\w{1,200})'>")
_FUNCTION_REPR = re.compile(r"<function (?:[\w.<>]{1,200}\.)?([\w<>]{1,200}) at 0x[0-9a-fA-F]+>")
_GIVE_A_CONFIG = "Give a file with the trainer's config, such as params.json."


class _NotJson(Unreadable):
    pass


@dataclass
class TrialConfig:
    """`config` is None where no file gave one. `failures` are the files that could not be read.

    `conflicts` are the settings that change actions, and that params.json and params.pkl give differently.
    """

    config: Config | None = None
    user_settings: Config = field(default_factory=dict)
    layers: dict[Path, Config] = field(default_factory=dict)
    failures: list[RayviveError] = field(default_factory=list)
    conflicts: list[KeyPath] = field(default_factory=list)

    def add(self, path: Path, config: Config) -> None:
        """Merge in a source that outranks the earlier ones."""
        self.layers[path] = config
        self.config = merge_configs(self.config or {}, config)


def read_trial_config(files: list[Path], policy_ids: set[str], notes: list[str]) -> TrialConfig:
    trial = TrialConfig()
    for path in files:
        try:
            with report_errors_for(path):
                if _CONFIG_REPR.match(read_head(path)):
                    continue
            config = read_config_file(path, pickled=path.suffix == ".pkl")
        except RayviveError as error:
            trial.failures.append(error)
            continue
        named = policy_entries(config).keys()
        if named and policy_ids.isdisjoint(named) and named != {"default_policy"}:
            notes.append(
                f"{display_path(path)} was left out: it names other policies than the checkpoint holds."
            )
            continue
        trial.layers[path] = config
        if (path.stem == "config" and not is_rllib_config(config)) or not isinstance(
            config.get("model", {}), dict
        ):
            trial.user_settings = config
        elif path.name == "params.pkl":  # the same config as params.json, with nothing lost to text
            trial.conflicts = model_differences(trial.config or {}, config)
            trial.config = {**(trial.config or {}), **config}
        else:
            trial.add(path, config)
    return trial


def read_config_file(path: Path, pickled: bool | None = None) -> Config:
    budget = ReadBudget(limits.MAX_CONFIG_INSTRUCTIONS)
    with report_errors_for(path):
        if is_pickle(read_head(path)) if pickled is None else pickled:
            config = ValueReader(budget).read(read_pickle(path, limits.MAX_PICKLED_CONFIG_BYTES, budget))
        else:
            tree = _parse_text(path, read_bytes(path, limits.MAX_JSON_BYTES))
            config = _with_names(ValueReader(budget).read(tree))
        if not isinstance(config, dict):
            raise Unreadable("it does not hold a config, which is a mapping of settings", _GIVE_A_CONFIG)
        if "worker" in config and not is_rllib_config(as_config(config)):
            raise Unreadable("it is a checkpoint, not a config", _GIVE_A_CONFIG)
    return as_config(config)


def config_from_json(text: str, source: str) -> Any:
    with report_errors_for(Path(source)):
        return _parse_json(os.fsencode(text))


def _parse_text(path: Path, content: bytes) -> Any:
    if path.suffix.lower() == ".json":
        return _parse_json(content)
    try:  # JSON is all but a part of YAML: tabs and Infinity are the exceptions
        return _parse_json(content)
    except _NotJson:
        return _parse_yaml(content)


def _parse_json(content: bytes) -> Any:
    try:
        return json.loads(_text(content), object_pairs_hook=_without_repeats)
    except RecursionError:
        raise OverLimit(f"it nests more than {limits.MAX_NESTING} deep") from None
    except ValueError as error:
        advice = "Write its quotes straight, not curly." if "\u201c" in _text(content) else _MEND_IT
        raise _NotJson(f"it is not valid JSON, or is cut short ({error})", advice) from None


def _without_repeats(pairs: list[tuple[Any, Any]]) -> dict[Any, Any]:
    """Both formats let the last of two equal keys win, without a word."""
    last = dict(pairs)
    for key, value in pairs if len(last) < len(pairs) else ():
        if value is not last[key] and is_lost(key, value, last[key]):
            raise Unreadable(f"it gives `{str(key)[:100]}` twice, differently", "Join the two, or keep one.")
    return last


def _parse_yaml(content: bytes) -> Any:
    if len(content) > limits.MAX_YAML_BYTES:
        raise OverLimit(f"it is YAML of more than {limits.MAX_YAML_BYTES // 1024} KiB")
    import yaml

    class Loader(yaml.SafeLoader):
        """Also reads `1e-4` as a number, and Python's tags as inert values."""

        def construct_mapping(self, node: Any, deep: bool = False) -> Any:
            own = [pair for pair in node.value if pair[0].tag == "tag:yaml.org,2002:str"]
            if len({key.value for key, _ in own}) < len(own):
                _without_repeats([(key.value, self.construct_object(item, deep=True)) for key, item in own])
            return super().construct_mapping(node, deep)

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
