"""The caller's config and spaces, and which source outranks which."""

import json
import pickle
import shutil
import sys
from types import SimpleNamespace

import gymnasium
import numpy as np
import pytest
from checkpoint import crafting
from checkpoint.samples import FILTERED, MULTI_AGENT, only_policy, read, recorded_parts, refusal
from places import RECORDED

import rayvive
from rayvive.checkpoint.gym_ids import standard_spaces
from rayvive.checkpoint.saved import Named
from rayvive.spaces import Box, Discrete, from_json

SETTINGS = {"lr": 1e-4, "model": {"fcnet_activation": "relu"}}
AS_YAML = "lr: 1e-4\nmodel:\n  fcnet_activation: relu  # é\n"
SAVED_AS = {
    "a.json": json.dumps(SETTINGS).encode(),
    "a.pkl": pickle.dumps(SETTINGS),
    "a.txt": json.dumps(SETTINGS, indent="\t").encode(),
    "a.yaml": AS_YAML.encode(),
    "bom.yml": AS_YAML.replace("\n", "\r\n").encode("utf-8-sig"),
    "utf16.yaml": AS_YAML.encode("utf-16"),
    "pasted.yaml": AS_YAML.replace(" ", "\xa0").encode(),
    "ansi.yaml": AS_YAML.encode("cp1252"),
    "merged.yaml": b"---\nlr: !!float 0.0001\nmodel: {<<: {fcnet_activation: relu}}\n",
    "search.yaml": b"lr: {grid_search: [1e-4]}\n"
    b"model: {fcnet_activation: relu, fcnet_hiddens: {grid_search: [1, 2]}}",
    "wandb.yaml": b"wandb_version: 1\nlr: {desc: x, value: 1e-4}\nmodel: {value: {fcnet_activation: relu}}",
    "train.yaml": b"my-run:\n  run: PPO\n  stop: {x: 1}\n"
    b"  config: {lr: 1e-4, model: {fcnet_activation: relu}}",
}


@pytest.mark.parametrize("name", SAVED_AS)
def test_a_config_file_is_merged_into_what_was_found(tmp_path, name):
    (tmp_path / name).write_bytes(SAVED_AS[name])
    found = only_policy(FILTERED).config
    expected = {**found, "lr": 1e-4, "model": {**found["model"], "fcnet_activation": "relu"}}
    assert only_policy(FILTERED, config=tmp_path / name).config == expected


def test_an_experiment_file_also_gives_the_algorithm_and_the_environment(tmp_path):
    (tmp_path / "a.yaml").write_text("pendulum-a2c:\n  env: Pendulum-v0\n  run: A2C\n")
    policy = only_policy(FILTERED, config=str(tmp_path / "a.yaml"))
    assert (policy.algorithm, policy.action_space) == ("A2C", Box((1,), -2, 2))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("a: {run: PPO, env: x}\nb: {run: DQN, env: x}", "several experiments (a, b)"),
        ("model:\n\tuse_lstm: true", "not valid YAML"),
        ("- 1", "does not hold a config"),
        ("model: lstm", "`model` must be a mapping"),
        ("model:\nfcnet_activation: relu", "`model` must be a mapping"),
        ("fcnet_activation: relu", 'Write {"model": {"fcnet_activation": "relu"}}'),
        ("config/model/use_lstm: true", 'Write {"model": {"use_lstm": true}}'),
        ("model: {fcnet_activaton: relu}", '{"fcnet_activation": "relu"}'),
        ("model: {use_LSTM: true}", '{"use_lstm": true}'),
        ("", "empty"),
    ],
)
def test_a_config_file_that_cannot_be_used_is_named(tmp_path, text, cause):
    (tmp_path / "a.yaml").write_text(text)
    message = refusal(FILTERED, config=tmp_path / "a.yaml")
    assert message.startswith(str(tmp_path / "a.yaml")) and cause in message


@pytest.mark.parametrize("key", ["policies", "policy_graphs", "env", "observation_filter", "run", "class"])
def test_an_array_in_a_setting_s_place_is_not_asked_for_its_truth(key):
    odd = {key: np.zeros(2)}
    misplaced = (
        [] if key == "observation_filter" else [{"multiagent": odd}, {"run": "PPO", "config": {}, **odd}]
    )
    for config in (odd, *misplaced):
        assert only_policy(FILTERED, config=config).filter is not None


