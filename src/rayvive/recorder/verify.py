"""`verify`: record an agent on the old stack, and replay that recording here."""

from __future__ import annotations

import tempfile
from pathlib import Path
from typing import Any

from rayvive.loading import load
from rayvive.recorder.record import record
from rayvive.recorder.stacks import OldStack
from rayvive.runtime.replay import Comparison
from rayvive.smoke import replay_case


def verify(
    path: Path, output: Path | None, stack: OldStack, *, steps: int = 24, seed: int = 0, **hints: Any
) -> dict[str, Comparison]:
    """Compare each policy, opened as `load(path, **hints)` opens it. `output` keeps the recording."""
    agent = load(path, **hints)  # first, since it fails sooner
    with tempfile.TemporaryDirectory(prefix="rayvive-verify-") as scratch:
        case = record(path, output or Path(scratch, "case"), stack, steps=steps, seed=seed, **hints)
        return replay_case(case, agent)
