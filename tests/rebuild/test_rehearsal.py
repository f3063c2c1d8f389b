"""The whole wheel pipeline on the stand-in tree, with real bazelisk, Bazel and compilers: `make rehearse`."""

import copy
import json
import os
import shutil
import subprocess
import sys
import uuid
import zipfile
from dataclasses import dataclass
from pathlib import Path

import pytest
from places import ROOT
from rebuild import standin
from rebuild.machines import ACCOUNT, NATIVE_ARCH, image, in_container, package_index, run, trusting, volume

pytestmark = [pytest.mark.system, pytest.mark.needs_tool("docker", "git", "openssl")]
cross = pytest.mark.skipif(NATIVE_ARCH == "arm64", reason="the native build is the aarch64 one")

RAYVIVE = (sys.executable, "-m", "rayvive")
# Enough for Bazel and one hungry compiler, and not for two.
MEMORY_LIMIT = "1150m"


def bazel_4_options(parts):
    overrides = [f"--override={name}={parts}/offline/{name}" for name in ("rules_cc", "rules_java")]
    return [*overrides, f"--bazelrc={parts}/quick.bazelrc"]


@dataclass(frozen=True)
class Stage:
    """What the builds meet, and a volume for the runs of build_ray.sh outside the Dockerfile."""

    folder: Path
    pins: dict
    bundle: Path
    volume: str

    def write_pins(self, pins):
        return standin.write_pins(pins, self.folder / f"pins-{uuid.uuid4().hex}.bzl")

    def quick_pins(self):
        """Without the Python packages, whose compile tells nothing about Bazel."""
        pins = copy.deepcopy(self.pins)
        pins["python"].update(vendored={}, companions={})
        return pins

    def build_ray(self, output, *arguments, pins, work="native", options=()):
        options = [*options, *trusting(self.bundle), "--workdir=/rayvive", f"--volume={ROOT}:/rayvive:ro"]
        options += [f"--volume={self.write_pins(pins)}:/pins.bzl:ro", f"--volume={output}:/output"]
        options += [f"--volume={self.volume}:/scratch"]
        command = ["docker/steps/with-ca.sh", "./build_ray.sh", "--pins=/pins.bzl", "--output=/output"]
        command += [f"--work=/scratch/{work}", "--cache=/scratch/cache"]
        command += bazel_4_options("/rayvive" / standin.PARTS.relative_to(ROOT))
        return in_container("TOOLCHAIN_BASE", *command, *arguments, options=options, network="host")


@pytest.fixture(scope="module")
def stage(tmp_path_factory):
    folder = tmp_path_factory.mktemp("stage")
    pins = standin.make_site(folder / "site")
    copy_out = ["docker", "run", "--rm", "--pull=never", "--network=none", image("TOOLCHAIN_BASE")]
    bazel = subprocess.check_output([*copy_out, "cat", "/usr/bin/bazel-4"])
    standin.add_tools(folder / "site", pins, NATIVE_ARCH, bazel, os.environ.get("BAZELISK"))
    with standin.serving(folder / "site", folder) as bundle, volume() as name:
        yield Stage(folder, pins, bundle, name)


@pytest.fixture(scope="module")
def docker_build(stage):
    """`rayvive build`, through every stage of the real Dockerfile."""
    command = [*RAYVIVE, "build", "--python=3.7", "--network=host", "--output", stage.folder / "dist"]
    # The comment keeps Docker from answering with the layers of an earlier rehearsal.
    pins = stage.write_pins(stage.pins)
    pins.write_text(f"{pins.read_text()}# {pins.name}\n")
    command += ["--pins", pins, "--bazel-flag=--copt=-DSTANDIN_FED", "--build-arg=CACHE_NAME=rehearsal"]
    command += [
        f"--build-arg={name}={image(name)}" for name in ("TOOLCHAIN_BASE", "LEGACY_BASE", "BUILD_BASE")
    ]
    command += bazel_4_options(standin.PARTS)
    build = run(*command, SSL_CERT_FILE=str(stage.bundle), XDG_CACHE_HOME=str(stage.folder))
    assert build.returncode == 0
    return build


@pytest.fixture(scope="module")
def dist(stage, docker_build):
    return stage.folder / "dist"


@pytest.fixture(scope="module")
def starved_build(stage):
    """build_ray.sh by itself, from an empty cache, under a real memory limit."""
    output = stage.folder / "starved"
    output.mkdir()
    limit = [f"--memory={MEMORY_LIMIT}", f"--memory-swap={MEMORY_LIMIT}"]
    build = stage.build_ray(
        output, "--jobs=4", "--bazel-flag=--copt=-DSTANDIN_HUNGRY", pins=stage.pins, options=limit
    )
    assert build.returncode == 0
    return build


def hashes(folder):
    return {path.name: standin.sha256(path) for path in folder.iterdir()}


def own_wheel(folder):
    (wheel,) = folder.glob(f"{standin.NAME}-*.whl")
    return wheel


