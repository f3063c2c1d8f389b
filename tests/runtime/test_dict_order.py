"""Every route reads a Dict by name, in the order that the network learned."""

from collections import OrderedDict
from dataclasses import replace

import numpy as np
import onnxruntime
import pytest
from places import AGENTS
from small_policies import policy_that_shows_its_input

import rayvive
from rayvive import MissingInformation, Policy, RayviveError
from rayvive.graph.policy_spec import with_dict_order
from rayvive.runtime.export import export_policy
from rayvive.spaces import Box, Dict, Discrete, Repeated, Tuple, needs_dict_order, order_as_read, stack
from rayvive.spaces.formats import parse_space

STORED = AGENTS.parent / "tests/formats/v2/dicts"
ONE, TWO = Box((1,)), Box((2,))
UNSORTED, SORTED = Dict((("b", ONE), ("a", ONE))), Dict((("a", ONE), ("b", ONE)))
A, B = np.float32([1]), np.float32([2])
SAME_CONTENT = [{"a": A, "b": B}, {"b": B, "a": A}, OrderedDict(a=A, b=B), OrderedDict(b=B, a=A)]


def unsettled(space):
    return policy_that_shows_its_input(space, dict_order="by_position")


@pytest.mark.parametrize(
    ("space", "returned", "read"),
    [
        (UNSORTED, "plain", [1, 2]),
        (UNSORTED, "ordered", [2, 1]),
        (UNSORTED, {"b": B, "a": A}, [1, 2]),
        (UNSORTED, OrderedDict(b=B, a=A), [2, 1]),
        (SORTED, OrderedDict(b=B, a=A), [2, 1]),
    ],
)
def test_once_it_is_known_the_type_of_a_dict_does_not_matter(space, returned, read, tmp_path):
    rayvive.Agent({"only": unsettled(space)}).with_dict_order(returned).save(tmp_path / "converted")
    policy = rayvive.load(tmp_path / "converted").policy()
    for obs in SAME_CONTENT:
        assert policy.step(obs).logits.tolist() == read
        for batch in ([obs], stack([obs]), stack([obs, obs])):
            assert policy.step_batch(batch).logits[-1].tolist() == read
    export_policy(policy.spec, tmp_path / "agent.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "agent.onnx")
    assert session.run(["logits"], {"obs/a": A[None], "obs/b": B[None]})[0].tolist() == [read]


@pytest.mark.parametrize(
    ("space", "is_needed"),
    [
        (UNSORTED, True),
        (Tuple((ONE, UNSORTED)), True),
        (Repeated(UNSORTED, 2), True),
        (Dict((("wide", UNSORTED), ("first", ONE))), True),
        (Dict((("b", Discrete(3)), ("a", Discrete(5)))), True),
        (SORTED, False),
        (Dict((("b", ONE), ("a", TWO))), False),  # RLlib would have failed on a plain dict
        (Dict((("b", Discrete(3)), ("a", ONE))), False),
    ],
    ids=repr,
)
def test_it_is_asked_for_only_where_both_readings_were_possible(space, is_needed):
    assert needs_dict_order(space) == is_needed
    if is_needed:
        with pytest.raises(MissingInformation, match="observation_dicts"):
            with_dict_order(unsettled(space).spec)


def test_an_observation_settles_each_level_by_itself():
    space = Dict((("y", UNSORTED), ("x", UNSORTED)))
    example = OrderedDict(y={"b": B, "a": A}, x=OrderedDict(b=B, a=A))
    assert order_as_read(space, example) == Dict((("y", SORTED), ("x", UNSORTED)))


@pytest.mark.parametrize(
    ("space", "returned"),
    [
        (UNSORTED, "sorted"),
        (UNSORTED, {"a": A}),
        (UNSORTED, [A, B]),
        (Repeated(UNSORTED, 2), []),
        (Dict((("b", Discrete(3)), ("a", Discrete(5)))), "plain"),
    ],
)
def test_an_answer_that_settles_nothing_is_refused(space, returned):
    with pytest.raises(RayviveError):
        order_as_read(space, returned)


def test_an_ordered_dict_that_rllib_would_have_read_in_another_order_is_asked_about():
    assert unsettled(SORTED).step({"b": B, "a": A}).logits.tolist() == [1, 2]
    with pytest.raises(MissingInformation, match="with_dict_order"):
        unsettled(SORTED).step(OrderedDict(b=B, a=A))


def test_an_agent_of_format_2_takes_ordered_dicts_and_asks_about_all_else(tmp_path):
    policy, recording = (
        rayvive.load(STORED / "agent").policy("swappable"),
        np.load(STORED / "expected/swappable.npz"),
    )
    obs, logits = {key: recording[f"obs/{key}"][0] for key in ("zeta", "alpha")}, recording["logits"][0]
    np.testing.assert_allclose(policy.step(OrderedDict(obs)).logits, logits, atol=1e-4)
    np.testing.assert_allclose(policy.with_dict_order("ordered").step(obs).logits, logits, atol=1e-4)
    with pytest.raises(MissingInformation, match="observation_dicts"):
        policy.step(obs)
    with pytest.raises(MissingInformation, match="observation_dicts"):
        export_policy(policy.spec, tmp_path / "agent.onnx")
    of_format_1 = replace(policy.spec, preprocessing=replace(policy.spec.preprocessing, dict_order="unknown"))
    with pytest.raises(RayviveError, match="Convert the checkpoint again"):
        Policy(of_format_1).with_dict_order("plain")


def test_a_typed_dict_with_unsorted_keys_is_not_guessed():
    text = "Dict(b: Box(1), a: Box(1))"
    with pytest.raises(MissingInformation, match="OrderedDict"):
        parse_space(text)
    assert parse_space(text, dicts="plain") == SORTED
    assert parse_space(text, dicts="ordered") == parse_space(text, printed_by_gym=True) == UNSORTED
    assert parse_space(f"Ordered{text}") == parse_space(str(UNSORTED), dicts="plain") == UNSORTED


@pytest.mark.parametrize("kind", [dict, OrderedDict])
@pytest.mark.parametrize("keys", [("zeta", "alpha"), ("alpha", "zeta")])
def test_an_agent_that_ray_trained_on_plain_dicts_gives_its_recording_from_any_dict(kind, keys):
    case = AGENTS.parent / "tests/formats/v3/plain_dicts"
    policy, recording = rayvive.load(case / "agent").policy(), np.load(case / "expected/default_policy.npz")
    steps = policy.step_batch(kind((key, recording[f"obs/{key}"]) for key in keys))
    np.testing.assert_allclose(steps.logits, recording["logits"], atol=1e-4)
