"""Reading and writing a converted agent, whose graphs are vetted as a stranger's would be."""

from __future__ import annotations

import hashlib
import math
import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from rayvive.errors import MissingInformation, NoWeights, RayviveError
from rayvive.graph.builder import ONNX_TYPES
from rayvive.graph.model import Graph
from rayvive.graph.onnx_io import MAX_FILE_BYTES, from_onnx, to_model, write_onnx
from rayvive.graph.session import MAX_STEP_BYTES, make_session
from rayvive.outputs import staged
from rayvive.runtime.manifest import (
    MANIFEST_NAME,
    damaged,
    from_entry,
    is_member,
    manifest_text,
    read_manifest,
    read_member,
    sha256,
    to_entry,
)
from rayvive.runtime.policy import Policy
from rayvive.runtime.session import Session, past_memory_limit
from rayvive.runtime.stored_config import from_stored, stored_config, withheld_settings
from rayvive.spaces import from_json, vector_size

MAX_NODES = 100_000
_BYTES_A_NUMBER = 8  # the widest type
_LARGEST_SHAPE_OPERAND = 64


class StoredAgent(NamedTuple):
    """The arguments of `Agent`."""

    policies: Mapping[str, Policy | RayviveError]
    config: Mapping[str, Any]
    missing_env_settings: tuple[str, ...]
    timesteps_total: int | None
    kl_coeffs: Mapping[str, float]


def vet(graph: Graph, raw_vector_size: int = 0) -> bool:
    """Refuse a graph that is malformed or needs too much memory, and return whether all its sizes are known.

    If they are not, it is tried once under the memory limit.
    """
    _check_order(graph)
    shapes = {name: [1, *port.shape] for name, port in graph.inputs.items()} | _inferred_shapes(graph)
    known = {name: shape for name, shape in shapes.items() if all(isinstance(size, int) for size in shape)}
    if (raw_vector_size + sum(map(math.prod, known.values()))) * _BYTES_A_NUMBER > MAX_STEP_BYTES:
        raise past_memory_limit()
    for name, port in graph.outputs.items():
        if known.get(name) and known[name] != [1, *port.shape]:
            raise RayviveError(f"its output {name!r} has another shape than it declares")
    # A value of unknown rank is reported as having no axes.
    if len(known) == len(shapes) and all(known.values()):
        return True
    zeros = {name: np.zeros((1, *port.shape), port.dtype) for name, port in graph.inputs.items()}
    Session(graph, batch=1, is_capped=True).run(zeros)
    return False


def _check_order(graph: Graph) -> None:
    if len(graph.nodes) > MAX_NODES:
        raise RayviveError(f"it has more than the limit of {MAX_NODES:,} nodes")
    if any(size < 0 for port in (*graph.inputs.values(), *graph.outputs.values()) for size in port.shape):
        raise RayviveError("one of its inputs or outputs has no size")
    known = {"", *graph.inputs, *graph.weights, *graph.constants}
    for node in graph.nodes:
        if not known.issuperset(node.inputs):
            raise RayviveError(f"its {node.op} reads a value that no earlier node makes")
        if not any(node.outputs[:1]) or not known.isdisjoint(filter(None, node.outputs)):
            raise RayviveError(f"its {node.op} makes no value, or one that exists already")
        known.update(node.outputs)


def _inferred_shapes(graph: Graph) -> dict[str, list[Any]]:
    """Of each node's results, as onnxruntime infers them. It also checks each operator and type."""
    arrays = {**graph.weights, **graph.constants}
    small = {name: array for name, array in arrays.items() if array.size <= _LARGEST_SHAPE_OPERAND}
    model = to_model(replace(graph, weights={}, constants=small), batch=1)
    for output in model.graph.output:
        output.type.tensor_type.ClearField("shape")
    for name in arrays.keys() - small.keys():
        tensor = model.graph.input.add(name=name).type.tensor_type
        tensor.elem_type = ONNX_TYPES[arrays[name].dtype.name]
        for size in arrays[name].shape:
            tensor.shape.dim.add(dim_value=size)
    for name in {name for node in graph.nodes for name in node.outputs} - {"", *graph.outputs}:
        model.graph.output.add(name=name)
    try:
        session = make_session(model.SerializeToString(), optimizes=False)
    except Exception as error:
        raise RayviveError(f"it is malformed ({error})") from error
    return {output.name: output.shape for output in session.get_outputs()}


