"""The large arm64 images, emulated on an x86-64 machine: `make test-arm64-images`."""

import json
import sys

import pytest
from images.containers import AS_CALLER, call, run_python
from places import AGENTS, RECORDED, ROOT

pytestmark = [pytest.mark.system, pytest.mark.needs_tool("docker")]


@pytest.mark.parametrize(
    "name",
    [
        pytest.param("ray085_ppo_custom_conv_lstm", marks=pytest.mark.needs("tensorflow"), id="tf"),
        pytest.param("ray085_torch_custom_lstm", marks=pytest.mark.needs("torch"), id="torch"),
    ],
)
def test_an_unchanged_script_trains_on_and_rayvive_matches_what_it_saved(name, tmp_path):
    mounts = {"/case": RECORDED / name, "/script.py": ROOT / "tests/stacks/old_stack/continue_training.py"}
    options = [AS_CALLER, "--shm-size=256m", f"--volume={tmp_path}:/data"]
    script = run_python(
        "rayvive:legacy-arm64", "/script.py", "/case", "trained", mounts=mounts, options=options
    )
    report = json.loads(script.stdout.splitlines()[-1])
    print(report)
    assert report["ray"] == "0.8.5"
    assert max(report["restored"], report["restored_in_worker"]) < 1e-4 < report["trained"]
    assert report["refusal_in_worker"]
    assert report["tune"] == {"status": "TERMINATED", "iterations": 2, "saved": True}

    smoke = call(sys.executable, "-m", "rayvive", "smoke", tmp_path / "trained")
    print(smoke.stdout)
    assert "ok    trained: largest error" in smoke.stdout


def test_the_legacy_image_is_arm64_and_its_commands_start():
    code = "import platform, subprocess as s; print(platform.machine(), flush=True); s.run(['pip', '-V'])"
    machine, pip = run_python("rayvive:legacy-arm64", "-c", code).stdout.splitlines()
    assert (machine, "/opt/legacy/env/" in pip) == ("aarch64", True)


def test_a_recurrent_agent_matches_as_an_rl_module():
    script = ROOT / "tests/images/scripts/replay_as_module.py"
    mounts = {"/case": AGENTS / "overcooked_lstm_085", "/replay.py": script}
    replay = run_python("rayvive:rllib-arm64", "/replay.py", "/case", mounts=mounts, options=[AS_CALLER])
    report = json.loads(replay.stdout.splitlines()[-1])
    print(report)
    assert report.pop("error") <= 1e-4
    assert report == {"is_recurrent_module": True, "cuda": None}
