"""The audit and the smoke test on upstream's own wheel. Part of `make rehearse`."""

import shutil
import sys

import pytest
from places import ROOT
from rebuild.machines import NATIVE_ARCH, SYSTEM_BUNDLE, in_container, run, trusting, volume
from rebuild.standin import REAL_PINS, sha256
from rebuild.wheels import rayvive, read_zip, write_zip

pytestmark = pytest.mark.system

PUBLISHED = REAL_PINS["published"]


@pytest.fixture(scope="module")
def published(tmp_path_factory):
    folder = tmp_path_factory.mktemp("published")
    download = [sys.executable, "-m", "pip", "download", "--quiet", "--no-deps", "--dest", folder]
    run(
        *download,
        "--platform=manylinux1_x86_64",
        "--python-version=3.7",
        "--abi=cp37m",
        PUBLISHED["requirement"],
    )
    assert sha256(folder / PUBLISHED["file"]) == PUBLISHED["sha256"]["3.7"]
    return folder / PUBLISHED["file"]


def retagged(wheel, folder):
    # `wheel tags` refuses upstream's own name, which differs from the tag inside.
    copy = shutil.copy(wheel, folder / wheel.name.replace("manylinux1", "linux"))
    retag = run(sys.executable, "-m", "wheel", "tags", "--remove", "--platform-tag=linux_aarch64", copy)
    assert retag.returncode == 0


def without_raylet(wheel, folder):
    files = read_zip(wheel)
    write_zip(
        folder / wheel.name, {path: files[path] for path in files if not path.endswith("raylet/raylet")}
    )


def without_execute_bits(wheel, folder):
    write_zip(folder / wheel.name, {path: (content, False) for path, (content, _) in read_zip(wheel).items()})


def test_it_passes_the_audit_with_a_warning_about_its_tag(published):
    result = rayvive("audit", published)
    assert result.exit_code == 0
    assert "native files: 12" in result.stdout
    assert "warning [glibc] the tag manylinux1_x86_64 is untrue" in result.stdout


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (retagged, "ray/_raylet.so is for EM_X86_64, but the tag says aarch64"),
        (without_raylet, "ray/core/src/ray/raylet/raylet is missing"),
        (without_execute_bits, "ray/core/src/ray/raylet/raylet has no execute bit"),
    ],
)
def test_a_damaged_copy_fails(published, tmp_path, damage, words):
    damage(published, tmp_path)
    result = rayvive("audit", tmp_path)
    assert result.exit_code == 1
    assert words in result.stdout


@pytest.mark.skipif(NATIVE_ARCH != "amd64", reason="upstream's wheel is for x86-64")
def test_it_passes_the_smoke_test(published):
    """With the constraints and the small /dev/shm of the Dockerfile's stage, but with no network."""
    with volume() as name:
        options = [f"--volume={name}:/packages", f"--volume={published.parent}:/wheels:ro"]
        options += [f"--volume={ROOT}:/rayvive:ro", "--workdir=/rayvive", "--env=PYTHONPATH=/packages"]
        install = [
            "docker/steps/with-ca.sh",
            "pip",
            "install",
            "--quiet",
            "--no-compile",
            "--target=/packages",
        ]
        install += ["--constraint", REAL_PINS["wheel"]["constraints"], f"/wheels/{published.name}"]
        installed = in_container(
            "LEGACY_BASE", *install, options=options + trusting(SYSTEM_BUNDLE), network="host"
        )
        assert installed.returncode == 0
        smoke = in_container("LEGACY_BASE", "python", "recipe/old_stack/smoke_wheel.py", options=options)
    assert smoke.returncode == 0
    assert f"ok  import ray 0.8.5 ({REAL_PINS['source']['commit']})" in smoke.stdout
    assert "ok  an async actor" in smoke.stdout
    assert "ok  a large array" in smoke.stdout
