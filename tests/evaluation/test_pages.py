"""The commands in docs/evaluating.md and docs/evaluating.md run."""

import pytest
from places import AGENTS, ROOT
from test_manual import blocks, output_of


def outputs_of(page):
    shell = "".join(code for language, code in blocks(page) if language == "sh")
    return [output_of(line) for line in shell.splitlines()]


@pytest.fixture(autouse=True)
def _in_a_checkout(tmp_path, monkeypatch):
    (tmp_path / "agents").symlink_to(AGENTS)
    monkeypatch.chdir(tmp_path)


@pytest.mark.needs("av", "pygame")
def test_evaluating():
    page = ROOT / "docs" / "evaluating.md"
    output, _ = outputs_of(page)
    exec(dict(blocks(page))["python"], {})
    assert " ".join(dict(blocks(page))["text"].split()) in " ".join(output.split())


@pytest.mark.needs("ray", "jsonschema")
def test_clusters():
    assert "passes Ray's schema" in outputs_of(ROOT / "docs" / "evaluating.md")[-1]
