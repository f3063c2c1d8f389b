"""Writes `Dockerfile` and `Dockerfile.arm64` from the files in `docker/stages/`, taken in name order."""

from __future__ import annotations

import re
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent

# The only line in which the two files differ.
ARCHITECTURES = {"Dockerfile": "${TARGETARCH}", "Dockerfile.arm64": "arm64"}

HEADER = """\
# Generated from docker/stages/ by `make dockerfiles`. Edit those files, not this one.
#
#   runtime (default)  the base install of rayvive
#   shim               runtime with TensorFlow, for model files and old scripts
#   rllib              runtime with today's RLlib and a CPU torch, for training and clusters
#   ray-wheel          only the rebuilt Ray wheels, for --output
#   legacy             old Python, Ray 0.8.5 and TensorFlow
#
# Needs BuildKit, the default since Docker 23. docs/images.md lists the build arguments.

ARG ARCH={architecture}
"""

# A stage's comment goes with it; what stands above are the file's global arguments.
FIRST_STAGE = re.compile(r"^(#.*\n)*FROM ", re.MULTILINE)


def render(architecture: str) -> str:
    arguments, stages = [], []
    for path in sorted((ROOT / "docker" / "stages").glob("*.dockerfile")):
        text = path.read_text()
        first = FIRST_STAGE.search(text)
        start = first.start() if first else len(text)
        arguments.append(text[:start])
        stages.append(text[start:])
    parts = [HEADER.format(architecture=architecture), *arguments, *stages]
    return "\n\n".join(part.strip() for part in parts if part.strip()) + "\n"


if __name__ == "__main__":
    for name, architecture in ARCHITECTURES.items():
        (ROOT / name).write_text(render(architecture))
