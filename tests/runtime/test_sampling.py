"""Sampled actions have the frequencies that the logits imply."""

from types import SimpleNamespace

import numpy as np
import onnxruntime
import pytest
from small_policies import policy_with_chosen_logits

from rayvive import RayviveError, Step
from rayvive.graph.onnx_io import to_onnx
from rayvive.runtime.export import exported_graph
from rayvive.spaces import Box, Discrete, MultiDiscrete, Tuple, leaves, nest, stack
from rayvive.spaces.kinds import leaf_name

DRAWS = 40_000


def from_the_policy(policy, logits):
    return policy.step_batch(np.tile(np.float32(logits), (DRAWS, 1)), explore=True, rng=0)


def from_single_steps(policy, logits):
    obs, rng = np.float32(logits), np.random.default_rng(0)
    action, raw_action = stack([policy.act(obs, rng=rng)[:2] for _ in range(DRAWS)])
    return SimpleNamespace(action=action, raw_action=raw_action)


def from_its_export(policy, logits):
    graph = exported_graph(policy.spec, sample=True)
    random = np.random.default_rng(0).random((DRAWS, *graph.inputs["random"].shape), np.float32)
    random[0], random[1] = 0, 1
    session = onnxruntime.InferenceSession(to_onnx(graph))
    results = session.run(None, {"obs": np.tile(np.float32(logits), (DRAWS, 1)), "random": random})
    assert all(np.isfinite(result).all() for result in results)
    named = dict(zip(graph.outputs, results, strict=True))
    space = policy.spec.action_space
    parts = {
        n: nest(space, (named[leaf_name(n, path)] for path, _ in leaves(space))) for n in Step._fields[:2]
    }
    return SimpleNamespace(**parts)


@pytest.fixture(params=[from_the_policy, from_single_steps, from_its_export])
def draw(request):
    return request.param


def softmax(logits):
    return np.exp(logits) / np.exp(logits).sum()


def assert_frequencies(actions, probabilities):
    counts = np.bincount(actions, minlength=len(probabilities))
    np.testing.assert_allclose(counts / len(actions), probabilities, atol=4 * 0.5 / len(actions) ** 0.5)


def test_discrete_actions_follow_the_softmax_and_never_break_a_mask(draw):
    logits = [0.0, 1.0, -3.4e38, -1.0]
    actions = draw(policy_with_chosen_logits(Discrete(4)), logits).action
    assert_frequencies(actions, softmax(logits))
    assert 2 not in actions


@pytest.mark.parametrize(("count", "offset"), [(3, 2e6), (3, -2e6), (40, 0), (40, -2e6)])
def test_neither_the_size_nor_the_number_of_logits_changes_their_softmax(draw, count, offset):
    logits = np.arange(count) % 3 - 1.0
    step = draw(policy_with_chosen_logits(Discrete(count)), logits + offset)
    assert_frequencies(step.action, softmax(logits))


def test_each_part_of_a_nested_action_has_its_own_logits(draw):
    policy = policy_with_chosen_logits(Tuple((MultiDiscrete((2, 3)), Box((1,), -1, 1))), scaling="clip")
    step = draw(policy, [0, 1, 2, 0, 1, 0.5, np.log(2)])
    assert_frequencies(step.action[0][:, 0], softmax([0, 1]))
    assert_frequencies(step.action[0][:, 1], softmax([2, 0, 1]))
    assert (step.raw_action[1].mean(), step.raw_action[1].std()) == pytest.approx((0.5, 2), abs=0.04)
    np.testing.assert_array_equal(step.action[1], step.raw_action[1].clip(-1, 1))


def test_q_values_explore_with_epsilon(draw):
    policy = policy_with_chosen_logits(Discrete(4), distribution="q_values", epsilon=0.2)
    assert_frequencies(draw(policy, [0, 0.1, 0, -9]).action, [0.05, 0.85, 0.05, 0.05])


def test_a_squashed_gaussian_limits_its_spread_and_is_rescaled(draw):
    rule = {"distribution": "squashed_gaussian", "scaling": "unsquash", "log_std_range": (-20, -1)}
    step = draw(policy_with_chosen_logits(Box((1,), 0, 10), **rule), [0.3, 5])
    before_tanh = np.arctanh(step.raw_action)
    assert (before_tanh.mean(), before_tanh.std()) == pytest.approx((0.3, np.exp(-1)), abs=0.01)
    np.testing.assert_allclose(step.action, 5 + 5 * step.raw_action, atol=1e-5)


def test_a_beta_s_samples_average_to_its_greedy_action(draw):
    policy = policy_with_chosen_logits(Box((1,), 0, 1), distribution="beta")
    alpha, beta = np.log1p(np.exp([2, -1])) + 1
    greedy, actions = policy.step(np.float32([2, -1])).action[0], draw(policy, [2, -1]).action
    assert actions.mean() == pytest.approx(greedy, abs=0.005)
    assert actions.var() == pytest.approx(greedy * (1 - greedy) / (alpha + beta + 1), rel=0.03)


def test_a_deterministic_policy_explores_with_noise_inside_its_bounds(draw):
    policy = policy_with_chosen_logits(Box((2,), -1, 1), distribution="deterministic", noise_stddev=0.1)
    actions = draw(policy, [0, 1]).action
    assert actions[:, 0].std() == pytest.approx(0.1, abs=0.005)
    assert actions[:, 1].max() == 1


def test_a_seed_makes_an_episode_sample_and_repeat():
    policy, logits = policy_with_chosen_logits(Discrete(5)), np.float32([0, 0, 0.1, 0, 0])

    def actions(episode):
        return [episode.act(logits) for _ in range(30)]

    assert actions(policy.episode(1)) == actions(policy.episode(1)) != actions(policy.episode(2))
    assert actions(policy.episode()) == actions(policy.episode(1, explore=False)) == [2] * 30
    with pytest.raises(RayviveError, match="no seed"):
        policy.episode("one")
