"""Every hint is used, or is named in a refusal or a warning."""

import json
import shutil
import warnings

import numpy as np
import pytest
from checkpoint.samples import FILTERED, MULTI_AGENT, SPACES, only_policy, read, refusal
from click.testing import CliRunner
from hypothesis import example, given
from hypothesis import strategies as st

import rayvive
from rayvive.cli.main import cli

RELU = {"fcnet_activation": "relu"}
OBS = [100, 2, 3.5, 0, 150]


def told(path=FILTERED, **hints):
    """The agent, or None if it was refused, and all that was said."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            agent = rayvive.load(path, **({**SPACES, **hints} if path != MULTI_AGENT else hints))
        except rayvive.RayviveError as error:
            return None, str(error)
    return agent, "\n".join(str(warning.message) for warning in caught)


def outputs(agent):
    step = agent.policy().step(OBS)
    return np.concatenate([step.logits, step.action]).tolist()


CHANGES = {
    "fcnet_activation": ["relu", "linear", None],
    "conv_activation": ["tanh"],
    "post_fcnet_activation": ["tanh"],
    "fcnet_hiddens": [[32], [24, 32]],
    "lstm_cell_size": [8],
    "grayscale": [True],
    "clip_actions": [False],
    "normalize_actions": [True],
    "observation_filter": ["NoFilter"],
    "actor_hidden_activation": ["tanh"],
    "dueling": [False],
}
WRAPPERS = [
    "model",
    "config",
    "trainer_config",
    "model_config",
    "Model",
    "default_policy",
    "run_1",
    "multiagent",
]
SPELLINGS = [
    str,
    str,
    str.upper,
    lambda s: s[:-1],
    lambda s: s.replace("_", "-"),
    "model.{}".format,
    "“{}”".format,
]


@given(
    st.sampled_from([(name, value) for name, values in CHANGES.items() for value in values]),
    st.lists(st.sampled_from(WRAPPERS), max_size=2),
    st.sampled_from(SPELLINGS),
)
@example(("fcnet_activation", "relu"), ["model"], str)
@example(("conv_activation", "tanh"), ["model"], str)
@example(("clip_actions", False), [], str)
def test_a_hint_that_is_accepted_and_changes_a_setting_changes_the_network(change, wrappers, spelled):
    config = {spelled(change[0]): change[1]}
    for wrapper in reversed(wrappers):
        config = {wrapper: config}
    agent, words = told(config=config, action_space="Box(-0.01,0.02,(3,))")
    assert words or outputs(agent) != outputs(told(action_space="Box(-0.01,0.02,(3,))")[0])


@pytest.mark.parametrize(
    ("config", "words"),
    [
        ({"trainer_config": {"model": RELU}}, 'Write {"model": {"fcnet_activation": "relu"}}'),
        ({"experiment": {"config": {"model": RELU}}}, "`experiment.config.model.fcnet_activation`"),
        ({"model_config": {"activation": "relu"}}, '"fcnet_activation": "relu"'),
        ({"model": {"activation_fn": "relu"}}, '"fcnet_activation": "relu"'),
        ({"model": {"clip_actions": False}}, 'Write {"clip_actions": false}'),
        ({"policy_model": {"fcnet_activaton": "elu"}}, '{"policy_model": {"fcnet_activation": "elu"}}'),
        (
            {"multiagent": {"polices": {"a": {"model": RELU}}}},
            "`multiagent.polices.a.model.fcnet_activation`",
        ),
        ({"clip_action": False}, 'Write {"clip_actions": false}'),
        ({"run": "PPO", "config": {}, **RELU}, "`fcnet_activation` has no effect"),
        ({"multiagent": {"policies": {"main": (None, None, None, {"model": RELU})}}}, "are 'default_policy'"),
        ({"multiagent": {"policies": {"default_policy": {"model": RELU}}}}, "For that policy alone"),
    ],
)
def test_a_setting_out_of_place_is_refused_with_what_was_meant(config, words):
    assert words in refusal(FILTERED, config=config)


def test_the_remedy_for_one_policy_works():
    message = refusal(MULTI_AGENT, config={"prey": {"model": {"fcnet_activation": "elu"}}})
    policies = read(MULTI_AGENT, config=json.loads(message[message.index("{") : -1])).policies
    assert [p.config["model"].get("fcnet_activation") == "elu" for p in policies.values()] == [False, True]


@pytest.mark.parametrize(
    ("name", "text", "words"),
    [
        ("a.yaml", "model: {fcnet_activation: relu}\nmodel: {fcnet_hiddens: [32, 24]}", "`model` twice"),
        ("a.json", '{"clip_actions": false, "clip_actions": true}', "`clip_actions` twice"),
        ("a.yaml", "model: {fcnet_activation:relu}", "a space after the colon"),
        ("a.txt", "{“model”: {“fcnet_activation”: “relu”}}", "not curly"),
        ("a.json", "{“model”: {}}", "not curly"),
    ],
)
def test_what_the_format_would_swallow_is_refused(tmp_path, name, text, words):
    (tmp_path / name).write_text(text, "utf-8")
    assert words in refusal(FILTERED, config=tmp_path / name)


def test_a_line_of_result_json_gives_its_config():
    line = {"episode_reward_mean": 1, "info": {}, "config": {"num_workers": 0, "model": RELU}}
    assert only_policy(FILTERED, config=line).config["model"]["fcnet_activation"] == "relu"


@pytest.mark.parametrize(
    "hints",
    [
        {"config": FILTERED / "params.json"},
        {"config": FILTERED / "params.pkl"},
        {"config": {"lr": 1, "num_workers": 9, "env_config": {"dim": 3, "anything": 1}}},
        {"config": {"trainer_config": {"model": {"fcnet_hiddens": (32, 24)}}}},
        {"release": "0.8", "algorithm": "ppo", "env": "NotInstalled-v0"},
    ],
)
def test_what_agrees_with_the_files_or_is_for_training_passes_in_silence(hints):
    agent, words = told(**hints)
    assert (outputs(agent), words) == (outputs(told()[0]), "")


def test_a_whole_config_from_elsewhere_passes_in_silence(tmp_path):
    shutil.copy(FILTERED / "checkpoint_1" / "checkpoint-1", tmp_path)
    agent, words = told(tmp_path, config=FILTERED / "params.json", release="0.8.5")
    assert (outputs(agent), words) == (outputs(told()[0]), "")


@pytest.mark.parametrize(
    ("hints", "words"),
    [
        ({"config": {"colour": 1}}, "no setting `colour`"),
        ({"config": {"actor_hidden_activation": "elu"}}, "It reads `model.fcnet_activation`"),
        ({"config": {"env_config": {"model": RELU}}}, "`env_config.model.fcnet_activation` has no effect"),
        ({"release": "0.8.4"}, "Ray 0.8.5 saved this agent"),
        ({"model_file": __file__}, "has no effect"),
        ({"env": "CartPole-v0"}, "env has no effect"),
        ({"config": {"model": RELU}}, "trained with `model.fcnet_activation` = 'tanh'"),
    ],
)
def test_a_hint_that_may_be_harmless_gets_a_warning(hints, words):
    agent, said = told(**hints)
    assert agent and words in said


def test_bounds_that_were_typed_into_a_config_are_kept():
    prey = read(MULTI_AGENT, config={"action_space": "Box(-5,5,(2,))"}).policies["prey"]
    assert prey.action_space.high == 5


@pytest.mark.parametrize("hint", ["config", "model_file"])
def test_a_path_that_the_system_refuses_is_one_line(hint):
    assert "cannot be read (File name too long)" in told(**{hint: "x" * 300 + "/a.py"})[1]


def test_a_filter_that_was_not_saved_cannot_be_switched_on():
    assert (
        "`observation_filter` has no" in told(MULTI_AGENT, config={"observation_filter": "MeanStdFilter"})[1]
    )


def test_a_converted_agent_names_the_hints_that_came_too_late(tmp_path):
    told()[0].save(tmp_path)
    assert "these have no effect: config" in told(tmp_path, config={"model": RELU})[1]


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--config", json.dumps({"model": RELU}), "--config", "{}"], "more than once"),
        (["--config", '{"model": {"use_lstm": true}, "model": {}}'], "`model` twice"),
    ],
)
def test_a_repeat_on_the_command_line_is_refused(flags, words):
    result = CliRunner().invoke(cli, ["inspect", str(FILTERED), *flags])
    assert result.exit_code == 2 and words in result.stderr
