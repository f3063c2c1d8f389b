"""Hints that disagree with the checkpoint, and the order of a Dict."""

import re
import warnings
from collections import OrderedDict
from types import SimpleNamespace

import gymnasium
import numpy as np
import pytest
from places import AGENTS, RECORDED, ROOT

import rayvive
from rayvive import MissingInformation, RayviveError, RayviveWarning
from rayvive.loading import read_agent
from rayvive.real_ray.verify import read_case, replay
from rayvive.spaces import Box

# The checkpoint states a Box of 5 and, as actions, a Box of 3 whose bounds are not -1 and 1.
STATED = read_case(RECORDED / "ray1_13_0_ppo_continuous_filter")
OTHER_BOUNDS = SimpleNamespace(action_space=gymnasium.spaces.Box(-1, 1, (3,)))
CARTPOLE = AGENTS / "ray085_ppo_default" / "agent"


def matches(case, agent):
    return replay(agent.policy(), case.recordings["default_policy"]).matches


@pytest.mark.parametrize("space", ["Discrete(6)", "Tuple(Box(1), Box(2))"])
def test_an_action_space_of_another_kind_is_refused(space):
    with pytest.raises(RayviveError, match="it was saved with the action space Box"):
        rayvive.load(STATED.agent_path, action_space=space)


@pytest.mark.parametrize(
    ("path", "hints", "words"),
    [
        (STATED.agent_path, {"action_space": "Box(-1,1,(3,))"}, "trained with the action space"),
        (STATED.agent_path, {"config": {"action_space": "Box(-1,1,(3,))"}}, "trained with the action space"),
        (STATED.agent_path, {"config": {"normalize_actions": False}}, "`normalize_actions` = True"),
        (CARTPOLE, {"action_space": "Box(-1,1,(1,))"}, r"trained with the action space Discrete\(2\)"),
        (RECORDED / "ray2_9_3_pendulum/agent", {"algorithm": "A2C"}, "say that PPO trained"),
    ],
)
def test_a_hint_that_overrules_the_files_is_named(path, hints, words):
    with pytest.warns(RayviveWarning) as caught:
        rayvive.load(path, **hints)
    assert any(re.search(words, str(each.message)) for each in caught)


def test_so_is_a_release_that_only_the_form_of_the_files_contradicts(trial):
    (trial / "checkpoint_1/checkpoint-1.tune_metadata").unlink()
    assert "Ray 0.8.3 to 0.8.5 saved this agent" in read_agent(trial, release="1.13").notes[0]


def test_an_environment_does_not_overrule_the_saved_bounds():
    with pytest.warns(RayviveWarning, match="The env has no effect"):
        assert matches(STATED, rayvive.load(STATED.agent_path, env=OTHER_BOUNDS))


def test_but_an_old_script_s_does():
    source = read_agent(STATED.agent_path, env=OTHER_BOUNDS, from_script=True)
    assert source.saved.policies["default_policy"].action_space == Box((3,), -1, 1)


def test_hints_that_agree_pass_in_silence():
    with warnings.catch_warnings(action="error"):
        agent = rayvive.load(STATED.agent_path, observation_space="Box(5)", action_space="Box(3)")
    assert matches(STATED, agent)


HALF = gymnasium.spaces.Box(-9, 9, (2,))
UNSORTED = gymnasium.spaces.Dict([("speed", HALF), ("position", HALF)])
OBS = {"speed": np.float32([1, 2]), "position": np.float32([-1, 0.5])}
# Ray sorted a plain dict, and read an OrderedDict as it was.
AS_READ = {"plain": [-1, 0.5, 1, 2], "ordered": [1, 2, -1, 0.5]}
KINDS = {"plain": dict, "ordered": OrderedDict}


def environment(first_step):
    return SimpleNamespace(observation_space=UNSORTED, reset=lambda: first_step)


def assert_reads_as(kind, agent):
    right = rayvive.load(CARTPOLE).policy().step(AS_READ[kind]).logits
    np.testing.assert_allclose(agent.policy().step(OBS).logits, right, atol=1e-6)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("space", [UNSORTED, "Dict(speed: Box(2), position: Box(2))"], ids=["gym", "text"])
def test_the_hint_settles_the_order_of_a_dict(kind, space):
    with pytest.raises(MissingInformation):
        rayvive.load(CARTPOLE, observation_space=space)
    assert_reads_as(kind, rayvive.load(CARTPOLE, observation_space=space, config={"observation_dicts": kind}))


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    "first_step",
    [lambda obs: obs, lambda obs: (obs, {}), lambda obs: ({"red": obs, "blue": obs}, {})],
    ids=["gym", "gymnasium", "multi-agent"],
)
def test_so_does_the_environment(kind, first_step):
    assert_reads_as(kind, rayvive.load(CARTPOLE, env=environment(first_step(KINDS[kind](OBS)))))


def test_but_not_one_whose_agents_differ():
    with pytest.raises(MissingInformation, match="observation_dicts"):
        rayvive.load(CARTPOLE, env=environment({"red": OBS, "blue": OrderedDict(OBS)}))


@pytest.mark.parametrize(("kind", "cause"), [("ordered", "dicts are not 'ordered'"), ("sorted", "must be")])
def test_a_wrong_hint_on_dicts_is_refused(kind, cause):
    with pytest.raises(RayviveError, match=cause):
        rayvive.load(CARTPOLE, env=environment(OBS), config={"observation_dicts": kind})


def test_an_agent_that_was_converted_with_its_order_open_takes_the_hint():
    case = read_case(ROOT / "tests/formats/v2/dicts")
    with warnings.catch_warnings(action="error"):
        agent = rayvive.load(case.agent_path, config={"observation_dicts": "ordered"})
    recording = case.recordings["swappable"]
    step = agent.policy("swappable").step(dict(recording.obs(0)))
    np.testing.assert_allclose(step.logits, recording.arrays["logits"][0], atol=1e-4)
