"""How a model file is run, and what is not run. None of these files imports a framework."""

import shutil
import sys
from pathlib import Path

import pytest
from cases import load_case
from click.testing import CliRunner
from places import AGENTS, RECORDED

import rayvive
from rayvive.cli.main import cli
from rayvive.real_ray.verify import read_case, replay

KERAS_CASE = RECORDED / "ray085_ppo_custom_conv_lstm"
TORCH_CASE = Path(__file__).with_name("recorded") / "ray085_ppo_custom_torch"
MANY_POLICIES = RECORDED / "ray085_ppo_custom_styles"
LEAVES_A_MARK = "import pathlib; pathlib.Path(__file__).with_suffix('.ran').touch()\n"

needs_tensorflow = pytest.mark.needs("tensorflow")


def convert(tmp_path, model_file, *more, case=KERAS_CASE):
    arguments = ["convert", case / "agent", "-o", tmp_path / "out", "--model-file", model_file, *more]
    result = CliRunner().invoke(cli, list(map(str, arguments)), catch_exceptions=False)
    assert not (tmp_path / "out").exists()
    return result.exit_code, " ".join(result.output.split())


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def marks(folder):
    return {str(path.relative_to(folder).with_suffix("")) for path in folder.rglob("*.ran")}


@needs_tensorflow
@pytest.mark.parametrize(
    ("text", "place", "words"),
    [
        ("x = 1\nclass Model(:\n", ", line 2", "syntax error"),
        ("\n\nimport my_absent_env\n", ", line 3", "'my_absent_env'. Install that package, or add"),
        (
            "from ray.rllib.models.tf.absent import Net\n",
            ", line 1",
            "no stub for ray.rllib.models.tf.absent",
        ),
        ("from ray.rllib.models import Absent\n", ", line 1", "Absent"),
        ("import argparse\nargparse.ArgumentParser().error('no')\n", ", line 2", "__main__"),
        ("class Helper:\n    pass\n", ":", "It has no class of that kind. Name the class with model_class="),
        ("import os\nos._exit(7)\n", ":", "died with status 7"),
    ],
    ids=["syntax", "import", "old module", "old name", "exit", "no class", "crash"],
)
def test_a_bad_file_is_named_with_its_line(tmp_path, text, place, words):
    write(tmp_path, {"model.py": text})
    status, output = convert(tmp_path, tmp_path / "model.py")
    assert status == 2
    assert f"{tmp_path / 'model.py'}{place}" in output
    assert words in output
    assert "Traceback" not in output


@needs_tensorflow
def test_a_dict_space_made_of_keywords_is_sorted_as_gym_sorted_it(tmp_path):
    text = "from gym.spaces import *\nraise ValueError(list(Dict(b=Discrete(2), a=Discrete(3))))\n"
    write(tmp_path, {"model.py": text})
    assert "['a', 'b']" in convert(tmp_path, tmp_path / "model.py")[1]


@needs_tensorflow
def test_a_fault_in_a_sibling_is_placed_there(tmp_path):
    write(tmp_path, {"model.py": "from helper import SIZE\n", "helper.py": "\nSIZE = 1 / 0\n"})
    assert f"{tmp_path / 'helper.py'}, line 2" in convert(tmp_path, tmp_path / "model.py")[1]


@needs_tensorflow
def test_a_model_class_that_is_not_there(tmp_path):
    write(tmp_path, {"model.py": ""})
    status, output = convert(tmp_path, tmp_path / "model.py", "--model-class", "Absent")
    assert (status, "no class 'Absent'" in output) == (2, True)


@pytest.mark.parametrize(("name", "words"), [("absent.py", "does not exist"), (".", "is a folder")])
def test_a_path_that_is_no_file(tmp_path, name, words):
    status, output = convert(tmp_path, tmp_path / name)
    assert (status, words in output) == (2, True)


@pytest.mark.parametrize(("case", "extra"), [(KERAS_CASE, "tensorflow"), (TORCH_CASE, "torch")])
def test_a_missing_extra_gives_the_install_command_and_status_3(tmp_path, monkeypatch, case, extra):
    monkeypatch.setitem(sys.modules, extra, None)
    (recording,) = read_case(case).recordings.values()
    spaces = f"--observation-space={recording.observation_space}", f"--action-space={recording.action_space}"
    status, output = convert(tmp_path, case / "models.py", *spaces, case=case)
    assert status == 3
    assert f"pip install '.[{extra}]'" in output


