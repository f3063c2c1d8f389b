"""An aarch64 wheel goes from `rayvive build` to an index, and plain pip installs it in a clean image."""

import json
import os
import sys

import pytest
from images.containers import AS_CALLER, call, run_python
from places import ROOT
from rebuild.machines import ACCOUNT, package_index

pytestmark = [pytest.mark.system, pytest.mark.needs_tool("docker"), pytest.mark.needs("pypiserver", "twine")]

BASE = os.environ.get("ARM64_PYTHON39_BASE", "python:3.9-slim-bookworm")
RAYVIVE = (sys.executable, "-m", "rayvive")


def pip_install(url, folder, *requirements):
    """Nothing of Ray runs here, so the container may use the host's network to reach both indexes."""
    options = [AS_CALLER, "--network=host", f"--volume={folder}:/opt/user", "--env=PYTHONUSERBASE=/opt/user"]
    if bundle := os.environ.get("SSL_CERT_FILE"):
        options += [f"--volume={bundle}:/ca.pem:ro", "--env=PIP_CERT=/ca.pem"]
    image = call(ROOT / "docker/host/emulate.sh", BASE).stdout.strip()
    pip = ["python3", "-m", "pip", "install", "--user", "--no-compile", f"--extra-index-url={url}/simple"]
    call("docker", "run", "--rm", "--pull=never", *options, image, *pip, *requirements)


@pytest.fixture(scope="module")
def image_with(tmp_path_factory):
    def make(release, framework):
        folder = tmp_path_factory.mktemp("portable")
        dist, context = folder / "dist", folder / "context"
        (context / "user").mkdir(parents=True)
        target = f"--release={release}", "--arch=arm64", "--python=3.9"
        call(*RAYVIVE, "build", "--core=portable", *target, "-o", dist)
        call(*RAYVIVE, "audit", dist)
        with package_index(folder / "index") as url:
            call(*RAYVIVE, "publish", dist, "--index-url", url, env={**os.environ, **ACCOUNT})
            pip_install(url.rstrip("/"), context / "user", f"ray[rllib,{framework}]=={release}")
        (context / "Dockerfile").write_text(
            f"FROM {BASE}\nCOPY user /opt/user\nENV PYTHONUSERBASE=/opt/user\n"
        )
        image = f"rayvive-test:portable-{release}-{framework}"
        call(ROOT / "docker/host/build.sh", "--load", "--platform=linux/arm64", "--tag", image, context)
        return image

    return make


@pytest.mark.parametrize("framework", ["tf", "torch"])
@pytest.mark.parametrize("release", ["0.8.5", "1.4.1"])
def test_an_agent_of_the_original_core_goes_on(image_with, release, framework):
    mounts = {"/stacks": ROOT / "tests/stacks"}
    script = "/stacks/old_stack/round_trip.py", "continue", f"/stacks/saved/{release}", framework
    done = run_python(image_with(release, framework), *script, mounts=mounts, options=["--shm-size=512m"])
    report = json.loads([line for line in done.stdout.splitlines() if line.startswith('{"ray"')][-1])
    outcome = report[framework]
    assert report["ray"] == release
    assert max(outcome["restored"], outcome["restored_in_worker"], outcome["restored_again"]) < 1e-4
    assert outcome["trained"] > 1e-3 and outcome["tune"] == ["TERMINATED", 2, True]
