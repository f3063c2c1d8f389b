"""A traced distribution samples as its class would. The recordings show its greedy actions."""

import math

import numpy as np
import pytest
from cases import load_case
from places import RECORDED

import rayvive

TF_CASE = RECORDED / "ray085_ppo_custom_parts"
TORCH_CASE = RECORDED / "ray1_13_0_torch_ppo_custom_parts"
DRAWS = 20_000


def on(case, module):
    return lambda test: pytest.mark.needs(module)(pytest.mark.xdist_group(case.name)(test))


def draws(case, policy_id):
    """The logits of one observation, and many raw actions."""
    policy = load_case(case)[1].policy(policy_id)
    step = policy.step_batch(np.full((DRAWS, 5), 0.3, np.float32), explore=True, rng=0)
    return step.logits[0].astype(float), step.raw_action


def assert_moments(sample, mean, variance):
    np.testing.assert_array_less(abs(sample.mean(0) - mean), 5 * np.sqrt(variance / DRAWS))
    np.testing.assert_allclose(sample.var(0), variance, rtol=0.15)


def assert_chosen_by(choices, logits):
    chances = np.exp(logits) / np.exp(logits).sum()
    np.testing.assert_allclose(np.bincount(choices, minlength=len(logits)) / DRAWS, chances, atol=0.015)


@on(TF_CASE, "tensorflow")
def test_tensorflows_normal_and_categorical_numbers():
    logits, actions = draws(TF_CASE, "gaussian")
    assert_moments(actions, np.tanh(logits), np.full(2, math.exp(-2)))
    logits, actions = draws(TF_CASE, "reversed")
    assert_chosen_by(actions[:, 0], logits[::-1][:2])
    assert_chosen_by(actions[:, 1], logits[::-1][2:])


@on(TORCH_CASE, "onnxscript")
def test_torchs_bernoulli_and_beta():
    logits, actions = draws(TORCH_CASE, "switches")
    chance = 1 / (1 + np.exp(-logits))
    assert_moments(actions, chance, chance * (1 - chance))
    logits, actions = draws(TORCH_CASE, "beta")
    a, b = np.split(np.log1p(np.exp(logits)) + 1, 2)
    assert_moments((actions + 1) / 1.5, a / (a + b), a * b / (a + b) ** 2 / (a + b + 1))


@on(TORCH_CASE, "onnxscript")
def test_torchs_categorical_normal_and_dirichlet():
    logits, (choices, normal, _, shares) = draws(TORCH_CASE, "mixed")
    assert_chosen_by(choices[:, 1], -logits[2:5])
    assert_moments(normal, logits[5:7], np.exp(2 * logits[7:9]))
    total = np.exp(logits[13:]).sum()
    mean = np.exp(logits[13:]) / total
    assert_moments(shares, mean, mean * (1 - mean) / (total + 1))


@pytest.mark.parametrize(("policy_id", "key"), [("gaussian", "action_dist"), ("planes", "preprocessor")])
def test_without_the_file_the_class_is_asked_for(policy_id, key):
    with pytest.raises(rayvive.MissingInformation, match=f"custom_{key}.*--model-file"):
        rayvive.load(TF_CASE / "agent").policy(policy_id)
