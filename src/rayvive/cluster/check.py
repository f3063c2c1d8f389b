"""Reading a launcher file, and holding it against the installed Ray's schema and the known faults."""

from __future__ import annotations

import importlib.util
import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import yaml

from rayvive.cluster.node_software import NodeSoftware, same_version, software_of
from rayvive.errors import RayviveError, import_extra, missing_extra

_PURPOSE = "Checking a launcher file against Ray's schema"
_MAX_BYTES = 2**20
_MAX_VALUES = 10**6
_DEFAULT_MAX_WORKERS = 2


@dataclass(frozen=True)
class Finding:
    """A `fault` breaks the cluster. A `doubt` may, and the file alone cannot tell."""

    kind: Literal["schema", "python", "ray", "head", "counts"]
    message: str
    severity: Literal["fault", "doubt"] = "fault"


def check_file(path: Path) -> list[Finding]:
    """Read a launcher file and return what is wrong with it."""
    return check_config(_read(path))


def check_config(config: dict[str, Any]) -> list[Finding]:
    """Return what Ray's schema rejects in a launcher config, and the known faults that it lets pass."""
    # The launcher drops these leftovers of Ray 1 before it validates.
    dropped = {"min_workers", *(key for key in ("head_node", "worker_nodes") if not config.get(key))}
    errors = list(_ray_validator().iter_errors({k: v for k, v in config.items() if k not in dropped}))
    findings = [
        Finding("schema", f"{'.'.join(map(str, error.absolute_path)) or 'Top level'}: {error.message[:300]}.")
        for error in errors
    ]
    try:
        findings.extend(_faults(config))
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


def _with_text_keys(value: Any, budget: Any) -> Any:
    """As JSON would hold it, which is what a schema describes."""
    if next(budget, None) is None:
        raise OverflowError
    if isinstance(value, dict):
        return {str(key): _with_text_keys(member, budget) for key, member in value.items()}
    return [_with_text_keys(member, budget) for member in value] if isinstance(value, list) else value


def _faults(config: Mapping[str, Any]) -> Iterator[Finding]:
    """`config` has the types that the schema asks for."""
    node_types = config.get("available_node_types")
    head_name = config.get("head_node_type")
    if node_types is None:
        # The launcher then supplies one type of each, or takes the sections of Ray 1.
        head_name = "head_node"
        node_types = {name: {"node_config": config.get(name) or {}} for name in (head_name, "worker_nodes")}
        node_types["worker_nodes"]["min_workers"] = config.get("min_workers", 0)
    workers = {name: node_type for name, node_type in node_types.items() if name != head_name}
    yield from _count_faults(config.get("max_workers", _DEFAULT_MAX_WORKERS), node_types, workers)
    if head_name not in node_types:
        names = ", ".join(node_types)
        yield Finding("head", f"head_node_type is {head_name!r}. Make it one of the node types: {names}.")
        return
    yield from _head_faults(str(head_name), node_types[head_name]["node_config"])
    head = software_of(config, node_types[head_name], is_head=True)
    for name, node_type in workers.items():
        yield from _version_faults(head, name, software_of(config, node_type, is_head=False))


def _head_faults(name: str, node: Mapping[str, Any]) -> Iterator[Finding]:
    if "machineType" not in node and ("acceleratorType" in node or "acceleratorConfig" in node):
        yield Finding(
            "head", f"The head, {name}, is a TPU, which Ray refuses. Give it a machineType instead."
        )
    if _can_be_taken_away(node):
        yield Finding(
            "head",
            f"The head, {name}, is a preemptible or spot machine, and the whole cluster ends with it. "
            "Make it an on-demand machine.",
        )


def _can_be_taken_away(node: Mapping[str, Any]) -> bool:
    sections: list[Any] = []
    for key in ("scheduling", "schedulingConfig", "InstanceMarketOptions", "azure_arm_parameters"):
        section = node.get(key)
        sections += section if isinstance(section, list) else [section]
    marks = {
        "preemptible": "true",
        "spot": "true",
        "provisioningModel": "spot",
        "MarketType": "spot",
        "priority": "spot",
    }
    return any(
        isinstance(value := section.get(key), str | bool) and str(value).lower() == mark
        for section in sections
        if isinstance(section, dict)
        for key, mark in marks.items()
    )


def _count_faults(limit: int, node_types: Mapping[str, Any], workers: Mapping[str, Any]) -> Iterator[Finding]:
    for name, node_type in node_types.items():
        least = node_type.get("min_workers", 0)
        most = node_type.get("max_workers", None if name in workers else 0)
        if min(least, most or 0) < 0:
            yield Finding("counts", f"{name} has a negative number of workers. Make it 0 or more.")
        elif most is not None and least > most:
            yield Finding(
                "counts", f"{name} has min_workers {least}, above its max_workers {most}. Change one."
            )
        if most is not None and most > limit:
            message = f"{name} has max_workers {most}, but the cluster's max_workers stops it at {limit}."
            yield Finding("counts", message, "doubt")
    needed = sum(node_type.get("min_workers", 0) for node_type in node_types.values())
    if needed > limit:
        yield Finding(
            "counts",
            f"The node types' min_workers add up to {needed}, above the cluster's max_workers {limit}. "
            "Raise that, or lower them.",
        )


def _version_faults(head: NodeSoftware, name: str, worker: NodeSoftware) -> Iterator[Finding]:
    advice = "Run one Docker image on every node, or pin one version in setup_commands."
    kinds: tuple[Literal["python", "ray"], ...] = ("python", "ray")
    for kind in kinds:
        ours, theirs = getattr(head, kind), getattr(worker, kind)
        title = kind.capitalize()
        if ours and theirs:
            if not same_version(ours, theirs):
                yield Finding(kind, f"The head has {title} {ours}, and {name} has {title} {theirs}. {advice}")
        elif kind == "ray" and (head.takes_newest_ray or worker.takes_newest_ray):
            message = (
                f"Ray is installed with no version, so {name} can get another Ray than the head. {advice}"
            )
            yield Finding(kind, message, "fault" if ours or theirs else "doubt")
        elif ours or theirs or head.base != worker.base:
            on_head, on_worker = (
                f"{title} {version}" if version else f"the {title} of {node.base}"
                for version, node in ((ours, head), (theirs, worker))
            )
            # A TPU host never boots the image that the head does.
            is_certain = kind == "python" and not ours and worker.on_tpu_host
            message = (
                f"The head has {on_head}, and {name} has {on_worker}: nothing makes them the same. {advice}"
            )
            yield Finding(kind, message, "fault" if is_certain else "doubt")