@needs_tensorflow
@pytest.mark.parametrize(
    ("statement", "helper", "others"),
    [
        ("import helper", "project/nets/helper", ()),
        ("from . import helper", "project/nets/helper", ()),
        ("from ..common import helper", "project/common/helper", ("project", "project/nets")),
        ("from project.common import helper", "project/common/helper", ()),
    ],
)
def test_a_file_imports_its_siblings_and_leaves_no_cache(tmp_path, statement, helper, others):
    write(tmp_path, {"project/nets/model.py": statement, f"{helper}.py": LEAVES_A_MARK})
    write(tmp_path, {f"{package}/__init__.py": "" for package in others})
    assert "It has no class of that kind" in convert(tmp_path, tmp_path / "project/nets/model.py")[1]
    assert marks(tmp_path) == {helper}
    assert not list(tmp_path.rglob("__pycache__"))


@needs_tensorflow
def test_a_file_that_is_also_a_training_script_trains_nothing(tmp_path):
    script = (
        "import ray\nfrom ray import tune\nfrom ray.rllib.agents.ppo import PPOTrainer\n"
        "from ray.rllib.utils.spaces.repeated import Repeated\nray.init()\ntune.run(PPOTrainer)\nprint(1)\n"
    )
    write(tmp_path, {"train.py": script + LEAVES_A_MARK})
    assert "It has no class of that kind" in convert(tmp_path, tmp_path / "train.py")[1]
    assert marks(tmp_path) == {"train"}


@pytest.mark.parametrize("name", ["KitchenLSTM", "models.KitchenLSTM"])
def test_a_file_that_was_not_named_is_never_run(tmp_path, monkeypatch, name):
    agent = shutil.copytree(KERAS_CASE / "agent", tmp_path / "agent")
    write(
        tmp_path,
        dict.fromkeys(["models.py", "agent/models.py", "agent/checkpoint_1/models.py"], LEAVES_A_MARK),
    )
    monkeypatch.chdir(agent)
    monkeypatch.syspath_prepend(agent)
    with pytest.raises(rayvive.MissingInformation, match="--model-file"):
        rayvive.load(tmp_path, config={"model": {"custom_model": name}})
    assert not marks(tmp_path)


@needs_tensorflow
def test_nor_is_one_beside_the_named_file(tmp_path, monkeypatch):
    decoys = ["other.py", "__init__.py", "sitecustomize.py", "numpy.py", "yaml.py", "ray.py", "rayvive.py"]
    write(
        tmp_path,
        {"model.py": "import numpy, ray, yaml\n" + LEAVES_A_MARK, **dict.fromkeys(decoys, LEAVES_A_MARK)},
    )
    monkeypatch.chdir(tmp_path)
    with pytest.raises(rayvive.MissingInformation, match="no class of that kind"):
        rayvive.load(KERAS_CASE / "agent", "model.py", config={"model": {"custom_model": "other.Model"}})
    assert marks(tmp_path) == {"model"}


def test_a_file_is_not_run_for_a_built_in_network(tmp_path):
    write(tmp_path, {"model.py": LEAVES_A_MARK})
    case = read_case(AGENTS / "ray085_ppo_default")
    policy = rayvive.load(case.agent_path, tmp_path / "model.py").policy()
    assert replay(policy, case.recordings["default_policy"]).matches
    assert not marks(tmp_path)


def test_without_the_file_only_the_policies_that_name_a_class_are_refused():
    case = read_case(MANY_POLICIES)
    agent = rayvive.load(case.agent_path)
    assert agent.acting_policy_ids == ("built_in",)
    assert replay(agent.policy("built_in"), case.recordings["built_in"]).matches
    with pytest.raises(rayvive.MissingInformation, match=r"'StackedCells'.*--model-file"):
        agent.policy("small")


@needs_tensorflow
@pytest.mark.xdist_group(MANY_POLICIES.name)
def test_with_it_each_policy_gets_the_class_that_it_names():
    agent = load_case(MANY_POLICIES)[1]
    networks = {name: agent.policy(name).spec.origin.network for name in agent.policy_ids}
    assert networks["small"] == networks["large"] == "custom model StackedCells"
    assert networks["layers"] == "custom model PlainLayers"
    assert networks["lstm"] == "custom model OldestStyle with LSTM"
    assert "custom" not in networks["built_in"]
