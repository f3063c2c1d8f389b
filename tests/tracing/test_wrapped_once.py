import subprocess
import sys
from pathlib import Path

import pytest
from places import RECORDED


@pytest.mark.needs("tensorflow", "torch")
def test_every_old_name_resolves_and_installing_or_loading_twice_changes_nothing():
    script, case = Path(__file__).with_name("twice.py"), RECORDED / "ray085_ppo_custom_conv_lstm"
    result = subprocess.run([sys.executable, "-P", script, case], capture_output=True, text=True)
    assert (result.returncode, result.stdout) == (0, "same\n"), result.stderr[-3000:]