def test_a_config_that_is_no_file_is_named(tmp_path):
    assert "gone.json: cannot be read" in refusal(FILTERED, config=tmp_path / "gone.json")
    assert "must be a dict" in refusal(FILTERED, config=3)


def test_an_empty_config_accepts_the_defaults(trial):
    for name in ("params.json", "params.pkl"):
        (trial / name).unlink()
    assert [only_policy(trial, config=config).has_config for config in (None, {})] == [False, True]


def test_the_caller_s_config_outranks_a_policy_s_overrides_and_is_not_changed():
    config = {"model": {"fcnet_activation": "elu", "custom_model": dict}}
    config["multiagent"] = {
        "policies": {"prey": (None, None, None, {"model": {"fcnet_activation": "swish"}})}
    }
    before = repr(config)
    hunter, prey = (policy.config["model"] for policy in read(MULTI_AGENT, config=config).policies.values())
    assert (hunter["fcnet_activation"], prey["fcnet_activation"]) == ("elu", "swish")
    assert (hunter["custom_model"], repr(config)) == (Named("builtins", "dict"), before)


def test_a_class_has_the_same_name_in_json_as_in_a_pickle(trial):
    (trial / "params.pkl").unlink()
    (trial / "params.json").write_text(json.dumps({"model": {"custom_model": "<class 'nets.conv.Net'>"}}))
    assert only_policy(trial).config["model"]["custom_model"] == Named("nets.conv", "Net")


def test_the_authors_own_settings_are_kept_apart(trial):
    settings = {"seed": 0, "training_params": {"num_workers": 2, "train_batch_size": 8}}
    (trial / "checkpoint_1" / "config.pkl").write_bytes(pickle.dumps(settings))
    for policy in (only_policy(trial), only_policy(FILTERED, config=trial / "checkpoint_1" / "config.pkl")):
        assert (policy.user_settings, policy.config) == (settings, only_policy(FILTERED).config)


def test_overcooked_s_training_settings_are_the_agent_s_config(trial):
    settings = {"training_params": {"clip_param": 0.05}, "environment_params": {"horizon": 400}}
    (trial / "checkpoint_1" / "config.pkl").write_bytes(pickle.dumps({**settings, "ray_params": {}}))
    config = read(trial).merged_config
    assert (config["clip_param"], config["env_config"]["horizon"]) == (0.05, 400)


def test_a_config_in_the_metadata_is_found(tmp_path):
    shutil.copy(FILTERED / "checkpoint_1" / "checkpoint-1", tmp_path)
    (tmp_path / ".tune_metadata").write_bytes(
        pickle.dumps({"iteration": 1, "last_result": {"config": SETTINGS}})
    )
    assert only_policy(tmp_path).config == SETTINGS


def test_spaces_stay_unknown_where_nothing_gives_them():
    policy = only_policy(FILTERED)
    assert (policy.observation_space, policy.action_space) == (None, None)


@pytest.fixture
def no_spaces(tmp_path):
    """Two policies, and no file that gives their spaces."""
    return shutil.copytree(MULTI_AGENT, tmp_path / "bare", ignore=shutil.ignore_patterns("params.*"))


@pytest.mark.parametrize("hint", ["Discrete(3)", Discrete(3), gymnasium.spaces.Discrete(3)])
def test_a_space_is_given_for_all_policies_or_by_id(no_spaces, hint):
    def action_spaces(hint):
        return [policy.action_space for policy in read(no_spaces, action_space=hint).policies.values()]

    assert action_spaces(hint) == [Discrete(3)] * 2
    assert action_spaces({"hunter": hint}) == [Discrete(3), None]


def test_a_dict_space_is_not_taken_for_a_dict_by_policy_id():
    space = gymnasium.spaces.Dict({"a": gymnasium.spaces.Discrete(2)})
    assert str(only_policy(FILTERED, observation_space=space).observation_space) == "Dict('a': Discrete(2))"


def test_a_space_for_an_unknown_policy_is_refused():
    assert "'pray', but the checkpoint holds 'hunter', 'prey'" in refusal(
        MULTI_AGENT, action_space={"pray": "Box(2)"}
    )


def test_bounds_that_the_caller_left_out_come_from_the_files():
    assert read(MULTI_AGENT, action_space={"prey": "Box(2)"}).policies["prey"].action_space == Box(
        (2,), -1, 1
    )


