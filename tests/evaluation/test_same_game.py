"""A converted agent, or one policy on its own, plays the game that its checkpoint does, or is refused."""

import json
import pickle
from pathlib import Path

import pytest
from click.testing import CliRunner
from compat.running import python
from evaluation.commands import CARTPOLE_AGENT, trial

import rayvive
from rayvive.cli.main import cli

OLD_WORLD = Path(__file__).with_name("old_stack") / "old_world.py"
TWO_POLICIES = {"multiagent": {"policies": {"left": None, "right": None}}}


class Duel:
    def __init__(self, config):
        self.prize = config.get("prize", 1)

    def reset(self):
        return {"left": [0.0] * 4, "right": [0.0] * 4}

    def step(self, actions):
        return self.reset(), dict.fromkeys(actions, self.prize), {"__all__": True}, {}


def converted(folder, config, policy_ids=("default_policy",)):
    policy = rayvive.load(CARTPOLE_AGENT).policy()
    rayvive.Agent(dict.fromkeys(policy_ids, policy), config).save(folder / "once")
    rayvive.load(folder / "once").save(folder / "twice")
    return folder / "twice"


def rollout(agent, *flags):
    return python("-m", "rayvive", "rollout", agent, "--episodes", 1, "--no-render", *flags)


def mean_return(*arguments, **options):
    return rayvive.evaluate(*arguments, episodes=1, **options).total().mean


def test_one_policy_keeps_the_saved_horizon(tmp_path):
    policy = rayvive.load(trial(tmp_path / "trial", {"env": "CartPole-v0", "horizon": 5})).policy()
    assert mean_return(policy) == mean_return(pickle.loads(pickle.dumps(policy)), "CartPole-v0") == 5


def test_one_policy_plays_every_agent_with_the_saved_settings_but_its_pickle_lacks_them():
    config = {**TWO_POLICIES, "env": "duel", "env_config": {"prize": 7, "key": "made-up-key"}}
    policy = rayvive.Agent({"left": rayvive.load(CARTPOLE_AGENT).policy()}, config).policy()
    assert mean_return(policy, Duel) == 14
    pickled = pickle.dumps(policy)
    assert b"made-up-key" not in pickled
    with pytest.raises(rayvive.MissingInformation, match="prize"):
        mean_return(pickle.loads(pickled), Duel)


def test_a_converted_policy_does_not_play_for_an_absent_one(tmp_path):
    with pytest.raises(rayvive.RayviveError, match="no policy 'right'"):
        mean_return(converted(tmp_path, TWO_POLICIES, ["left"]), Duel)


@pytest.mark.parametrize("config", [{"observation_fn": "f"}, {"multiagent": {"observation_fn": "f"}}])
def test_a_converted_agent_behind_an_observation_fn_is_refused_with_advice_that_works(config, tmp_path):
    agent = converted(tmp_path, config)
    with pytest.raises(rayvive.MissingInformation, match="observation_fn") as refusal:
        mean_return(agent, Duel)
    assert mean_return(agent, Duel, config=json.loads(str(refusal.value).split("'")[1])) == 2


def test_the_config_hint_changes_the_game_of_a_converted_agent(tmp_path):
    agent = converted(tmp_path, {"env": "CartPole-v0", "horizon": 5, "env_config": {"prize": 7}})
    assert mean_return(agent, config={"horizon": 8}) == 8
    assert mean_return(agent, Duel, config={"env_config": {"prize": 3}}) == 6


def test_rollout_plays_a_converted_agent_of_an_unknown_algorithm_as_its_evaluation_config_says(tmp_path):
    config = {"env": "CartPole-v0", "evaluation_config": {"horizon": 4, "env_config": {"key": "made-up"}}}
    rayvive.load(trial(tmp_path / "trial", config)).save(agent := tmp_path / "converted")
    assert "made-up" not in (agent / "manifest.json").read_text()
    assert "['key'] that its evaluation_config" in rollout(agent).stderr
    assert rollout(agent, "--config", '{"env_config": {"key": 1}}').stdout == "Episode #0: reward: 4.0\n"


def test_rollout_chooses_the_policies_of_a_converted_agent_by_name(tmp_path):
    flags = ["--env", f"{OLD_WORLD}:Pair", "--config", '{"env_config": {"prize": 2}}']
    assert "reward: 3" in rollout(converted(tmp_path, {}, ["0", "1"]), *flags).stdout
    assert "does not say which" in rollout(converted(tmp_path, {}, ["a", "b"]), *flags).stderr


def test_rollout_refuses_another_action_space_for_a_converted_agent(tmp_path):
    (world := tmp_path / "world.py").write_text(
        "import gymnasium\n"
        "def make(config):\n"
        "    env = gymnasium.make('CartPole-v1')\n"
        "    env.action_space = gymnasium.spaces.Discrete(3)\n"
        "    return env\n"
    )
    assert "action space differs" in rollout(converted(tmp_path, {}), "--env", f"{world}:make").stderr


def test_convert_does_not_replace_its_input(tmp_path):
    agent = str(converted(tmp_path, {}))
    result = CliRunner().invoke(cli, ["convert", agent, "-o", agent])
    assert result.exit_code == 2 and "destroy the input" in result.output


@pytest.mark.filterwarnings("ignore:.*unversioned")
def test_the_report_names_the_version_of_an_id_that_has_none():
    assert rayvive.evaluate(CARTPOLE_AGENT, "CartPole", episodes=1).env == "CartPole-v1"


@pytest.mark.filterwarnings("ignore:The policy 'right' was left out")
def test_a_policy_that_is_left_out_does_not_store_where_its_checkpoint_was(tmp_path):
    reason = rayvive.MissingInformation("s3://hush/trial: policy 'right' needs its model file.")
    rayvive.Agent({"left": rayvive.load(CARTPOLE_AGENT).policy(), "right": reason}).save(tmp_path / "hush")
    rayvive.load(tmp_path / "hush").save(tmp_path / "again")
    for folder in tmp_path.iterdir():
        text = (folder / "manifest.json").read_text()
        assert "hush" not in text and "needs its model file" in text
