"""`record` and `verify`, with an old stack that hands back what the real one once recorded."""

import json
import pickle
import shutil
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner
from places import AGENTS, RECORDED, ROOT, shared_case

from rayvive.checkpoint import read_checkpoint
from rayvive.cli.main import cli
from rayvive.real_ray.verify import read_case
from rayvive.real_ray.verify import recorders as stacks
from rayvive.real_ray.verify.job import likely_releases

CARTPOLE = AGENTS / "ray085_ppo_default"
CUSTOM = RECORDED / "ray085_ppo_custom_conv_lstm"
KITCHEN_SPACES = ("--observation-space=Box(5,4,26)", "--action-space=Discrete(6)")


@dataclass
class PlayedBack:
    case: Path = CARTPOLE
    result: dict = field(default_factory=dict)
    job = None

    def __str__(self):
        return "the test's stack"

    def run(self, work, code, log):
        self.job = pickle.loads((work / "job.pickle").read_bytes())
        shutil.copytree(self.case / "expected", work / "expected")
        details = json.loads((self.case / "case.json").read_text())
        policies = {key: {**policy, "inputs": "a game"} for key, policy in details["policies"].items()}
        result = {"details": {"ray": "0.8.5", "policies": policies}, "imported": [], **self.result}
        (work / "result.json").write_text(json.dumps(result))
        log.write(b"the whole story")
        return 0


@pytest.fixture
def stack(monkeypatch):
    stack = PlayedBack()
    monkeypatch.setattr(stacks, "find_stack", lambda *choices: stack)
    return stack


def run(*arguments, status=0):
    result = CliRunner().invoke(cli, [str(argument) for argument in arguments], catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result.output


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize("archive", [None, "zip", "gztar"])
def test_a_recording_is_a_case_that_smoke_replays(stack, tmp_path, archive):
    agent = shutil.copytree(CARTPOLE / "agent", tmp_path / "trial")
    before = contents(agent)
    source = shutil.make_archive(agent, archive, tmp_path, "trial") if archive else agent
    assert "default_policy: 24 steps of a game on Ray 0.8.5" in run("record", source, "-o", tmp_path / "case")
    assert "1 of 1 cases pass" in run("smoke", tmp_path / "case")
    assert contents(agent) == before
    details = json.loads((tmp_path / "case" / "case.json").read_text())
    assert (tmp_path / "case" / details["checkpoint"]).read_bytes() == before[
        Path("checkpoint_1/checkpoint-1")
    ]
    assert str(tmp_path) not in json.dumps(details)


def test_the_job_names_one_algorithm_and_holds_only_plain_data(stack, tmp_path):
    output = run("record", CARTPOLE / "agent", "-o", tmp_path / "case", "--steps=7", "--seed=3")
    assert "taken as PPO" in output
    job = json.loads(json.dumps(stack.job))
    assert (job["algorithm"], job["steps"], job["seed"]) == ("PPO", 7, 3)
    assert job["policies"]["default_policy"]["env"] == "CartPole-v0"


def test_hints_are_kept_for_smoke(stack, tmp_path):
    config = '{"model": {"fcnet_activation": "relu"}}'
    run("record", CARTPOLE / "agent", "-o", tmp_path / "case", "--config", config)
    assert stack.job["policies"]["default_policy"]["config"]["model"]["fcnet_activation"] == "relu"
    assert "logits off by" in run("smoke", tmp_path / "case", status=1)  # the agent was recorded with tanh


def test_a_custom_model_goes_into_the_case_with_its_siblings(stack, tmp_path):
    stack.case, stack.result = CUSTOM, {"imported": ["mine.py", "parts/cells.py"]}
    (tmp_path / "parts").mkdir()
    for name in ("mine.py", "parts/cells.py", "unrelated.py"):
        (tmp_path / name).write_text(f"# {name}")
    record = ("record", CUSTOM / "agent", "-o", tmp_path / "case")
    assert "--model-file" in run(*record, status=2)
    run(*record, "--model-file", tmp_path / "mine.py")
    sources = {
        path.as_posix(): text for path, text in contents(tmp_path / "case").items() if path.suffix == ".py"
    }
    assert sources == {"code/mine.py": b"# mine.py", "code/parts/cells.py": b"# parts/cells.py"}
    assert read_case(tmp_path / "case").model_file == tmp_path / "case" / "code" / "mine.py"


def test_overcooked_s_own_settings_become_a_config(stack, tmp_path):
    stack.case = shared_case("wild/overcooked-selfplay-085")
    (tmp_path / "mine.py").touch()
    run(
        "record",
        stack.case / "agent",
        "-o",
        tmp_path / "case",
        "--model-file",
        tmp_path / "mine.py",
        *KITCHEN_SPACES,
    )
    model = stack.job["policies"]["ppo"]["config"]["model"]
    assert (model["custom_model"], model["custom_options"]["NUM_FILTERS"]) == ("MyPPOModel", 25)


def test_only_an_earlier_recording_is_replaced(stack, tmp_path):
    record = ("record", CARTPOLE / "agent", "-o", tmp_path)
    run(*record)
    run(*record)
    assert "destroy the input" in run("record", tmp_path / "agent", "-o", tmp_path, status=2)
    (tmp_path / "agent" / "notes.txt").write_text("mine")
    before = contents(tmp_path)
    assert "Choose a new or empty folder" in run(*record, status=2)
    assert contents(tmp_path) == before


@pytest.mark.parametrize(("kind", "status"), [("input", 2), ("dependency", 3), ("crash", 2)])
def test_a_failure_on_the_old_stack_leaves_no_case(stack, tmp_path, monkeypatch, kind, status):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    stack.result = {"failure": "It went wrong.", "kind": kind}
    assert "It went wrong." in run("record", CARTPOLE / "agent", "-o", tmp_path / "case", status=status)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["the whole story"] * (kind == "crash")


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--model-class=Mine"], "--model-file"),
        (["--model-file=absent.py"], "no such Python file"),
    ],
)
def test_what_cannot_be_recorded_is_refused_before_the_old_stack_starts(stack, tmp_path, flags, cause):
    assert cause in run("record", CARTPOLE / "agent", "-o", tmp_path / "case", *flags, status=2)
    assert stack.job is None


