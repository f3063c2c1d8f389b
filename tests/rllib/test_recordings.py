"""As an RLModule, every case gives what its old release computed."""

import numpy as np
import pytest
from cases import case_params, load_case
from rllib.support import columns, initial_state, mapped

from rayvive import RayviveError
from rayvive.real_ray.verify import TOLERANCE, relative_error

pytestmark = pytest.mark.needs("ray", "torch")


@pytest.mark.parametrize("folder", case_params())
def test_case_as_a_module(folder):
    from rayvive.rllib import to_rl_module

    case, agent = load_case(folder)
    for policy_id, recording in case.recordings.items():
        policy = agent.policy(policy_id)
        if policy.spec.action_rule.traced or "Repeated" in str(policy.spec.observation_space):
            with pytest.raises(RayviveError, match="still acts"):
                to_rl_module(policy)
            continue
        module, sequence = to_rl_module(policy), columns(policy, recording)
        assert module.is_stateful() == policy.is_recurrent
        assert_steps_match(module, policy, sequence, recording)
        outputs = assert_batch_matches(module, sequence, recording)
        assert_every_weight_learns(module, policy, outputs)
        assert_runs_on_meta(module, sequence)


def assert_recorded(recording, name, ours, steps=slice(None)):
    if name in recording.arrays:
        assert relative_error(ours.detach().numpy(), recording.arrays[name][steps]) <= TOLERANCE, name


def assert_steps_match(module, policy, sequence, recording):
    from rayvive.runtime.actions import environment_action

    state = initial_state(module)
    for t in range(recording.steps):
        # RLlib gives a time axis to recurrent modules alone.
        at = slice(t, t + 1) if policy.is_recurrent else t
        batch = {**mapped(lambda array, at=at: array[:, at], sequence), "state_in": state}
        outputs = module.forward_inference(batch)
        state = outputs.get("state_out", {})
        assert_recorded(recording, "logits", outputs["action_dist_inputs"], t)
        if "value" in recording.arrays:
            assert_recorded(recording, "value", module.compute_values(batch), t)
        logits = outputs["action_dist_inputs"].flatten()
        greedy = module.get_inference_action_dist_cls().from_logits(logits).to_deterministic().sample()
        action = environment_action(policy.spec, mapped(np.asarray, greedy))
        assert relative_error(action, recording.action(t)) <= TOLERANCE


def assert_batch_matches(module, sequence, recording):
    """The recording lies between two other sequences, so that any mixing of rows shows."""
    batch = mapped(lambda array: np.concatenate([array[:, ::-1], array, np.roll(array, 1, 1)]), sequence)
    batch["state_in"] = initial_state(module, 3)
    outputs = module.forward_train(batch)
    assert_recorded(recording, "logits", outputs["action_dist_inputs"][1])
    if "value" in recording.arrays:
        values = module.compute_values(batch, outputs["embeddings"])
        assert values.shape == (3, recording.steps)
        assert_recorded(recording, "value", values[1])
    for index, state in enumerate(outputs.get("state_out", {}).values()):
        if index not in module.source.spec.graph.memory_states:
            assert_recorded(recording, f"state_{index}", state[1], -1)
    return outputs


def assert_every_weight_learns(module, policy, outputs):
    weights = policy.spec.graph.weights
    assert dict(module.named_parameters()).keys() == module.state_dict().keys() == weights.keys()
    results = [outputs[name] for name in ("action_dist_inputs", "vf_preds") if name in outputs]
    sum(result.clamp(-1e6, 1e6).sin().sum() for result in results).backward()
    for name, parameter in module.named_parameters():
        np.testing.assert_array_equal(parameter.detach().numpy(), weights[name])
        assert parameter.grad is not None and parameter.grad.isfinite().all(), name


def assert_runs_on_meta(module, sequence):
    import torch
    import tree

    module.to("meta")
    for steps in (1, 2):
        batch = mapped(lambda array, n=steps: torch.tensor(array[:, :n], device="meta"), sequence)
        outputs = module.forward_train({**batch, "state_in": initial_state(module)})
        assert outputs["action_dist_inputs"].shape[:2] == (1, steps)
        held = [*module.parameters(), *module.buffers(), module.get_initial_state(), outputs]
        assert {tensor.device.type for tensor in tree.flatten(held)} == {"meta"}