def build_record(wheel):
    with zipfile.ZipFile(wheel) as archive:
        return json.loads(archive.read(f"{standin.NAME}-0.8.5+rayvive.1.dist-info/rayvive-build.json"))


def test_the_docker_stages_build_audit_and_smoke_test_a_wheel(docker_build, dist):
    assert sorted(name.split("-cp37")[0] for name in hashes(dist)) == [
        "constraints.txt",
        "msgpack-0.6.2",
        f"{standin.NAME}-0.8.5+rayvive.1",
    ]
    for step in ("Fetching standin-0.8.5", "Analysing //:ray_pkg", "Auditing", "ok  an async actor", "took"):
        assert step in docker_build.stdout
    for sha256 in hashes(dist).values():
        assert sha256 in docker_build.stdout


def test_the_wheel_records_what_was_really_fetched(stage, dist):
    record = build_record(own_wheel(dist))
    assert (record["source"]["commit"], record["tools"]["bazel"]) == (stage.pins["source"]["commit"], "4.2.3")
    confirmed = {component["name"]: component["confirmed"] for component in record["components"]}
    assert confirmed["boost"] and not confirmed["standin/never-fetched"]


@pytest.mark.needs("pypiserver")
def test_it_is_uploaded_with_a_valid_sbom_and_pip_installs_it(dist, tmp_path):
    from cyclonedx.schema import SchemaVersion
    from cyclonedx.validation.json import JsonStrictValidator

    with package_index(tmp_path / "index") as url:
        assert (
            run(*RAYVIVE, "publish", dist, "--index-url", url, "--records", tmp_path, **ACCOUNT).returncode
            == 0
        )
        script = f"pip install --no-deps --index-url {url}/simple {standin.NAME}==0.8.5 msgpack"
        script += f" && python -c 'import msgpack, {standin.NAME} as built; print(built._raylet.jump(41))'"
        installed = in_container("LEGACY_BASE", "sh", "-c", script, network="host")
    assert installed.stdout.split()[-1] == "42"
    sbom = (tmp_path / f"{own_wheel(dist).name}.cdx.json").read_text()
    assert JsonStrictValidator(SchemaVersion.V1_6).validate_str(sbom) is None
    assert {"boost", "psutil", "pickle5-backport"} <= {
        part["name"] for part in json.loads(sbom)["components"]
    }


def test_a_compile_killed_for_memory_goes_on_with_fewer_jobs(starved_build):
    assert f"Compiling with 4 jobs ({MEMORY_LIMIT[:-1]} MB of memory" in starved_build.stdout
    assert "killed for lack of memory with 4 jobs; going on with 2" in starved_build.stdout


def test_two_builds_that_share_no_cache_folder_or_job_count_give_the_same_bytes(stage, dist, starved_build):
    assert hashes(stage.folder / "starved") == hashes(dist)


def test_a_warm_cache_still_fills_a_fresh_tree(stage, starved_build, tmp_path):
    pins = stage.quick_pins()
    build = stage.build_ray(tmp_path, "--bazel-flag=--copt=-DSTANDIN_HUNGRY", "wheel", pins=pins)
    assert build.returncode == 0
    assert "cache hit" in build.stdout
    raylet = f"{standin.NAME}/core/src/ray/raylet/raylet"
    with (
        zipfile.ZipFile(own_wheel(tmp_path)) as warm,
        zipfile.ZipFile(own_wheel(stage.folder / "starved")) as cold,
    ):
        assert warm.read(raylet) == cold.read(raylet)


def test_an_ordinary_compile_error_is_not_retried(stage, starved_build, tmp_path):
    pins = stage.quick_pins()
    build = stage.build_ray(tmp_path, "--jobs=4", "--bazel-flag=--copt=-DSTANDIN_BROKEN", "wheel", pins=pins)
    assert build.returncode == 1
    assert build.stdout.count("==> Compiling with") == 1
    assert "an ordinary compile error" in build.stdout.partition("First error:")[2]
    assert "The full log is /scratch/cache/logs/" in build.stdout
    assert not hashes(tmp_path)


def test_without_the_distdir_the_dead_address_stops_the_build(stage, tmp_path):
    pins = stage.quick_pins()
    pins["distdir"] = {}
    # A cache of its own: an earlier build has left the archive in the usual one.
    build = stage.build_ray(tmp_path, "--cache=/scratch/empty-cache", pins=pins, work="no-distdir")
    assert build.returncode == 2
    assert "error: The repository boost could not be downloaded" in build.stdout
    assert "Get boost.tar.gz elsewhere, put it in a folder, and give --distdir" in build.stdout
    assert not hashes(tmp_path)


def cross_build(stage, output, pins):
    pins = copy.deepcopy(pins)
    pins["bazel"]["flags"]["arm64"] += [
        "--cpu=aarch64",
        "--crosstool_top=//bazel/aarch64:suite",
        "--host_crosstool_top=//bazel/aarch64:suite",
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
