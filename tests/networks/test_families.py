"""What is particular to an algorithm: telling which it was, its unused networks, exploring, and refusals."""

import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from cases import case_params, load_case
from places import RECORDED

import rayvive
from rayvive import MissingInformation, RayviveError, RayviveWarning
from rayvive.checkpoint.hints import Hints
from rayvive.checkpoint.reader import read_checkpoint
from rayvive.checkpoint.saved import FLAT_VECTOR
from rayvive.networks.build import build_policy, policies_are_equivalent
from rayvive.real_ray.verify import TOLERANCE, load_case_agent, read_case, relative_error, replay
from rayvive.spaces import Discrete

pytestmark = pytest.mark.filterwarnings("ignore::rayvive.RayviveWarning")

REFUSED = Path(__file__).with_name("refused")
LSTM = {"use_lstm": True, "lstm_cell_size": 1}
EQUAL_Q_VALUES = [
    "ray087_torch_dqn_distributional",
    "ray1_1_0_torch_dqn_rainbow",
    "ray1_4_0_torch_dqn_distributional",
]
BUILT_IN = [param for param in case_params(shared=False) if not (param.values[0] / "models.py").exists()]


def spaces_of(folder):
    recording = read_case(folder).recordings["default_policy"]
    return {"observation_space": recording.observation_space, "action_space": recording.action_space}


def saved_policy(name, **hints):
    folder = RECORDED / name
    return read_checkpoint(folder / "agent", Hints(**spaces_of(folder) | hints)).policies["default_policy"]


def refusal(saved, kind=RayviveError):
    with pytest.raises(kind) as raised:
        build_policy(saved, None)
    assert str(saved.path) in str(raised.value)
    return str(raised.value)


@pytest.mark.parametrize("folder", BUILT_IN)
def test_the_algorithm_that_trained_it_is_among_those_reported(folder):
    case, agent = load_case(folder)
    for policy_id in case.recordings:
        assert case.details["algorithm"] in agent.policy(policy_id).spec.origin.algorithm.split(" or ")


@pytest.mark.parametrize(
    ("name", "unused"),
    [
        ("ray085_dqn_vision", r".*/target_q_func/.*"),
        ("ray1_1_0_torch_ddpg", r"q_model\..*"),
        ("ray1_13_0_torch_td3_unscaled", r"(twin_)?q_model\..*"),
        ("ray1_13_0_torch_sac_beta", r"(twin_)?q_net\..*|log_alpha"),
    ],
)
def test_critics_and_target_networks_take_no_part_in_acting(name, unused):
    saved = saved_policy(name)
    weights = {key: w + 1 if re.fullmatch(unused, key) else w for key, w in saved.weights.items()}
    assert any(weights[key] is not saved.weights[key] for key in weights)
    assert policies_are_equivalent(
        build_policy(saved, None), build_policy(replace(saved, weights=weights), None)
    )


@pytest.mark.parametrize(
    ("name", "foreign"),
    [
        ("ray085_dqn_vision", "default_policy/embedding/kernel"),
        ("ray1_1_0_sac_beta", "default_policy/embedding/kernel"),
        ("ray1_13_0_sac", "default_policy/embedding/kernel"),
        ("ray1_13_0_ddpg", "default_policy/embedding/kernel"),
        ("ray1_13_0_torch_dqn_nested", "embedding.weight"),
        ("ray1_13_0_torch_sac_beta", "action_model.embedding.weight"),
        ("ray1_13_0_torch_td3_unscaled", "policy_model.embedding.weight"),
    ],
)
def test_a_weight_that_nothing_uses_is_named(name, foreign):
    saved = saved_policy(name)
    weights = {foreign: np.ones((3, 3), np.float32), **saved.weights}
    assert f"uses the weight {foreign}" in refusal(replace(saved, weights=weights), MissingInformation)


@pytest.mark.parametrize(
    "name", ["ray070_dqn", "ray073_dqn", "ray073_td3", "ray076_sac", "ray1_13_0_torch_es"]
)
@pytest.mark.parametrize("change", [-1, 2])
def test_a_flat_vector_of_another_length_is_refused(name, change):
    saved = saved_policy(name)
    vector = saved.weights[FLAT_VECTOR]
    weights = {FLAT_VECTOR: np.resize(vector, vector.size + change)}
    assert "does not fit" in refusal(replace(saved, weights=weights), MissingInformation)


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("ray085_dqn_rainbow", "left their weights out of the checkpoint"),
        *((name, "softmax across the batch") for name in EQUAL_Q_VALUES),
    ],
)
def test_an_agent_that_ray_itself_had_broken_is_refused(name, cause):
    with pytest.raises(RayviveError, match=cause):
        load_case_agent(read_case(REFUSED / name))


def test_the_refused_noisy_agent_really_lacks_its_heads():
    folder = REFUSED / "ray085_dqn_rainbow"
    names = read_checkpoint(folder / "agent", Hints()).policies["default_policy"].weights
    assert names and not any("sigma" in name or "_fc_w" in name for name in names)


@pytest.mark.parametrize("name", EQUAL_Q_VALUES)
def test_the_refused_distributional_agents_really_had_equal_q_values(name):
    q_values = read_case(REFUSED / name).recordings["default_policy"].arrays["logits"]
    assert np.ptp(q_values) < 1e-5


