"""What `rayvive evaluate` reports, for each kind of environment."""

import json
import random
import statistics
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from cases import load_case
from evaluation.commands import CARTPOLE_AGENT, evaluate, evaluate_in_a_process, report_of, returns, trial
from evaluation.worlds import Crowd, Relay
from places import AGENTS
from rllib.support import small_policy
from small_policies import policy_with_chosen_logits

import rayvive
from rayvive.evaluation.report import Estimate, student_quantile
from rayvive.evaluation.teams import Team
from rayvive.runtime.policy import Policy
from rayvive.spaces import Box, Discrete

OLD_WORLD = Path(__file__).with_name("old_stack") / "old_world.py"
TWO_POLICIES = AGENTS / "ray085_ppo_multiagent"


def return_by_hand(policy, seed):
    env = gymnasium.make("CartPole-v1")
    obs, _ = env.reset(seed=seed)
    state, action, reward, total = policy.initial_state(), None, None, 0.0
    while True:
        step = policy.step(obs, state, action, reward)
        obs, reward, terminated, truncated, _ = env.step(step.action)
        state, action, total = step.state, step.raw_action, total + reward
        if terminated or truncated:
            return total


@pytest.mark.parametrize("is_recurrent", [False, True])
def test_each_return_is_that_of_a_plain_loop_from_its_seed(is_recurrent, tmp_path):
    path = CARTPOLE_AGENT
    if is_recurrent:
        rayvive.Agent({"a": small_policy(Box((4,)), recurrent=True)}).save(path := tmp_path / "agent")
    report, policy = report_of("CartPole-v1", "--episodes", 6, agent=path), rayvive.load(path).policy()
    assert returns(report) == [return_by_hand(policy, episode["seed"]) for episode in report["episodes"]]
    assert report["complete"] and report["return"]["mean"] == pytest.approx(statistics.mean(returns(report)))


def test_sampled_episodes_depend_on_the_seed_alone():
    few, many, other = (
        report_of("CartPole-v1", "--explore", "--episodes", count, "--seed", seed)
        for count, seed in ((3, 0), (8, 0), (8, 1))
    )
    assert few["episodes"] == many["episodes"][:3]
    assert returns(many) not in (returns(other), returns(report_of("CartPole-v1", "--episodes", 8)))
    assert not {e["seed"] for e in many["episodes"]} & {e["seed"] for e in other["episodes"]}


def test_an_environment_on_the_global_generators_is_seeded_and_they_are_put_back():
    before = random.getstate(), np.random.get_state()
    report = report_of(":Lottery", "--episodes", 3, scale=10)
    np.testing.assert_equal((random.getstate(), np.random.get_state()), before)
    for episode in report["episodes"]:
        draws = random.Random(episode["seed"]).random() + np.random.RandomState(episode["seed"]).rand()
        assert episode["return"] == 10 * draws


def test_agents_play_the_policies_of_their_names_and_may_leave_early():
    report = report_of(":Chase", "--episodes", 2, "--explore", agent=TWO_POLICIES / "agent")
    assert returns(report) == [-16, -16]
    assert {name: e["mean"] for name, e in report["return_by_agent"].items()} == {"hunter": 4, "prey": -20}


def test_policies_are_assigned_to_agents(tmp_path):
    echo = policy_with_chosen_logits(Discrete(2))
    rayvive.Agent({"echo": echo, "other": small_policy(Box((5,)))}).save(agent := tmp_path / "agent")
    assert "Pass --policy" in evaluate(":Relay", agent=agent).stderr
    report = report_of(":Relay", "--policy", "echo", "--episodes", 1, agent=agent)
    assert report["episodes"][0]["return_by_agent"] == {"left": 1, "right": 1}
    result = evaluate(":Relay", "--policy", "echo", "--policy", "right=other", agent=agent)
    assert result.exit_code == 2 and "differs from that of the policy 'other'" in result.stderr


def test_a_policy_that_cannot_act_is_not_replaced_by_another():
    waiting = rayvive.MissingInformation("It needs its model file.")
    for other, message in (("right", "needs its model file"), ("rival", "Any of the policies")):
        agent = rayvive.Agent({"left": policy_with_chosen_logits(Discrete(2)), other: waiting})
        with pytest.raises(rayvive.MissingInformation, match=message):
            rayvive.evaluate(agent, Relay)


def test_a_policy_s_own_folder_does_not_play_the_agents_of_the_others():
    config = {"multiagent": {"policies": {"left": None, "right": None}}}
    with pytest.raises(rayvive.RayviveError, match="no policy 'right'"):
        rayvive.evaluate(rayvive.Agent({"left": policy_with_chosen_logits(Discrete(2))}, config), Relay)


@pytest.mark.parametrize(
    "mapping", [lambda agent: agent[0], lambda agent, episode, worker, **kwargs: agent[0]]
)
def test_a_mapping_function_chooses_and_the_report_says_who_played(mapping):
    echo = policy_with_chosen_logits(Discrete(2))
    report = rayvive.evaluate(rayvive.Agent({"l": echo, "r": echo}), Relay, 1, policy=mapping)
    assert json.loads(report.to_json())["episodes"][0]["policy_by_agent"] == {"left": "l", "right": "r"}
    assert "  right (r)" in repr(report)


