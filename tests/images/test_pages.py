"""The pages name only what exists. The `system` tests run their commands."""

import re

import pytest
from places import ROOT

PAGES = {name: (ROOT / "docs" / f"{name}.md").read_text() for name in ("building", "real-ray")}


@pytest.mark.parametrize("page", PAGES)
def test_build_arguments_and_targets(page):
    dockerfile = (ROOT / "Dockerfile").read_text()
    arguments = re.findall(r"^\| `([A-Z_]+)` \|", PAGES[page], re.MULTILINE)
    targets = re.findall(r"--target (\S+)", PAGES[page])
    assert arguments and set(arguments) <= set(re.findall(r"^ARG (\w+)", dockerfile, re.MULTILINE))
    assert targets and set(targets) <= set(re.findall(r" AS (\S+)$", dockerfile, re.MULTILINE))