@pytest.mark.filterwarnings("error::rayvive.RayviveWarning")
def test_an_updated_target_network_tells_the_order_of_dqns_vector():
    unnamed, named = saved_policy("ray073_dqn"), saved_policy("ray073_dqn", release="0.7.3")
    assert str(unnamed.release) == "0.7.3 to 0.7.6"
    assert policies_are_equivalent(build_policy(unnamed, None), build_policy(named, None))

    later = saved_policy("ray076_dqn", release="0.7.6")
    synchronized = {FLAT_VECTOR: np.tile(np.split(later.weights[FLAT_VECTOR], 2)[0], 2)}
    unnamed = replace(later, release=unnamed.release, weights=synchronized)
    assert policies_are_equivalent(build_policy(unnamed, None), build_policy(later, None))


def test_one_that_was_never_updated_leads_to_a_question():
    assert "(--release 0.7." in refusal(saved_policy("ray076_dqn"), MissingInformation)


def test_an_algorithm_without_a_recording_is_refused():
    message = refusal(saved_policy("ray1_13_0_torch_sac_beta", algorithm="CQL"))
    assert "trained with CQL, which rayvive does not reproduce" in message


@pytest.mark.parametrize(
    ("name", "config", "cause"),
    [
        ("ray1_13_0_torch_es", {"model": LSTM}, "a recurrent model under ES"),
        ("ray1_13_0_torch_sac_beta", {"policy_model": LSTM}, "a recurrent model under SAC"),
        (
            "ray1_13_0_torch_sac_beta",
            {"policy_model": {"custom_model": "mine"}},
            "a custom model under the SAC",
        ),
        ("ray1_1_0_torch_dqn_vision", {"model": LSTM}, "a recurrent model under DQN"),
        ("ray080_dqn", {"parameter_noise": True}, "parameter_noise under the DQN"),
    ],
)
def test_a_combination_without_a_recording_is_refused(name, config, cause):
    assert cause in refusal(saved_policy(name, config=config))


def test_ddpg_cannot_be_given_discrete_actions():
    assert "cannot have acted in" in refusal(saved_policy("ray1_1_0_torch_ddpg", action_space=Discrete(2)))


def test_noisy_layers_are_warned_of():
    with pytest.warns(RayviveWarning, match="mean weights"):
        rayvive.load(RECORDED / "ray1_13_0_torch_dqn_rainbow" / "agent")


def explored_actions(name, config):
    """The greedy action for one observation, and 2,000 exploring ones."""
    folder = RECORDED / name
    policy = rayvive.load(folder / "agent", config=config, **spaces_of(folder)).policy()
    obs = np.repeat(read_case(folder).recordings["default_policy"].arrays["obs"][:1], 2000, axis=0)
    explored = policy.step_batch(obs, (), explore=True, rng=np.random.default_rng(0))
    return policy.step(obs[0], ()).raw_action, explored.raw_action


@pytest.mark.parametrize(
    ("name", "config"),
    [
        ("ray070_dqn", {"exploration_final_eps": 0.4}),
        ("ray1_13_0_torch_dqn_no_hiddens", {"exploration_config": {"final_epsilon": 0.4}}),
    ],
)
def test_dqn_explores_at_its_final_rate(name, config):
    greedy, explored = explored_actions(name, config)
    assert np.mean(explored != greedy) == pytest.approx(0.4 * 3 / 4, abs=0.04)


def test_td3_explores_with_its_gaussian_noise():
    greedy, explored = explored_actions(
        "ray1_13_0_torch_td3_unscaled", {"exploration_config": {"stddev": 0.002}}
    )
    assert np.std(explored - greedy) == pytest.approx(0.002, rel=0.1)


@pytest.mark.parametrize(
    "config",
    [
        {"exploration_config": {"type": "SoftQ", "temperature": 0.5}},
        {"exploration_config": {"type": "StochasticSampling"}, "categorical_distribution_temperature": 2.0},
    ],
)
def test_exploring_that_is_not_reproduced_is_refused(config):
    with pytest.raises(RayviveError, match="temperature other than 1"):
        explored_actions("ray1_1_0_dqn_no_hiddens", config)


@pytest.mark.parametrize(
    ("name", "config", "kind"),
    [
        ("ray085_ddpg_parameter_noise", {}, "ParameterNoise"),
        ("ray076_sac", {}, "an early SAC"),
        (
            "ray2_5_1_torch_no_preprocessor",
            {"exploration_config": {"type": "EpsilonGreedy"}},
            "EpsilonGreedy",
        ),
    ],
)
def test_no_algorithm_explores_otherwise_than_it_did(name, config, kind):
    with pytest.raises(RayviveError, match=f"explored with .*{kind}"):
        explored_actions(name, config)


def test_soft_q_in_torch_samples_from_the_recorded_logits():
    logits = (
        read_case(RECORDED / "ray2_5_1_torch_dqn_soft_q").recordings["default_policy"].arrays["logits"][0]
    )
    _, explored = explored_actions("ray2_5_1_torch_dqn_soft_q", {})
    shares = np.bincount(explored, minlength=len(logits)) / len(explored)
    assert shares == pytest.approx(np.exp(logits) / np.exp(logits).sum(), abs=0.04)


def test_a_value_network_that_was_not_saved_gives_no_value():
    """Without GAE, the flat vector left it out, and a restored Ray returned the values of fresh weights."""
    case = read_case(Path(__file__).with_name("partly_saved") / "ray076_ppo")
    agent = load_case_agent(case)
    assert replay(agent.policy("separate"), case.recordings["separate"]).matches
    recording = case.recordings["no_gae"]
    steps = agent.policy("no_gae").step_batch(recording.arrays["obs"], ())
    assert steps.value is None
    assert relative_error(steps.logits, recording.arrays["logits"]) <= TOLERANCE
