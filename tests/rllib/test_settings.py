"""Saved training settings in today's terms. None of this needs Ray."""

import math
from dataclasses import replace

import pytest
from places import ROOT
from rllib.support import small_policy

import rayvive
from rayvive.graph.policy_spec import Origin
from rayvive.rllib.settings import translate_settings


def agent_with(config, release="0.8.5", algorithm="PPO", policy_ids=("default_policy",), **details):
    policy = rayvive.Policy(replace(small_policy().spec, origin=Origin(release, algorithm)))
    return rayvive.Agent(dict.fromkeys(policy_ids, policy), config, **details)


def changed(translation):
    return {change.name for change in translation.changes}


def test_old_names_become_today_s():
    saved = {"lambda": 0.98, "num_sgd_iter": 8, "sgd_minibatch_size": 2000, "train_batch_size": 12000}
    translation = translate_settings(agent_with({**saved, "lr": 1e-3, "num_workers": 30}), cpus=4)
    assert translation.settings == {
        "lambda_": 0.98,
        "num_epochs": 8,
        "minibatch_size": 2000,
        "train_batch_size_per_learner": 12000,
        "lr": 1e-3,
        "num_env_runners": 4,
        "vf_clip_param": math.inf,
        "learner_config_dict": {"vf_change_clip": 10.0},
    }
    assert changed(translation) == {"vf_clip_param", "num_workers"}


@pytest.mark.parametrize(("release", "cap", "limit"), [("1.11.0", math.inf, 50), ("1.12.0", 50, None)])
def test_vf_clip_param_keeps_the_meaning_of_its_release(release, cap, limit):
    settings = translate_settings(agent_with({"vf_clip_param": 50}, release)).settings
    assert settings["vf_clip_param"] == cap
    assert settings.get("learner_config_dict", {}).get("vf_change_clip") == limit


@pytest.mark.parametrize(
    ("steps", "expected"),
    [(None, [[0, 0.2], [400, 0.1]]), (100, [[0, 0.175], [300, 0.1]]), (400, 0.1), (10**6, 0.1)],
)
def test_a_schedule_continues_where_it_was(steps, expected):
    saved = {"entropy_coeff": 0.0, "entropy_coeff_schedule": [(0, 0.2), (4e2, 0.1)]}
    found = translate_settings(agent_with(saved, timesteps_total=steps)).settings["entropy_coeff"]
    assert found == expected or [pytest.approx(point) for point in expected] == found


def test_an_override_replaces_a_schedule_and_an_adapted_coefficient():
    agent = agent_with({"lr_schedule": [[0, 1.0], [9, 0.0]]}, kl_coeffs={"default_policy": 0.45})
    assert translate_settings(agent).by_policy == {"default_policy": {"kl_coeff": 0.45}}
    translation = translate_settings(agent, {"lr": 0.5, "kl_coeff": 0.0, "num_sgd_iter": 2})
    assert not translation.by_policy
    assert [translation.settings[name] for name in ("lr", "kl_coeff", "num_epochs")] == [0.5, 0.0, 2]


def test_a_policy_keeps_its_own_settings():
    policies = {"a": (None, None, None, {"lr": 0.1, "gamma": 0.5}), "b": (None, None, None, {})}
    translation = translate_settings(agent_with({"multiagent": {"policies": policies}}, policy_ids="ab"))
    assert translation.by_policy == {"a": {"lr": 0.1}} and "a: gamma" in changed(translation)


def test_of_another_algorithm_only_general_settings_carry_over():
    translation = translate_settings(agent_with({"gamma": 0.9, "lr": 7e-4}, algorithm="A2C"))
    assert translation.settings == {"gamma": 0.9, "vf_clip_param": math.inf}
    assert changed(translation) == {"lr"}


def test_only_what_the_user_had_set_is_listed():
    saved = {
        "sample_async": True,
        "log_sys_usage": True,
        "observation_filter": "MeanStdFilter",
        "num_gpus": 0,
    }
    assert changed(translate_settings(agent_with(saved, "1.13.0"))) == {"sample_async", "observation_filter"}


@pytest.mark.parametrize(
    "case", ["ray2_9_3_pendulum", "ray2_40_0_torch_cartpole", "ray2_34_0_new_ppo_frames"]
)
def test_the_whole_config_of_a_real_checkpoint_lists_little(case):
    translation = translate_settings(rayvive.load(ROOT / "tests/recorded" / case / "agent"))
    assert translation.settings["minibatch_size"] <= translation.settings["train_batch_size_per_learner"]
    assert len(translation.changes) <= 5, translation.changes


@pytest.mark.parametrize("schedule", [[1, 2], [[5, 1.0], [0, 2.0]], [[0, "fast"]]])
def test_a_malformed_schedule_is_refused(schedule):
    with pytest.raises(rayvive.RayviveError, match="lr_schedule is"):
        translate_settings(agent_with({"lr_schedule": schedule}))
