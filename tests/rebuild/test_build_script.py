"""What build_ray.sh refuses before Bazel starts. Every address in its pins is a local path."""

import os
import sys

import pytest
from places import ROOT
from rebuild import standin
from rebuild.machines import NATIVE_ARCH, run

pytestmark = [
    pytest.mark.skipif(sys.platform != "linux", reason="build_ray.sh runs on Linux"),
    pytest.mark.needs_tool("git", "gcc", "g++", "curl"),
]


@pytest.fixture
def pins(tmp_path):
    pins = standin.make_site(tmp_path / "site", address=(tmp_path / "site").as_uri())
    pins["wheel"]["pythons"] = ["{}.{}".format(*sys.version_info)]
    pins["machine"].update(newest_gcc=99, programs=[])
    return pins


@pytest.fixture
def refusal(tmp_path, pins):
    def build(status, *arguments):
        given = [f"--pins={standin.write_pins(pins, tmp_path / 'pins.bzl')}", f"--output={tmp_path / 'dist'}"]
        given += [f"--python={os.path.realpath(sys.executable)}"]
        environment = {"XDG_CACHE_HOME": str(tmp_path), "BAZELISK": "", "PIP_NO_INDEX": "1"}
        result = run(ROOT / "build_ray.sh", *given, *arguments, **environment)
        assert result.returncode == status
        assert not (tmp_path / "dist").exists()
        return result.stdout.partition("error: ")[2]

    return build


@pytest.mark.parametrize(
    ("arguments", "status", "words"),
    [
        (["--arch", "riscv64"], 2, "Choose amd64 or arm64"),
        (["--jobs", "0"], 2, "a whole number above zero"),
        (["--override", "upb"], 2, "NAME=FOLDER"),
        (["--source", "no-such-folder"], 2, "is not a folder"),
        (["--python", "no-such-python"], 3, "Cannot run the Python"),
        (["--arch", "amd64" if NATIVE_ARCH == "arm64" else "arm64"], 3, "Build on a native"),
        (["wheel"], 2, "Run the steps toolchain and sources first"),
        (["toolchain"], 3, "Cannot download bazelisk"),
        (["--bazelisk", __file__], 2, "is pinned"),
    ],
)
def test_bad_arguments(refusal, arguments, status, words):
    assert words in refusal(status, *arguments)


@pytest.mark.parametrize(
    ("need", "words"),
    [
        ({"least_memory_mb": 10**9}, "Raise the limit"),
        ({"least_disk_mb": 10**12}, "Free some space"),
        ({"newest_gcc": 4}, "needs GCC 4 or older"),
    ],
)
def test_a_machine_that_cannot_build_it(refusal, pins, need, words):
    pins["machine"].update(need)
    assert words in refusal(3)


def test_a_tag_at_another_commit_is_refused_and_the_log_is_kept(refusal, pins, tmp_path):
    real, pins["source"]["commit"] = pins["source"]["commit"], "1" * 40
    message = refusal(2, "sources")
    (log,) = tmp_path.glob("rayvive/cache/logs/*.log")
    assert f"at commit {real}, but {'1' * 40} is pinned" in message
    assert f"The full log is {log}" in message
    assert real in log.read_text()


def test_a_tree_that_declares_another_boost(refusal, pins):
    pins["distdir"]["boost"]["sha256"] = "2" * 64
    assert f"bazel/ray_deps_setup.bzl lacks {'2' * 64}" in refusal(2, "sources")


def test_a_clone_that_is_gone_is_named(refusal, pins):
    pins["clones"]["pickle5-backport"]["urls"].pop()
    assert "--override pickle5-backport=FOLDER" in refusal(2, "sources")


def test_a_published_wheel_with_the_wrong_hash(refusal, pins, tmp_path):
    (tmp_path / "site" / pins["published"]["file"]).write_text("not it")
    assert pins["published"]["sha256"]["3.7"] in refusal(2, "--distdir", tmp_path / "site", "sources")


def test_a_scratch_folder_that_holds_other_files_is_left_alone(refusal, tmp_path):
    assert "did not put there" in refusal(2, "--work", tmp_path / "site")
    assert (tmp_path / "site/boost.tar.gz").exists()


def test_somebody_s_own_constraints_are_not_replaced(refusal, tmp_path):
    (tmp_path / "site/constraints.txt").write_text("mine")
    assert "is not from this recipe" in refusal(2, "--output", tmp_path / "site")
    assert (tmp_path / "site/constraints.txt").read_text() == "mine"
