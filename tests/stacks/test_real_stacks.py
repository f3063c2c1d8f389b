"""Old scripts in real stacks. The tests marked `further` repeat the others for more releases."""

import functools
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from places import AGENTS, RECORDED, ROOT

from rayvive.doctor import require_agreement
from rayvive.isolation import isolated
from rayvive.real_ray.stacks import cached_stack, find_python, plan_stack, releases_here, uv

pytestmark = [pytest.mark.system, pytest.mark.needs("uv")]

SCRIPTS = Path(__file__).parent / "old_stack"
# Some of the configs name the environments that they were recorded in.
AUTHORS_MODULES = f"{ROOT}/tools/recording:{ROOT}/legacy"
# For each release, agents that its original core saved with round_trip.py, and what they computed there.
SAVED = Path(__file__).parent / "saved"
IN_CI = ("0.8.0", "1.4.1", "2.0.1")
LOOPBACK = ["127.0.0.1"]
ALGORITHMS = ["PPO", "IMPALA", "APEX", "DQN", "DDPG"]
# For each release, an agent of each framework that its original core saved and recorded.
CASES = {
    "0.8.4": {
        "tf": AGENTS / "ray084_ppo_lstm_prev_action_reward",
        "torch": RECORDED / "ray084_torch_ppo",
    },
    "0.8.5": {"tf": RECORDED / "ray085_ppo_custom_conv_lstm", "torch": RECORDED / "ray085_torch_custom_lstm"},
    "0.8.6": {
        "tf": AGENTS / "ray086_ppo_lstm_prev_action_reward",
        "torch": RECORDED / "ray086_torch_ppo",
    },
    "0.8.7": {"tf": RECORDED / "ray087_networks", "torch": RECORDED / "ray087_torch_networks"},
    "1.1.0": {"tf": RECORDED / "ray1_1_0_ppo_lstm", "torch": RECORDED / "ray1_1_0_torch_ppo_lstm"},
    "1.13.0": {
        "tf": RECORDED / "ray1_13_0_ppo_custom_keras",
        "torch": RECORDED / "ray1_13_0_ppo_custom_torch",
    },
}


def parameter(release, framework):
    name = f"{release}-{framework}" + ("" if release == "0.8.5" else "-further")
    return pytest.param(release, framework, id=name, marks=pytest.mark.xdist_group(name))


on_both = pytest.mark.parametrize(
    ("release", "framework"), [parameter(release, each) for release in CASES for each in ("tf", "torch")]
)
on_085_tf = pytest.mark.xdist_group("0.8.5-tf")
on_085_torch = pytest.mark.xdist_group("0.8.5-torch")
has_original = pytest.mark.skipif("0.8.5" not in releases_here("original"), reason="no original core here")


def call(*command, **environment):
    done = subprocess.run(
        command, env={**os.environ, **environment}, capture_output=True, text=True, timeout=900
    )
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-6000:]
    return done.stdout


@pytest.fixture(scope="module")
def portable(tmp_path_factory):
    @functools.cache
    def make(release, framework):
        folder = tmp_path_factory.mktemp("stack")
        options = [
            "--release",
            release,
            *(f"--framework={each}" for each in framework.split()),
            "--core=portable",
        ]
        call(sys.executable, "-m", "rayvive", "stack", folder, *options)
        return folder / "bin" / "python"

    return make


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """The JSON that a script prints."""

    def run(python, script, *arguments, **environment):
        command = [python, SCRIPTS / script, *arguments]
        # macOS has no network namespaces. A throwaway machine can do without.
        if not os.environ.get("RAYVIVE_TEST_ON_HOST_NETWORK"):
            command = isolated([Path(__file__).with_name("second_interface.sh"), *command])
            assert command, "Ray is not started on this machine's own network"
        printed = call(
            *command, HOME=str(tmp_path_factory.mktemp("home")), **{"PYTHONPATH": "", **environment}
        )
        return json.loads([line for line in printed.splitlines() if line.startswith("{")][-1])

    return run


@pytest.fixture(scope="module")
def continued(portable, run, tmp_path_factory):
    """The report of training an agent on, and the case that this saved."""

    @functools.cache
    def train(release, framework):
        saved = tmp_path_factory.mktemp("continued") / "case"
        script = "continue_training.py", CASES[release][framework], saved
        return run(portable(release, framework), *script, PYTHONPATH=AUTHORS_MODULES), saved

    return train


@pytest.mark.parametrize(
    "release",
    [
        pytest.param(path.name, id=path.name + ("" if path.name in IN_CI else "-further"))
        for path in sorted(SAVED.glob("[0-9]*"))
    ],
)
def test_an_agent_of_the_original_core_goes_on_with_the_portable_one(portable, run, release):
    python = portable.__wrapped__(release, "tf torch")
    report = run(python, "round_trip.py", "continue", SAVED / release, "tf", "torch")
    shutil.rmtree(python.parent.parent)
    assert report.pop("ray") == release and list(report) == ["tf", "torch"]
    for outcome in report.values():
        assert max(outcome["restored"], outcome["restored_in_worker"], outcome["restored_again"]) < 1e-4
        assert outcome["trained"] > 1e-3 and outcome["strict"]
        assert outcome["tune"] == ["TERMINATED", 2, True]
        assert outcome["listens"] == LOOPBACK


