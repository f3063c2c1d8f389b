"""`--script` gives `evaluate` its environment and its policy mapping."""

import json
import pickle
from pathlib import Path

import numpy as np
import pytest
from compat.running import python

SCRIPT = Path(__file__).with_name("old_stack") / "train_pair.py"
LAYERS = {"fc_1": (4, 256), "fc_2": (256, 256), "fc_out": (256, 2), "value_out": (256, 1)}
LAYERS |= {"fc_value_1": LAYERS["fc_1"], "fc_value_2": LAYERS["fc_2"]}


@pytest.fixture
def bare_checkpoint(tmp_path):
    state = {name: {} for name in ("even", "odd")}
    for name, weights in state.items():
        for layer, shape in LAYERS.items():
            weights[f"{name}/{layer}/kernel"] = np.zeros(shape, "f")
            weights[f"{name}/{layer}/bias"] = np.zeros(shape[1], "f")
    path = tmp_path / "checkpoint-1"
    path.write_bytes(pickle.dumps({"worker": pickle.dumps({"filters": {}, "state": state}, 3)}, 3))
    return path


@pytest.mark.parametrize(
    ("flags", "prize", "second"),
    [([], 7, "odd"), (["--workers", 2, "--env-config", '{"bonus": 3}', "--policy", "1=even"], 8, "even")],
)
def test_a_bare_checkpoint_plays_its_script_s_game(bare_checkpoint, flags, prize, second):
    flags = ["--script", SCRIPT, "--release", "0.8.5", "--episodes", 2, "--json", *flags]
    done = python("-m", "rayvive", "evaluate", bare_checkpoint, *flags)
    assert done.returncode == 0, done.stderr
    report = json.loads(done.stdout)
    assert report["env"] == "prized"
    for episode in report["episodes"]:
        assert episode["return_by_agent"] == {"0": prize, "1": 1}
        assert episode["policy_by_agent"] == {"0": "even", "1": second}
