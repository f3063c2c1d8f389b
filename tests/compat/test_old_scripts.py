"""Scripts print under `rayvive run` what they printed on the real Ray, with no line changed."""

import json

import pytest
from compat.running import EXPECTED, OLD_STACK, assert_close, expected, printed_json, rayvive_run
from places import AGENTS, RECORDED


def check(script, case, *options):
    done = rayvive_run(*options, OLD_STACK / f"{script}.py", case)
    assert_close(printed_json(done), expected(script))
    return done


@pytest.mark.needs("tensorflow", "dill")
def test_a_loader_shaped_like_overcooked_s():
    check("kitchen_loader", RECORDED / "ray085_ppo_custom_conv_lstm", "--config", '{"tensorflow_version": 2}')


def test_a_seeded_episode_from_params_pkl():
    assert check("cartpole_episode", AGENTS / "ray085_ppo_default").stderr == ""


def test_two_policies_configured_by_hand():
    done = check("tag_by_hand", AGENTS / "ray085_ppo_multiagent")
    assert "model.fcnet_activation is 'tanh', but was 'relu'" in done.stderr


@pytest.mark.parametrize("options", [(), ("--release", "2.5")])
def test_ray_2_s_builder_and_folders(options):
    check("builder_and_folders", RECORDED / "ray2_5_1_torch_ppo_directory", *options)


@pytest.mark.parametrize("release", sorted(path.stem[4:] for path in EXPECTED.glob("api-*.json")))
def test_the_forms_and_values_that_the_api_returns(release):
    theirs = expected(f"api-{release}")
    folders = [home / name for name in theirs for home in (RECORDED, AGENTS) if (home / name).is_dir()]
    assert folders
    ours = printed_json(rayvive_run("--release", release, OLD_STACK / "survey_api.py", *folders))
    for case, calls in ours.items():
        for call, form in theirs[case].items():
            if not str(form).startswith("raises"):  # we may serve what the old release could not
                is_sampled = call == "sampled" or (release < "0.8.2" and call != "filter")
                assert_same_form(calls[call], form, f"{case}: {call}", not is_sampled)


def assert_same_form(ours, theirs, place, same_values):
    if isinstance(theirs, dict):
        assert ours.keys() >= theirs.keys(), place
        for key in theirs:
            is_fixed = same_values or not key.startswith("action_") or key == "action_dist_inputs"
            assert_same_form(ours[key], theirs[key], f"{place}, {key}", is_fixed)
    elif isinstance(theirs, list):
        assert (ours[0], len(ours)) == (theirs[0], len(theirs)), place
        for pair in zip(ours[1:], theirs[1:], strict=True):
            assert_same_form(*pair, place, same_values)
    else:
        (our_form, our_values), (form, values) = ours.split(" = "), theirs.split(" = ")
        assert our_form == form, place
        if same_values:
            assert json.loads(our_values) == pytest.approx(json.loads(values), abs=1e-4, rel=1e-4), place
