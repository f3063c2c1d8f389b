import importlib.util

import pytest
import yaml
from click.testing import CliRunner

from rayvive.cli.main import cli
from rayvive.cluster.check import check_config

needs_schema = pytest.mark.needs("ray", "jsonschema")
MACHINE = {"machineType": "n2-standard-2"}
TPU = {"acceleratorType": "v2-8", "runtimeVersion": "v2-alpha"}


def launcher(head=MACHINE, worker=MACHINE, worker_type=(), **top):
    node_types = {
        "boss": {"resources": {}, "node_config": head},
        "hand": {"resources": {}, "node_config": worker, **dict(worker_type)},
    }
    base = {"cluster_name": "c", "provider": {"type": "gcp"}, "max_workers": 4, "head_node_type": "boss"}
    return {**base, "available_node_types": node_types, **top}


def setups(head, worker, **more):
    return launcher(head_setup_commands=[head], worker_setup_commands=[worker], **more)


def images(head, worker):
    return launcher(docker={"container_name": "ray", "head_image": head, "worker_image": worker})


def check(path):
    return CliRunner().invoke(cli, ["cluster", "--check", str(path)])


FAULTY = {
    "conda": (setups("conda create -y -n ray python=3.7", "conda install python==3.8.5"), "python"),
    "interpreters": (setups("python3.9 -m pip list", "sudo apt-get install python3.10"), "python"),
    "wheel tags": (setups(*(f"pip install ray-2.0.0-cp{n}-cp{n}-any.whl" for n in (37, 38))), "python"),
    "patch versions": (setups("uv venv --python 3.11.7", "pyenv install -s 3.11.9"), "python"),
    "image pythons": (images("rayproject/ray:2.9.0-py39", "rayproject/ray:2.9.0-py310-gpu"), "python"),
    "pinned head, TPU runtime": (
        launcher(worker=TPU, head_setup_commands=["conda install python=3.7"]),
        "python",
    ),
    "bare head, TPU runtime": (launcher(worker=TPU), "python"),
    "requirements": (setups("pip install 'ray[default]==2.9.0'", "pip install -U ray==2.9.1"), "ray"),
    "one side unpinned": (setups("pip install ray==2.9.0", 'pip install -U "ray[default]" jax'), "ray"),
    "image rays": (images("rayproject/ray-ml:2.9.0", "rayproject/ray-ml:2.10.0"), "ray"),
    "one type's own setup": (
        launcher(
            setup_commands=["pip install ray==2.9.0"],
            worker_type={"worker_setup_commands": ["pip install ray==2.8.0"]},
        ),
        "ray",
    ),
    "one type's own image": (
        launcher(
            docker={"container_name": "ray", "image": "rayproject/ray:2.9.0"},
            worker_type={"docker": {"worker_image": "rayproject/ray:2.8.0"}},
        ),
        "ray",
    ),
    "TPU head": (launcher(head=TPU, worker=TPU), "head"),
    "TPU head by topology": (
        launcher(head={"acceleratorConfig": {"type": "V4", "topology": "2x2x1"}}),
        "head",
    ),
    "preemptible head": (launcher(head={**MACHINE, "scheduling": [{"preemptible": True}]}), "head"),
    "GCP spot head": (launcher(head={**MACHINE, "scheduling": {"provisioningModel": "SPOT"}}), "head"),
    "AWS spot head": (launcher(head={"InstanceMarketOptions": {"MarketType": "spot"}}), "head"),
    "unknown head": (launcher(head_node_type="chief"), "head"),
    "min above max": (launcher(worker_type={"min_workers": 3, "max_workers": 2}), "counts"),
    "min above the cluster's max": (launcher(worker_type={"min_workers": 7}), "counts"),
    "negative": (launcher(worker_type={"min_workers": -1}), "counts"),
    "unknown key": (launcher(max_worker=3), "schema"),
    "wrong type": (launcher(max_workers="four"), "schema"),
    "section of the wrong type": (launcher(available_node_types=["boss"]), "schema"),
}

SOUND = {
    "plain": launcher(),
    "not preemptible": launcher(head={**MACHINE, "scheduling": [{"preemptible": False}]}),
    "less exact": setups("conda install python=3.8.5", "python3.8 -m pip list"),
    "head raised to the TPU's Python": launcher(
        worker=TPU,
        setup_commands=["pip install ray==2.0.0"],
        head_setup_commands=["conda install python=3.8.5"],
    ),
    "other packages": setups("pip install xarray==0.20.1 xgboost-ray==0.1.9", "pip install ipython==3.2"),
    "comments": setups("true  # was ray==1.0.0 on python3.7", "true"),
    "CPU and GPU images": images("rayproject/ray:2.9.0-py310-cpu", "rayproject/ray:2.9.0-py310-gpu"),
    "empty sections of Ray 1": launcher(head_node={}, worker_nodes={}, min_workers=0),
}


@needs_schema
@pytest.mark.parametrize("name", FAULTY)
def test_each_fault_is_found_alone(name):
    config, kind = FAULTY[name]
    assert [finding.kind for finding in check_config(config) if finding.severity == "fault"] == [kind]


@needs_schema
@pytest.mark.parametrize("name", SOUND)
def test_sound_files_have_no_findings(name):
    assert check_config(SOUND[name]) == []


@needs_schema
def test_faults_give_exit_status_1_and_both_versions(tmp_path):
    path = tmp_path / "cluster.yaml"
    path.write_text(yaml.safe_dump({**FAULTY["conda"][0], "surplus\x1b[2J": 1}))
    result = check(path)
    assert result.exit_code == 1
    assert "The head has Python 3.7, and hand has Python 3.8.5" in result.stdout
    assert "2 faults" in result.stderr
    assert "\x1b" not in result.output


@needs_schema
def test_what_the_file_cannot_settle_is_a_doubt(tmp_path):
    path = tmp_path / "cluster.yaml"
    path.write_text(yaml.safe_dump(images("example.org/one", "example.org/another")))
    result = check(path)
    assert result.exit_code == 0
    assert "doubt (python)" in result.stdout


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (None, "cannot be read"),
        (b"", "not a launcher file"),
        (b"- a list", "not a launcher file"),
        (b"a: [", "not valid YAML"),
        (b"\x80\x04\xff", "not valid YAML"),
        (b"a: &loop [*loop]", "without bound"),
    ],
)
def test_unreadable_files_are_bad_input(tmp_path, content, cause):
    path = tmp_path / "cluster.yaml"
    if content is not None:
        path.write_bytes(content)
    result = check(path)
    assert result.exit_code == 2
    assert cause in result.stderr
    assert str(path) in result.stderr


def test_without_ray_the_extra_is_named(tmp_path, monkeypatch):
    path = tmp_path / "cluster.yaml"
    path.write_text(yaml.safe_dump(launcher()))
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    result = check(path)
    assert result.exit_code == 3
    assert "rayvive[rllib]" in result.stderr
