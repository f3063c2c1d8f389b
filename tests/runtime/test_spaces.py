import json

import gymnasium
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from small_policies import policy_that_shows_its_input

from rayvive import RayviveError, spaces
from rayvive.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple

SHAPES = st.lists(st.integers(1, 3), max_size=3).map(tuple)
LEAVES = st.one_of(
    st.builds(Box, SHAPES, st.sampled_from([-np.inf, -0.3, 0]), st.sampled_from([1, 2.7, np.inf])),
    st.builds(Box, SHAPES, st.just(0), st.just(255), st.sampled_from(["uint8", "int32", "float64"])),
    st.just(Box((2,), [-1, 0], [0.1, np.inf])),
    st.builds(Discrete, st.integers(1, 5)),
    st.builds(MultiDiscrete, st.lists(st.integers(1, 4), min_size=1, max_size=3).map(tuple)),
    st.builds(MultiBinary, SHAPES.filter(bool)),
)
SPACES = st.recursive(
    LEAVES,
    lambda inner: st.one_of(
        st.lists(inner, min_size=1, max_size=3).map(lambda members: Tuple(tuple(members))),
        st.one_of(
            st.dictionaries(st.text("ab /", min_size=1, max_size=3), inner, min_size=1, max_size=3),
            st.dictionaries(st.integers(0, 12), inner, min_size=1, max_size=3),
        ).map(lambda members: Dict(tuple(sorted(members.items())))),
    ),
    max_leaves=6,
)


@given(SPACES)
def test_a_space_survives_json_and_gymnasium(space):
    assert spaces.from_json(json.loads(json.dumps(spaces.to_json(space), allow_nan=False))) == space
    assert spaces.from_gym(spaces.to_gymnasium(space)) == space


@given(SPACES)
def test_observations_are_flattened_as_gymnasium_flattens_them(space):
    policy, theirs = (
        policy_that_shows_its_input(space, one_hot_multi_discrete=True),
        spaces.to_gymnasium(space),
    )
    theirs.seed(0)
    samples = [theirs.sample() for _ in range(3)]
    expected = np.array([gymnasium.spaces.flatten(theirs, sample) for sample in samples], np.float32)
    np.testing.assert_array_equal([policy.step(sample).logits for sample in samples], expected)
    np.testing.assert_array_equal(policy.step_batch(samples).logits, expected)


def test_early_releases_pass_a_multi_discrete_as_numbers():
    policy = policy_that_shows_its_input(Tuple((MultiDiscrete((4, 9)), Discrete(3))))
    assert policy.step(([3, 7], 1)).logits.tolist() == [3, 7, 0, 1, 0]


NESTED = Dict((("a", Box((2,))), ("b", Tuple((Discrete(3), MultiDiscrete((2, 2)))))))


@pytest.mark.parametrize(
    ("space", "obs", "message"),
    [
        (Box((3,)), np.zeros(4), r"shape \(4,\)"),
        (Box((3,)), np.zeros((1, 3)), "step_batch"),
        (Box((3,)), 1.0, r"shape \(\)"),
        (Box((2, 3)), np.zeros((3, 2)), r"needs \(2, 3\)"),
        (Box((2,)), None, "must hold numbers"),
        (Box((2,)), [1, None], "must hold numbers"),
        (Box((2,)), np.array(["a", "b"]), "must hold numbers"),
        (Box((2,)), (np.zeros(2), {}), "not an array of numbers"),
        (Discrete(3), 3, "not in Discrete"),
        (Discrete(3), -1, "not in Discrete"),
        (Discrete(3), 0.5, "not in Discrete"),
        (NESTED, {"a": [0, 0]}, "the keys"),
        (NESTED, np.zeros(9), "must be a dict"),
        (NESTED, {"a": [0, 0], "b": (1,)}, "must be a tuple"),
        (NESTED, {"a": [0, 0], "b": (1, [0, 2])}, r"\['b'\]\[1\] is \[0 2\]"),
    ],
)
def test_an_observation_that_does_not_fit_is_refused(space, obs, message):
    with pytest.raises(RayviveError, match=message):
        policy_that_shows_its_input(space).step(obs)


@pytest.mark.parametrize(
    "space", [gymnasium.spaces.Discrete(3, start=1), gymnasium.spaces.Text(4), "Box", None], ids=repr
)
def test_unsupported_spaces_are_refused(space):
    with pytest.raises(RayviveError):
        spaces.from_gym(space)