@pytest.mark.parametrize(
    "env", ["MountainCar-v0", gymnasium.make("MountainCar-v0"), "gymnasium:MountainCar-v0"]
)
def test_an_environment_gives_its_spaces(env):
    policy = only_policy(FILTERED, env=env, action_space="Discrete(9)")
    assert (policy.observation_space, policy.action_space) == (
        Box((2,), [-1.2, -0.07], [0.6, 0.07]),
        Discrete(9),
    )


BY_AGENT = {"hunter": gymnasium.spaces.Discrete(7), "prey": gymnasium.spaces.Discrete(8)}


@pytest.mark.parametrize(
    "env",
    [
        SimpleNamespace(action_spaces=BY_AGENT),
        SimpleNamespace(action_space=BY_AGENT),
        SimpleNamespace(action_space=gymnasium.spaces.Dict(BY_AGENT), _agent_ids=set(BY_AGENT)),
        SimpleNamespace(action_space=BY_AGENT.get, possible_agents=list(BY_AGENT)),
    ],
)
def test_a_multi_agent_environment_gives_spaces_by_name(no_spaces, env):
    assert [policy.action_space.n for policy in read(no_spaces, env=env).policies.values()] == [7, 8]


def test_one_space_of_an_environment_does_not_replace_the_policies_own():
    env = SimpleNamespace(action_space=gymnasium.spaces.Discrete(5))
    assert read(MULTI_AGENT, env=env).policies["prey"].action_space == Box((2,), -1, 1)


def test_an_environment_that_cannot_be_had_is_named():
    assert "Pass observation_space" in refusal(FILTERED, env="Kitchen-v0")
    assert "has no spaces" in refusal(FILTERED, env=3)


def test_an_id_in_a_file_never_imports_a_module(trial, monkeypatch):
    (trial / "planted_module.py").write_text("")
    monkeypatch.syspath_prepend(trial)
    (trial / "params.pkl").write_bytes(crafting.dumps({"env": "planted_module:CartPole-v0"}))
    assert only_policy(trial).observation_space is None
    assert "planted_module" not in sys.modules


@pytest.mark.parametrize("part", recorded_parts("ids"))
def test_standard_ids_have_the_spaces_that_gym_gave_them(part):
    env_id, spaces = part
    assert list(standard_spaces(env_id, {})) == [from_json(space) for space in spaces]


def frames(size, count):
    return Box((size, size, count), 0, 255, "uint8")


@pytest.mark.parametrize(
    ("config", "observations", "actions"),
    [
        ({"env": "PongNoFrameskip-v4"}, frames(84, 4), 6),
        ({"env": "ALE/Breakout-v5", "model": {"dim": 42, "framestack": False}}, frames(42, 1), 4),
        ({"env": "MsPacman-v0", "env_config": {"full_action_space": True}}, frames(84, 4), 18),
        ({"env": "Seaquest-ramDeterministic-v4"}, Box((128,), 0, 255, "uint8"), 18),
        ({"env": "Assault-v4", "preprocessor_pref": "rllib"}, None, 7),
    ],
)
def test_atari_s_spaces_follow_from_the_config(config, observations, actions):
    policy = only_policy(FILTERED, config=config)
    assert (policy.observation_space, policy.action_space) == (observations, Discrete(actions))


def test_the_raw_screen_of_an_env_does_not_replace_the_wrapped_one():
    env = SimpleNamespace(observation_space=gymnasium.spaces.Box(0, 255, (210, 160, 3), np.uint8))
    assert only_policy(FILTERED, config={"env": "Pong-v0"}, env=env).observation_space == frames(84, 4)


def test_a_few_settings_do_not_displace_the_trial_s_own_yaml(trial):
    for name in ("params.json", "params.pkl"):
        (trial / name).unlink()
    (trial / "config.yaml").write_text("num_workers: 1\nmodel: {fcnet_activation: relu}")
    policy = only_policy(trial, config={"tensorflow_version": 1})
    assert (policy.config["model"], policy.config["tensorflow_version"]) == ({"fcnet_activation": "relu"}, 1)


def test_the_progress_of_training_is_kept():
    assert rayvive.load(MULTI_AGENT).timesteps_total == 120
    assert rayvive.load(RECORDED / "ray2_9_3_pendulum/agent").kl_coeffs == {"default_policy": 0.1}
