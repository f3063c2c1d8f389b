"""Opening a converted agent."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from rayvive.errors import MissingInformation, RayviveError
from rayvive.graph.onnx_io import from_onnx
from rayvive.runtime.policy import Policy
from rayvive.runtime.stored.manifest import (
    MANIFEST_NAME,
    MAX_GRAPH_BYTES,
    damaged,
    read_manifest,
    read_member,
    sha256,
)
from rayvive.runtime.stored.policy_entry import from_entry


def read_agent(folder: Path) -> dict[str, Policy | RayviveError]:
    manifest = read_manifest(folder)
    policies: dict[str, Policy | RayviveError] = {}
    try:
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
    return policies


def _read_policy(folder: Path, entry: dict[str, Any]) -> Policy:
    data = read_member(folder, entry["file"], MAX_GRAPH_BYTES)
    path = folder / entry["file"]
    if len(data) < entry["bytes"]:
        raise damaged(path, f"it is cut short, at {len(data):,} of {entry['bytes']:,} bytes")
    if sha256(data) != entry["sha256"]:
        raise damaged(path, "it was altered after it was written, for its checksum differs")
    try:
        return Policy(from_entry(entry, from_onnx(data, entry["weights"])))
    except RayviveError as error:
        raise damaged(path, str(error).rstrip(".")) from error
