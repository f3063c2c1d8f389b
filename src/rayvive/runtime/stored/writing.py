"""Writing a converted agent."""

from __future__ import annotations

import hashlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from rayvive.errors import MissingInformation, RayviveError
from rayvive.graph.onnx_io import write_onnx
from rayvive.outputs import staged
from rayvive.runtime.policy import Policy
from rayvive.runtime.stored.finding import is_member
from rayvive.runtime.stored.manifest import MANIFEST_NAME, manifest_text, read_manifest
from rayvive.runtime.stored.policy_entry import to_entry
from rayvive.runtime.stored.reading import checked_policy


def write_agent(policies: Mapping[str, Policy | RayviveError], config: dict[str, Any], folder: Path) -> None:
    entries: dict[str, Any] = {}
    skipped: dict[str, Any] = {}
    with staged(folder, replaces=is_member, is_folder=True) as scratch:
        scratch.mkdir()
        for index, (policy_id, policy) in enumerate(policies.items()):
            if isinstance(policy, RayviveError):
                is_curable = isinstance(policy, MissingInformation)
                skipped[policy_id] = {"reason": str(policy), "missing_information": is_curable}
            else:
                # Numbered, because a policy id comes from the checkpoint and may be any text.
                entries[policy_id] = _write_policy(policy, scratch / f"policy_{index}.onnx")
        (scratch / MANIFEST_NAME).write_text(manifest_text(entries, skipped, list(policies), config), "ascii")
        read_manifest(scratch)  # nothing is replaced by an agent that is past a limit of the reader


def _write_policy(policy: Policy, path: Path) -> dict[str, Any]:
    entry = to_entry(policy.spec)
    checked_policy(entry, policy.spec.graph)
    with path.open("w+b") as file:
        write_onnx(policy.spec.graph, file)
        size = file.tell()
        file.seek(0)
        digest = hashlib.file_digest(file, "sha256").hexdigest()
    return {"file": path.name, "bytes": size, "sha256": digest, **entry}
