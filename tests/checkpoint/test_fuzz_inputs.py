"""The fuzzer's seeds and what it has found: any exception but a RayviveError escapes `run`."""

import runpy

import pytest
from places import ROOT

INPUTS = runpy.run_path(str(ROOT / "fuzz" / "inputs.py"))
SEEDS = {f"{INPUTS['KINDS'][data[0]]}-{number}": data for number, data in enumerate(INPUTS["seeds"]())}
FINDINGS = {path.name: path.read_bytes() for path in sorted((ROOT / "fuzz" / "findings").glob("*"))}


@pytest.mark.parametrize("name", SEEDS)
def test_each_seed_is_read_and_so_leads_the_fuzzer_deep(name, tmp_path):
    assert INPUTS["run"](SEEDS[name], tmp_path / "input") is None


@pytest.mark.parametrize("name", [*SEEDS, *FINDINGS])
@pytest.mark.filterwarnings("ignore::rayvive.RayviveWarning")
def test_building_a_seed_or_a_finding_gives_no_traceback(name, tmp_path):
    refusal = INPUTS["run"]((SEEDS | FINDINGS)[name], tmp_path / "input", build=True)
    assert refusal is None or refusal.exit_status in (2, 3)
