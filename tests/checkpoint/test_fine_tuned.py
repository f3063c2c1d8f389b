"""The checkpoints of rayvive's own fine-tuning, as an earlier release wrote them."""

import pickle
import shutil
import subprocess
import sys

import numpy as np
import pytest
from checkpoint import crafting
from rllib.support import FORMATS, assert_logits_as_saved

import rayvive

MODULE = "learner_group/learner/rl_module/default_policy"
CONSTRUCTOR = f"{MODULE}/class_and_ctor_args.pkl"


@pytest.fixture
def checkpoint(tmp_path):
    return shutil.copytree(FORMATS / "single", tmp_path / "trial" / "checkpoint_000002")


def change_source(checkpoint, change):
    tree = crafting.tree_of(checkpoint / CONSTRUCTOR)
    change(tree["ctor_args_and_kwargs"][1]["model_config"]["rayvive_source"].state)
    (checkpoint / CONSTRUCTOR).write_bytes(crafting.dumps(tree))


@pytest.mark.parametrize("name", ["single", "several", "run", "callbacks"])
def test_it_acts_as_the_algorithm_did_and_converts(name, tmp_path):
    agent = rayvive.load(FORMATS / name)
    assert_logits_as_saved(agent, name)
    agent.save(tmp_path)
    assert_logits_as_saved(rayvive.load(tmp_path), name)


def test_a_new_module_beside_old_ones_has_the_scaling_that_it_was_trained_with():
    assert rayvive.load(FORMATS / "several").policy("new").spec.action_rule.scaling == "unsquash"


def test_a_trial_of_tune_gives_its_latest_checkpoint(checkpoint):
    shutil.copytree(FORMATS / "several", checkpoint.with_name("checkpoint_000001"))
    with pytest.warns(rayvive.RayviveWarning, match="highest iteration"):
        assert_logits_as_saved(rayvive.load(checkpoint.parent), "single")


def test_commands_open_it_with_neither_ray_nor_torch(checkpoint, tmp_path):
    code = (
        "import sys; sys.modules.update(ray=None, torch=None); from rayvive.cli.main import cli; "
        "cli(['inspect', sys.argv[1]], standalone_mode=False); "
        "cli(['export', sys.argv[1], '-o', sys.argv[2]])"
    )
    subprocess.run([sys.executable, "-c", code, checkpoint, tmp_path / "agent.onnx"], check=True)
    assert (tmp_path / "agent.onnx").is_file()


def test_nothing_in_it_is_called(checkpoint, tmp_path):
    call = crafting.call("os.mkdir", str(tmp_path / "canary"))
    change_source(checkpoint, lambda source: source["spec"].state.update(preprocessing=call))
    with pytest.raises(rayvive.RayviveError, match="damaged"):
        rayvive.load(checkpoint)
    assert not (tmp_path / "canary").exists()


@pytest.mark.parametrize("field", ["observation_space", "graph", "filter", "action_rule", "origin"])
@pytest.mark.parametrize("value", [3, "text", [None]])
def test_a_damaged_policy_is_refused(checkpoint, field, value):
    change_source(checkpoint, lambda source: source["spec"].state.update({field: value}))
    with pytest.raises(rayvive.RayviveError, match="damaged"):
        rayvive.load(checkpoint)


def test_so_are_weights_of_another_network(checkpoint):
    (checkpoint / MODULE / "module_state.pkl").write_bytes(pickle.dumps({"w": np.zeros(2)}))
    with pytest.raises(rayvive.RayviveError, match="not those of its network"):
        rayvive.load(checkpoint)
