import json
import pickle
import shutil

import numpy as np
import pytest
from checkpoint import crafting
from checkpoint.crafting import Global, Nested, call, dumps
from checkpoint.samples import CHECKPOINT, FILTERED, METADATA, essence, only_policy, read, refusal
from places import AGENTS, RECORDED, SHARED

from rayvive.releases.history import parse_release
from rayvive.spaces import from_json

CASES = sorted(path.parent for root in (AGENTS, RECORDED, SHARED) for path in root.glob("**/case.json"))
VECTOR = np.float32([1, 2, 3])


@pytest.mark.parametrize("case", CASES, ids=lambda case: f"{case.parent.name}/{case.name}")
def test_what_is_read_of_a_real_agent_is_true_even_without_its_metadata(case, tmp_path):
    facts = json.loads((case / "case.json").read_text())
    unlabelled = shutil.ignore_patterns("*.tune_metadata", "rllib_checkpoint.json", ".is_checkpoint")
    bare = shutil.copytree(case / "agent", tmp_path / "agent", ignore=unlabelled)
    truth, algorithm = parse_release(facts["ray"]), facts["algorithm"].upper()
    for agent in (read(case / "agent"), read(bare)):
        assert agent.release.earliest <= truth.latest and truth.earliest <= agent.release.latest
        for name, policy in agent.policies.items():
            assert policy.problem is None
            assert not [note for note in agent.notes if "differ in" in note or "Left out" in note]
            assert (policy.algorithm or algorithm).upper() == algorithm or len(agent.policies) > 1
            if policy.action_space is not None and getattr(policy.action_space, "has_bounds", True):
                assert policy.action_space == from_json(facts["policies"][name]["action_space"])


@pytest.mark.parametrize(
    ("state", "layout", "release"),
    [
        (VECTOR, "flat", "0.7.2 to 0.7.6"),
        ([VECTOR, 0.02], "flat", "0.7.2 to 0.7.6"),
        ([{"p/w": VECTOR}, 1.0, False], "named", "0.7.2 to 0.8.2"),
        ([VECTOR], "listed", "0.7.4 to 0.8.5"),
        ({"_state": [VECTOR], "_optimizer_variables": []}, "listed", "0.8.6 to 1.4.1"),
        ({"p/w": VECTOR, "_optimizer_variables": {"p/beta": VECTOR}}, "named", "0.8.6 to 1.4.1"),
        ({"a.weight": crafting.tensor(crafting.storage(VECTOR), 0, (3,), (1,))}, "named", "0.7.2 to 0.8.4"),
        ({"a.weight": VECTOR}, "named", "0.8.5"),
        ({"weights": {"p/w": VECTOR}, "global_timestep": 0}, "named", "1.5.0 to 1.5.2"),
    ],
)
def test_each_form_of_a_policy_s_state(tmp_path, state, layout, release):
    (tmp_path / "a").write_bytes(crafting.checkpoint({"p": state}))
    policy = only_policy(tmp_path)
    assert [weight.tolist() for weight in policy.weights.values()] == [[1, 2, 3]]
    assert (policy.weight_layout, str(policy.release)) == (layout, release)


def test_the_first_releases_called_the_worker_evaluator(tmp_path):
    (tmp_path / "a").write_bytes(dumps({"evaluator": Nested({"filters": {}, "state": {"p": VECTOR}})}))
    assert str(read(tmp_path).release) == "0.6.1 to 0.7.1"


def test_evolution_strategies_have_no_worker(tmp_path):
    (tmp_path / "a").write_bytes(
        dumps({"weights": VECTOR, "filter": call("r.NoFilter"), "episodes_so_far": 1})
    )
    policy = read(tmp_path).policies["default_policy"]
    assert (policy.weight_layout, policy.release.latest[0]) == ("flat", 2)
    assert "episodes_so_far" in policy.traces


@pytest.mark.parametrize(
    ("stated", "hint", "release"),
    [("0.8.4", None, "0.8.4"), ("0.9.0.dev0", None, "0.8.3 to 0.8.5"), ("0.8.5", "1.1", "1.1.0")],
)
def test_the_caller_outranks_the_metadata_and_a_nightly_states_nothing(trial, stated, hint, release):
    (trial / METADATA).write_bytes(pickle.dumps({"iteration": 1, "ray_version": stated}))
    assert str(read(trial, release=hint).release) == release


def test_a_full_config_tells_the_release_by_what_it_lacks(tmp_path):
    shutil.copy(FILTERED / CHECKPOINT, tmp_path)
    shutil.copy(AGENTS / "ray085_pg_tuple" / "agent" / "config.pkl", tmp_path)
    assert str(read(tmp_path).release) == "0.8.5"


