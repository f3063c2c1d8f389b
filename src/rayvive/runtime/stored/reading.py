"""Opening a converted agent."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from rayvive.errors import MissingInformation, RayviveError
from rayvive.graph.model import Graph
from rayvive.graph.onnx_io import MAX_FILE_BYTES, from_onnx
from rayvive.runtime.policy import Policy
from rayvive.runtime.stored.manifest import (
    MANIFEST_NAME,
    damaged,
    read_manifest,
    read_member,
    sha256,
)
from rayvive.runtime.stored.policy_entry import from_entry
from rayvive.runtime.stored.vetting import vet
from rayvive.spaces import from_json, vector_size


def read_converted(folder: Path) -> tuple[dict[str, Policy | RayviveError], dict[str, Any]]:
    """The policies, and what was kept of the config."""
    manifest = read_manifest(folder)
    policies: dict[str, Policy | RayviveError] = {}
    try:
        config = dict(manifest.get("config", {}))
        files = [entry["file"] for entry in manifest["policies"].values()]
        if len(set(files)) < len(files):
            raise ValueError("two policies name one file")
        for policy_id in dict.fromkeys(manifest["policy_ids"]):
            if policy_id in manifest["policies"]:
                policies[policy_id] = _read_policy(folder, manifest["policies"][policy_id])
            else:
                skipped = manifest["skipped"][policy_id]
                kind = MissingInformation if skipped["missing_information"] else RayviveError
                policies[policy_id] = kind(
                    f"{folder}: the policy {policy_id!r} was left out of this converted agent. Convert the "
                    f"checkpoint again once this is settled: {skipped['reason']}"
                )
    except (LookupError, TypeError, ValueError, AttributeError, OverflowError) as error:
        raise damaged(folder / MANIFEST_NAME, f"it is malformed ({error!r})") from error
    return policies, config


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
