"""Writing a converted agent."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from rayvive.errors import MissingInformation, RayviveError
from rayvive.graph.onnx_io import to_onnx
from rayvive.outputs import SCRATCH_PREFIX, staged
from rayvive.runtime.policy import Policy
from rayvive.runtime.stored.manifest import MANIFEST_NAME, manifest_text, read_manifest, sha256
from rayvive.runtime.stored.policy_entry import to_entry
from rayvive.runtime.stored.reading import read_agent

_LITTER = (".DS_Store", "Thumbs.db", SCRATCH_PREFIX)


def write_agent(policies: Mapping[str, Policy | RayviveError], folder: Path) -> None:
    entries: dict[str, Any] = {}
    skipped: dict[str, Any] = {}
    with staged(folder) as scratch:
        _check_replaceable(folder)
        scratch.mkdir()
        for index, (policy_id, policy) in enumerate(policies.items()):
            if isinstance(policy, RayviveError):
                is_curable = isinstance(policy, MissingInformation)
                skipped[policy_id] = {"reason": str(policy), "missing_information": is_curable}
                continue
            # Numbered, because a policy id comes from the checkpoint and may be any text.
            name, data = f"policy_{index}.onnx", to_onnx(policy.spec.graph)
            (scratch / name).write_bytes(data)
            entries[policy_id] = {"file": name, "bytes": len(data), "sha256": sha256(data)}
            entries[policy_id].update(to_entry(policy.spec))
        (scratch / MANIFEST_NAME).write_text(manifest_text(entries, skipped, list(policies)), "ascii")
        read_agent(scratch)  # nothing is replaced by an agent that does not open


def _check_replaceable(folder: Path) -> None:
    if not folder.exists():
        return
    if not folder.is_dir():
        raise RayviveError(
            f"{folder}: this is a file, and a converted agent is a folder. Choose another name."
        )
    present = {entry.name for entry in folder.iterdir() if not entry.name.startswith(_LITTER)}
    if others := sorted(present - _files_of_agent(folder)):
        raise RayviveError(
            f"{folder}: it holds {others[0]!r}, which is not part of a converted agent and would be lost. "
            "Choose a new or empty folder."
        )


def _files_of_agent(folder: Path) -> set[str]:
    try:
        return {MANIFEST_NAME, *(entry["file"] for entry in read_manifest(folder)["policies"].values())}
    except (RayviveError, LookupError, TypeError, AttributeError):
        return set()
