"""inspect, smoke, convert and export, as a user runs them."""

import json
import platform
import shutil

import numpy as np
import pytest
from cases import load_case
from click.testing import CliRunner
from places import AGENTS, RECORDED

import rayvive
from rayvive.cli.main import COMMANDS, cli

NO_SPACES = AGENTS / "ray085_ppo_continuous_filter"
TWO_POLICIES = AGENTS / "ray085_ppo_multiagent"


def run(*arguments):
    return CliRunner().invoke(cli, [str(argument) for argument in arguments], catch_exceptions=False)


def space_flags(folder, by_policy=False):
    for policy_id, recording in load_case(folder)[0].recordings.items():
        prefix = f"{policy_id}=" if by_policy else ""
        yield f"--observation-space={prefix}{recording.observation_space}"
        yield f"--action-space={prefix}{recording.action_space}"


@pytest.mark.parametrize("name", COMMANDS)
def test_each_command_s_help_has_an_example(name):
    result = run(name, "--help")
    assert result.exit_code == 0
    assert f"rayvive {name}" in result.output.split("Example")[1]


def test_version():
    assert rayvive.__version__ in run("--version").output


def test_inspect_lists_what_is_missing_and_succeeds():
    result = run("inspect", NO_SPACES / "agent")
    assert result.exit_code == 0
    for fact in ("Ray 0.8.5", "PPO", "MeanStdFilter", "params.json", "--observation-space"):
        assert fact in result.output


def test_inspect_as_json_with_the_spaces_given():
    facts = json.loads(run("inspect", NO_SPACES / "agent", "--json", *space_flags(NO_SPACES)).stdout)
    assert (facts["release"], facts["algorithm"], facts["missing"]) == ("0.8.5", "PPO", [])
    assert facts["policies"]["default_policy"]["action_scaling"] == "clip"


def test_smoke_replays_the_project_s_agents():
    result = run("smoke", AGENTS)
    count = len(list(AGENTS.glob("*/case.json")))
    assert result.exit_code == 0
    assert platform.machine() in result.output
    assert f"{count} of {count} cases pass" in result.output


def test_smoke_exits_1_when_one_weight_is_altered(tmp_path):
    case = shutil.copytree(TWO_POLICIES, tmp_path / "case")
    agent = load_case(TWO_POLICIES)[1]
    weights = agent.policy(agent.policy_ids[0]).spec.graph.weights
    bias = next(array for name, array in weights.items() if name.endswith("fc_out/bias"))
    altered = bias + np.float32([0.01] + [0] * (len(bias) - 1))
    checkpoint = case / "agent" / "checkpoint_1" / "checkpoint-1"
    checkpoint.write_bytes(checkpoint.read_bytes().replace(bias.tobytes(), altered.tobytes()))
    result = run("smoke", case)
    assert result.exit_code == 1
    assert "step 0: logits off by" in result.output


def test_smoke_exits_2_without_a_case_or_with_a_damaged_one(tmp_path):
    assert run("smoke", tmp_path).exit_code == run("smoke", tmp_path / "absent").exit_code == 2
    recording = next(shutil.copytree(TWO_POLICIES, tmp_path / "case").glob("expected/*.npz"))
    recording.write_bytes(recording.read_bytes()[:200])
    result = run("smoke", tmp_path)
    assert result.exit_code == 2
    assert recording.name in result.output


def test_convert_asks_for_spaces_and_then_needs_no_more_hints(tmp_path):
    refused = run("convert", NO_SPACES / "agent", "-o", tmp_path / "out")
    assert (refused.exit_code, list(tmp_path.iterdir())) == (2, [])
    assert "--observation-space" in refused.stderr
    assert run("convert", NO_SPACES / "agent", "-o", tmp_path / "out", *space_flags(NO_SPACES)).exit_code == 0
    assert json.loads(run("inspect", "--json", tmp_path / "out").stdout)["policies"]["default_policy"][
        "can_act"
    ]


def test_export_takes_a_policy_and_spaces_for_each(tmp_path):
    export = ["export", TWO_POLICIES / "agent", "-o", tmp_path / "a.onnx", *space_flags(TWO_POLICIES, True)]
    assert "--policy" in run(*export).stderr
    result = run(*export, "--policy", load_case(TWO_POLICIES)[1].policy_ids[0])
    assert (result.exit_code, (tmp_path / "a.onnx").is_file()) == (0, True)
    assert "out action:" in result.output


def test_export_will_not_write_over_a_checkpoint(tmp_path):
    agent = shutil.copytree(NO_SPACES / "agent", tmp_path / "agent")
    assert run("export", agent, "-o", agent / "params.json", *space_flags(NO_SPACES)).exit_code == 2
    assert (agent / "params.json").read_bytes() == (NO_SPACES / "agent" / "params.json").read_bytes()


def test_an_unknown_custom_model_is_refused_without_its_file(tmp_path):
    result = run("convert", RECORDED / "ray085_ppo_custom_conv_lstm" / "agent", "-o", tmp_path / "out")
    assert result.exit_code == 2
    assert "--model-file" in result.stderr


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--config", "{oops"], "not valid JSON"),
        (["--action-space", "Discrete(2)", "--action-space", "Discrete(3)"], "ID=SPACE"),
        (["--action-space", "Circle(2)"], "Circle"),
        (["--model-class", "Net"], "--model-file"),
    ],
)
def test_a_bad_hint_is_explained(flags, message):
    result = run("inspect", NO_SPACES / "agent", *flags)
    assert result.exit_code == 2
    assert message in result.stderr
