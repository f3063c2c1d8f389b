"""The whole wheel pipeline on the stand-in, with real bazelisk, Bazel and compilers: `make rehearse`."""

import json
import subprocess
import uuid
import zipfile

import pytest
from rebuild import standin
from rebuild.machines import ACCOUNT, image, in_container, package_index, run
from rebuild.rehearsal import RAYVIVE, bazel_4_options, hashes, own_wheel, set_stage

pytestmark = [pytest.mark.system, pytest.mark.needs_tool("docker", "git", "openssl")]

# Enough for Bazel and one hungry compiler, and not for two.
MEMORY_LIMIT = "1050m"


@pytest.fixture(scope="module")
def stage(tmp_path_factory):
    with set_stage(tmp_path_factory.mktemp("stage"), port=18085) as stage:
        yield stage


def never_used_copy(name):
    """The wheel is the same every time, so on the same base Docker would skip its audit and smoke test."""
    tag = f"rayvive-rehearsal:{name.lower()}"
    dockerfile = f"FROM {image(name)}\nENV REHEARSAL={uuid.uuid4().hex}\n"
    subprocess.run(
        ["docker", "buildx", "build", "--load", "-t", tag, "-"], input=dockerfile.encode(), check=True
    )
    return tag


@pytest.fixture(scope="module")
def docker_build(stage):
    """`rayvive build`, through every stage of the real Dockerfile."""
    command = [*RAYVIVE, "build", "--python=3.7", "--network=host", "--output", stage.folder / "dist"]
    # The comment keeps Docker from answering with the layers of an earlier rehearsal.
    pins = stage.write_pins(stage.pins)
    pins.write_text(f"{pins.read_text()}# {pins.name}\n")
    command += ["--pins", pins, "--bazel-flag=--copt=-DSTANDIN_FED", "--build-arg=CACHE_NAME=rehearsal"]
    command.append(f"--build-arg=TOOLCHAIN_BASE={image('TOOLCHAIN_BASE')}")
    command += [f"--build-arg={name}={never_used_copy(name)}" for name in ("BUILD_BASE", "LEGACY_BASE")]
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
    assert record["source"]["commit"] == stage.pins["source"]["commit"]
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
