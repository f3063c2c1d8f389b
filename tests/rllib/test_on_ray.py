"""Runs `on_ray.py` where Ray has no network, since it looks for cloud metadata addresses."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from places import ROOT

ISOLATED = [sys.executable, "-m", "rayvive.isolation"]


@pytest.mark.needs("ray", "torch")
@pytest.mark.needs_tool("unshare")
def test_training_and_workers():
    # Not under tmp_path: Ray's sockets need a short one.
    with tempfile.TemporaryDirectory() as scratch:
        settings = {"HOME": scratch, "RAY_TMPDIR": scratch, "PYTHONPATH": f"{ROOT / 'src'}:{ROOT / 'tests'}"}
        # Each worker would otherwise spend seconds on importing TensorFlow, where that is installed.
        settings["RLLIB_TEST_NO_TF_IMPORT"] = "1"
        # At their usual niceness, workers starve beside the other tests.
        settings["RAY_worker_niceness"] = "0"
        inherited = {name: value for name, value in os.environ.items() if name != "RAY_ADDRESS"}
        result = subprocess.run(
            [*ISOLATED, sys.executable, "-m", "pytest", "--tb=short", Path(__file__).with_name("on_ray.py")],
            env={**inherited, **settings, "OMP_NUM_THREADS": "1", "RAY_USAGE_STATS_ENABLED": "0"},
            capture_output=True,
            text=True,
            timeout=1200,
        )
    assert result.returncode == 0, result.stdout + result.stderr
