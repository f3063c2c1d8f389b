"""The `action_logp` that old scripts read is the density that torch's distributions give."""

import numpy as np
import pytest
from small_policies import policy_with_chosen_logits

from rayvive.compat.fetches import log_density
from rayvive.spaces import Box, Dict, Discrete, MultiDiscrete, Tuple, row_of

pytestmark = pytest.mark.needs("torch")

BOX = Box((2,), -1, 1)


def categorical(logits, action):
    from torch.distributions import Categorical

    return Categorical(logits=logits).log_prob(action)


def choices(logits, action):
    return categorical(logits[:, :2], action[:, 0]) + categorical(logits[:, 2:], action[:, 1])


def gaussian(logits, action):
    from torch.distributions import Normal

    mean, log_std = logits.chunk(2, 1)
    return Normal(mean, log_std.exp()).log_prob(action.reshape(mean.shape)).sum(1)


def squashed(logits, action):
    from torch.distributions import Normal, TanhTransform, TransformedDistribution

    normal = Normal(logits[:, :2], logits[:, 2:].clamp(-0.3, 0).exp())
    return TransformedDistribution(normal, TanhTransform()).log_prob(action).sum(1)


def beta(logits, action):
    from torch.distributions import Beta

    return Beta(*(logits.exp().log1p() + 1).chunk(2, 1)).log_prob(action).sum(1)


def nested(logits, action):
    return categorical(logits[:, :3], action["a"][0]) + gaussian(logits[:, 3:], action["a"][1])


@pytest.mark.parametrize(
    ("space", "rule", "reference"),
    [
        (Discrete(4), {}, categorical),
        (Discrete(70), {}, categorical),
        (MultiDiscrete((2, 40)), {}, choices),
        (Box((2,), 3, 4, "int32"), {"categorical_integer_box": True}, choices),
        (BOX, {}, gaussian),
        (Box((2, 2), -1, 1), {}, gaussian),
        (Box((), -1, 1), {}, gaussian),
        (BOX, {"distribution": "squashed_gaussian", "log_std_range": (-0.3, 0.0)}, squashed),
        (BOX, {"distribution": "beta"}, beta),
        (Dict((("a", Tuple((Discrete(3), BOX))),)), {}, nested),
    ],
)
def test_a_row_and_a_batch_have_torch_s_density(space, rule, reference):
    import torch
    import tree

    policy = policy_with_chosen_logits(space, **rule)
    logits = np.random.default_rng(0).normal(0, 0.5, (6, *policy.observation_space.shape)).astype(np.float32)
    actions, density = policy.step_batch(logits, explore=True, rng=0).raw_action, log_density(policy.spec)
    expected = reference(*tree.map_structure(torch.tensor, (logits, actions)))
    np.testing.assert_allclose(density(logits, actions), expected, atol=1e-3)
    rows = [density(row, row_of(actions, index)) for index, row in enumerate(logits)]
    np.testing.assert_allclose(rows, expected, atol=1e-3)
