"""What programs written against a release rely on. `public_surface.json` may only gain entries."""

import importlib
import inspect
import json
import re
import subprocess
from pathlib import Path

import pytest
from places import ROOT

import rayvive
from rayvive.cli.main import cli

PINNED = json.loads(Path(__file__).with_name("public_surface.json").read_text())


def resolve(dotted):
    found = importlib.import_module("rayvive")
    for name in dotted.split(".")[1:]:
        found = getattr(found, name)
    return found


def parameters(function):
    """Each parameter as `name`, `name=default`, `**name` or, if it is keyword-only, `*name=default`."""
    stars = {inspect.Parameter.KEYWORD_ONLY: "*", inspect.Parameter.VAR_KEYWORD: "**"}
    return [
        stars.get(p.kind, "") + p.name + ("" if p.default is p.empty else f"={p.default!r}")
        for p in inspect.signature(function).parameters.values()
        if p.name != "self"
    ]


def with_marks(names):
    return [
        pytest.param(name, marks=[pytest.mark.needs("ray", "torch")] if ".rllib." in name else [])
        for name in names
    ]


@pytest.mark.parametrize("name", with_marks(PINNED["functions"]))
def test_a_function_takes_the_same_arguments(name):
    now, then = parameters(resolve(name)), PINNED["functions"][name]
    positional = [parameter for parameter in then if not parameter.startswith("*")]
    assert now[: len(positional)] == positional
    assert set(then) <= set(now)
    assert all("=" in added for added in set(now) - set(then))


@pytest.mark.parametrize("name", PINNED["attributes"])
def test_an_attribute_is_still_there(name):
    assert resolve(name) is not None


@pytest.mark.parametrize(
    ("old", "name"),
    [
        ("rayvive.oldapi.old_spaces", "Box"),
        ("rayvive.rllib.evaluation.report", "Report"),
        ("rayvive.rllib.cluster.plan", "__doc__"),
        ("rayvive.runtime.episode", "Episode"),
        ("rayvive.runtime.recording", "read_case"),
        ("rayvive.smoke", "replay_case"),
    ],
)
def test_a_module_that_moved_is_the_same_under_its_old_name(old, name):
    module = importlib.import_module(old)
    assert hasattr(module, name) and module is importlib.import_module(module.__name__)


@pytest.mark.needs_tool("make")
def test_make_keeps_its_targets():
    done = subprocess.run(
        ["make", "--dry-run", *PINNED["make targets"]], cwd=ROOT, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr


def test_a_step_unpacks_in_the_same_order():
    assert rayvive.Step._fields == ("action", "raw_action", "logits", "value", "state")


def test_errors_keep_their_base_class_and_exit_status():
    errors = (rayvive.RayviveError, rayvive.MissingInformation, rayvive.MissingDependency)
    assert all(issubclass(error, rayvive.RayviveError) for error in errors)
    assert [error.exit_status for error in errors] == [2, 2, 3]


@pytest.mark.parametrize("name", PINNED["commands"])
def test_a_command_keeps_its_flags(name):
    flags = {flag for option in cli.get_command(None, name).params for flag in option.opts}
    assert set(PINNED["commands"][name]) <= flags


@pytest.mark.parametrize(
    ("kind", "file", "pattern"),
    [
        ("extras", "pyproject.toml", r"^(\w+) = \["),
        ("image targets", "Dockerfile", r"^FROM .* AS (\S+)"),
        ("build arguments", "Dockerfile", r"^ARG (\w+)"),
        ("build_ray.sh flags", "recipe/steps/options.sh", r"(--[a-z][a-z-]+)"),
    ],
)
def test_the_build_keeps_its_names(kind, file, pattern):
    assert set(PINNED[kind]) <= set(re.findall(pattern, (ROOT / file).read_text(), re.MULTILINE))
