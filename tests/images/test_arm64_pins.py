"""What the larger arm64 images install resolves for aarch64. Only metadata is downloaded."""

import re
import sys

import pytest
from images.containers import call
from places import ROOT

pytestmark = [pytest.mark.system, pytest.mark.needs("uv")]


def resolve(python, *files, from_source=()):
    options = [
        "--python-version",
        python,
        "--python-platform",
        "aarch64-manylinux_2_36",
        "--only-binary=:all:",
    ]
    options += [f"--no-binary={name}" for name in from_source]
    result = call(sys.executable, "-m", "uv", "pip", "compile", "--python", sys.executable, *options, *files)
    return dict(re.findall(r"^([\w.-]+)==(\S+)", result.stdout, re.MULTILINE))


def added(*names):
    return [ROOT / "docker" / "requirements" / f"{name}.txt" for name in names]


@pytest.fixture
def lists(tmp_path):
    call(
        sys.executable,
        ROOT / "docker/steps/list_requirements.py",
        ROOT / "pyproject.toml",
        tmp_path / "lists",
    )
    return lambda *names: [tmp_path / "lists" / f"{name}.txt" for name in names]


def test_the_shim_image(lists):
    pins = resolve("3.11", *lists("base", "tensorflow"), *added("old-scripts"))
    assert {"tensorflow", "tf2onnx", "onnxruntime", "dill"} <= pins.keys()


def test_the_rllib_image_has_no_cuda(lists):
    pins = resolve("3.11", *lists("base", "rllib", "torch"), *added("cluster-node", "cpu-torch"))
    assert {"ray", "torch", "onnxruntime"} <= pins.keys()
    assert not [name for name in pins if name.startswith(("nvidia", "cuda", "triton"))]


@pytest.mark.parametrize("python", ["3.7", "3.8"])
def test_the_legacy_image_pins_all_that_it_needs(python):
    requirements = ROOT / "legacy" / "requirements.txt"
    pins = resolve(python, requirements, from_source=["gym", "msgpack"])  # the rebuild compiles msgpack
    assert pins["tensorflow-cpu-aws"] == "2.10.1"
    assert {f"{name}=={version}" for name, version in pins.items()} <= set(
        re.findall(r"^[\w.=-]+", requirements.read_text(), re.MULTILINE)
    )
