"""What is asked where the files do not say all, and what `inspect` makes of it."""

import json
import shlex
import shutil
from dataclasses import replace

import pytest
from checkpoint.samples import CHECKPOINT, FILTERED, METADATA, MULTI_AGENT, only_policy, read
from click.testing import CliRunner
from places import RECORDED

import rayvive
from rayvive.cli.main import cli
from rayvive.networks.implied import implied
from rayvive.spaces import from_json, one_hot_size

YAML = "num_workers: 2\nmodel:\n  fcnet_activation: relu\n"


def inspected(*arguments):
    return json.loads(CliRunner().invoke(cli, ["inspect", "--json", *map(str, arguments)]).stdout)


@pytest.fixture
def bare(tmp_path):
    shutil.copytree(FILTERED / "checkpoint_1", tmp_path / "trial" / "checkpoint_1")
    return tmp_path / "trial"


@pytest.mark.parametrize("place", ["config.yaml", "checkpoint_1/config.yml"])
def test_a_config_yaml_is_read_where_tune_s_files_are_missing(bare, place):
    (bare / place).write_text(YAML)
    saved = read(bare)
    assert saved.policies["default_policy"].config["model"] == {"fcnet_activation": "relu"}
    assert str(bare / place) in saved.notes[0] and bare / place in saved.files


@pytest.mark.parametrize(
    "files", [{"ppo.yaml": YAML}, {"config.yaml": "width: 3"}, {"config.yaml": YAML, "dqn.yaml": YAML}]
)
def test_a_file_that_only_may_be_the_config_is_named(bare, files):
    for name, text in files.items():
        (bare / name).write_text(text)
    assert not only_policy(bare).has_config
    assert all(name in " ".join(read(bare).notes) for name in files)


def test_a_config_yaml_yields_to_tune_s_files_and_to_the_caller(bare):
    (bare / "config.yaml").write_text(YAML)
    assert only_policy(bare, config={}).config == {}
    assert "differs in model.fcnet_activation" in read(bare, config={}).notes[0]
    shutil.copy(FILTERED / "params.json", bare)
    assert read(bare).notes == ()


def test_a_question_about_spaces_says_what_the_weights_imply():
    with pytest.raises(
        rayvive.MissingInformation,
        match=r"5 inputs; 6 outputs, so Discrete\(6\), a Box of 3, a MultiDiscrete .* Tuple or Dict",
    ):
        rayvive.load(FILTERED)


@pytest.mark.parametrize(
    "name",
    ["ray085_dqn_dueling", "ray084_td3", "ray1_13_0_r2d2", "ray085_ppo_custom_eager"],
)
def test_what_is_implied_agrees_with_the_recorded_spaces(name):
    (entry,) = json.loads((RECORDED / name / "case.json").read_text())["policies"].values()
    observations, actions = from_json(entry["observation_space"]), from_json(entry["action_space"])
    sizes = implied(
        replace(only_policy(RECORDED / name / "agent"), observation_space=None, action_space=None)
    )
    expected = (one_hot_size(observations), [(type(actions), one_hot_size(actions))])
    found = (sizes.inputs, [(type(space), one_hot_size(space)) for space in sizes.actions])
    assert found == ((None, []) if "custom" in name else expected)


def test_inspect_ends_with_a_command_that_works_once_filled_in(bare, monkeypatch):
    monkeypatch.chdir(bare.parent)
    (bare / METADATA).unlink()
    command = inspected(bare / CHECKPOINT, "--release", "0.8.5")["command"]
    filled = {"<FILE, or {} for the defaults>": str(FILTERED / "params.json")}
    filled["<Discrete(6) or Box(LOW,HIGH,(3,)) or a MultiDiscrete, Tuple or Dict>"] = "Box(-1,1,(3,))"
    words = [filled.pop(word, word) for word in shlex.split(command)]
    assert not filled and "Box(5)" in words and "0.8.5" in words
    assert CliRunner().invoke(cli, words[1:]).exit_code == 0
    assert rayvive.load("converted").policy().action_space.shape == (3,)


def test_inspect_gives_each_setting_s_source(bare):
    flags = ["--observation-space", "Box(5)", "--action-space", "Box(-1,1,(3,))"]
    (bare / "params.json").write_text(json.dumps({"model": {"fcnet_hiddens": [32, 24]}}))
    facts = inspected(bare, *flags, "--config", '{"clip_actions": false}')
    settings = facts["policies"]["default_policy"]["settings"]
    assert settings["model.fcnet_hiddens"] == {"value": [32, 24], "source": str(bare / "params.json")}
    assert settings["model.fcnet_activation"] == {"value": "tanh", "source": "default of Ray 0.8.5"}
    assert settings["clip_actions"] == {"value": False, "source": "config"}
    assert "model.conv_activation" not in settings


def test_a_policy_s_own_override_is_traced_to_its_file():
    sources = {s["source"] for s in inspected(MULTI_AGENT)["policies"]["prey"]["settings"].values()}
    assert str(MULTI_AGENT / "params.pkl") in sources
