"""The helpers for nested values undo one another, and scaling gives RLlib's numbers."""

import gymnasium
import numpy as np
import pytest
from hypothesis import given
from runtime.test_spaces import SPACES

from rayvive import spaces
from rayvive.spaces import Box, Discrete, Tuple
from rayvive.spaces.scaling import clip_action, normalize_action, unsquash_action


@given(SPACES)
def test_each_helper_is_undone_by_its_partner(space):
    theirs = spaces.to_gymnasium(space)
    theirs.seed(0)
    rows = [theirs.sample() for _ in range(2)]
    batch = spaces.stack(rows)
    for found, expected in [
        (spaces.row_of(batch, 1), rows[1]),
        (spaces.nest(space, iter(spaces.leaf_values(space, batch))), batch),
        (spaces.from_vector(space, spaces.to_vector(space, batch, np.float64)), batch),
        (spaces.unflatten_structure(batch, iter(spaces.flatten_structure(batch))), batch),
        (spaces.as_ordered(space, batch), batch),
    ]:
        np.testing.assert_equal(found, expected)


@pytest.mark.needs("ray")
@pytest.mark.parametrize("scale", [clip_action, unsquash_action, normalize_action])
def test_scaling_agrees_with_rllib(scale):
    from ray.rllib.utils.spaces import space_utils

    members = Box((2,), [-1, 0], [3, 0.5]), Box((1,), 0, np.inf), Box((2,), 2, 5, "int64"), Discrete(3)
    space = spaces.to_gymnasium(Tuple(members))
    action = np.float32([0.25, -3]), np.float32([-2]), np.int64([0, 3]), 2
    expected = getattr(space_utils, scale.__name__)(action, space.spaces)
    for form in (space, space.spaces, Tuple(members)):
        for found, member in zip(scale(action, form), expected, strict=True):
            np.testing.assert_allclose(found, member, rtol=1e-6)


def test_a_struct_of_gym_spaces_is_read_by_name():
    struct = {"b": gymnasium.spaces.Box(0, 1, (1,)), "a": gymnasium.spaces.Box(2, 3, (1,))}
    assert clip_action({"a": [0.0], "b": [5.0]}, struct) == {"a": [2], "b": [1]}
