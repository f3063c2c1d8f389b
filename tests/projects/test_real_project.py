"""The small old project in old_stack/, as a real stack and as an image."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from places import AGENTS, ROOT

from rayvive.isolation import isolated

pytestmark = pytest.mark.system

NATIVE = "arm64" if os.uname().machine in ("arm64", "aarch64") else "amd64"
HOST = ROOT / "docker" / "host"


def run(*command, check=True):
    done = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    assert done.returncode == 0 or not check, done.stdout
    return done


@pytest.fixture
def project(tmp_path):
    root = shutil.copytree(Path(__file__).with_name("old_stack"), tmp_path / "corridor")
    shutil.copytree(AGENTS / "ray085_ppo_default" / "agent", root / "agent")
    (root / ".env").write_text("KEY=private")
    return root


def dockerize(project, *flags):
    run(
        sys.executable,
        "-m",
        "rayvive",
        "dockerize",
        project,
        "-o",
        project / "docker",
        "--python=3.9",
        *flags,
    )


def build(project, *options, base=f"rayvive-base:python3.9-{NATIVE}"):
    bases = {
        "BASE": base,
        "BUILD_BASE": f"rayvive-base:python3.9-{NATIVE}",
        "SMOKE_BASE": f"rayvive-base:python3.11-{NATIVE}",
    }
    arguments = [f"--build-arg={name}={image}" for name, image in bases.items()]
    file = f"--file={project / 'docker' / 'Dockerfile'}"
    if "arm64-emulated" in base:
        arguments.append("--build-arg=SYSTEM_PACKAGES=")
    return run(HOST / "build.sh", "--progress=plain", file, *arguments, *options, project)


def smoke(project, *options, base=f"rayvive-base:python3.9-{NATIVE}"):
    """Builds the two stages that download first, so that the old Ray runs with no network."""
    text = (project / "docker" / "Dockerfile").read_text()
    for stage, platform in (("environment", ""), ("rayvive", "--platform=${BUILDPLATFORM} ")):
        tag = f"rayvive-test:project-{stage}"
        build(project, *options * (not platform), "--load", f"--target={stage}", f"--tag={tag}", base=base)
        text = text.replace(f"FROM {stage} AS", f"FROM {platform}{tag} AS")
    (offline := project.with_name("Dockerfile")).write_text(text)
    shutil.copy(project / "docker" / "Dockerfile.dockerignore", offline.parent)
    flags = ["--network=none", "--progress=plain", "--target=smoke", f"--file={offline}"]
    return run("docker", "buildx", "build", *flags, *options, project, check=False)


def in_image(tag, *command):
    return run("docker", "run", "--rm", "--pull=never", "--network=none", tag, *command).stdout


def layers(tag):
    return run("docker", "image", "inspect", '--format={{join .RootFS.Layers " "}}', tag).stdout.split()


@pytest.mark.needs_tool("unshare")
def test_the_project_trains_in_its_stack(project, tmp_path):
    stack = tmp_path / "stack"
    made = run(sys.executable, "-m", "rayvive", "stack", stack, "--project", project, "--python=3.8")
    assert "only for Windows" in made.stdout
    assert (
        "trained 200 steps" in run(*isolated([str(stack / "bin/python"), str(project / "train.py")])).stdout
    )


@pytest.mark.needs_tool("docker")
def test_the_image_trains_and_smoke_finds_a_damaged_agent(project):
    dockerize(project)
    build(project, "--load", "--tag=rayvive-test:project")
    assert "trained 200 steps" in in_image("rayvive-test:project", "python", "train.py")
    facts = in_image("rayvive-test:project", "sh", "-c", "id -u; command -v cc gcc; ls -A /app")
    assert facts.split() == ["1000", "agent", "corridor", "docker", "requirements.txt", "train.py"]

    before = layers("rayvive-test:project")
    (project / "corridor" / "more.py").write_text("")
    build(project, "--load", "--tag=rayvive-test:project")
    assert [a == b for a, b in zip(before, layers("rayvive-test:project"), strict=True)].count(False) == 1

    assert (passed := smoke(project)).returncode == 0, passed.stdout
    checkpoint = project / "agent" / "checkpoint_1" / "checkpoint-1"
    checkpoint.write_bytes(checkpoint.read_bytes()[:-5000])
    failed = smoke(project)
    assert failed.returncode and "FAIL        agent/checkpoint_1/checkpoint-1" in failed.stdout


@pytest.mark.needs_tool("docker")
def test_the_emulated_arm64_image_trains_and_passes_smoke(project):
    # That base has no working apt, so OpenCV must be the build that needs no library.
    dockerize(project, "--without=opencv-python")
    base = run(HOST / "emulate.sh", "rayvive-base:python3.9-arm64").stdout.split()[-1]
    build(project, "--platform=linux/arm64", "--load", "--tag=rayvive-test:project-arm64", base=base)
    image = run(HOST / "emulate.sh", "rayvive-test:project-arm64").stdout.split()[-1]
    assert "trained 200 steps" in in_image(image, "python", "train.py")
    assert (passed := smoke(project, "--platform=linux/arm64", base=base)).returncode == 0, passed.stdout
