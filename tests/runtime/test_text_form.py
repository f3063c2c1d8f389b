import contextlib

import gymnasium
import numpy as np
import pytest
from checkpoint.samples import recorded_parts
from hypothesis import given
from hypothesis import strategies as st

from rayvive import RayviveError
from rayvive.spaces import (
    Box,
    Dict,
    Discrete,
    MultiBinary,
    MultiDiscrete,
    Space,
    Tuple,
    from_json,
    leaves,
    to_gymnasium,
)
from rayvive.spaces.formats import parse_space

SIZES = st.lists(st.integers(1, 3), min_size=1, max_size=3).map(tuple)


@st.composite
def boxes(draw):
    shape = draw(SIZES | st.just(()))
    if draw(st.booleans()):
        return Box(shape)
    count = draw(st.sampled_from([1, int(np.prod(shape))]))
    numbers = st.lists(st.floats(allow_nan=False, width=32), min_size=2 * count, max_size=2 * count)
    low, high = np.sort(np.reshape(draw(numbers), (2, count)), axis=0).squeeze()
    return Box(shape, low, high, draw(st.sampled_from(["float32", "float64"])))


SPACES = st.recursive(
    boxes() | st.integers(1, 99).map(Discrete) | SIZES.map(MultiDiscrete) | SIZES.map(MultiBinary),
    lambda inner: (
        st.lists(inner, max_size=3).map(lambda members: Tuple(tuple(members)))
        | st.dictionaries(st.text(max_size=6) | st.integers(-9, 9), inner, max_size=3).map(
            lambda members: Dict(tuple(members.items()))
        )
    ),
    max_leaves=5,
)


@given(SPACES)
def test_a_space_is_read_back_from_its_text(space):
    assert parse_space(str(space)) == space


@given(SPACES, st.data())
def test_a_slip_of_the_hand_gives_a_space_or_an_error(space, data):
    text = str(space)
    at = data.draw(st.integers(0, len(text) - 1))
    with contextlib.suppress(RayviveError):
        changed = text[:at] + data.draw(st.text("()[]{},:='.-e0 x", max_size=2)) + text[at + 1 :]
        assert isinstance(parse_space(changed), Space)


@pytest.mark.parametrize(
    ("text", "space"),
    [
        ("Box(5,4,26)", Box((5, 4, 26))),
        ("Box(8,)", Box((8,))),
        (" box((3,)) ", Box((3,))),
        ("Box(84, 84, 3, uint8)", Box((84, 84, 3), dtype="uint8")),
        ("Box(-1,1,(3,))", Box((3,), -1, 1)),
        ("Box(-inf, Infinity, [2])", Box((2,), -np.inf, np.inf)),
        ("Box([-1,0],[1,2e0])", Box((2,), [-1, 0], [1, 2])),
        ("Box(0, [1, 2])", Box((2,), 0, [1, 2])),
        ("spaces.Box(low=0, high=np.inf, shape=(2, 3), dtype=np.float64)", Box((2, 3), 0, np.inf, "f8")),
        ("Box(0, 255, shape=4, dtype='uint8')", Box((4,), 0, 255, "u1")),
        ("Box([[0. 0.]\n [0. 0.]], [[1. 2.]\n [3. 4.]], (2, 2), float32)", Box((2, 2), 0, [1, 2, 3, 4])),
        ("Box([0. 0. ... 0.], [1. 1. ... 2.], (2000,), float32)", Box((2000,))),
        ("Discrete(n=6)", Discrete(6)),
        ("MultiDiscrete(3,4)", MultiDiscrete((3, 4))),
        ("MultiDiscrete([ 3 14])", MultiDiscrete((3, 14))),
        ("MultiBinary((2, 3))", MultiBinary((2, 3))),
        ("Tuple([Discrete(2), Box(1)])", Tuple((Discrete(2), Box((1,))))),
        ("Dict(a: Box(3), b: Discrete(2))", Dict((("a", Box((3,))), ("b", Discrete(2))))),
        ('Dict({"a": Box(3)})', Dict((("a", Box((3,))),))),
        ("Dict(a=Box(shape=3), far off:Discrete(2))", Dict((("a", Box((3,))), ("far off", Discrete(2))))),
    ],
)
def test_what_people_type(text, space):
    assert parse_space(text) == space


@pytest.mark.parametrize(
    "text",
    [
        "",
        "3",
        "Box(3",
        "Box(3))",
        "Box(-1,1,3)",
        "Box(0.5,2)",
        "Box(1,-1,(2,))",
        "Box([0,0,0],[1,1],(2,))",
        "Box(low=0,shape=2)",
        "Box(3,object)",
        "Box(99999,99999)",
        "Discrete(0)",
        "Discrete(2,3)",
        "Discrete(3, start=1)",
        "Dict(a: Box(1), a: Box(2))",
        "Dict(Box(1))",
        "Simplex(3)",
        "__import__('os').getcwd()",
        pytest.param("Tuple(" * 20_000, id="deep"),
        pytest.param("Box(" + "1" * 150_000 + "x)", id="long number"),
    ],
)
def test_what_is_not_a_space_is_refused(text):
    with pytest.raises(RayviveError):
        parse_space(text)


def test_bounds_that_gym_may_have_shortened_are_not_known():
    assert parse_space("Box(-1.0, 2.0, (2,), float64)", printed_by_gym=True) == Box((2,), dtype="f8")
    assert parse_space("Box(-1.0, 2.0, (1,), float32)", printed_by_gym=True) == Box((1,), -1, 2)


@pytest.mark.parametrize("part", recorded_parts("spaces"))
def test_what_each_gym_printed_is_right_as_far_as_it_goes(part):
    read = leaves(parse_space(part["text"], printed_by_gym=True))
    for (path, leaf), (true_path, true_leaf) in zip(read, leaves(from_json(part["space"])), strict=True):
        assert (path, type(leaf), leaf.shape) == (true_path, type(true_leaf), true_leaf.shape)
        assert leaf == true_leaf or not leaf.has_bounds


def test_what_gymnasium_prints_is_read():
    space = Dict((("a", Box((2,), [-1, 0], [0.325, np.inf])), ("b", Tuple((MultiDiscrete((2, 3)),)))))
    assert isinstance(to_gymnasium(space), gymnasium.Space)
    assert parse_space(str(to_gymnasium(space))) == space
