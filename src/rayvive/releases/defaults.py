"""`DEFAULT_CONFIG` and `MODEL_DEFAULTS`, from defaults.json, which tools/release_defaults.py writes.

That file has a section for what all algorithms share, and one for what each changes. A setting, such as
`model/dim`, maps the first recorded release that had a value to that value. Acting never reads the file.
"""

from __future__ import annotations

import copy
import functools
import json
from pathlib import Path
from typing import Any

from rayvive.releases.history import CONFIG_KEYS, MODEL_DEFAULTS, MODEL_KEYS, OLDEST
from rayvive.releases.versions import Version, as_version

ABSENT = "<absent>"
COMMON = "<common>"  # an algorithm no longer changes this setting


@functools.cache
def _table() -> Any:
    return json.loads(Path(__file__).with_suffix(".json").read_bytes())


def default_config(algorithm: str | None, version: Version) -> dict[str, Any]:
    """A new copy, with None in place of each class or function. No algorithm gives `COMMON_CONFIG`.

    A release that was not recorded gets the defaults of the next that was, with its own keys under `model`.
    """
    recorded = _table()["recorded"]
    known = [as_version(text) for text in recorded.get(algorithm, recorded["common"])]
    nearest = next((each for each in known if each >= version), known[-1])
    config: dict[str, Any] = {"model": {}}
    for path, value in (_section("common", nearest) | _section(algorithm, nearest)).items():
        if value != ABSENT:
            section, _, key = path.rpartition("/")
            (config[section] if section else config)[key] = value
    if nearest != version:
        model = {**MODEL_DEFAULTS, **config["model"]}
        config["model"] = {k: model[k] for k, span in MODEL_KEYS.items() if span.holds(max(version, OLDEST))}
    return copy.deepcopy(config)


def model_defaults(version: Version) -> dict[str, Any]:
    return dict(default_config(None, version)["model"])


def top_level_keys() -> frozenset[str]:
    """Those of every algorithm in every recorded release."""
    paths = (path for section in _table()["settings"].values() for path in section)
    return frozenset(path.partition("/")[0] for path in paths).union(CONFIG_KEYS)


@functools.cache
def _section(name: str | None, version: Version) -> dict[str, Any]:
    values = {}
    for path, history in _table()["settings"].get(name, {}).items():
        for since, value in history.items():
            if as_version(since) <= version:
                values[path] = value
    return {path: value for path, value in values.items() if value != COMMON}