def test_a_converted_agent_is_refused(stack, tmp_path):
    run("convert", CARTPOLE / "agent", "-o", tmp_path / "converted")
    assert "Give its checkpoint" in run("verify", tmp_path / "converted", status=2)


def test_verify_passes_on_the_old_stack_s_own_numbers(stack):
    output = run("verify", CARTPOLE / "agent")
    assert "ok    default_policy" in output and "over 24 steps; no step differs" in output


@pytest.mark.parametrize(
    ("flags", "assumption"),
    [
        (["--config", '{"tensorflow_version": 1}'], "tensorflow_version=1"),
        (["--release=0.8.5"], "the release"),
    ],
)
def test_verify_does_not_say_ok_of_what_both_sides_were_told(stack, flags, assumption):
    output = run("verify", CARTPOLE / "agent", *flags)
    assert "same  default_policy" in output and "ok " not in output
    assert f"Not checked, since both sides were told it: {assumption}." in output
    assert stack.job["given"] == []  # so the old Ray still reads the config itself


def test_a_policy_s_folder_alone_is_dated_by_its_config(tmp_path):
    folder = next((RECORDED / "ray2_5_1_torch_ppo_directory").rglob("default_policy"))
    alone = shutil.copytree(folder, tmp_path / "alone", ignore=shutil.ignore_patterns("*.json"))
    assert likely_releases(read_checkpoint(alone))[0] == "2.5.1"


def test_a_fine_tuned_agent_is_refused(stack):
    assert "Give the original" in run("verify", ROOT / "tests/rllib/formats/single", status=2)


def test_verify_gives_the_first_step_that_differs_and_the_largest_error(stack, tmp_path):
    stack.case = shutil.copytree(CARTPOLE, tmp_path / "altered")
    file = stack.case / "expected" / "default_policy.npz"
    arrays = dict(np.load(file))
    arrays["value"][5] += 0.01 * (1 + abs(arrays["value"][5]))
    arrays["logits"][9] = 1e9
    np.savez(file, **arrays)
    output = run("verify", CARTPOLE / "agent", "-o", tmp_path / "kept", status=1)
    assert "largest error 1.0e+00 over 24 steps; first difference at step 5: value" in output
    assert (tmp_path / "kept" / "case.json").is_file()


def test_smoke_fails_a_case_that_it_could_not_replay_whole(tmp_path):
    two_policies = shutil.copytree(AGENTS / "ray085_ppo_multiagent", tmp_path / "two_policies")
    next((two_policies / "expected").iterdir()).unlink()
    no_model = shutil.copytree(CUSTOM, tmp_path / "no_model", ignore=shutil.ignore_patterns("models.py"))
    details = json.loads((no_model / "case.json").read_text())
    (no_model / "case.json").write_text(json.dumps({**details, "needs_model_file": True}))
    (tmp_path / "linked").symlink_to(CARTPOLE)
    output = run("smoke", tmp_path, status=2)
    assert "FAIL  two_policies" in output and "FAIL  no_model" in output and "1 of 3 cases pass" in output
