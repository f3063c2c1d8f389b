"""Each policy of a Ray 2 checkpoint through its connectors.

Usage: connector_route.py CASE_FOLDER...   (expected/connector_route.json)
The real Ray needs tools/recording and legacy on its PYTHONPATH, since the checkpoints name their environment.
"""

import glob
import json
import os
import sys

import numpy as np
from ray.rllib.policy.policy import Policy
from ray.rllib.utils.policy import local_policy_inference

found = {}
for case in sys.argv[1:]:
    for folder in sorted(glob.glob(os.path.join(case, "agent/checkpoint_*/policies/*"))):
        name = os.path.basename(folder)
        recorded = np.load(os.path.join(case, "expected", name + ".npz"))
        if "obs" not in recorded or recorded["obs"].ndim > 2:
            continue
        policy = Policy.from_checkpoint(folder)
        policy.config["explore"] = False
        steps = found[os.path.basename(case) + "/" + name] = []
        for time in (0, 1, 2, 0, 1):
            if time == 0:
                policy.agent_connectors.reset("game")
            reward = 2.5 * time if time else None
            [(action, _, fetched)] = local_policy_inference(policy, "game", 0, recorded["obs"][time], reward)
            steps.append(
                [np.asarray(each, float).tolist() for each in (action, fetched["action_dist_inputs"])]
            )
print(json.dumps(found))
