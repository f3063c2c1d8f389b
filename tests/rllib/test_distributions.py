"""A module's distribution and scaling choose as `Policy.step` does, for every rule and kind of space."""

import numpy as np
import pytest
from rllib.support import mapped, small_policy

from rayvive.graph.actions import logits_size
from rayvive.graph.policy_spec import ActionRule
from rayvive.real_ray.verify import relative_error
from rayvive.runtime.actions import action_chooser
from rayvive.spaces import Box, Dict, Discrete, MultiDiscrete, Tuple, to_gymnasium

pytestmark = pytest.mark.needs("ray", "torch")

BOUNDED = Box((2,), [-0.5, 1.0], [0.25, 3.0])
NESTED = Dict((("a", Tuple((Discrete(3), BOUNDED))), ("b", MultiDiscrete((2, 4))), ("c", Box((), -1, 1))))
RULES = {
    "discrete": (Discrete(4), ActionRule()),
    "multi_discrete": (MultiDiscrete((2, 4)), ActionRule()),
    "clipped": (BOUNDED, ActionRule(scaling="clip")),
    "matrix": (Box((2, 2), -2, 2), ActionRule(scaling="unsquash")),
    "nested": (NESTED, ActionRule(scaling="unsquash")),
    "clipped_first": (BOUNDED, ActionRule(scaling="unsquash", clips_first=True)),
    "integer_box": (Box((2,), 3, 5, "int32"), ActionRule(scaling="unsquash", categorical_integer_box=True)),
    "q_values": (Discrete(4), ActionRule("q_values", epsilon=0.3)),
    "deterministic": (BOUNDED, ActionRule("deterministic", "clip", noise_stddev=0.2)),
    "squashed": (BOUNDED, ActionRule("squashed_gaussian", "unsquash", log_std_range=(-0.3, 0.0))),
    "bare_mean": (BOUNDED, ActionRule("squashed_gaussian", "unsquash", squashes_greedy=False)),
    "beta": (BOUNDED, ActionRule("beta")),
}
DRAWS = 20_000


def distribution(name, seed=0, axes=(DRAWS,)):
    import torch

    from rayvive.rllib.distributions import distribution_class

    torch.manual_seed(0)
    row = np.random.default_rng(seed).normal(0, 0.5, logits_size(*RULES[name])).astype(np.float32)
    logits = np.tile(row, (*axes, 1))
    return distribution_class(*RULES[name]).from_logits(torch.tensor(logits)), logits


@pytest.mark.parametrize("name", RULES)
def test_greedy_action_and_its_scaling(name):
    from rayvive.runtime.actions import environment_action

    space, rule = RULES[name]
    ours, logits = distribution(name, axes=())
    raw_action = mapped(np.asarray, ours.to_deterministic().sample())
    action = environment_action(small_policy(actions=space, rule=rule).spec, raw_action)
    assert relative_error((action, raw_action), action_chooser(space, rule)(logits, None)) < 1e-6
    assert name == "beta" or to_gymnasium(space).contains(mapped(np.asarray, action))


@pytest.mark.parametrize("name", RULES)
def test_samples_are_spread_alike(name):
    import tree

    ours, logits = distribution(name)
    _, theirs = action_chooser(*RULES[name])(logits, np.random.default_rng(0))
    for found, expected in zip(tree.flatten(ours.sample()), tree.flatten(theirs), strict=True):
        assert found.shape == expected.shape
        for level in np.quantile(expected, [0.1, 0.3, 0.5, 0.7, 0.9], axis=0):
            np.testing.assert_allclose(
                (found.numpy() <= level).mean(0), (expected <= level).mean(0), atol=0.02
            )


@pytest.mark.parametrize("name", [name for name in RULES if name != "deterministic"])
def test_entropy_and_divergence_agree_with_the_density(name):
    (ours, _), (other, _) = (distribution(name, seed, axes=(DRAWS // 4, 4)) for seed in (0, 1))
    actions = ours.sample()
    assert ours.logp(actions).shape == ours.entropy().shape == ours.kl(other).shape == (DRAWS // 4, 4)
    assert -ours.logp(actions).mean() == pytest.approx(ours.entropy().mean().item(), abs=0.05)
    ratio = (ours.logp(actions) - other.logp(actions)).mean()
    assert ratio == pytest.approx(ours.kl(other).mean().item(), abs=0.05, rel=0.05)


def test_choices_of_unequal_size_and_masks_leave_gradients_finite():
    import torch

    from rayvive.rllib.distributions import distribution_class

    lowest = np.finfo(np.float32).min
    logits = torch.tensor([[0.5, lowest, 0.1, 0.2, lowest, 0.3], [lowest] * 6], requires_grad=True)
    kind = distribution_class(*RULES["multi_discrete"])
    ours, earlier = kind.from_logits(logits), kind.from_logits(logits.detach() * 0.999)
    loss = (ours.logp(ours.sample()) + ours.entropy() + earlier.kl(ours)).sum()
    assert loss.isfinite() and torch.autograd.grad(loss, logits)[0].isfinite().all()


@pytest.mark.parametrize("masked", [-np.inf, np.finfo(np.float32).min])
def test_the_loss_s_own_categorical_takes_masks_as_rllib_s_does(masked):
    import torch

    from rayvive.rllib.distributions import distribution_class
    from rayvive.rllib.loss import _Categorical

    logits = torch.tensor([[0.5, masked, 0.1, -1.0]], requires_grad=True)
    results = []
    for make in (_Categorical, distribution_class(*RULES["discrete"]).from_logits):
        new, old = make(logits), make(logits.detach().flip(1).roll(-1))
        loss = (new.logp(torch.tensor([2])) + 0.1 * new.entropy() + old.kl(new)).sum()
        results.append([loss.item(), *torch.autograd.grad(loss, logits)[0][0].tolist()])
    assert np.isfinite(results[0]).all()
    np.testing.assert_allclose(*results, atol=1e-6)
