"""`verify --stack auto` on the published Ray releases. The first run downloads each stack."""

import json
import shutil

import pytest
from click.testing import CliRunner
from places import AGENTS, RECORDED

import rayvive.checkpoint
import rayvive.spaces
from rayvive.cli.main import cli
from rayvive.real_ray.verify import record

pytestmark = pytest.mark.system


def run(*arguments, status=0):
    result = CliRunner().invoke(cli, [str(argument) for argument in arguments], catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result.output


def hints_of(case):
    """What an agent's owner would know: its release, its spaces and its model file."""
    details = json.loads((case / "case.json").read_text())
    flags = [f"--release={details['ray']}", f"--algorithm={details['algorithm']}"]
    for policy_id, policy in details["policies"].items():
        for name in ("observation_space", "action_space"):
            flags.append(f"--{name.replace('_', '-')}={policy_id}={rayvive.spaces.from_json(policy[name])}")
    return details["ray"], flags + [f"--model-file={file}" for file in case.glob("models.py")]


@pytest.mark.parametrize(
    "name",
    [
        "ray085_ppo_custom_conv_lstm",
        "ray1_13_0_dqn_rainbow",
        "ray1_13_0_ars_linear",
        "ray2_5_1_torch_ppo_directory",
        pytest.param("ray076_ppo_lstm", id="more-ray076_ppo_lstm"),
        pytest.param("ray061_ppo", id="more-ray061_ppo"),
        pytest.param("ray076_es", id="more-ray076_es"),
        pytest.param("ray1_1_0_ppo_lstm", id="more-ray1_1_0_ppo_lstm"),
        pytest.param("ray2_0_0_torch_ppo_attention", id="more-ray2_0_0_torch_ppo_attention"),
    ],
)
def test_an_agent_matches_its_real_ray(name, tmp_path):
    release, hints = hints_of(RECORDED / name)
    output = run("verify", RECORDED / name / "agent", "--stack=auto", "-o", tmp_path / "case", *hints)
    assert f"against Ray {release}" in output and "no step differs" in output
    assert "1 of 1 cases pass" in run("smoke", tmp_path / "case")


def test_a_model_inside_its_author_s_project_needs_only_what_it_uses(tmp_path):
    case, project = RECORDED / "ray085_ppo_custom_conv_lstm", tmp_path / "project" / "models"
    project.mkdir(parents=True)
    (project / "__init__.py").write_text("from ray.rllib.agents import no_such_trainer")
    (project / "networks.py").write_bytes((case / "models.py").read_bytes())
    (project / "mine.py").write_text("import absent_logger\nfrom models.networks import KitchenLSTM")
    hints = [*hints_of(case)[1][:-1], f"--model-file={project / 'mine.py'}"]
    run("verify", case / "agent", "--stack=auto", "-o", tmp_path / "case", *hints)
    shutil.rmtree(project)
    run("smoke", tmp_path / "case")


def test_a_misread_config_makes_verify_fail(monkeypatch):
    """Both of rayvive's readings are spoilt, so this passes only if the old Ray reads the files itself."""
    verify = ("verify", AGENTS / "ray085_ppo_default" / "agent", "--stack=auto")
    assert "on CartPole-v0" in run(*verify)
    read_checkpoint = rayvive.checkpoint.read_checkpoint

    def misread(*arguments):
        saved = read_checkpoint(*arguments)
        for policy in saved.policies.values():
            policy.config["model"] = {**policy.config.get("model", {}), "fcnet_activation": "relu"}
        return saved

    for user in (rayvive.checkpoint, record):
        monkeypatch.setattr(user, "read_checkpoint", misread)
    assert "first difference at step 0: logits" in run(*verify, status=1)
