"""`replay` tells float32 rounding from a difference. The other side here is NumPy, in float64."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from places import AGENTS

import rayvive
from rayvive.real_ray.verify import Recording, read_case, replay
from rayvive.runtime.policy import Policy
from rayvive.spaces import Box

STEPS = 600


def with_weights(policy, change):
    graph = policy.spec.graph
    weights = {name: np.float32(change(name, weight)) for name, weight in graph.weights.items()}
    return Policy(replace(policy.spec, graph=replace(graph, weights=weights)))


def in_float64(policy, obs):
    """A recording of RLlib's default network with ReLU."""
    weights = {name.partition("/")[2]: np.float64(array) for name, array in policy.spec.graph.weights.items()}
    x = np.float64(obs)
    for layer in ("fc_1", "fc_2"):
        x = np.maximum(x @ weights[f"{layer}/kernel"] + weights[f"{layer}/bias"], 0)
    logits = x @ weights["fc_out/kernel"] + weights["fc_out/bias"]
    arrays = {"obs": obs, "logits": logits, "action": logits.argmax(1)}
    arrays |= {"prev_action": np.zeros(STEPS, int), "prev_reward": np.zeros(STEPS)}
    return Recording(Path(), Box((4,)), policy.spec.action_space, arrays)


@pytest.fixture(scope="module")
def large():
    """Activations in the thousands, which cancel in the logits."""
    with pytest.warns(rayvive.RayviveWarning):
        agent = rayvive.load(
            AGENTS / "ray085_ppo_default/agent", config={"model": {"fcnet_activation": "relu"}}
        )
    rng = np.random.default_rng(0)
    policy = with_weights(agent.policy(), lambda name, w: rng.normal(size=w.shape) if "fc_out" in name else w)
    return policy, np.float32(rng.normal(size=(STEPS, 4)) * 3e4)


def test_large_activations_differ_only_by_rounding(large):
    policy, obs = large
    comparison = replay(policy, in_float64(policy, obs))
    assert not comparison.matches and comparison.agrees
    assert "no step differs by more than rounding" in str(comparison)


def test_a_small_real_difference_among_them_is_still_found(large):
    policy, obs = large
    other = with_weights(policy, lambda name, weight: weight * 1.001 if "fc_2/kernel" in name else weight)
    assert not replay(policy, in_float64(other, obs)).agrees


def test_a_tie_may_fall_either_way_but_no_other_action(large):
    tied = with_weights(large[0], lambda name, weight: weight[..., [0, 0]] if "fc_out" in name else weight)
    for policy, is_tie in ((tied, True), (large[0], False)):
        recording = in_float64(policy, large[1] / np.float32(3e4))
        recording.arrays["action"][7] ^= 1
        assert replay(policy, recording).agrees == is_tie


def test_a_slightly_wrong_recurrent_network_is_not_rounding():
    case = read_case(AGENTS / "ray084_ppo_lstm_prev_action_reward")
    recording = case.recordings["default_policy"]
    spaces = {"observation_space": recording.observation_space, "action_space": recording.action_space}
    policy = rayvive.load(case.agent_path, **spaces).policy()
    assert not replay(with_weights(policy, lambda name, weight: weight * 1.001), recording).agrees
