"""The legacy image: Ray 0.8.5 on the TensorFlow that arm64 has, against recordings made on TensorFlow 2.0."""

import json
import shutil
import sys

import numpy as np
import pytest
from images.containers import AS_CALLER, call, native_image, run_python
from places import AGENTS, RECORDED, ROOT

from rayvive.real_ray.verify import read_case

pytestmark = [pytest.mark.system, pytest.mark.needs_tool("docker")]

CUSTOM_LSTM = RECORDED / "ray085_ppo_custom_conv_lstm"
RAYVIVE = (sys.executable, "-m", "rayvive")


def users_script(*arguments, options=()):
    mounts = {"/case": CUSTOM_LSTM, "/script.py": ROOT / "tests/images/old_stack/restore_and_train.py"}
    options = [AS_CALLER, "--shm-size=256m", *options]
    result = run_python(
        native_image("legacy"), "/script.py", "/case", *arguments, mounts=mounts, options=options
    )
    return json.loads(next(line for line in result.stdout.splitlines() if line.startswith("{")))


def test_an_unchanged_script_restores_and_trains_on():
    report = users_script("tensorflow-first", "damage", "train")
    assert report["restored"] < 1e-4
    assert "Weights with no variable: ppo/extra/kernel" in report["one_more"]
    assert "Variables with no weight: ppo/logits/bias" in report["one_fewer"]
    assert report["iteration"] == 2
    assert report["trained"] > 1e-4
    assert report["restored_again"] == report["trained"]


def test_without_the_name_mapping_the_lstm_stays_random():
    assert users_script(options=["--env=RAYVIVE_STOCK_RAY=1"])["restored"] > 0.05


@pytest.mark.needs("tensorflow")
def test_verify_passes_on_a_custom_recurrent_model():
    hints = "--model-file", CUSTOM_LSTM / "models.py", "--config", '{"tensorflow_version": 2}'
    result = call(*RAYVIVE, "verify", CUSTOM_LSTM / "agent", *hints)
    assert "same  ppo: against Ray 0.8.5" in result.stdout and "tensorflow_version=2" in result.stdout


def test_verify_runs_a_training_script_in_the_image(tmp_path, monkeypatch):
    """There the project is read-only, and has another path."""
    monkeypatch.chdir(tmp_path)
    shutil.copytree(AGENTS / "ray085_ppo_default/agent", "run", ignore=shutil.ignore_patterns("params.*"))
    for folder in (".git", "bin"):
        (tmp_path / folder).mkdir()
    (tmp_path / "settings.py").write_text("CONFIG = {'env': 'CartPole-v0'}")
    (tmp_path / "bin/train.py").write_text(
        "import ray.tune, settings\nopen(str(id(ray)), 'w')\nray.tune.run('PPO', config=settings.CONFIG)"
    )
    assert "ok    default_policy" in call(*RAYVIVE, "verify", "run", "--script", "bin/train.py").stdout


def test_verify_passes_with_a_trainer_that_expects_a_cluster():
    case = read_case(AGENTS / "ray085_pg_tuple")  # nothing names its algorithm, and IMPALA's network fits
    recording = case.recordings["default_policy"]
    spaces = f"--observation-space={recording.observation_space}", f"--action-space={recording.action_space}"
    result = call(*RAYVIVE, "verify", case.agent_path, *spaces)
    assert "taken as IMPALA" in result.stderr
    assert "no step differs" in result.stdout


def test_record_writes_a_case_that_smoke_replays(tmp_path):
    agent = shutil.copytree(AGENTS / "ray085_ppo_multiagent" / "agent", tmp_path / "my agent, 1")
    case = tmp_path / "case"
    spaces = json.loads((AGENTS / "ray085_ppo_multiagent" / "case.json").read_text())["policies"]
    call(*RAYVIVE, "record", agent, "-o", case, "--steps", "5")
    assert "ok    case: largest error" in call(*RAYVIVE, "smoke", case).stdout
    for policy_id in spaces:
        logits = np.load(case / "expected" / f"{policy_id}.npz")["logits"]
        assert len(np.unique(logits, axis=0)) > 1
        assert len(logits) == 5
