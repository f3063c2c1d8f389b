"""Where the tests find saved agents."""

from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parent.parent
AGENTS = ROOT / "agents"
RECORDED = ROOT / "tests" / "recorded"
SHARED = ROOT.parent / "shared" / "agents"


def shared_case(name):
    """A case of the corpus beside the checkout, such as "wild/flow-ring-ppo-07"."""
    if not (SHARED / name).is_dir():
        pytest.skip(f"../shared/agents/{name} is absent")
    return SHARED / name
