"""No entry point acts on an input that has no meaning, or that can be read in two ways."""

import copy
import pickle
from dataclasses import replace

import numpy as np
import pytest
from cases import load_case
from hypothesis import given
from hypothesis import strategies as st
from places import AGENTS
from runtime.test_spaces import SPACES
from small_policies import policy_that_shows_its_input, policy_with_chosen_logits

from rayvive import MissingInformation, Policy, RayviveError, spaces
from rayvive.graph.builder import GraphBuilder
from rayvive.graph.policy_spec import Origin, PolicySpec
from rayvive.runtime.inputs import RawVectorWriter
from rayvive.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Repeated, Tuple

ENTRY_POINTS = {
    "step": lambda policy, obs: policy.step(obs),
    "step_batch": lambda policy, obs: policy.step_batch([obs]),
    "episode": lambda policy, obs: policy.episode().act(obs),
    "act": lambda policy, obs: policy.act(obs),
    "act_batch": lambda policy, obs: policy.act_batch([obs, obs]),
    "one row": lambda policy, obs: policy.step_batch(spaces.stack([obs])),
    "two rows": lambda policy, obs: policy.step_batch(spaces.stack([obs, obs])),
    "predict": lambda policy, obs: policy.predict(obs),
}


@pytest.fixture(scope="module")
def recurrent():
    case, agent = load_case(AGENTS / "ray084_ppo_lstm_prev_action_reward")
    return agent.policy(), case.recordings["default_policy"]


@pytest.mark.parametrize("act", ENTRY_POINTS.values(), ids=ENTRY_POINTS)
@pytest.mark.parametrize(
    ("space", "obs"),
    [
        (Box((2,)), np.float32([0, np.nan])),
        (Box((2,)), [np.inf, np.nan]),
        (Box((2,)), np.array([None, 0])),
        (Box((2,)), np.array(["1", "2"])),
        (Box((2,)), np.array([1j, 2])),
        (Box((2,)), 1.0),
        (Box((2,)), [1.0, "2"]),
        (Box(()), np.float32("nan")),
        (Box((2,)), None),
        (Discrete(3), np.nan),
        (Discrete(3), np.inf),
        (Discrete(3), 1.5),
        (MultiBinary((2,)), [0, 2]),
        (Tuple((Box((1,)), Discrete(2))), ([np.nan], 0)),
        (Tuple((Box((1,)), Discrete(2))), (np.ones(1), 2)),
        (Tuple((Box((1,)), MultiDiscrete((2, 3)))), (np.ones(1), np.array([-1, 2]))),
        (Tuple((MultiDiscrete((2, 3)),)), (np.array([1, 1 + 1e-9]),)),
        (Dict((("a", Box((1,))),)), {"a": None}),
    ],
    ids=repr,
)
def test_an_observation_with_no_meaning_is_refused(act, space, obs):
    with pytest.raises(RayviveError, match="The observation"):
        act(policy_that_shows_its_input(space), obs)


def test_a_ragged_list_is_refused():
    with pytest.raises(RayviveError, match="not an array of numbers"):
        policy_that_shows_its_input(Box((2,))).step([1.0, [2.0]])


def test_a_masked_number_is_not_read():
    with pytest.raises(RayviveError, match="MaskedArray"):
        policy_with_chosen_logits(Discrete(2)).step(np.ma.array([1.0, 2.0], mask=[0, 1]))


def test_infinite_observations_and_masked_logits_are_legal():
    policy, obs = policy_with_chosen_logits(Discrete(3)), np.float32([-np.inf, np.inf, 0])
    assert policy.step(obs).action == policy.episode().act(obs) == policy.step_batch(obs[None]).action == 1


def test_a_network_that_gives_nan_gives_no_action():
    policy = load_case(AGENTS / "ray085_ppo_default")[1].policy()
    weights = {name: array * np.nan for name, array in policy.spec.graph.weights.items()}
    diverged = type(policy)(replace(policy.spec, graph=replace(policy.spec.graph, weights=weights)))
    for act in ENTRY_POINTS.values():
        with pytest.raises(RayviveError, match="gives NaN"):
            act(diverged, np.zeros(4))


@pytest.mark.parametrize(
    ("name", "value"),
    [("prev_action", x) for x in (np.nan, 0.5, -1, np.int64(99), "1")]
    + [("prev_reward", x) for x in (np.nan, np.inf, -1e300, np.float32("nan"), "1")],
)
def test_so_is_a_previous_action_or_reward(recurrent, name, value):
    policy, recording = recurrent
    with pytest.raises(RayviveError, match=name):
        policy.step(recording.obs(0), policy.initial_state(), **{name: value})
    with pytest.raises(RayviveError, match=name):
        policy.step_batch(recording.obs(slice(1)), policy.initial_state(1), **{name: [value]})


