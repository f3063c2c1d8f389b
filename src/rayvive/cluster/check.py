"""Reading a launcher file, and holding it against the installed Ray's schema and the known faults."""

from __future__ import annotations

import importlib.util
import json
from pathlib import Path
from typing import Any

import yaml

from rayvive.cluster.faults import Finding, find_faults
from rayvive.errors import RayviveError, import_extra, missing_extra

_PURPOSE = "Checking a launcher file against Ray's schema"
_MAX_BYTES = 2**20
_MAX_VALUES = 10**6


def check_file(path: Path) -> list[Finding]:
    return check_config(_read(path))


def check_config(config: dict[str, Any]) -> list[Finding]:
    # The launcher drops these leftovers of Ray 1 before it validates.
    dropped = {"min_workers", *(key for key in ("head_node", "worker_nodes") if not config.get(key))}
    errors = list(_ray_validator().iter_errors({k: v for k, v in config.items() if k not in dropped}))
    findings = [
        Finding("schema", f"{'.'.join(map(str, error.absolute_path)) or 'Top level'}: {error.message[:300]}.")
        for error in errors
    ]
    try:
        findings.extend(find_faults(config))
    except (TypeError, AttributeError, KeyError):
        # A section of the wrong type hides the other faults until it is put right.
        if not errors:
            findings.append(Finding("schema", "min_workers must be a whole number."))
    return findings


def _ray_validator() -> Any:
    """The schema is read from Ray's folder: importing Ray would take seconds."""
    ray = importlib.util.find_spec("ray")
    schema = Path(ray.origin).parent / "autoscaler" / "ray-schema.json" if ray and ray.origin else None
    if schema is None or not schema.is_file():
        raise missing_extra("ray", "rllib", _PURPOSE)
    jsonschema = import_extra("jsonschema", "rllib", _PURPOSE)
    rules = json.loads(schema.read_bytes())
    return jsonschema.validators.validator_for(rules)(rules)


def _read(path: Path) -> dict[str, Any]:
    try:
        with path.open("rb") as file:
            text = file.read(_MAX_BYTES + 1)
        config = yaml.safe_load(text) if len(text) <= _MAX_BYTES else None
        if isinstance(config, dict):
            return dict(_with_text_keys(config, iter(range(_MAX_VALUES))))
    except OSError as error:
        raise RayviveError(f"{path}: cannot be read ({error.strerror}). Check the path.") from error
    except (yaml.YAMLError, ValueError) as error:
        problem = " ".join(str(error).split())
        raise RayviveError(f"{path}: is not valid YAML ({problem}). Correct it, and check again.") from error
    except (RecursionError, OverflowError) as error:
        raise RayviveError(f"{path}: nests or repeats itself without bound. Remove such aliases.") from error
    raise RayviveError(f"{path}: is not a launcher file. Pass the YAML file that you would give to `ray up`.")


def _with_text_keys(value: Any, allowance: Any) -> Any:
    """As JSON would hold it, which is what a schema describes."""
    if next(allowance, None) is None:
        raise OverflowError
    if isinstance(value, dict):
        return {str(key): _with_text_keys(member, allowance) for key, member in value.items()}
    return [_with_text_keys(member, allowance) for member in value] if isinstance(value, list) else value
