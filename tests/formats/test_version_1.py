"""What users stored in format version 1 still opens whole. The files in v1/ are never written again."""

import json
from pathlib import Path

import pytest

import rayvive
from rayvive.cases import load_case_agent, read_case, replay_case

V1 = Path(__file__).with_name("v1")
CONVERTED = {
    "feed_forward": ("default_policy",),
    "recurrent": ("default_policy",),
    "several_policies": ("hunter", "prey"),
}


def assert_matches(case, agent):
    comparisons = replay_case(case, agent)
    assert tuple(comparisons) == agent.policy_ids
    assert [comparison.first_difference for comparison in comparisons.values()] == [None] * len(comparisons)


@pytest.mark.parametrize("name", CONVERTED)
def test_a_converted_agent_computes_what_the_old_ray_did(name):
    folder = V1 / name / "agent"
    assert json.loads((folder / "manifest.json").read_text())["format_version"] == 1
    agent = rayvive.load(folder)
    assert agent.policy_ids == CONVERTED[name]
    assert_matches(read_case(V1 / name), agent)


@pytest.mark.parametrize("name", CONVERTED)
def test_saving_it_again_loses_nothing(name, tmp_path):
    rayvive.load(V1 / name / "agent").save(tmp_path / "again")
    assert_matches(read_case(V1 / name), rayvive.load(tmp_path / "again"))


def test_a_case_from_rayvive_record_replays():
    case = read_case(V1 / "recording")
    assert case.details["format_version"] == 1
    assert_matches(case, load_case_agent(case))