def test_so_is_a_state(recurrent):
    policy, recording = recurrent
    state = policy.initial_state()
    state[1][-1] = np.nan
    with pytest.raises(RayviveError, match="The state holds NaN"):
        policy.step(recording.obs(0), state)


def test_a_bare_number_serves_for_a_vector_of_one():
    policy = policy_that_shows_its_input(MultiDiscrete((4,)), one_hot_multi_discrete=True)
    assert policy.step(2).logits.tolist() == policy.step_batch([2]).logits[0].tolist() == [0, 0, 1, 0]


def as_lists(value):
    if isinstance(value, dict):
        return {key: as_lists(member) for key, member in value.items()}
    return [as_lists(member) for member in value] if isinstance(value, tuple) else np.asarray(value).tolist()


ALIKE = st.builds(lambda space, count: Tuple((space,) * count), SPACES, st.integers(2, 3))


@given(st.one_of(SPACES, ALIKE, ALIKE.map(lambda space: Dict((("a", space),)))), st.integers(1, 3))
def test_a_batch_in_any_form_equals_its_single_steps_or_is_refused_as_ambiguous(space, count):
    policy, theirs = policy_that_shows_its_input(space), spaces.to_gymnasium(space)
    theirs.seed(0)
    rows = [theirs.sample() for _ in range(count)]
    singles = [policy.step(row).logits for row in rows]
    for batch in (rows, spaces.stack(rows)):
        np.testing.assert_array_equal(policy.step_batch(batch).logits, singles)
    by_key = {key: [row[key] for row in rows] for key in rows[0]} if isinstance(space, Dict) else rows
    for batch in (tuple(rows), [as_lists(row) for row in rows], as_lists(spaces.stack(rows)), by_key):
        try:
            logits = policy.step_batch(batch).logits
        except RayviveError as error:
            assert "or a batch for each of its members" in str(error)
        else:
            np.testing.assert_allclose(logits, singles, rtol=1e-6)


def written(space, value):
    return RawVectorWriter(space, "It", True).batch([value], "float32")[0].tolist()


def test_a_list_is_padded_behind_its_length():
    space = Repeated(Tuple((Box((1,)), Discrete(3))), 2)
    assert written(space, [([0.5], 2)]) == written(space, np.float32([1, 0.5, 2, 0, 0])) == [1, 0.5, 2, 0, 0]
    with pytest.raises(RayviveError, match="3 entries"):
        written(space, [([0], 0)] * 3)


def play(episode, recording, steps):
    for t in steps:
        episode.act(recording.obs(t), recording.prev_reward(t))
    return episode.last_step


@pytest.mark.parametrize("watched", [[], [0], [1, 2], [3, 7], range(8)], ids=str)
def test_an_episode_is_the_same_whenever_it_is_watched_or_refuses_a_step(recurrent, watched):
    policy, recording = recurrent
    episode, state, previous = policy.episode(), policy.initial_state(), None
    for t in range(9):
        obs, reward = recording.obs(t).copy(), recording.prev_reward(t)
        step = policy.step(obs, state, previous, reward)
        state, previous = step.state, step.raw_action
        assert episode.act(obs, reward) == step.action
        obs[:] = np.nan  # as an environment that reuses its array may
        with pytest.raises(RayviveError, match="NaN"):
            episode.act(obs, reward)
        if t in watched or t == 8:
            np.testing.assert_equal(tuple(episode.last_step), tuple(step))


