"""Whether a TensorFlow device computes what the CPU does.

The comparison runs in a process of its own: a plugin that does not suit its TensorFlow can end the process.
"""

from __future__ import annotations

import json
import os
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path

from rayvive.errors import CheckFailed, MissingDependency, RayviveError
from rayvive.resources import recipe_root

TOLERANCE = 1e-4
_SECONDS_TO_COMPARE = 600


def require_agreement(device: str = "/GPU:0", python: Path | None = None) -> float:
    """The largest difference from the CPU, in this Python or in the `python` of an old stack."""
    comparison = recipe_root() / "legacy" / "compare_devices.py"
    command = [str(python or sys.executable), str(comparison), device]
    environment = {**os.environ, "TF_USE_LEGACY_KERAS": "0" if python else "1", "TF_CPP_MIN_LOG_LEVEL": "3"}
    try:
        done = subprocess.run(
            command, env=environment, capture_output=True, text=True, timeout=_SECONDS_TO_COMPARE
        )
    except subprocess.TimeoutExpired as error:
        raise MissingDependency(f"TensorFlow gave no answer on {device} in {error.timeout:.0f} s") from error
    if done.returncode:
        cause = done.stderr.strip().rpartition("\n")[2] or f"exit status {done.returncode}"
        raise MissingDependency(f"TensorFlow cannot compute on {device}: {cause}")
    return judged(json.loads(done.stdout.splitlines()[-1]))


def judged(differences: Mapping[str, float]) -> float:
    # Written so that NaN fails.
    if wrong := [f"{layer} by {size:.2g}" for layer, size in differences.items() if not size <= TOLERANCE]:
        raise CheckFailed(f"it differs from the CPU: {', '.join(wrong)}")
    return max(differences.values())


def require_metal_in_stack(python: Path, device: str = "/GPU:0") -> None:
    try:
        require_agreement(device, python)
    except RayviveError as error:
        raise type(error)(
            f"Metal cannot be used, so the stack was not made: {error}. Leave out --metal."
        ) from error
