"""The files of a converted agent: how they are recognised, and what the manifest holds."""

from __future__ import annotations

import hashlib
import json
import os
import re
from dataclasses import asdict, fields
from pathlib import Path
from typing import Any, get_args

import numpy as np

from rayvive import spaces
from rayvive._version import __version__
from rayvive.errors import RayviveError
from rayvive.graph.model import Array, Graph, StepGraph, state_in
from rayvive.graph.onnx_io import PRODUCER
from rayvive.graph.policy_spec import (
    ActionRule,
    Distribution,
    ObservationFilter,
    Origin,
    PixelPreprocessing,
    PolicySpec,
    Preprocessing,
    Scaling,
)
from rayvive.graph.traced import Traced
from rayvive.outputs import is_litter, signed

MANIFEST_NAME = "manifest.json"
FORMAT = "rayvive-agent"
FORMAT_VERSION = 3
MAX_MANIFEST_BYTES = 64 * 2**20
MAX_MANIFEST_VALUES = 4_000_000
MAX_MANIFEST_CONTAINERS = 500_000
_LFS_POINTER = b"version https://git-lfs"


def sha256(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def _checksum(manifest: dict[str, Any]) -> str:
    """Of the content, so that line ends and indentation may change on the way."""
    content = {key: value for key, value in manifest.items() if key != "checksum"}
    return sha256(json.dumps(content, separators=(",", ":")).encode())


def manifest_text(content: dict[str, Any]) -> str:
    """Return the manifest with this content, between its format and its checksum."""
    manifest = {
        "format": FORMAT,
        "format_version": FORMAT_VERSION,
        "written_by": f"rayvive {__version__}",
        **content,
    }
    return json.dumps({**manifest, "checksum": _checksum(manifest)}, indent=1, allow_nan=False) + "\n"


def damaged(path: Path, cause: str) -> RayviveError:
    return RayviveError(f"{path}: {cause}. Copy the converted agent again, or convert the checkpoint again.")


def read_member(folder: Path, name: str, limit: int, is_exact: bool = False) -> bytes:
    """A file of the agent's own folder; no name or link leads out of it. Its size is checked first."""
    path = folder / name
    try:
        if Path(name).name != name or path.resolve().parent != folder.resolve():
            raise damaged(path, "it lies outside the agent's folder")
        if not path.is_file():
            raise damaged(path, "the file is missing")
        size = path.stat().st_size
        with path.open("rb") as file:
            if file.read(len(_LFS_POINTER)) == _LFS_POINTER:
                raise RayviveError(f"{path}: this is a Git LFS pointer, not the file. Run `git lfs pull`.")
        if size > limit:
            raise damaged(path, f"it has {size:,} bytes, where at most {limit:,} belong")
        if is_exact and size < limit:
            raise damaged(path, f"it is cut short, at {size:,} of {limit:,} bytes")
        return path.read_bytes()
    except (OSError, ValueError, RuntimeError) as error:
        raise damaged(path, f"it cannot be read ({error})") from error


def read_manifest(folder: Path) -> dict[str, Any]:
    """Return the manifest, once its size, format, version and checksum are checked."""
    path = folder / MANIFEST_NAME
    data = read_member(folder, MANIFEST_NAME, MAX_MANIFEST_BYTES)
    # Counted before parsing: two bytes of JSON can take a hundred in memory.
    if data.count(b",") > MAX_MANIFEST_VALUES or sum(map(data.count, b"[{:")) > MAX_MANIFEST_CONTAINERS:
        limits = f"{MAX_MANIFEST_VALUES:,} values or {MAX_MANIFEST_CONTAINERS:,} lists, objects and keys"
        raise damaged(path, f"it is over the limit of {limits}")
    try:
        manifest = json.loads(data)
        if not isinstance(manifest, dict) or manifest.get("format") != FORMAT:
            raise damaged(path, "it is not the manifest of a converted agent")
        checksum = _checksum(manifest)
    except (ValueError, RecursionError) as error:
        raise damaged(path, f"it is cut short or is not JSON ({error})") from error
    version = manifest.get("format_version")
    if type(version) is not int or version < 1:
        raise damaged(path, "it has no valid format_version")
    if version > FORMAT_VERSION:
        raise RayviveError(
            f"{path}: its format version {version} is newer than the {FORMAT_VERSION} that rayvive "
            f"{__version__} reads. Upgrade rayvive."
        )
    if manifest.get("checksum") != checksum:
        raise damaged(path, "it was altered after it was written, for its checksum differs")
    return manifest


# An export's metadata, as protobuf spells this key. A converted agent's graph has none.
EXPORT_SIGNATURE = b"\x0a\x06origin\x12"
_GRAPH_NAME = re.compile(r"policy_[0-9]+\.onnx")
_MARKER_BYTES = 4096


def converted_folder(path: Path) -> Path | None:
    """The converted agent that `path` is, is a file of, or holds as its only content.

    A damaged one is found too, so that its damage gets named.
    """
    try:
        if path.is_file():
            return path.parent if is_member(path) else None
        while path.is_dir() and not _is_converted(path):
            entries = [name for name in os.listdir(path) if not (name.startswith(".") or is_litter(name))]
            if len(entries) != 1 or (path / entries[0]).is_symlink():
                return None
            path /= entries[0]
        return path if path.is_dir() else None
    except (OSError, ValueError):
        return None


def is_member(path: Path) -> bool:
    """Whether `convert` wrote this file. One that is damaged beyond telling is known by the others."""
    if not _is_member_name(path) or not path.is_file():
        return False
    return _has_our_marker(path) or (not _is_foreign_file(path) and _is_converted(path.parent))


def _is_member_name(path: Path) -> bool:
    return path.name == MANIFEST_NAME or bool(_GRAPH_NAME.fullmatch(path.name))


def _is_converted(folder: Path) -> bool:
    candidates = (folder / MANIFEST_NAME, *filter(_is_member_name, folder.glob("policy_*.onnx")))
    return any(path.is_file() and _has_our_marker(path) for path in candidates)


def _has_our_marker(path: Path) -> bool:
    if path.name == MANIFEST_NAME:
        return FORMAT.encode() in _start(path)
    return PRODUCER.encode() in _start(path)[:16] and not signed(EXPORT_SIGNATURE)(path)


def _is_foreign_file(path: Path) -> bool:
    """Another program's JSON object or ONNX file, as far as its first bytes tell, or one of our exports."""
    start = _start(path)
    if path.name == MANIFEST_NAME:
        is_closed = start.rstrip().endswith(b"}") or len(start) == _MARKER_BYTES
        return start.lstrip().startswith(b"{") and is_closed and b"policy_ids" not in start
    return len(start) > 16 and start.startswith(b"\x08")


def _start(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(_MARKER_BYTES)


def to_entry(spec: PolicySpec) -> dict[str, Any]:
    """Return a policy's entry in the manifest: all of it but the nodes and arrays of its graph."""
    rule = spec.filter
    return {
        "origin": asdict(spec.origin),
        "observation_space": spaces.to_json(spec.observation_space),
        "action_space": spaces.to_json(spec.action_space),
        "preprocessing": _settings(spec.preprocessing),
        "filter": rule
        and {"mean": _numbers(rule.mean), "divisor": _numbers(rule.divisor), "clip": rule.clip},
        "action_rule": _settings(spec.action_rule),
        "initial_state": [_numbers(state) if state.any() else 0 for state in spec.graph.initial_state],
        "memory_states": list(spec.graph.memory_states),
        "weights": list(spec.graph.weights),
    }


def _settings(rule: Preprocessing | ActionRule) -> dict[str, Any]:
    return {**asdict(rule), "traced": rule.traced and rule.traced.to_json()}


def _numbers(array: Array) -> list[float]:
    numbers: list[float] = array.ravel().tolist()
    return numbers


def from_entry(entry: dict[str, Any], graph: Graph) -> PolicySpec:
    """Raises the built-in errors of a lookup or a conversion where `entry` is malformed."""
    step_graph = StepGraph(
        **{field.name: getattr(graph, field.name) for field in fields(Graph)},
        initial_state=tuple(
            _read_state(numbers, graph.inputs[state_in(index)].shape)
            for index, numbers in enumerate(entry["initial_state"])
        ),
        memory_states=tuple(int(index) for index in entry["memory_states"]),
    )
    return PolicySpec(
        spaces.from_json(entry["observation_space"]),
        spaces.from_json(entry["action_space"]),
        step_graph,
        _read_preprocessing(**entry["preprocessing"]),
        None if entry["filter"] is None else _read_filter(**entry["filter"]),
        _read_action_rule(**entry["action_rule"]),
        Origin(**{key: None if text is None else str(text) for key, text in entry["origin"].items()}),
    )


def _read_state(numbers: list[float] | int, shape: tuple[int, ...]) -> Array:
    spaces.Box(shape)  # the same limit on size as a space has
    return np.zeros(shape, np.float32) if numbers == 0 else np.array(numbers, np.float32).reshape(shape)


def _read_preprocessing(
    one_hot_multi_discrete: bool,
    ram_scaling: Any,
    pixels: Any,
    ram_wraps: bool,
    traced: Any = None,
    dict_order: Any = "unknown",
) -> Preprocessing:
    """The defaults, here and in `ActionRule`, are what format version 1 meant by leaving those keys out."""
    if dict_order not in ("unknown", "by_position", "by_name"):
        raise ValueError(f"unknown dict_order {dict_order}")
    if ram_scaling is not None:
        offset, divisor = ram_scaling
        ram_scaling = (float(offset), float(divisor))
    if pixels is not None:
        pixels = PixelPreprocessing(**{**pixels, "dim": int(pixels["dim"])})
    return Preprocessing(
        bool(one_hot_multi_discrete),
        ram_scaling,
        pixels,
        bool(ram_wraps),
        traced and Traced.from_json(**traced),
        dict_order,
    )


def _read_filter(mean: list[float], divisor: list[float], clip: float | None) -> ObservationFilter:
    limit = None if clip is None else float(clip)
    return ObservationFilter(np.array(mean, np.float64), np.array(divisor, np.float64), limit)


def _read_action_rule(
    epsilon: float, noise_stddev: float, log_std_range: list[float], traced: Any = None, **rest: Any
) -> ActionRule:
    lowest, highest = log_std_range
    rule = ActionRule(
        epsilon=float(epsilon),
        noise_stddev=float(noise_stddev),
        log_std_range=(float(lowest), float(highest)),
        traced=traced and Traced.from_json(**traced),
        **rest,
    )
    if rule.distribution not in get_args(Distribution) or rule.scaling not in get_args(Scaling):
        raise ValueError(f"unknown action rule {rule.distribution}, {rule.scaling}")
    if (rule.distribution == "traced") != (rule.traced is not None):
        raise ValueError("a traced distribution lacks its graph")
    return rule
