"""Where the tests find saved agents."""

import os
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parent.parent
AGENTS = ROOT / "agents"
RECORDED = ROOT / "tests" / "recorded"
# Further cases, such as other people's agents, which cannot be kept here. No claim of the docs rests on them.
SHARED = Path(os.environ.get("RAYVIVE_CORPUS") or ROOT.parent / "shared" / "agents")


def shared_case(name):
    """A case of the outside corpus, such as "wild/flow-ring-ppo-07"."""
    if not (SHARED / name).is_dir():
        pytest.skip(f"the outside corpus (RAYVIVE_CORPUS) has no {name}")
    return SHARED / name
