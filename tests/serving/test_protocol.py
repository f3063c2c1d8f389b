"""Through JSON, every kind of recorded policy computes what the old Ray did."""

import json

import pytest
from cases import case_params, load_case
from serving.servers import as_json

from rayvive.real_ray.verify.replay import TOLERANCE, relative_error
from rayvive.serving.protocol import act, act_batch
from rayvive.spaces import Repeated, leaves

STEPS = 3
# Tracing a custom model is slow, and makes no difference to the protocol.
CASES = [case for case in case_params(shared=False) if all(mark.name != "needs" for mark in case.marks)]


def through_json(value):
    return json.loads(as_json(value))


@pytest.mark.parametrize("folder", CASES)
def test_single_and_batched_requests_give_the_recorded_actions(folder):
    case, agent = load_case(folder)
    for policy_id, recording in case.recordings.items():
        if any(isinstance(leaf, Repeated) for _, leaf in leaves(recording.observation_space)):
            continue  # recorded as a packed vector, which no client sends
        state = None
        for t in range(min(STEPS, recording.steps)):
            fields = {
                "obs": recording.obs(t),
                "state": state,
                "prev_action": recording.prev_action(t),
                "reward": recording.prev_reward(t),
            }
            single = act(agent, through_json({**fields, "policy": policy_id}))
            doubled = {name: [value] * 2 for name, value in fields.items()}
            batch = act_batch(agent, through_json({**doubled, "policy": policy_id}))
            for action in (single["action"], *batch["action"]):
                assert relative_error(action, recording.action(t)) <= TOLERANCE
            state = (single["state"], batch["state"][1])[t % 2]
