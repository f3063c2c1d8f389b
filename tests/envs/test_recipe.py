"""An agent plays the game that it was trained in, by every route."""

import json
import pickle
import re
from dataclasses import replace
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from compat.running import python
from evaluation.commands import CARTPOLE_AGENT, WORLDS, trial
from evaluation.worlds import Console, Corridor
from rllib.support import small_policy

import rayvive
from rayvive.envs.api import EnvAdapter, Horizon
from rayvive.graph.policy_spec import Origin
from rayvive.spaces import Box

GAMES = Path(__file__).with_name("old_stack") / "games.py"

# The returns of the first four episodes in the real Ray's sampler, as games.py printed them.
ON_0_8_5 = [
    ("Stairs", {}, [28] * 4),
    ("Stairs", {"env_config": {"length": 2}}, [3] * 4),
    ("Stairs-v0", {"env_config": {"length": 2}}, [28] * 4),
    ("Stairs", {"horizon": 3}, [6] * 4),
    ("Stairs", {"horizon": 3, "soft_horizon": True}, [6, 15, 7, 6]),
    ("Stairs", {"no_done_at_end": True}, [28] * 4),
    ("StairsWithSpec", {}, [10] * 4),
]
ON_1_3 = [
    ("Stairs-v0", {"env_config": {"length": 2}}, [3] * 4),
    ("Stairs", {"horizon": 3, "soft_horizon": True}, [6, 15, 7, 6]),
    ("ShortStairs-v0", {"horizon": 5}, [15] * 4),
]


def agent_of(release, config, policy=None):
    spec = (policy or rayvive.load(CARTPOLE_AGENT).policy()).spec
    return rayvive.Agent({"default_policy": rayvive.Policy(replace(spec, origin=Origin(release)))}, config)


def totals(report):
    return [episode.total for episode in report.episodes]


@pytest.mark.parametrize(
    ("release", "name", "config", "expected"),
    [*(("0.8.5", *row) for row in ON_0_8_5), *(("1.3.0", *row) for row in ON_1_3)],
)
def test_evaluate_gives_the_returns_of_the_old_sampler(release, name, config, expected):
    agent = agent_of(release, {"env": name, **config})
    assert totals(rayvive.evaluate(agent, f"{GAMES}:{name}", 4)) == expected


@pytest.mark.parametrize(("name", "config", "expected"), [ON_0_8_5[index] for index in (1, 2, 4)])
def test_so_does_rollout(name, config, expected, tmp_path):
    folder = trial(tmp_path / "trial", {"env": name, **config})
    flags = ("--env", f"{GAMES}:{name}", "--run", "PPO", "--episodes", 4, "--no-render")
    done = python("-m", "rayvive", "rollout", folder, *flags)
    assert [float(text) for text in re.findall(r"reward: (.*)", done.stdout)] == expected, done.stderr


def test_from_ray_2_3_a_saved_horizon_had_no_effect():
    assert totals(rayvive.evaluate(agent_of("2.5.1", {"horizon": 3}), f"{GAMES}:Stairs", 1)) == [28]


def test_a_soft_horizon_does_not_depend_on_the_workers():
    agent = agent_of("0.8.5", {"horizon": 3, "soft_horizon": True})
    with pytest.warns(rayvive.RayviveWarning, match="soft horizon"):
        assert totals(rayvive.evaluate(agent, f"{GAMES}:Stairs", 4, workers=2)) == [6, 15, 7, 6]


def test_a_release_that_is_left_open_is_asked_for():
    agent = agent_of("0.8.7 to 1.0.1", {"env": "CartPole-v1", "env_config": {"sutton_barto_reward": True}})
    with pytest.raises(rayvive.MissingInformation, match="Pass --release"):
        rayvive.evaluate(agent)


def test_given_settings_are_merged_into_the_saved_ones():
    agent = agent_of("0.8.5", {"env": "corridor", "env_config": {"reward": 3, "bad_seed": -1}})
    for given, expected in ((None, 15), ({"bad_seed": -2}, 15), ({"reward": 2}, 10), ({}, 5)):
        assert totals(rayvive.evaluate(agent, Corridor, 1, env_config=given)) == [expected]


def test_a_converted_agent_asks_for_its_settings_and_keeps_its_horizon(tmp_path):
    config = {"env": "stairs", "env_config": {"length": 2, "key": "secret"}, "horizon": 4}
    agent_of("0.8.5", config).save(folder := tmp_path / "converted")
    for given in (None, {"key": "secret"}):
        with pytest.raises(rayvive.MissingInformation, match=r"'length'.*--env-config"):
            rayvive.evaluate(folder, f"{GAMES}:Stairs", env_config=given)
    report = rayvive.evaluate(folder, f"{GAMES}:Stairs", 1, env_config={"length": 9, "key": "secret"})
    assert totals(report) == [10] and "secret" not in report.to_json() + str(report)
    assert (report.setup["env_config_keys"], report.setup["horizon"]) == (["key", "length"], 4)
    rollout = ("-m", "rayvive", "rollout", folder, "--env", f"{GAMES}:Stairs", "--episodes", 1, "--no-render")
    assert "does not hold the settings" in python(*rollout).stderr
    done = python(*rollout, "--config", '{"env_config": {"length": 9, "key": "secret"}}')
    assert (done.stdout, done.stderr) == ("Episode #0: reward: 10.0\n", "")


def test_saved_settings_keep_their_types():
    seen = []
    settings = {"cells": {(0, 1): "wall", 2: "goal"}, "space": Box((2,), 0, 1)}
    agent = pickle.loads(pickle.dumps(agent_of("0.8.5", {"env": "maze", "env_config": settings})))
    rayvive.evaluate(agent, lambda config: seen.append(config) or Corridor(), 1)
    assert seen[0] == {"cells": settings["cells"], "space": gymnasium.spaces.Box(0, 1, (2,))}


def test_an_observation_fn_is_refused():
    with pytest.raises(rayvive.MissingInformation, match="observation_fn"):
        rayvive.evaluate(agent_of("0.8.6", {"multiagent": {"observation_fn": True}}), Corridor)


def test_the_report_names_the_environment_that_played_a_dropped_id():
    spaces = gymnasium.make("FrozenLake-v1")
    policy = small_policy(rayvive.spaces.from_gym(spaces.observation_space), rayvive.spaces.Discrete(4))
    report = rayvive.evaluate(agent_of("0.8.5", {"env": "FrozenLake-v0"}, policy), episodes=1)
    form = json.loads(report.to_json())
    assert (form["env"], form["rules_of"]) == ("FrozenLake-v1", "FrozenLake-v0")


def test_an_atari_return_is_that_of_the_whole_game():
    policy = small_policy(Box((8, 8, 4)))
    report = rayvive.evaluate(agent_of("0.8.5", {}, policy), f"{WORLDS}:Console", 2)
    assert totals(report) == [Console.LIVES * Console.FRAMES_A_LIFE] * 2


def test_the_library_that_shrank_atari_frames_is_asked_for():
    policy = small_policy(Box((8, 8, 4)))
    with pytest.raises(rayvive.MissingInformation, match="image_library"):
        rayvive.evaluate(agent_of("1.8.0", {}, policy), Console)
    assert rayvive.evaluate(agent_of("1.8.0", {"image_library": "opencv"}, policy), Console, 1).is_complete


def test_no_done_at_end_turns_an_end_into_a_truncation():
    class Sudden(Corridor):
        def step(self, action):
            return np.zeros(4), 0.0, True, False, {}

    env = EnvAdapter(Sudden(), Horizon(no_done_at_end=True))
    env.reset()
    assert env.step(0)[2:4] == (False, True)