def read_converted(folder: Path) -> StoredAgent:
    """Open a converted agent of any format version. Raises `RayviveError` if it is damaged."""
    manifest = read_manifest(folder)
    try:
        entries = manifest["policies"]
        if len({entry["file"] for entry in entries.values()}) < len(entries):
            raise ValueError("two policies name one file")
        policies = {
            policy_id: _read_policy(folder, entries[policy_id])
            if policy_id in entries
            else _read_reason(folder, policy_id, **manifest["skipped"][policy_id])
            for policy_id in dict.fromkeys(manifest["policy_ids"])
        }
        timesteps = manifest.get("timesteps_total")
        return StoredAgent(
            policies,
            dict(from_stored(manifest.get("config", {}))),
            tuple(map(str, manifest.get("withheld_env_settings", ()))),
            None if timesteps is None else int(timesteps),
            {name: float(number) for name, number in manifest.get("kl_coeffs", {}).items()},
        )
    except (LookupError, TypeError, ValueError, AttributeError, OverflowError, RecursionError) as error:
        raise damaged(folder / MANIFEST_NAME, f"it is malformed ({error!r})") from error


def _read_reason(
    folder: Path, policy_id: str, reason: str, missing_information: bool, no_weights: bool | None = None
) -> RayviveError:
    if no_weights is None:  # formats 1 and 2 said so only in these words
        no_weights = "has no weights in the checkpoint" in reason
    kind = NoWeights if no_weights else MissingInformation if missing_information else RayviveError
    return kind(
        f"{folder}: the policy {policy_id!r} was left out of this converted agent. Convert the "
        f"checkpoint again once this is settled: {reason}"
    )


def _read_policy(folder: Path, entry: dict[str, Any]) -> Policy:
    path = folder / entry["file"]
    if entry["bytes"] > MAX_FILE_BYTES:
        raise damaged(path, f"it is larger than the limit of {MAX_FILE_BYTES:,} bytes")
    data = read_member(folder, entry["file"], entry["bytes"], is_exact=True)
    if sha256(data) != entry["sha256"]:
        raise damaged(path, "it was altered after it was written, for its checksum differs")
    try:
        return checked_policy(entry, from_onnx(data, entry["weights"]))
    except RayviveError as error:
        raise damaged(path, str(error).rstrip(".")) from error


def checked_policy(entry: dict[str, Any], graph: Graph) -> Policy:
    """Vetted before anything is made from it, since a stranger's file may declare any size."""
    has_known_sizes = vet(graph, vector_size(from_json(entry["observation_space"])))
    spec = from_entry(entry, graph)
    for traced in filter(None, (spec.preprocessing.traced, spec.action_rule.traced)):
        has_known_sizes &= vet(traced.graph)
    return Policy(spec, is_capped=not has_known_sizes)


def write_agent(agent: StoredAgent, folder: Path) -> None:
    """Write a converted agent, whole or not at all."""
    withheld = withheld_settings(agent.config)
    content: dict[str, Any] = {
        "policy_ids": list(agent.policies),
        "config": stored_config(agent.config, agent.policies),
        "withheld_env_settings": list(dict.fromkeys([*agent.missing_env_settings, *withheld])),
        "timesteps_total": None if agent.timesteps_total is None else int(agent.timesteps_total),
        "kl_coeffs": {name: float(kl) for name, kl in agent.kl_coeffs.items() if math.isfinite(kl)},
        "policies": {},
        "skipped": {},
    }
    with staged(folder, replaces=is_member, is_folder=True) as scratch:
        scratch.mkdir()
        for index, (policy_id, policy) in enumerate(agent.policies.items()):
            if isinstance(policy, RayviveError):
                content["skipped"][policy_id] = {
                    "reason": _without_location(policy, policy_id),
                    "missing_information": isinstance(policy, MissingInformation),
                    "no_weights": isinstance(policy, NoWeights),
                }
            else:
                # Numbered, because a policy id comes from the checkpoint and may be any text.
                content["policies"][policy_id] = _write_policy(policy, scratch / f"policy_{index}.onnx")
        (scratch / MANIFEST_NAME).write_text(manifest_text(content), "ascii")
        read_manifest(scratch)  # nothing is replaced by an agent that is past a limit of the reader


def _without_location(reason: RayviveError, policy_id: str) -> str:
    """A reason begins with the checkpoint's path or URI, which is private."""
    return re.sub(f"^.*: (?=(the )?policy {re.escape(repr(policy_id))})", "", str(reason))


def _write_policy(policy: Policy, path: Path) -> dict[str, Any]:
    entry = to_entry(policy.spec)
    checked_policy(entry, policy.spec.graph)
    with path.open("w+b") as file:
        write_onnx(policy.spec.graph, file)
        size = file.tell()
        file.seek(0)
        digest = hashlib.file_digest(file, "sha256").hexdigest()
    return {"file": path.name, "bytes": size, "sha256": digest, **entry}
