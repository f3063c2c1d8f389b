"""A script of the new API stack, under `rayvive run`, gets what the real module gave."""

import subprocess
import sys

import pytest
from places import RECORDED

SCRIPT = """
import sys
from pathlib import Path

import numpy as np
import torch
from ray.rllib.core import DEFAULT_MODULE_ID, Columns
from ray.rllib.core.rl_module import MultiRLModule
from ray.rllib.core.rl_module.rl_module import RLModule
from ray.rllib.utils.numpy import convert_to_numpy

MODULES = "learner_group/learner/rl_module"


def opened(case, part, kind=RLModule):
    folder = Path(sys.argv[1], case)
    recorded = dict(np.load(next(folder.glob("expected/*.npz"))))
    return kind.from_checkpoint(folder / "agent/checkpoint_000001" / part), recorded


def check(ours, theirs):
    np.testing.assert_allclose(convert_to_numpy(ours), theirs, atol=1e-4)


def batched(state):
    return {key: batched(member) for key, member in state.items()} if isinstance(state, dict) else state[None]


module, recorded = opened("ray2_10_0_new_ppo_lstm", "learner/module_state/default_policy")
obs, state = torch.from_numpy(recorded["obs"])[None], batched(module.get_initial_state())
first = module.forward_inference({Columns.OBS: obs[:, :5], Columns.STATE_IN: state})
rest = {Columns.OBS: obs[:, 5:], Columns.STATE_IN: first[Columns.STATE_OUT]}
check(first[Columns.STATE_OUT]["actor"]["h"][0], recorded["state_1"][4])
check(module.forward_inference(rest)[Columns.ACTION_DIST_INPUTS][0], recorded["logits"][5:])
check(module.compute_values(rest)[0], recorded["value"][5:])

modules, recorded = opened("ray2_40_0_new_dqn_rainbow", MODULES)
check(modules[DEFAULT_MODULE_ID].forward_inference({"obs": recorded["obs"]})["actions"], recorded["action"])

modules, recorded = opened("ray2_61_0_new_sac_box", MODULES, MultiRLModule)
module = modules[DEFAULT_MODULE_ID].eval()
logits = module.forward_exploration({"obs": torch.from_numpy(recorded["obs"])})["action_dist_inputs"]
distribution = module.get_inference_action_dist_cls().from_logits(logits)
check(distribution.to_deterministic().sample()[:-1], recorded["prev_action"][1:])
assert distribution.sample().abs().max() <= 1

module, _ = opened("ray2_38_0_new_appo_filter", f"{MODULES}/default_policy")
assert module.observation_space.shape == (13,) and not module.is_stateful()
print("matches")
"""


@pytest.mark.needs("torch")
def test_modules_of_each_layout(tmp_path):
    (tmp_path / "play.py").write_text(SCRIPT)
    command = [sys.executable, "-m", "rayvive", "run", tmp_path / "play.py", RECORDED]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.stdout == "matches\n", result.stderr
