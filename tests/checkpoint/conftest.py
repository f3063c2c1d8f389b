import shutil

import pytest
from checkpoint.samples import FILTERED


@pytest.fixture
def trial(tmp_path):
    """A copy of a real trial: PPO on Ray 0.8.5, with a filter."""
    return shutil.copytree(FILTERED, tmp_path / "trial")
