"""What users stored in each format version still opens whole. The files in v*/ are never written again."""

import json
import pickle
import shutil
from pathlib import Path

import pytest
from places import AGENTS

import rayvive
from rayvive.real_ray.verify import load_case_agent, read_case, replay_case

HERE = Path(__file__).parent
V1 = HERE / "v1"
CONVERTED = [
    "v1/feed_forward",
    "v1/recurrent",
    "v1/several_policies",
    "v2/dicts",
    "v2/squashed",
    "v2/traced",
    "v3/plain_dicts",
]


def assert_matches(case, agent):
    comparisons = replay_case(case, agent)
    assert sorted(comparisons) == sorted(agent.acting_policy_ids) == sorted(case.recordings)
    assert [comparison.first_difference for comparison in comparisons.values()] == [None] * len(comparisons)


@pytest.mark.parametrize("name", CONVERTED)
def test_a_converted_agent_computes_what_the_old_ray_did(name):
    folder = HERE / name / "agent"
    assert name.startswith(f"v{json.loads((folder / 'manifest.json').read_text())['format_version']}/")
    assert_matches(read_case(HERE / name), rayvive.load(folder))


@pytest.mark.parametrize("name", CONVERTED)
def test_saving_it_again_loses_nothing(name, tmp_path):
    rayvive.load(HERE / name / "agent").save(tmp_path / "again")
    assert_matches(read_case(HERE / name), rayvive.load(tmp_path / "again"))


@pytest.mark.parametrize("name", CONVERTED[1:6])
def test_a_pickled_agent_computes_what_the_old_ray_did(name):
    agent = pickle.loads((HERE / "v2" / "pickled" / f"{Path(name).name}.pkl").read_bytes())
    assert_matches(read_case(HERE / name), agent)


def test_a_pickled_agent_keeps_why_a_policy_cannot_act():
    agent = pickle.loads((HERE / "v2" / "pickled" / "several_policies.pkl").read_bytes())
    with pytest.raises(rayvive.MissingInformation, match="needs its model file"):
        agent.policy("scout")


@pytest.mark.needs("ray", "torch")
def test_a_saved_rl_module_computes_what_the_old_ray_did():
    from ray.rllib.core.rl_module import RLModule

    module = RLModule.from_checkpoint(V1 / "rl_module")
    assert_matches(read_case(V1 / "recurrent"), rayvive.rllib.to_agent(module))


def test_an_evaluation_is_repeated_exactly_and_replaces_its_report(tmp_path):
    report = shutil.copy(V1 / "report.json", tmp_path)
    rayvive.evaluate(AGENTS / "ray085_ppo_default" / "agent", "CartPole-v1", 3, explore=True, output=report)
    assert Path(report).read_text() == (V1 / "report.json").read_text()


def test_a_case_from_rayvive_record_replays():
    case = read_case(V1 / "recording")
    assert case.details["format_version"] == 1
    assert_matches(case, load_case_agent(case))
