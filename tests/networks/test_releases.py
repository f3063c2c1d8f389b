"""The release table, and what happens where the files leave the release open."""

import runpy
import warnings
from dataclasses import replace

import pytest
from networks.saved_policies import saved_policy
from places import AGENTS, RECORDED, ROOT

from rayvive import MissingInformation, RayviveWarning
from rayvive.networks.build import build_policy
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
    with pytest.raises(MissingInformation, match=r"hard-sigmoid gates.*--release 0\.8\.7"):
        build_policy(replace(saved, config=config, release=Release((0, 8, 6), (0, 8, 7))), None)


def test_an_lstm_of_an_unknown_tensorflow_warns_until_it_is_named():
    saved = saved_policy(RECORDED / "ray087_networks", "vision_lstm")
    with pytest.warns(RayviveWarning, match="tensorflow_version"):
        build_policy(saved, None)
    for version, gate in [(1, "HardSigmoid"), (2, "Sigmoid")]:
        with warnings.catch_warnings(action="error"):
            spec = build_policy(replace(saved, config={**saved.config, "tensorflow_version": version}), None)
        assert gate in {node.op for node in spec.graph.nodes}


def test_with_the_defaults_accepted_the_weights_tell_the_layers_sizes():
    saved = saved_policy(RECORDED / "ray2_5_1_torch_no_preprocessor")
    with pytest.warns(RayviveWarning, match=r"hidden layers of \[8, 6\].*tanh"):
        build_policy(replace(saved, config={}), None)
