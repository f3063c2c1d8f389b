"""Steps a recurrent case as an RLModule, and prints the largest error of its logits and values.

usage: replay_as_module.py CASE
"""

import json
import sys
from pathlib import Path

import torch
from ray.rllib.core.rl_module.torch import TorchRLModule

from rayvive.real_ray.verify import load_case_agent, read_case, relative_error
from rayvive.rllib import to_rl_module

case = read_case(Path(sys.argv[1]))
((policy_id, recording),) = case.recordings.items()
module = to_rl_module(load_case_agent(case).policy(policy_id))

state = {name: torch.as_tensor(part)[None] for name, part in module.get_initial_state().items()}
errors = []
for step in range(recording.steps):
    batch = {"obs": torch.as_tensor(recording.obs(step))[None, None], "state_in": state}
    outputs, value = module.forward_inference(batch), module.compute_values(batch)
    state = outputs["state_out"]
    errors.append(relative_error(outputs["action_dist_inputs"].detach(), recording.arrays["logits"][step]))
    errors.append(relative_error(value.detach(), recording.arrays["value"][step]))

is_recurrent_module = isinstance(module, TorchRLModule) and module.is_stateful()
print(
    json.dumps({"error": max(errors), "is_recurrent_module": is_recurrent_module, "cuda": torch.version.cuda})
)
