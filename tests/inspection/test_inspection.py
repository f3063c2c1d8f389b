"""`rayvive.inspect`: the report, the search of the repository, and the command that it proposes."""

import json
import shlex
import shutil

import gymnasium
import pytest
from click.testing import CliRunner
from places import AGENTS, RECORDED

import rayvive
from rayvive.cli.main import cli
from rayvive.releases.algorithms import ALGORITHMS, REPRODUCED
from rayvive.releases.defaults import top_level_keys

TRAIN = "from ray import tune\nopen('ran', 'w')\nif __name__ == '__main__':\n    tune.run({!r}, name={!r})\n"
MODEL = (
    "from ray.rllib.models.tf import TFModelV2\nopen('ran', 'w')\nclass Net(TFModelV2):\n    name = {!r}\n"
)


@pytest.fixture
def project(tmp_path, monkeypatch):
    """Writes files into a repository that holds a checkpoint with no config, in results/run_7."""
    (tmp_path / ".git").mkdir()
    shutil.copytree(AGENTS / "ray085_ppo_default/agent/checkpoint_1", tmp_path / "results/run_7/checkpoint_1")
    monkeypatch.chdir(tmp_path)

    def write(files):
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text, "utf-8")

    yield write
    assert not (tmp_path / "ran").exists()


def flag(command, name):
    words = shlex.split(command)
    return words[words.index(name) + 1]


def test_python_and_the_command_give_one_report():
    path = str(AGENTS / "ray085_ppo_multiagent/agent")
    inspection = rayvive.inspect(path)
    assert inspection.policies["prey"].can_act
    assert CliRunner().invoke(cli, ["inspect", path]).stdout == f"{inspection!r}\n"
    assert json.loads(CliRunner().invoke(cli, ["inspect", path, "--json"]).stdout) == inspection.to_dict()


def test_the_script_that_names_the_experiment_is_proposed(project):
    project(
        {"a.py": TRAIN.format("PPO", "other"), "src/my train.py": "\ufeff" + TRAIN.format("PPO", "run_7")}
    )
    inspection = rayvive.inspect("results")
    assert inspection.found["scripts"] == ["src/my train.py", "a.py"]
    assert shlex.split(flag(inspection.command, "--script")) == ["src/my train.py"]
    assert flag(inspection.command_without_script, "--observation-space") == "Box(4)"


def test_scripts_that_fit_equally_are_left_to_the_user(project):
    project(
        {"a.py": TRAIN.format("PPO", "x"), "b.py": TRAIN.format("PPO", "y"), "c.py": TRAIN.format("SAC", "z")}
    )
    assert flag(rayvive.inspect("results", algorithm="PPO").command, "--script") == "<a.py or b.py>"


def test_required_arguments_are_left_blank(project):
    project({"a.py": TRAIN.format("PPO", "x") + "    parser.add_argument('--env', required=True)\n"})
    assert flag(rayvive.inspect("results").command, "--script") == "a.py <ARGS>"


@pytest.mark.parametrize("folder", ["env/lib", ".venv", "tests", "vendor/ray/tune"])
def test_other_peoples_code_is_passed_over(project, folder):
    project({"env/pyvenv.cfg": "", "vendor/ray/rllib/x": "", "vendor/ray/tune/x": ""})
    project({f"{folder}/train.py": TRAIN.format("PPO", "run_7")})
    assert "--script" not in rayvive.inspect("results").command


def test_model_files_and_configs_fill_the_blanks(project):
    project({"nets/a.py": MODEL.format("other"), "nets/b.py": MODEL.format("mine")})
    project({"ppo.yaml": "run_7:\n  run: PPO\n", "dqn.yaml": "x:\n  run: DQN\n", "ci.yml": "steps: []"})
    assert flag(rayvive.inspect("results").command, "--config") == "ppo.yaml"
    command = rayvive.inspect("results", config={"model": {"custom_model": "mine"}}).command
    assert flag(command, "--model-file") == "nets/b.py"


def test_a_setting_that_is_asked_for_joins_the_given_ones():
    spaces = {"observation_space": "Box(5)", "action_space": gymnasium.spaces.Discrete(4)}
    path = RECORDED / "ray087_ppo_lstm_tensorflow1/agent"
    command = rayvive.inspect(path, config={"gamma": 0.9}, **spaces).command
    assert flag(command, "--config") == '{"gamma": 0.9, "tensorflow_version": <1 or 2>}'
    assert flag(command, "--action-space") == "Discrete(4)"


@pytest.mark.parametrize(
    ("name", "config"),
    [("QMIX", {"mixer": "qmix"}), ("MADDPG", {"good_policy": "maddpg"}), ("CRR", {"weight_type": "bin"})],
)
def test_an_algorithm_that_is_not_reproduced_is_named_before_any_question(project, name, config):
    project({"results/run_7/params.json": json.dumps(config)})
    inspection = rayvive.inspect("results")
    assert (inspection.algorithm, inspection.missing) == (name, [])
    assert f"trained with {name}" in inspection.policies["default_policy"].problem
    assert inspection.command == "rayvive stack old-ray --release 0.8.5"


def test_no_reproduced_algorithm_had_a_setting_that_marks_a_refused_one():
    marks = {
        key for name in ALGORITHMS.keys() - REPRODUCED.keys() for key in ALGORITHMS[name].settings.split()
    }
    assert marks and marks.isdisjoint(top_level_keys())


def test_a_script_that_trains_through_the_project_s_own_package_is_proposed(project):
    runner = "from ray.tune import run_experiments\nfrom ray.tune.config_parser import make_parser\n"
    project(
        {
            "lib/__init__.py": "from .runner import launch, register\n",
            "lib/runner.py": runner + "def register(): pass\ndef launch(): run_experiments({})\n",
            "bin/start.py": "import lib\nlib.launch()\n",
            "bin/plot.py": "import lib\nlib.register()\n",
            "bin/unrelated.py": "import json\nprint(json)\n",
        }
    )
    inspection = rayvive.inspect("results")
    assert inspection.found["scripts"] == ["bin/start.py", "bin/plot.py"]
    assert flag(inspection.command, "--script") == "bin/start.py <ARGS>"


def test_the_notebook_beside_a_checkpoint_is_proposed(project):
    source = "!ls\nfrom ray.rllib.agents import ppo\nagent = ppo.PPOTrainer()\nagent.train()"
    notebook = json.dumps({"cells": [{"cell_type": "code", "source": source}]})
    project({"results/a.ipynb": notebook, "results/b.ipynb": "{", "other/a.py": TRAIN.format("PPO", "x")})
    assert rayvive.inspect("results").found["scripts"] == ["results/a.ipynb"]