@on_085_tf
def test_the_readmes_stack_is_made_without_micromamba(tmp_path):
    """uv would download this Python, which a machine with only a package mirror cannot."""
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin" / "uv").symlink_to(uv())
    python = find_python(plan_stack("0.8.5", core="portable").python)
    (tmp_path / "bin" / python.resolve().name).symlink_to(python)
    bare = {"PATH": f"{tmp_path}/bin:/usr/bin:/bin", "RAYVIVE_STACKS": str(tmp_path / "home")}
    assert not shutil.which("micromamba", path=bare["PATH"])
    made = call(sys.executable, "-m", "rayvive", "stack", tmp_path / "stack", "--release", "0.8.5", **bare)
    assert "Ray 0.8.5" in made


@on_085_tf
def test_ray_starts_when_it_draws_the_port_of_its_own_agent(portable):
    code = """
import ray
from ray._private.node import Node
draw = Node._get_cached_port
Node._get_cached_port = lambda node, name, **more: 52365 if "gcs" in name else draw(node, name, **more)
ray.init(num_cpus=1)
print(ray.get(ray.put(7)))
"""
    assert call(*isolated([portable("0.8.5", "tf"), "-c", code])).split()[-1] == "7"


def test_pip_installs_an_old_gym_and_cannot_lift_numpy(portable):
    python = portable.__wrapped__("1.13.0", "torch")  # its own, since this changes it
    call(python, "-m", "pip", "install", "ray[rllib]==1.13.0", "gym==0.21.0", "opencv-python")
    code = "import gym, numpy, ray.rllib; print(gym.__version__, numpy.__version__, ray.__version__)"
    assert call(python, "-c", code).split() == ["0.21.0", "1.23.5", "1.13.0"]


def test_further_the_portable_core_of_tensorflow_1s_time_has_its_api(portable):
    code = """
import tensorflow as tf, tensorflow.contrib.slim as slim
from tensorflow.keras.layers import LSTM
slim.fully_connected(tf.placeholder(tf.float32, [None, 2]), 3)
print(*(layer(2).recurrent_activation.__name__ for layer in (LSTM, tf.keras.layers.LSTM)))
"""
    assert call(portable("0.7.6", "tf"), "-c", code).split() == ["hard_sigmoid"] * 2


@on_085_tf
@has_original
def test_the_original_core_listens_on_loopback_unless_a_cluster_is_started(run):
    python = cached_stack("0.8.5", "tf", "original")
    assert run(python, "listen.py", "local") == {"node": "127.0.0.1", "listens": LOOPBACK}
    cluster = run(python, "listen.py", "cluster")
    assert cluster["node"] == "192.0.2.1" and {"0.0.0.0", "::"} & set(cluster["listens"])


@pytest.mark.parametrize("release", ["1.6.0", "1.13.0", "2.9.3", "2.61.0"])
def test_further_original_cores_listen_on_loopback(run, release):
    if release not in releases_here("original"):
        pytest.skip("no original core here")
    report = run(cached_stack(release, "tf", "original"), "listen.py", "local")
    assert report == {"node": "127.0.0.1", "listens": LOOPBACK}


@on_both
def test_an_old_script_restores_trains_saves_and_tunes(continued, release, framework):
    report, saved = continued(release, framework)
    assert report["ray"] == release
    assert max(report["restored"], report["restored_in_worker"]) < 1e-4
    assert ("Variables with no weight" if framework == "tf" else "Missing key") in report["refusal_in_worker"]
    assert report["trained"] > 1e-3
    assert report["tune"] == {"status": "TERMINATED", "iterations": 2, "saved": True}
    assert "1 of 1 cases pass" in call(sys.executable, "-m", "rayvive", "smoke", saved)


@pytest.mark.parametrize(("release", "framework"), [parameter(each, "tf") for each in ("0.7.6", *CASES)])
def test_each_algorithm_trains(portable, run, release, framework):
    report = run(portable(release, framework), "train_algorithms.py", framework, *ALGORITHMS)
    assert list(report) == ALGORITHMS
    for name, trained in report.items():
        assert trained["iterations"] == 2 and trained["steps"] > 0 and trained["change"] > 0, name


@on_085_tf
@has_original
def test_what_the_portable_core_saves_opens_on_the_untouched_original(continued, run, tmp_path):
    saved = shutil.copytree(continued("0.8.5", "tf")[1], tmp_path / "case")
    # Python 3.7 cannot load the function that a later one pickled into the config.
    shutil.copy(CASES["0.8.5"]["tf"] / "agent" / "config.pkl", saved / "agent" / "params.pkl")
    original = cached_stack("0.8.5", "tf", "original")
    assert run(original, "continue_training.py", saved, RAYVIVE_STOCK_RAY="1")["restored"] < 1e-4


@on_085_torch
@has_original
def test_the_core_answers_as_the_original_does_or_names_the_rebuild(portable, run):
    original = run(cached_stack("0.8.5", "tf", "original"), "use_core.py")
    ours = run(portable("0.8.5", "torch"), "use_core.py")
    assert ours["same"] == original["same"]
    for use, message in ours["refused"].items():
        assert original["refused"][use] is None
        assert "use the rebuild" in message


@on_085_torch
def test_a_function_that_python_37_pickled_loads_and_refuses_to_run(portable):
    config = CASES["0.8.5"]["tf"] / "agent" / "config.pkl"
    code = "import pickle, sys; pickle.load(open(sys.argv[1], 'rb'))['multiagent']['policy_mapping_fn'](0)"
    done = subprocess.run(
        [portable("0.8.5", "torch"), "-I", "-c", code, config], capture_output=True, text=True
    )
    assert "RuntimeError: This function was pickled by Python 3.7" in done.stderr


@on_085_tf
def test_the_comparison_behind_metal_runs_in_a_stack(portable):
    assert require_agreement("/CPU:0", portable("0.8.5", "tf")) < 1e-5
