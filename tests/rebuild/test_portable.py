"""The portable wheel through `build`, `audit` and `publish`. The `system` tests download Ray's wheels."""

import json
import os

import pytest
from rebuild.wheels import RAYLET, rayvive, read_zip, write_zip

pytestmark = pytest.mark.needs("uv", "auditwheel", "cyclonedx", "twine")

BUILD = ("build", "--core", "portable")
LINUX = "ray-1.4.0+portable-cp38-cp38-manylinux2014_aarch64.whl"
MACOS = "ray-1.4.0+portable-cp39-cp39-macosx_11_0_arm64.whl"


@pytest.mark.parametrize(("options", "name"), [((), LINUX), (("--system", "macos"), MACOS)])
def test_the_name_says_what_it_runs_on(options, name):
    assert rayvive(*BUILD, "--release", "1.4", "--arch", "arm64", *options, "--dry-run").stdout == f"{name}\n"


@pytest.mark.parametrize(
    ("arguments", "status", "cause"),
    [
        ((*BUILD, "--release", "0.9"), 2, "nearest are 0.8.7 and 1.0.0"),
        ((*BUILD, "--release", "2.40"), 3, "has no portable core"),
        ((*BUILD, "--python", "3.12"), 3, "needs Python 3.7 or 3.8 or 3.9"),
        ((*BUILD, "--jobs", "2"), 2, "--jobs is for the rebuild"),
        (("build", "--release", "1.4"), 2, "add --core portable"),
        (("build", "--system", "macos"), 2, "add --core portable"),
    ],
)
def test_what_cannot_be_built_is_refused(arguments, status, cause, tmp_path):
    result = rayvive(*arguments, "-o", tmp_path / "dist")
    assert result.exit_code == status and cause in result.stderr
    assert not os.listdir(tmp_path)


def build(folder, *options):
    result = rayvive(
        *BUILD, "--release=1.4", "--arch=arm64", *options, "-o", folder / "dist", RAYVIVE_STACKS=str(folder)
    )
    assert result.exit_code == 0, result.output
    return folder / "dist"


@pytest.fixture(scope="module")
def dist(tmp_path_factory):
    folder = tmp_path_factory.mktemp("portable")
    build(folder, "--system=macos")
    return build(folder)


@pytest.mark.system
def test_two_builds_are_the_same_to_the_byte(dist, tmp_path):
    mask = os.umask(0o077)
    try:
        assert (build(tmp_path) / LINUX).read_bytes() == (dist / LINUX).read_bytes()
    finally:
        os.umask(mask)


@pytest.mark.system
def test_it_is_published_unchanged_with_its_sources_and_notice(dist, tmp_path):
    result = rayvive("publish", dist, "--folder", tmp_path)
    assert (result.exit_code, result.stderr) == (0, "")
    assert (tmp_path / MACOS).read_bytes() == (dist / MACOS).read_bytes()
    sbom = json.loads((tmp_path / f"{LINUX}.cdx.json").read_text())
    assert {"pkg:pypi/ray@1.4.0", "pkg:pypi/ray@2.2.0", "pkg:pypi/psutil@5.9.4"} <= {
        component["purl"] for component in sbom["components"]
    }
    definition = json.loads((tmp_path / f"{LINUX}.intoto.json").read_text())["predicate"]["buildDefinition"]
    assert [source["name"] for source in definition["resolvedDependencies"]] == [
        "ray-2.2.0-cp38-cp38-manylinux2014_aarch64.whl",
        "ray-1.4.0-cp37-cp37m-manylinux2014_x86_64.whl",
    ]
    assert "What was changed" in (tmp_path / "licenses/ray/NOTICE").read_text()


@pytest.mark.system
def test_a_new_label_keeps_it_sound(dist, tmp_path):
    assert rayvive("publish", dist / LINUX, "--folder", tmp_path, "--label", "portable.2").exit_code == 0
    assert rayvive("audit", tmp_path / LINUX.replace("+portable", "+portable.2")).exit_code == 0


@pytest.mark.system
@pytest.mark.parametrize(("name", "other"), [(LINUX, MACOS), (MACOS, LINUX)])
def test_the_audit_finds_a_foreign_program_and_missing_patches(dist, tmp_path, name, other):
    files = read_zip(dist / name) | {RAYLET: read_zip(dist / other)[RAYLET]}
    del files["rayvive_legacy/hooks.py"]
    result = rayvive("audit", write_zip(tmp_path / name, files))
    assert result.exit_code == 1
    assert f"{RAYLET} is not" in result.stdout and "rayvive_legacy/hooks.py is missing" in result.stdout
