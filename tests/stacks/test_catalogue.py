"""Which stack a request gets. Nothing is downloaded."""

import json

import pytest
from places import AGENTS, RECORDED

from rayvive.errors import MissingDependency, RayviveError
from rayvive.real_ray.stacks import plan_stack, releases_here

X86, GRAVITON, M1 = "linux-x86_64", "linux-aarch64", "macos-aarch64"


@pytest.mark.parametrize(
    ("release", "machine", "core"),
    [
        ("0.8.5", X86, "original"),
        ("0.8.5", GRAVITON, "portable"),
        ("0.8.5", M1, "portable"),
        ("2.2.0", GRAVITON, "original"),
        ("2.61.0", M1, "original"),
    ],
)
def test_the_core_is_the_original_where_that_runs(release, machine, core):
    assert plan_stack(release, machine=machine).core == core


@pytest.mark.parametrize("machine", [GRAVITON, M1])
def test_arm_has_every_release_from_0_7(machine):
    releases = releases_here(machine=X86)
    assert releases_here(machine=machine) == releases[releases.index("0.7.0") :]
    for release in releases_here(machine=machine):
        assert plan_stack(release, ["tf", "torch"], machine=machine).from_source == ("gym",)


@pytest.mark.parametrize(
    ("release", "versions", "core", "python", "requirement"),
    [
        ("1.0.1", {"tf": "1.15"}, "original", "3.7", "tensorflow>=1.15,<=1.15.5"),
        ("0.8.5", {"tf": "2.12.0"}, "portable", "3.8", "tensorflow-cpu==2.12.0"),
        ("1.13.0", {"torch": "1.12"}, "original", "3.8", "torch>=1.12,<=1.12.1"),
    ],
)
def test_a_frameworks_version_settles_the_python_and_the_core(release, versions, core, python, requirement):
    plan = plan_stack(release, [], versions=versions, machine=X86)
    assert (plan.core, plan.python) == (core, python) and requirement in plan.requirements


@pytest.mark.skipif("0.8.5" not in releases_here("original"), reason="no original core here")
@pytest.mark.needs("uv")
def test_where_python_37_cannot_be_had_the_default_core_is_the_portable(monkeypatch, tmp_path):
    for name in ("PATH", "RAYVIVE_STACKS", "UV_PYTHON_INSTALL_DIR"):
        monkeypatch.setenv(name, str(tmp_path))
    assert (plan_stack("0.8.5").core, plan_stack("0.8.5", core="original").core) == ("portable", "original")


def test_every_recorded_release_has_a_stack():
    cases = [*AGENTS.glob("*/case.json"), *RECORDED.glob("*/case.json")]
    assert {json.loads(case.read_text())["ray"] for case in cases} <= set(releases_here(machine=X86))


@pytest.mark.parametrize(("typed", "release"), [("1.13", "1.13.0"), (" v0.8.5\n", "0.8.5"), ("9.1", "9.1.0")])
def test_a_release_is_taken_as_people_type_it(typed, release):
    assert plan_stack(typed, machine=X86).release == release


@pytest.mark.parametrize(
    ("framework", "absent"), [("tf", "torch"), ("torch", ("tensorflow>", "tensorflow-cpu"))]
)
@pytest.mark.parametrize("release", ["0.8.5", "1.13.0", "2.48.0"])
def test_only_the_framework_asked_for_is_installed(release, framework, absent):
    plan = plan_stack(release, framework, machine=X86)
    assert not [package for package in plan.requirements if package.startswith(absent)]
    assert framework == "torch" or plan.cpu_torch is None


@pytest.mark.parametrize(
    ("request_", "error", "cause"),
    [
        ({"release": "0.8.x"}, RayviveError, "not a release of Ray"),
        ({"release": "0.9.0"}, RayviveError, "nearest are 0.8.7 and 1.0.0"),
        ({"release": "0.5.3"}, RayviveError, "nearest .* 0.6.0"),
        ({"release": "0.6.6", "machine": GRAVITON}, MissingDependency, "no stack for this machine"),
        (
            {"release": "0.8.5", "versions": {"tf": "1.15"}, "machine": M1},
            MissingDependency,
            "one of 2.9, 2.10",
        ),
        ({"release": "0.8.5", "versions": {"tf": "latest"}}, RayviveError, "not a release of TensorFlow"),
        ({"release": "2.40.0", "versions": {"tf": "1.15"}}, MissingDependency, "No Python suits"),
        ({"release": "0.8.5", "python": "3.12"}, MissingDependency, "needs Python 3.7 or 3.8 or 3.9"),
        ({"release": "2.53.0", "machine": "macos-x86_64"}, MissingDependency, "no stack for this machine"),
        ({"release": "0.8.5", "machine": "windows-amd64"}, MissingDependency, "Linux and macOS"),
        ({"release": "0.8.5", "core": "original", "machine": M1}, MissingDependency, "Use the portable"),
        ({"release": "2.40.0", "core": "portable"}, MissingDependency, "no portable core"),
        ({"release": "0.8.5", "metal": True}, MissingDependency, "Metal needs an arm64 Python on macOS"),
        ({"release": "0.8.5", "frameworks": "torch", "metal": True, "machine": M1}, RayviveError, "has none"),
    ],
)
def test_what_cannot_be_made_is_refused_with_its_cause(request_, error, cause):
    with pytest.raises(error, match=cause):
        plan_stack(**{"machine": X86, **request_})
