"""Repeated, and Boxes with no axes or no elements, in each form that a space comes in."""

import json
import pickle

import pytest

from rayvive import RayviveError, spaces
from rayvive.checkpoint.limits import ReadBudget
from rayvive.checkpoint.pickles.parser import parse
from rayvive.checkpoint.pickles.values import ValueReader
from rayvive.spaces import Box, Dict, Discrete, Repeated
from rayvive.spaces.formats import parse_space

ITEM = Dict((("kind", Discrete(3)), ("place", Box((2,), -1, 1))))
RARE = [
    Repeated(ITEM, 4),
    Dict((("bags", Repeated(Repeated(ITEM, 2), 3)),)),
    Dict((("none", Box((0,), 0, 1)), ("one", Box((), 0, 1)), ("rows", Box((0, 3), -1, 1)))),
]


def unpickled(value):
    budget = ReadBudget()
    return ValueReader(budget).read(parse(pickle.dumps(value, 4), budget))


@pytest.mark.parametrize("space", RARE, ids=str)
def test_every_form_gives_the_same_space(space):
    live = spaces.to_gymnasium(space)
    assert live.sample() in live
    assert spaces.from_gym(live) == unpickled(live) == space
    assert parse_space(str(space)) == parse_space(str(live)) == space
    assert spaces.from_json(json.loads(json.dumps(spaces.to_json(space)))) == space


def test_a_box_that_packs_a_list_stays_a_box():
    packed = spaces.to_gymnasium(Box((6,), 0, 1))
    packed.child_space, packed.max_len = spaces.to_gymnasium(Box((2,), 0, 1)), 2
    assert unpickled(packed) == Box((6,), 0, 1)


def test_ray_2_writes_repeated_as_a_dict():
    form = {"space": {"space": "repeated", "child_space": {"space": "discrete", "n": 3}, "max_len": 5}}
    assert unpickled(form) == Repeated(Discrete(3), 5)


def test_the_first_place_holds_the_length():
    assert (spaces.vector_size(RARE[0]), spaces.one_hot_size(RARE[0])) == (1 + 4 * 3, 1 + 4 * 5)


def test_nesting_cannot_multiply_past_the_limit():
    with pytest.raises(RayviveError, match="elements"):
        parse_space("Repeated(Repeated(Box(1000), 1000), 1000)")
