"""The examples in docs/evaluating.md run."""

import pytest
from compat.running import python
from places import AGENTS, ROOT
from test_manual import blocks, commands, output_of

PAGE = ROOT / "docs" / "evaluating.md"


def outputs_of(*names):
    lines = "".join(code for language, code in blocks(PAGE) if language == "sh").splitlines()
    return [output_of(line) for line in lines if line.split()[1] in names]


@pytest.fixture(autouse=True)
def _in_a_checkout(tmp_path, monkeypatch):
    (tmp_path / "agents").symlink_to(AGENTS)
    monkeypatch.chdir(tmp_path)


@pytest.mark.needs("av", "pygame")
def test_evaluating():
    output, _ = outputs_of("evaluate")
    exec(dict(blocks(PAGE))["python"], {})
    assert output.endswith(dict(blocks(PAGE))["text"])


def test_rollout(tmp_path):
    (arguments,) = (words for words in commands(PAGE, "rayvive") if words[0] == "rollout")
    assert python("-m", "rayvive", *arguments, cwd=tmp_path).returncode == 0
    assert (tmp_path / "steps.pkl").exists()


@pytest.mark.needs("ray", "jsonschema")
def test_clusters():
    assert "passes Ray's schema" in outputs_of("cluster")[-1]
