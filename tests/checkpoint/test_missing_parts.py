"""With any file or folder gone, each policy still gives its recorded actions, or is refused."""

import shutil

import pytest
from places import AGENTS, RECORDED

import rayvive
from rayvive.real_ray.verify import read_case, replay

pytestmark = pytest.mark.filterwarnings("ignore::rayvive.RayviveWarning")

CASES = [
    AGENTS / "ray085_ppo_multiagent",
    *(
        RECORDED / name
        for name in (
            "ray2_5_1_torch_unconnected",
            "ray2_9_3_pendulum",
            "ray2_6_3_new_ppo_in_policy",
            "ray2_10_0_new_ppo_conv",
            "ray2_34_0_new_ppo_frames",
            "ray2_38_0_new_appo_filter",
            "ray2_48_0_new_impala_lstm_history",
            "ray2_61_0_new_ppo_agents",
        )
    ),
]


def assert_right_or_refused(case, root, lost):
    try:
        agent = rayvive.load(root)
    except rayvive.RayviveError as error:
        assert str(root) in str(error), lost
        return
    assert set(agent.policy_ids) == set(case.recordings), lost
    for policy_id in agent.acting_policy_ids:
        assert replay(agent.policy(policy_id), case.recordings[policy_id]).matches, lost


@pytest.mark.parametrize("folder", CASES, ids=lambda folder: folder.name)
def test_no_missing_part_changes_an_action(folder, tmp_path):
    case = read_case(folder)
    root = shutil.copytree(case.agent_path, tmp_path / "agent")
    assert rayvive.load(root).acting_policy_ids == tuple(rayvive.load(root).policy_ids)
    for part in sorted(path for path in root.rglob("*") if path.name != "metadata.json"):
        away = part.rename(tmp_path / "away")
        assert_right_or_refused(case, root, part)
        away.rename(part)


@pytest.mark.parametrize(
    ("name", "parts"),
    [
        ("ray2_38_0_new_appo_filter", ["env_runner", "class_and_ctor_args.pkl"]),
        ("ray2_6_3_new_ppo_in_policy", ["policies", "rllib_checkpoint.json"]),
        ("ray2_6_3_torch_connectors", ["algorithm_state.pkl", "policies/sign"]),
    ],
)
def test_nor_do_two(name, parts, tmp_path):
    case = read_case(RECORDED / name)
    root = shutil.copytree(next(case.agent_path.glob("checkpoint_*")), tmp_path / "agent")
    for index, part in enumerate(parts):
        (root / part).rename(tmp_path / str(index))
    assert_right_or_refused(case, root, parts)


def test_an_evaluator_s_older_filter_does_not_replace_a_lost_one(tmp_path):
    root = shutil.copytree(RECORDED / "ray2_38_0_new_appo_filter/agent/checkpoint_000001", tmp_path / "agent")
    (root / "env_runner").rename(root / "eval_env_runner")
    with pytest.raises(rayvive.RayviveError, match="Give the whole checkpoint"):
        rayvive.load(root)


def test_the_module_that_is_left_is_not_taken_for_the_agent(tmp_path):
    root = shutil.copytree(RECORDED / "ray2_61_0_new_ppo_agents/agent", tmp_path / "agent")
    shutil.rmtree(next(root.rglob("left")))
    agent = rayvive.load(root)
    with pytest.raises(rayvive.RayviveError, match="left: this module's folder is missing"):
        agent.policy("left")
    with pytest.raises(rayvive.MissingInformation, match="Name one"):
        agent.policy()
