"""The `metal` extra resolves, from wheels alone, for the machines that it is meant for and no others."""

import os

import pytest
from compat.running import python
from places import ROOT

from rayvive.doctor import METAL_TENSORFLOW, NEWEST_METAL_PYTHON

pytestmark = pytest.mark.system

MAC = "aarch64-apple-darwin"


def resolved(extra, platform, version):
    command = [
        "-m",
        "uv",
        "pip",
        "compile",
        "--quiet",
        "--no-header",
        "--no-annotate",
        "--only-binary",
        ":all:",
    ]
    target = ["--extra", extra, "--python-platform", platform, "--python-version", version]
    done = python(
        *command, *target, ROOT / "pyproject.toml", env={**os.environ, "MACOSX_DEPLOYMENT_TARGET": "14.0"}
    )
    assert done.returncode == 0, done.stderr
    return dict(line.split("==") for line in done.stdout.splitlines())


@pytest.mark.parametrize("extra", ["metal", "all"])
@pytest.mark.parametrize("version", ["3.11", "3.12"])
def test_on_apple_silicon(extra, version):
    versions = resolved(extra, MAC, version)
    assert versions["tensorflow-metal"] == "1.2.0"
    assert versions["tensorflow"].startswith(METAL_TENSORFLOW)
    assert versions["tf-keras"].startswith(METAL_TENSORFLOW)
    assert {"tf2onnx", "dm-tree"} <= versions.keys()


@pytest.mark.parametrize(
    ("platform", "version"), [("aarch64-manylinux_2_28", "3.11"), (MAC, f"3.{NEWEST_METAL_PYTHON[1] + 1}")]
)
def test_elsewhere_it_adds_nothing(platform, version):
    assert not {"tensorflow", "tensorflow-metal"} & resolved("metal", platform, version).keys()
