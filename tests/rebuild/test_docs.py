"""docs/building.md against the code that it describes."""

import re
import shlex

import pytest
from places import ROOT
from rebuild.standin import REAL_PINS
from rebuild.wheels import needs_compiler, ray_files, rayvive, write_wheel

PAGE = (ROOT / "docs/building.md").read_text()
pytestmark = needs_compiler


@pytest.mark.needs("cyclonedx", "twine", "wheel")
def test_its_commands_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_wheel(tmp_path / "dist", ray_files())
    commands = [
        shlex.split(line)[1:] for line in re.findall(r"^rayvive (?:build|audit|publish) .*", PAGE, re.M)
    ]
    assert len(commands) == 6
    # Neither Docker nor the real addresses are for a test to reach.
    instead = {"build": ["--dry-run"], "build --check": ["--help"]}
    for command in commands:
        extra = instead.get(" ".join(command[:2]), instead.get(command[0], []))
        assert rayvive(*command, *extra).exit_code == 0


def test_each_message_that_it_explains_exists():
    files = [
        *ROOT.glob("recipe/*/*.py"),
        *ROOT.glob("recipe/steps/*"),
        *ROOT.glob("src/rayvive/real_ray/*/*.py"),
    ]
    code = "".join(path.read_text() for path in files)
    table = PAGE.partition("## When the rebuild fails")[2].partition("\n## ")[0]
    for cell in re.findall(r"^\| (.*?) \|", table, re.M):
        for message in re.findall("`(.*?)`", cell):
            assert message.rpartition("NAME ")[2] in code + str(REAL_PINS)


def test_its_versions_are_the_pinned_ones():
    assert f"bazelisk {REAL_PINS['bazelisk']['version']} and Bazel {REAL_PINS['bazel']['version']}" in PAGE
    assert set(re.findall(r"0\.8\.5\+(rayvive\.\d+)", PAGE)) == {REAL_PINS["wheel"]["label"]}