@pytest.mark.parametrize("clone", [copy.copy, copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_copy_of_an_episode_goes_its_own_way(recurrent, clone):
    policy, recording = recurrent
    episode = policy.episode()
    for t in range(3):
        episode.act(recording.obs(t), recording.prev_reward(t))
    other = clone(episode)
    np.testing.assert_equal(*(tuple(play(each, recording, range(3, 8))) for each in (episode, other)))


def test_episodes_that_reuse_buffers_do_not_disturb_each_other(recurrent):
    policy, recording = recurrent
    expected = tuple(play(policy.episode(), recording, range(4)))
    first, second = policy.episode(), policy.episode()
    for t in range(4):
        for episode in (first, second):
            episode.act(recording.obs(t), recording.prev_reward(t))
            policy.episode().act(recording.obs(7))
    np.testing.assert_equal([tuple(first.last_step), tuple(second.last_step)], [expected] * 2)


@pytest.mark.parametrize("left_out", ["prev_action", "prev_reward"])
@pytest.mark.parametrize("rows", [None, 1, 3])
def test_a_previous_action_or_reward_may_be_left_out_only_at_the_start(recurrent, left_out, rows):
    policy, recording = recurrent
    obs = recording.obs(0) if rows is None else np.stack([recording.obs(0)] * rows)
    step = policy.step if rows is None else policy.step_batch
    first = step(obs, policy.initial_state(rows))
    np.testing.assert_allclose(np.atleast_2d(first.logits)[-1], recording.arrays["logits"][0], atol=1e-4)
    given = {"prev_action": first.raw_action, "prev_reward": np.ones(rows or ()), left_out: None}
    with pytest.raises(MissingInformation, match=left_out):
        step(obs, first.state, **given)


@pytest.mark.parametrize("is_watched", [False, True])
def test_an_episode_needs_the_reward_after_its_first_step(recurrent, is_watched):
    policy, recording = recurrent
    episode = policy.episode()
    for _ in range(2):
        assert episode.act(recording.obs(0)) == recording.arrays["action"][0]
        assert not is_watched or episode.last_step
        with pytest.raises(MissingInformation, match="reward"):
            episode.act(recording.obs(1))
        episode.reset()


def test_with_no_state_to_show_the_start_the_previous_action_is_always_needed():
    builder = GraphBuilder()
    logits = builder.op("Add", builder.input("obs", [2]), builder.input("prev_action", [1]))
    policy = Policy(PolicySpec(Box((2,)), Discrete(2), builder.step_graph(logits, 2)))
    with pytest.raises(MissingInformation, match="initial_action"):
        policy.step([1, 2])
    assert policy.step([1, 2], prev_action=policy.initial_action()).logits.tolist() == [1, 2]
    assert play_twice(policy.episode(), [1, 2]).logits.tolist() == [2, 3]


def play_twice(episode, obs):
    episode.act(obs), episode.act(obs)
    return episode.last_step


@pytest.mark.parametrize("rows", [1, 2])
def test_the_network_takes_its_own_shape_or_flat_rows_and_no_other(rows):
    policy, batch = policy_that_shows_its_input(Box((4, 2, 3))), np.arange(rows * 24.0).reshape(rows, 24)
    for shape in [(24,), (4, 2, 3)]:
        np.testing.assert_array_equal(policy.step_network(batch.reshape(rows, *shape)).logits, batch)
    for shape in [(3, 4, 2), (8, 3), (2, 4, 3)]:
        with pytest.raises(RayviveError, match=r"rows of shape \(4, 2, 3\)"):
            policy.step_network(batch.reshape(rows, *shape))


@pytest.mark.parametrize("threads", [1, 2])
def test_a_long_batch_keeps_its_rows_in_order(recurrent, threads):
    policy, recording = recurrent
    states = [policy.initial_state()]
    for t in range(recording.steps - 1):
        previous = recording.prev_action(t), recording.prev_reward(t)
        states.append(policy.step(recording.obs(t), states[-1], *previous).state)
    rows = np.random.default_rng(0).integers(recording.steps, size=2501)
    inputs = (
        recording.obs(rows),
        [member[rows] for member in spaces.stack(states)],
        recording.prev_action(rows),
        recording.arrays["prev_reward"][rows],
    )
    step = policy.step_batch(*inputs, threads=threads)
    np.testing.assert_allclose(step.logits, recording.arrays["logits"][rows], atol=1e-4)
    np.testing.assert_allclose(step.value, recording.arrays["value"][rows], atol=1e-4)
    np.testing.assert_allclose(policy.act_batch(*inputs)[0], recording.action(rows), atol=1e-4)


@pytest.mark.parametrize("network", [None, "custom model Centred with LSTM"])
def test_a_custom_model_sees_a_long_batch_whole(network):
    builder = GraphBuilder()
    obs = builder.input("obs", [2])
    graph = builder.step_graph(builder.op("Sub", obs, builder.op("ReduceMean", obs, axes=[0])), 2)
    policy = Policy(PolicySpec(Box((2,)), Discrete(2), graph, origin=Origin(network=network)))
    batch = np.linspace(0, 1, 6000, dtype=np.float32).reshape(-1, 2)
    np.testing.assert_allclose(policy.step_batch(batch).logits, batch - batch.mean(0), atol=1e-4)


def test_threads_share_a_batch(recurrent):
    policy, recording = recurrent
    obs, state = np.stack([recording.obs(0)] * 200), policy.initial_state(200)
    logits = policy.step_batch(obs, state, threads=2).logits
    np.testing.assert_allclose(logits, [recording.arrays["logits"][0]] * 200, atol=1e-4)
    with pytest.raises(RayviveError, match="threads is 0"):
        policy.step_batch(obs, state, threads=0)
