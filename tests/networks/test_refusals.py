"""What cannot be reproduced exactly is refused, by a message with the file, the cause and the next step."""

from dataclasses import replace

import numpy as np
import pytest
from click.testing import CliRunner
from networks.saved_policies import saved_policy
from places import AGENTS, RECORDED

import rayvive
from rayvive import MissingInformation, RayviveError
from rayvive.checkpoint.saved import FLAT_VECTOR, Named
from rayvive.cli.main import cli
from rayvive.networks.algorithms.identify import candidate_algorithms
from rayvive.networks.build import build_policy
from rayvive.spaces import Box, Dict, Discrete

pytestmark = pytest.mark.filterwarnings("ignore::rayvive.RayviveWarning")

PLAIN = AGENTS / "ray085_ppo_default"
KITCHEN = AGENTS / "overcooked_lstm_085"
LOOKALIKE = RECORDED / "ray085_ppo_custom_conv_lstm"
LISTED = RECORDED / "ray1_13_0_eager_networks"


def refusal(saved, kind=RayviveError, **changes):
    with pytest.raises(kind) as raised:
        build_policy(replace(saved, **changes), None)
    assert str(saved.path) in str(raised.value)
    return str(raised.value)


def without(weights, name):
    return {key: array for key, array in weights.items() if key != name}


NAMED_WEIGHTS = [
    (PLAIN, "default_policy", "default_policy/fc_2/kernel"),
    (PLAIN, "default_policy", "default_policy/value_out/bias"),
    (KITCHEN, "ppo", "ppo/lstm/recurrent_kernel"),
    (RECORDED / "ray2_5_1_torch_networks", "attention", "_logits_branch._model.0.weight"),
]


@pytest.mark.parametrize(("folder", "policy_id", "name"), NAMED_WEIGHTS)
def test_a_weight_of_the_wrong_shape_is_named(folder, policy_id, name):
    saved = saved_policy(folder, policy_id)
    message = refusal(saved, weights={**saved.weights, name: np.zeros((3, 11), np.float32)})
    assert f"{name} has shape (3, 11), where {saved.weights[name].shape} is needed" in message
    assert "--config" in message


@pytest.mark.parametrize(("folder", "policy_id", "name"), NAMED_WEIGHTS)
def test_a_missing_weight_is_named(folder, policy_id, name):
    saved = saved_policy(folder, policy_id)
    message = refusal(saved, weights=without(saved.weights, name))
    assert (
        f"{name.removeprefix(policy_id + '/')}, of shape {saved.weights[name].shape}, is missing" in message
    )


@pytest.mark.parametrize(("folder", "policy_id", "name"), NAMED_WEIGHTS)
def test_a_leftover_weight_is_named(folder, policy_id, name):
    saved = saved_policy(folder, policy_id)
    message = refusal(saved, weights={**saved.weights, f"{name}_gain": np.ones(4, np.float32)})
    assert f"no part of the network uses the weight {name}_gain" in message


def test_a_list_of_weights_must_be_neither_short_nor_long():
    saved = saved_policy(LISTED, "shared_lstm")
    assert "ends where values/bias" in refusal(saved, weights=without(saved.weights, list(saved.weights)[-1]))
    assert "no part of the network uses extra" in refusal(
        saved, weights={**saved.weights, "extra": np.ones(2)}
    )


@pytest.mark.parametrize("surplus", [-9, 9])
def test_so_must_a_flat_vector(surplus):
    saved = saved_policy(RECORDED / "ray073_ppo_lstm")
    vector = np.resize(saved.weights[FLAT_VECTOR], saved.weights[FLAT_VECTOR].size + surplus)
    assert f"one vector of {vector.size:,} numbers" in refusal(saved, weights={FLAT_VECTOR: vector})


def test_a_flat_vector_of_an_unknown_algorithm_is_not_blamed_on_its_action_space():
    unknown = {"config": {}, "algorithm": None, "folder_algorithm": None, "traces": frozenset()}
    assert "one vector of" in refusal(saved_policy(RECORDED / "ray070_dqn"), **unknown)


def test_a_config_that_does_not_fit_exits_with_2():
    config = '{"model": {"fcnet_hiddens": [256, 128]}}'
    result = CliRunner().invoke(cli, ["smoke", str(PLAIN), "--config", config], catch_exceptions=False)
    assert result.exit_code == 2
    assert "fc_2/kernel has shape (256, 256)" in " ".join(result.output.split())


@pytest.mark.parametrize("name", ["my_model", Named("models", "MyModel")])
def test_an_unknown_custom_model_asks_for_its_file_even_where_a_built_in_network_would_fit(name):
    message = refusal(saved_policy(PLAIN), MissingInformation, config={"model": {"custom_model": name}})
    assert "--model-file" in message