@pytest.mark.parametrize(
    "hint", [{"release": "latest"}, {"release": "0.5.3"}, {"release": 1.1}, {"algorithm": "PP0"}]
)
def test_a_hint_that_names_nothing_is_refused(hint):
    assert "Give" in refusal(FILTERED, **hint)


@pytest.mark.parametrize(("name", "canonical"), [("ppo", "PPO"), ("Ape-X", "APEX"), ("TD3Trainer", "TD3")])
def test_the_algorithm_is_spelled_one_way(name, canonical):
    assert only_policy(FILTERED, algorithm=name).algorithm == canonical


def test_a_folder_s_name_is_only_a_suggestion(trial):
    policy = only_policy(trial.rename(trial.with_name("A2C_CartPole-v0_0_2020-05-01_12-00-00abc")))
    assert (policy.algorithm, policy.folder_algorithm) == (None, "A2C")


@pytest.fixture
def folder(tmp_path):
    """A checkpoint in the layout of Ray 2.1 onward, whose two policies are of different algorithms."""
    root = tmp_path / "checkpoint_000007"
    for name, policy_class in (("red", "PPOTorchPolicy"), ("blue", "DQNTorchPolicy")):
        (root / "policies" / name).mkdir(parents=True)
        config = {"framework": "torch", "gamma": 0.9, "__policy_id": name}
        spec = {"policy_class": policy_class, "action_space": {"space": {"space": "discrete", "n": 3}}}
        state = {
            "weights": {"a.weight": VECTOR},
            "global_timestep": 0,
            "policy_spec": {**spec, "config": config},
        }
        (root / "policies" / name / "policy_state.pkl").write_bytes(dumps(state))
    state = {
        "algorithm_class": Global("ray.rllib.algorithms.ppo", "PPO"),
        "worker": {"policy_ids": ["red", "blue"]},
    }
    (root / "algorithm_state.pkl").write_bytes(dumps(state))
    (root / "rllib_checkpoint.json").write_text('{"ray_version": "2.5.1", "state_file": "/gone/state.pkl"}')
    return root


@pytest.mark.parametrize("path", ["..", "", "algorithm_state.pkl", "rllib_checkpoint.json", "policies"])
def test_a_folder_of_policies(folder, path):
    agent = read(folder / path)
    assert {name: policy.algorithm for name, policy in agent.policies.items()} == {
        "red": "PPO",
        "blue": "DQN",
    }
    assert (str(agent.release), agent.iteration) == ("2.5.1", 7)


def test_one_policy_of_a_folder_in_place_or_moved_away(folder, tmp_path):
    red = essence(read(folder))["red"]
    assert essence(read(folder / "policies" / "red" / "policy_state.pkl")) == {"red": red}
    assert essence(read((folder / "policies" / "red").rename(tmp_path / "exported"))) == {"red": red}


def test_the_state_files_of_a_folder_may_be_renamed(folder):
    clean = essence(read(folder))
    best = (folder / "algorithm_state.pkl").rename(folder / "best.pkl")
    red = (folder / "policies/red/policy_state.pkl").rename(folder / "policies/red/policy_state (1).pkl")
    assert [essence(read(path)) for path in (folder, best, red)] == [clean, clean, {"red": clean["red"]}]
    assert best in read(folder).files


def test_a_damaged_or_missing_policy_does_not_stop_the_others(folder):
    (folder / "policies" / "blue" / "policy_state.pkl").write_bytes(b"")
    assert "blue/policy_state.pkl: it is empty" in str(read(folder).policies["blue"].problem)
    shutil.rmtree(folder / "policies" / "blue")
    policies = read(folder).policies
    assert "policies/blue is missing" in str(policies["blue"].problem)
    assert policies["red"].problem is None


def test_the_new_stack_needs_its_modules(folder):
    (folder / "class_and_ctor_args.pkl").touch()
    assert "it holds no module" in refusal(folder)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda state: state["policy_spec"]["config"].update(_enable_rl_module_api=True), "its module is"),
        (
            lambda state: state.update(connector_configs={"agent": ("", [("FrameStacker", 4)])}),
            "FrameStacker",
        ),
        (lambda state: state.update(weights={"mixer": {"w": VECTOR}}), "not an array"),
    ],
)
def test_a_policy_that_needs_code_says_so(folder, change, cause):
    path = folder / "policies" / "red" / "policy_state.pkl"
    change(state := crafting.tree_of(path))
    path.write_bytes(dumps(state))
    assert cause in str(read(folder).policies["red"].problem)
