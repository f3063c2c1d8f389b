"""`rayvive doctor`, here and on machines that are described to it."""

import json
from dataclasses import replace

import pytest
from click.testing import CliRunner

from rayvive.cli.main import cli
from rayvive.doctor import Machine, examine, largest_difference, require_agreement, require_metal
from rayvive.errors import CheckFailed, MissingDependency, install_advice

MAC = Machine("Darwin", "arm64", (3, 12))
MAC_WITH_METAL = replace(MAC, packages={"tensorflow": "2.18.1", "tensorflow-metal": "1.2.0"})


def finding(machine, name, differences=None):
    findings = examine(machine, lambda: largest_difference(differences))
    return next(found for found in findings if found.name == name)


def test_this_machine():
    text, as_json = (CliRunner().invoke(cli, ["doctor", *flags]) for flags in ([], ["--json"]))
    assert text.exit_code == 0
    findings = {found["name"]: found for found in json.loads(as_json.stdout)["findings"]}
    assert findings["base"]["state"] == "ready"
    assert all(found["detail"] in text.stdout for found in findings.values())


@pytest.mark.parametrize("extra", ["tensorflow", "torch", "rllib", "plot", "build", "metal"])
def test_a_missing_extra_comes_with_its_command(extra):
    found = finding(MAC, extra)
    assert (found.state, found.remedy) == ("missing", install_advice(extra))


@pytest.mark.parametrize(
    ("machine", "cause"),
    [
        (Machine("Linux", "aarch64", (3, 11), is_container=True), "not reachable from a Linux container"),
        (replace(MAC, architecture="x86_64", is_translated=True), "Rosetta"),
        (replace(MAC, python=(3, 13)), "no wheel for this Python"),
        (replace(MAC, packages={"tensorflow": "2.21.0", "tensorflow-metal": "1.2.0"}), "this has 2.21.0"),
    ],
)
def test_why_metal_cannot_be_used(machine, cause):
    assert cause in finding(machine, "metal").detail
    with pytest.raises(MissingDependency, match=cause):
        require_metal(machine)


@pytest.mark.parametrize(
    ("difference", "state"), [(1e-6, "ready"), (0.3, "faulty"), (float("nan"), "faulty")]
)
def test_metal_is_ready_only_if_it_agrees_with_the_cpu(difference, state):
    assert finding(MAC_WITH_METAL, "metal", {"GRU": 0.0, "LSTM": difference}).state == state


def test_a_difference_names_its_layer():
    with pytest.raises(CheckFailed, match=r"LSTM by 0\.3"):
        largest_difference({"GRU": 0.0, "LSTM": 0.3})


@pytest.mark.needs("tensorflow")
def test_the_comparison_runs():
    assert require_agreement("/CPU:0") < 1e-5


@pytest.mark.needs("tensorflow")
def test_an_absent_device_does_not_pass_as_the_cpu():
    with pytest.raises(MissingDependency, match="no such device"):
        require_agreement("/GPU:99")
