"""`rayvive build`, with a script in Docker's place. The rehearsal runs it on the real one."""

import hashlib
import re
import shlex
import sys

import pytest
from places import ROOT
from rebuild.wheels import rayvive

DOCKER = """#!/bin/sh
case "$1 $2" in
"buildx version") exit ${NO_BUILDX:-0} ;;
"version --format") echo arm64; exit ${NO_ENGINE:-0} ;;
esac
for word; do
    case $word in
    type=local,dest=*) results=${word#*dest=} ;;
    LEGACY_PYTHON=*) python=${word#*=} ;;
    esac
done
/bin/cp -R "$word/recipe/local" "$HOME/local"
echo "#9 0.1 ==> Compiling for $python"
if [ "$python" = "$FAILS_FOR" ]; then printf '%s\\n' "$FAILURE"; exit 1; fi
[ -z "$LEAVES_NOTHING" ] || exit 0
/bin/mkdir -p "$results" && printf %s "$python" >"$results/ray-$python.whl"
echo "$CONSTRAINTS_HEADING" >"$results/constraints.txt"
"""


@pytest.fixture
def build(tmp_path, monkeypatch):
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/docker").write_text(DOCKER)
    (tmp_path / "bin/docker").chmod(0o755)
    monkeypatch.chdir(tmp_path)
    machine = {
        "PATH": str(tmp_path / "bin"),
        "HOME": str(tmp_path),
        "XDG_CACHE_HOME": str(tmp_path / "cache"),
    }
    heading = re.search('CONSTRAINTS_HEADING="(.*)"', (ROOT / "recipe/steps/wheel.sh").read_text())[1]
    machine |= {"BAZELISK": None, "BUILDX_BUILDER": None, "CONSTRAINTS_HEADING": heading}
    return lambda *options, **environment: rayvive(
        "build", "--arch=arm64", *options, **(machine | environment)
    )


def test_the_printed_command_asks_for_the_wheels_alone(build):
    result = build("--dry-run", "--python=3.8", "--jobs=2", https_proxy="http://me:hunter2@proxy.invalid")
    words = shlex.split(result.stdout)
    assert words[:3] == ["docker", "buildx", "build"]
    assert {"linux/arm64", "ray-wheel", "type=local,dest=dist", "LEGACY_PYTHON=3.8", "JOBS=2"} <= set(words)
    assert "https_proxy" in words
    assert "hunter2" not in result.output
    assert words[-1] == str(ROOT)


def test_both_pythons_are_built_and_listed_with_their_hashes(build, tmp_path):
    result = build()
    assert result.exit_code == 0
    assert sorted(path.name for path in tmp_path.glob("dist/*.whl")) == ["ray-3.7.whl", "ray-3.8.whl"]
    assert f"3 bytes  {hashlib.sha256(b'3.8').hexdigest()}" in result.stdout
    assert "Compiling for 3.8\n    took 0:" in result.stderr


def test_it_replaces_its_own_earlier_output(build):
    assert [build().exit_code for _ in range(2)] == [0, 0]


@pytest.mark.parametrize("name", ["constraints.txt", "ray-3.8.whl"])
def test_it_replaces_nobody_else_s_file(build, tmp_path, name):
    (tmp_path / "dist").mkdir()
    (tmp_path / "dist" / name).write_text("mine")
    assert build().exit_code == 2
    assert {path.name: path.read_text() for path in (tmp_path / "dist").iterdir()} == {name: "mine"}


def test_the_user_s_inputs_reach_the_context(build, tmp_path):
    for name in ("tree/WORKSPACE", "archives/upb.zip", "upb/BUILD"):
        (tmp_path / name).parent.mkdir()
        (tmp_path / name).touch()
    options = ["--source=tree", "--distdir=archives", "--override=upb=upb", "--bazel-flag=--copt=-DA=b c"]
    assert build("--python=3.7", *options).exit_code == 0
    for name in ("source/WORKSPACE", "distdir/upb.zip", "overrides/upb/BUILD"):
        assert (tmp_path / "local" / name).is_file()
    assert shlex.split((tmp_path / "local/bazelrc").read_text()) == ["build", "--copt=-DA=b c"]


@pytest.mark.parametrize(
    ("failure", "status", "words"),
    [
        (
            "#9 1.0 error: No upb.\n#9 1.0 Give --distdir.\n#9 ERROR: exit code: 2",
            2,
            "No upb.\nGive --distdir.",
        ),
        ("#9 ERROR: exit code: 137", 3, "more memory"),
        ("ERROR: write /var/lib/docker/x: no space left on device", 3, "disk is full"),
        (
            "ERROR: failed to resolve source metadata for python:3.8-buster: not found",
            3,
            "python:3.8-buster.",
        ),
        ("ERROR: cannot reach https://me:hunter2@proxy.invalid/", 1, "https://***@proxy.invalid"),
    ],
)
def test_a_failure_names_its_cause_keeps_the_log_and_leaves_no_wheel(build, tmp_path, failure, status, words):
    result = build(FAILS_FOR="3.8", FAILURE=failure)
    (log,) = tmp_path.glob("cache/rayvive/builds/*/build.log")
    assert result.exit_code == status
    assert words in result.stderr
    assert f"The full log is {log}" in result.stderr
    assert "Compiling for 3.7" in log.read_text()
    assert "hunter2" not in log.read_text() + result.output
    assert not (tmp_path / "dist").exists()


@pytest.mark.parametrize(
    ("options", "environment", "status", "words"),
    [
        (["--arch=riscv64"], {}, 2, "Choose amd64 or arm64"),
        (["--arch=amd64"], {}, 3, "Bazel 3 needs a native"),
        (["--override=upb"], {}, 2, "give NAME=FOLDER"),
        (["--bazel-flag=copt"], {}, 2, "takes one flag"),
        (["--bazel-flag=--remote_header=token=hunter2"], {}, 2, "holds a credential"),
        (
            ["--dry-run", "--build-arg=https_proxy=http://me:hunter2@proxy.invalid"],
            {},
            2,
            "holds a credential",
        ),
        (["--output", sys.executable], {}, 2, "Choose another --output"),
        ([], {"PATH": ""}, 3, "Docker is not installed"),
        ([], {"LEAVES_NOTHING": "1"}, 1, "left no wheel"),
        ([], {"NO_BUILDX": "1"}, 3, "no buildx"),
        ([], {"NO_ENGINE": "1"}, 3, "does not answer"),
    ],
)
def test_bad_input(build, options, environment, status, words):
    result = build(*options, **environment)
    assert result.exit_code == status
    assert words in result.stderr
    assert "hunter2" not in result.output