def test_a_model_with_the_options_and_weight_names_of_overcooked_is_not_taken_for_it():
    with pytest.raises(MissingInformation, match="model_file="):
        rayvive.load(LOOKALIKE / "agent")


def test_the_registered_name_alone_does_not_make_a_model_overcooked_s():
    saved = saved_policy(KITCHEN, "ppo")
    assert "--model-file" in refusal(saved, MissingInformation, config={**saved.config, "env_config": {}})


def test_the_recurrent_overcooked_agent_needs_no_hints():
    policy = rayvive.load(KITCHEN / "agent").policy()
    assert [state.shape for state in policy.initial_state()] == [(256,), (256,)]
    assert "RllibLSTMPPOModel" in policy.spec.origin.network


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        ({"model": {"fcnet_activation": "softmax"}}, "model.fcnet_activation = 'softmax'"),
        ({"model": {"fcnet_hiddens": "256,256"}}, "model.fcnet_hiddens"),
        ({"model": {"fcnet_hiddens": [256, 10**30]}}, "model.fcnet_hiddens"),
        ({"model": {"no_final_linear": "no"}}, "true or false"),
        ({"model": {"custom_preprocessor": "mine"}}, "model.custom_preprocessor = 'mine'"),
        ({"model": {"custom_action_dist": "mine"}}, "model.custom_action_dist = 'mine'"),
        ({"model": {"_use_default_native_models": True}}, "_use_default_native_models"),
        ({"observation_filter": "MyFilter"}, "observation_filter = 'MyFilter'"),
        ({"model": [1]}, "a dict"),
    ],
)
def test_a_setting_that_is_not_reproduced_is_named(config, cause):
    assert cause in refusal(saved_policy(PLAIN), config=config)


def test_frames_stacked_inside_the_model_are_refused():
    saved = saved_policy(PLAIN, observation_space="Box(2, 2)", release="1.4.0")
    config = {"model": {"framestack": -1, "num_framestacks": 3}}
    assert "model.num_framestacks = 3" in refusal(saved, config=config)


def test_spaces_that_the_weights_do_not_fit_are_shown():
    message = refusal(saved_policy(PLAIN, action_space="Discrete(7)"), MissingInformation)
    assert "Discrete(7)" in message
    assert "--action-space" in message


def test_a_policy_that_cannot_be_built_does_not_block_the_others():
    config = {"multiagent": {"policies": {"prey": [None, None, None, {"model": {"custom_model": "mine"}}]}}}
    agent = rayvive.load(AGENTS / "ray085_ppo_multiagent" / "agent", config=config)
    assert agent.policy("hunter").initial_state() == ()
    with pytest.raises(MissingInformation, match="'mine'"):
        agent.policy("prey")


def test_dense_towers_that_torch_never_saved_are_not_made_up():
    saved = saved_policy(RECORDED / "ray2_2_0_torch_networks", "complex", release="2.0.0")
    weights = {name: array for name, array in saved.weights.items() if not name.startswith("flatten_")}
    assert "never trained or saved" in refusal(saved, weights=weights)


def test_an_lstm_that_got_its_state_a_step_late_is_refused():
    saved = saved_policy(RECORDED / "ray2_1_0_torch_connectors")
    release = saved_policy(RECORDED / "ray2_0_0_connectors").release
    assert "a recurrent model behind the connectors of Ray 2.0" in refusal(saved, release=release)


def test_attention_in_eager_tensorflow_is_refused():
    saved = saved_policy(LISTED, "shared_lstm")
    assert "attention under eager" in refusal(saved, config={"model": {"use_attention": True}})


@pytest.mark.parametrize(
    ("action_space", "release", "cause"),
    [
        (Dict((("turn", Discrete(1)), ("go", Discrete(1)))), "0.8.5", "not in sorted order"),
        (Box((1,), 0, 1, "uint8"), "1.4.0", "unsigned integers"),
        (Box((1,), -np.inf, np.inf), "1.8.0", "normalize_actions on an unbounded Box"),
    ],
)
def test_an_action_space_that_is_not_reproduced_is_named(action_space, release, cause):
    assert cause in refusal(saved_policy(PLAIN, release=release), action_space=action_space)


@pytest.mark.parametrize("case", ["ray085_ppo_walk_through", "ray085_torch_ppo", "ray2_5_1_torch_pg"])
def test_simple_q_is_not_asked_about_without_a_sign_of_it(case):
    unnamed = {"algorithm": None, "folder_algorithm": None, "policy_class": None, "traces": frozenset()}
    candidates = candidate_algorithms(replace(saved_policy(RECORDED / case), config={}, **unnamed))
    assert "PPO" in candidates and "SimpleQ" not in candidates
