"""The fuzzer's seeds and what it has found: any exception but a RayviveError escapes `run`."""

import runpy

import pytest
from places import ROOT

INPUTS = runpy.run_path(str(ROOT / "fuzz" / "inputs.py"))
FINDINGS = sorted((ROOT / "fuzz" / "findings").glob("*"))


@pytest.mark.parametrize("data", INPUTS["seeds"](), ids=lambda data: INPUTS["KINDS"][data[0]])
def test_each_seed_is_read_and_so_leads_the_fuzzer_deep(data, tmp_path):
    assert INPUTS["run"](data, tmp_path / "input") is None


@pytest.mark.parametrize("path", FINDINGS, ids=lambda path: path.name)
def test_a_finding_gives_no_traceback(path, tmp_path):
    refusal = INPUTS["run"](path.read_bytes(), tmp_path / "input", build=True)
    assert refusal is None or refusal.exit_status in (2, 3)
