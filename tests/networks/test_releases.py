"""The release table, and what happens where the files leave the release open."""

import runpy
from dataclasses import replace

import pytest
from networks.saved_policies import saved_policy
from places import AGENTS, RECORDED, ROOT

from rayvive import MissingInformation, Policy, RayviveError
from rayvive.networks.build import build_policy
from rayvive.real_ray.verify import read_case, replay
from rayvive.releases import behaviour as releases
from rayvive.releases.dating import narrow_by_model
from rayvive.releases.history import Release

EVERY_RELEASE = Release((0, 7, 0), (2, 39, 0))


def test_the_page_shows_today_s_table():
    tool = runpy.run_path(str(ROOT / "tools" / "release_table.py"))
    assert tool["PAGE"].read_text() == tool["page"](), "run tools/release_table.py"


def test_a_fact_changes_at_its_release_and_not_before():
    rules = [releases.Behaviour(v).built_in_tf_lstm for v in [(0, 8, 4), (0, 8, 5), (0, 8, 6), (2, 9, 0)]]
    assert rules == ["ModelV1 cell", "nothing", "Keras cell", "Keras cell"]


def test_a_model_key_rules_out_the_releases_that_rejected_it():
    config = {"model": {"custom_options": {}, "custom_model_config": {}}}
    narrowed = narrow_by_model(EVERY_RELEASE, config)
    assert narrowed.earliest == (0, 8, 6)
    assert narrowed.latest < (1, 0, 0)


def test_an_unknown_release_does_not_matter_where_all_agree():
    saved = saved_policy(AGENTS / "ray085_ppo_default")
    known, unknown = (build_policy(each, None) for each in (saved, replace(saved, release=EVERY_RELEASE)))
    assert unknown.graph.nodes == known.graph.nodes
    assert unknown.action_rule == known.action_rule


def test_releases_that_would_act_differently_are_asked_about():
    saved = saved_policy(AGENTS / "ray086_ppo_lstm_prev_action_reward")
    config = {**saved.config, "model": {**saved.config["model"], "lstm_use_prev_action_reward": False}}
    config["tensorflow_version"] = 2
    with pytest.raises(MissingInformation, match=r"hard-sigmoid gates.*--release 0\.8\.7"):
        build_policy(replace(saved, config=config, release=Release((0, 8, 6), (0, 8, 7))), None)


@pytest.mark.parametrize(
    ("name", "policy_id", "version"),
    [("ray087_ppo_lstm_tensorflow1", "default_policy", 1), ("ray087_networks", "vision_lstm", 2)],
)
def test_the_gates_of_a_keras_lstm_are_asked_for(name, policy_id, version):
    def matches(config):
        policy = Policy(build_policy(saved_policy(RECORDED / name, policy_id, config=config), None))
        return replay(policy, read_case(RECORDED / name).recordings[policy_id]).matches

    with pytest.raises(MissingInformation, match="hard sigmoids on TensorFlow 1") as question:
        matches(None)
    assert question.value.needs == ("config.tensorflow_version",)
    assert matches({"tensorflow_version": version})
    assert matches({"model": {"tensorflow_version": f"{version}.15"}})
    assert not matches({"tensorflow_version": 3 - version})


@pytest.mark.parametrize(
    ("name", "version"),
    [("ray087_ppo_lstm_tensorflow1", 3), ("ray087_ppo_lstm_tensorflow1", [1]), ("ray2_0_0_ppo_tf2_lstm", 1)],
)
def test_a_tensorflow_version_that_cannot_be_right_is_refused(name, version):
    with pytest.raises(RayviveError, match=r"tensorflow_version = .* must be"):
        build_policy(saved_policy(RECORDED / name, config={"tensorflow_version": version}), None)


def test_the_library_that_resized_a_screen_is_asked_for():
    def build(config):
        return build_policy(saved_policy(RECORDED / "ray1_8_0_torch_networks", "colour", config=config), None)

    with pytest.raises(MissingInformation, match='"image_library": "opencv"'):
        build(None)
    with pytest.raises(RayviveError, match=r"scikit-image.*rayvive stack"):
        build({"image_library": "scikit-image"})
    assert build({"image_library": "opencv"}).preprocessing.pixels.area


def test_sizes_that_contradict_the_accepted_defaults_lead_to_a_question():
    saved = saved_policy(RECORDED / "ray2_5_1_torch_no_preprocessor")
    with pytest.raises(MissingInformation, match=r"hidden layers of \[8, 6\].*fcnet_activation"):
        build_policy(replace(saved, config={}), None)
    spec = build_policy(replace(saved, config={"model": {"fcnet_activation": "relu"}}), None)
    assert "Relu" in {node.op for node in spec.graph.nodes}


def test_a_release_that_needs_the_bounds_is_not_passed_over_for_one_that_does_not():
    config = {"clip_actions": False}
    saved = saved_policy(AGENTS / "ray085_ppo_continuous_filter", action_space="Box(3)", config=config)
    assert build_policy(saved, None).action_rule.scaling == "none"
    with pytest.raises(MissingInformation, match="depend on the bounds"):
        build_policy(replace(saved, release=Release((1, 4, 0), (1, 5, 0))), None)
