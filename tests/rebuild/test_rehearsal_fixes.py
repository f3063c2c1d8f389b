"""The distdir and the aarch64 fix are each needed, and the fix works. Part of `make rehearse`."""

import copy
import shutil
import sys

import pytest
from places import ROOT
from rebuild import standin
from rebuild.machines import NATIVE_ARCH, image, in_container, run
from rebuild.rehearsal import RAYVIVE, hashes, own_wheel, set_stage

pytestmark = [pytest.mark.system, pytest.mark.needs_tool("docker", "git", "openssl")]
cross = pytest.mark.skipif(NATIVE_ARCH == "arm64", reason="the native build is the aarch64 one")


@pytest.fixture(scope="module")
def stage(tmp_path_factory):
    with set_stage(tmp_path_factory.mktemp("stage"), port=18086) as stage:
        yield stage


def test_without_the_distdir_the_dead_address_stops_the_build(stage, tmp_path):
    pins = stage.quick_pins()
    pins["distdir"] = {}
    # A cache of its own: another build leaves the archive in the usual one.
    build = stage.build_ray(tmp_path, "--cache=/scratch/empty-cache", pins=pins, work="no-distdir")
    assert build.returncode == 2
    assert "error: The repository boost could not be downloaded" in build.stdout
    assert "Get boost.tar.gz elsewhere, put it in a folder, and give --distdir" in build.stdout
    assert not hashes(tmp_path)


def test_a_bazel_with_another_hash_is_not_run(stage, tmp_path):
    pins = stage.quick_pins()
    real, pins["bazel"]["sha256"][NATIVE_ARCH] = pins["bazel"]["sha256"][NATIVE_ARCH], "0" * 64
    build = stage.build_ray(tmp_path, "--cache=/scratch/wrong-bazel", "toolchain", pins=pins)
    assert build.returncode == 2
    assert f"error: The downloaded Bazel has the hash {real}" in build.stdout


def cross_build(stage, output, pins):
    pins = copy.deepcopy(pins)
    pins["bazel"]["flags"]["arm64"] += [
        "--cpu=aarch64",
        "--crosstool_top=//bazel/aarch64:suite",
        "--extra_toolchains=//bazel/aarch64:toolchain",
        "--host_crosstool_top=@bazel_tools//tools/cpp:toolchain",
        "--platforms=//bazel/aarch64:platform",
    ]
    return stage.build_ray(
        output, "--arch=arm64", pins=pins, work="cross", options=["--env=CC=aarch64-linux-gnu-gcc"]
    )


@cross
@pytest.mark.needs_tool("qemu-aarch64-static")
def test_the_aarch64_wheel_passes_the_audit_and_runs_under_qemu(stage, tmp_path):
    assert cross_build(stage, tmp_path, stage.pins).returncode == 0
    wheel = own_wheel(tmp_path)
    assert wheel.name.endswith("linux_aarch64.whl")
    assert run(*RAYVIVE, "audit", tmp_path).returncode == 0

    # No arm64 Python 3.7 is packaged, so Debian's 3.11 runs it.
    packages = tmp_path / "packages"
    target = ["--python-platform=aarch64-manylinux_2_28", "--python-version=3.11", "--target", packages]
    assert (
        run(sys.executable, "-m", "uv", "pip", "install", *target, "--only-binary=:all:", "numpy").returncode
        == 0
    )
    assert (
        run(sys.executable, "-m", "wheel", "unpack", "--dest", tmp_path / "unpacked", wheel).returncode == 0
    )
    shutil.move(next(tmp_path.glob(f"unpacked/*/{standin.NAME}")), packages)
    options = [
        "--platform=linux/arm64",
        f"--volume={shutil.which('qemu-aarch64-static')}:/qemu:ro",
        f"--volume={packages}:/packages:ro",
        f"--volume={ROOT / 'recipe/old_stack/smoke_wheel.py'}:/smoke_wheel.py:ro",
        *("--env=PYTHONPATH=/packages", "--env=STANDIN_EMULATOR=/qemu", "--env=QEMU_CPU=cortex-a72"),
    ]
    python = (
        "/usr/bin/python3" if image("ARM64_BASE").startswith("rayvive-base") else "/usr/local/bin/python3"
    )
    smoke = in_container("ARM64_BASE", "/qemu", python, "/smoke_wheel.py", standin.NAME, options=options)
    assert smoke.returncode == 0
    assert "on aarch64" in smoke.stdout
    assert "ok  a large array" in smoke.stdout


@cross
def test_without_the_aarch64_fix_the_analysis_fails(stage, tmp_path):
    pins = stage.quick_pins()
    pins["overrides"] = {}
    build = cross_build(stage, tmp_path, pins)
    assert build.returncode == 1
    assert "error: A repository has no case for this architecture" in build.stdout
    assert "==> Analysing" in build.stdout
    assert "==> Compiling with" not in build.stdout
