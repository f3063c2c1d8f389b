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


def test_every_recorded_release_has_a_stack():
    cases = [*AGENTS.glob("*/case.json"), *RECORDED.glob("*/case.json")]
    assert {json.loads(case.read_text())["ray"] for case in cases} <= set(releases_here(machine=X86))


@pytest.mark.parametrize(("typed", "release"), [("1.13", "1.13.0"), (" v0.8.5\n", "0.8.5"), ("9.1", "9.1.0")])
def test_a_release_is_taken_as_people_type_it(typed, release):
    assert plan_stack(typed, machine=X86).release == release


@pytest.mark.parametrize(
    ("framework", "absent"), [("tf", "torch"), ("torch", ("tensorflow==", "tensorflow-cpu"))]
)
@pytest.mark.parametrize("release", ["0.8.5", "1.13.0", "2.48.0"])
def test_only_the_framework_asked_for_is_installed(release, framework, absent):
    plan = plan_stack(release, framework, machine=X86)
    assert not [package for package in plan.packages if package.startswith(absent)]
    assert framework == "torch" or plan.cpu_torch is None


@pytest.mark.parametrize(
    ("request_", "error", "cause"),
    [
        ({"release": "0.8.x"}, RayviveError, "not a release of Ray"),
        ({"release": "0.9.0"}, RayviveError, "nearest are 0.8.7 and 1.0.0"),
        ({"release": "0.5.3"}, RayviveError, "nearest .* 0.6.0"),
        ({"release": "0.7.6", "machine": GRAVITON}, MissingDependency, "no stack for this machine.*0.8.5"),
        ({"release": "2.11.0", "machine": GRAVITON}, MissingDependency, "no stack for this machine"),
        ({"release": "2.53.0", "machine": "macos-x86_64"}, MissingDependency, "no stack for this machine"),
        ({"release": "0.8.5", "machine": "windows-amd64"}, MissingDependency, "Linux and macOS"),
        ({"release": "0.8.5", "core": "original", "machine": M1}, MissingDependency, "to get the portable"),
        ({"release": "0.7.6", "core": "portable"}, MissingDependency, "no portable core"),
        ({"release": "0.8.5", "metal": True}, MissingDependency, "Metal needs an arm64 Python on macOS"),
        ({"release": "0.8.5", "frameworks": "torch", "metal": True, "machine": M1}, RayviveError, "has none"),
    ],
)
def test_what_cannot_be_made_is_refused_with_its_cause(request_, error, cause):
    with pytest.raises(error, match=cause):
        plan_stack(**{"machine": X86, **request_})
