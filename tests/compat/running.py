"""The shim shadows `ray` for good, so whatever installs it runs in a process of its own."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

OLD_STACK = Path(__file__).with_name("old_stack")
EXPECTED = Path(__file__).with_name("expected")


def python(*arguments, **options):
    command = [sys.executable, "-B", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, **options)


def rayvive_run(*arguments, **options):
    return python("-m", "rayvive", "run", *arguments, **options)


def printed_json(done):
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def expected(name):
    return json.loads((EXPECTED / f"{name}.json").read_text())


def assert_close(ours, theirs, place="output"):
    if isinstance(theirs, dict):
        assert ours.keys() == theirs.keys(), place
        for key in theirs:
            assert_close(ours[key], theirs[key], f"{place}[{key!r}]")
    elif isinstance(theirs, list):
        assert len(ours) == len(theirs), place
        for index, pair in enumerate(zip(ours, theirs, strict=True)):
            assert_close(*pair, f"{place}[{index}]")
    else:
        assert ours == (pytest.approx(theirs, abs=1e-4) if isinstance(theirs, float) else theirs), place