def test_agents_in_one_batch_act_as_each_would_alone():
    policy, crowd = small_policy(Box((4,)), recurrent=True), Crowd()
    assert policy.reads_prev_action and policy.reads_prev_reward
    rayvive.evaluate(policy, crowd, 1)
    episodes, earned = defaultdict(policy.episode), defaultdict(float)
    for observations, actions, rewards in crowd.log:
        assert actions == {a: episodes[a].act(own, earned.pop(a, 0.0)) for a, own in observations.items()}
        for agent, reward in rewards.items():
            earned[agent] += reward
    assert len({int(action) for _, actions, _ in crowd.log for action in actions.values()}) == 2


@pytest.mark.parametrize(("release", "is_read"), [("0.8.5", True), ("1.13.0", False)])
def test_a_reward_before_an_agent_s_first_turn_is_read_as_in_its_release(release, is_read):
    spec, obs = small_policy(Box((4,)), recurrent=True).spec, np.ones(4)
    policy = Policy(replace(spec, origin=replace(spec.origin, release=release)))
    team = Team(policy, None)
    team.act(list("abcd"), dict.fromkeys("abcd", obs), {"a": 5.0})
    first = policy.step(obs, policy.initial_state(), policy.initial_action(), 5.0 * is_read)
    hidden = team._batch[0][0]
    np.testing.assert_allclose(hidden[0], first.state[0], atol=1e-5)
    assert np.allclose(hidden[0], hidden[1]) != is_read


def test_the_order_of_a_dict_is_learnt_from_the_environment(tmp_path):
    folder, policy = trial(tmp_path / "trial", {"env": "panel"}), rayvive.load(CARTPOLE_AGENT).policy()
    # RLlib's preprocessor sorted a plain dict, and kept the order of an OrderedDict.
    actions = {"plain": policy.step([-1, -2, 1, 2]).action, "ordered": policy.step([1, 2, -1, -2]).action}
    assert len(set(actions.values())) == 2
    for kind, action in actions.items():
        report = report_of(":Panel", "--episodes", 1, agent=folder, at_reset=kind, at_step=kind)
        assert returns(report) == [action]
    assert "in different orders" in evaluate(":Panel", agent=folder, at_reset="ordered").stderr


def test_the_environment_supplies_the_spaces_that_the_files_lack():
    folder = AGENTS / "ray085_ppo_continuous_filter"
    with pytest.raises(rayvive.MissingInformation):
        rayvive.load(folder / "agent")
    policy = load_case(folder)[1].policy()
    size, bounds = policy.observation_space.shape[0], policy.action_space
    settings = {"size": size, "low": bounds.low.tolist(), "high": bounds.high.tolist()}
    report = report_of(":Pointer", "--episodes", 1, agent=folder / "agent", **settings)
    assert returns(report) == [pytest.approx(policy.step(np.ones(size)).action.sum())]


@pytest.mark.parametrize("name", ["Walk-v0", "pair"])
def test_a_file_written_for_the_old_gym_and_ray(name):
    settings = {"prize": 5} if name == "pair" else {}
    result = evaluate_in_a_process(f"{OLD_WORLD}:{name}", "--json", "--episodes", 2, **settings)
    assert result.returncode == 0, result.stderr
    for episode in json.loads(result.stdout)["episodes"]:
        assert episode["return_by_agent"] == ({"0": 5, "1": 1} if settings else {"agent": episode["seed"]})


def test_the_table_the_progress_and_the_file(tmp_path):
    result = evaluate(":Corridor", "--episodes", 4, "-o", tmp_path / "new" / "report.json", reward=2.5)
    assert "4 episodes, greedy actions, seed 0" in result.stdout and "12.5 to 12.5" in result.stdout
    assert "1 of 4 episodes" in result.stderr
    assert returns(json.loads((tmp_path / "new" / "report.json").read_text())) == [12.5] * 4


def test_episodes_that_are_cut_short_are_marked():
    result = evaluate(":Corridor", "--episodes", 2, "--max-steps", 3, "--json")
    assert "2 of the episodes were cut short" in result.stderr
    assert [(e["return"], e["hit_step_limit"]) for e in json.loads(result.stdout)["episodes"]] == [
        (3, True)
    ] * 2


@pytest.mark.parametrize(
    ("degrees", "tabled"), [(1, 12.706), (2, 4.303), (9, 2.262), (99, 1.984), (10**6, 1.96)]
)
def test_student_s_quantile(degrees, tabled):
    assert student_quantile(degrees) == pytest.approx(tabled, abs=1e-3)


def test_the_interval():
    assert Estimate.of([1.0, 2.0, 3.0]).interval == pytest.approx((-0.484, 4.484), abs=1e-3)
    assert Estimate.of([1.0]).interval is None


@pytest.mark.needs("matplotlib", "PIL")
def test_the_plot_and_the_gif(tmp_path):
    from PIL import Image

    plot, gif = tmp_path / "returns.svg", tmp_path / "episode.gif"
    assert evaluate(":Corridor", "--episodes", 3, "--plot", plot, "--gif", gif).exit_code == 0
    assert "mean 5" in plot.read_text()
    with Image.open(gif) as film:
        assert (film.n_frames, film.size, film.info["duration"]) == (6, (12, 8), 100)
    result = evaluate(":Lottery", "--gif", tmp_path / "none.gif")
    assert result.exit_code == 2 and "renders no RGB array" in result.stderr
    assert sorted(tmp_path.iterdir()) == [gif, plot]
