import os
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from cases import load_case
from places import AGENTS

import rayvive
from rayvive import MissingInformation, RayviveError
from rayvive.errors import NoWeights

RECURRENT = AGENTS / "ray084_ppo_lstm_prev_action_reward"


@pytest.fixture(scope="module")
def recurrent():
    case, agent = load_case(RECURRENT)
    return agent.policy(), case.recordings["default_policy"]


def rollout(policy, recording):
    state, steps = policy.initial_state(), []
    for t in range(recording.steps):
        steps.append(policy.step(recording.obs(t), state, recording.prev_action(t), recording.prev_reward(t)))
        state = steps[-1].state
    return steps


def assert_recorded(steps, recording):
    np.testing.assert_allclose([step.logits for step in steps], recording.arrays["logits"], atol=1e-4)
    np.testing.assert_allclose([step.state[0] for step in steps], recording.arrays["state_0"], atol=1e-4)


def test_a_later_step_never_overwrites_an_earlier_one(recurrent):
    assert_recorded(rollout(*recurrent), recurrent[1])


def test_threads_can_share_a_policy(recurrent):
    with ThreadPoolExecutor(8) as threads:
        for steps in threads.map(lambda _: rollout(*recurrent), range(64)):
            assert_recorded(steps, recurrent[1])


def test_no_previous_action_means_zeros_whatever_came_before(recurrent):
    policy, recording = recurrent
    rollout(policy, recording)
    step = policy.step(recording.obs(0).tolist(), [row.tolist() for row in policy.initial_state()])
    np.testing.assert_allclose(step.logits, recording.arrays["logits"][0], atol=1e-4)


def test_changing_the_initial_state_does_not_change_the_policy(recurrent):
    recurrent[0].initial_state()[0][:] = 1
    assert not recurrent[0].initial_state()[0].any()


@pytest.mark.parametrize(
    "spoil",
    [
        lambda s: (),
        lambda s: None,
        lambda s: 0,
        lambda s: s[:1],
        lambda s: [x[None] for x in s],
        lambda s: [x[:1] for x in s],
    ],
)
def test_a_state_of_the_wrong_shape_is_refused(recurrent, spoil):
    policy, recording = recurrent
    with pytest.raises(RayviveError, match="initial_state"):
        policy.step(recording.obs(0), spoil(policy.initial_state()))


def test_batches_of_unequal_length_are_refused(recurrent):
    policy, recording = recurrent
    obs, state = recording.obs(slice(3)), policy.initial_state(3)
    with pytest.raises(RayviveError, match=r"initial_state\(3\)"):
        policy.step_batch(obs, policy.initial_state())
    with pytest.raises(RayviveError, match="prev_action"):
        policy.step_batch(obs, state, recording.prev_action(slice(2)))
    with pytest.raises(RayviveError, match="prev_reward"):
        policy.step_batch(obs, state, None, [0.0])


def test_of_several_policies_one_must_be_named():
    case, agent = load_case(AGENTS / "ray085_ppo_multiagent")
    assert set(agent.policy_ids) == set(case.recordings)
    assert isinstance(agent.policy(agent.policy_ids[0]).action_space, gymnasium.Space)
    with pytest.raises(MissingInformation, match=agent.policy_ids[1]):
        agent.policy()
    with pytest.raises(RayviveError, match="no policy 'nobody'"):
        agent.policy("nobody")


def test_a_policy_that_cannot_act_raises_its_own_reason(recurrent):
    agent = rayvive.Agent({"broken": MissingInformation("pass its spaces"), "fine": recurrent[0]})
    with pytest.raises(MissingInformation, match="Name one"):
        agent.policy()
    assert rayvive.Agent({"scripted": NoWeights("none"), "fine": recurrent[0]}).policy() is recurrent[0]
    with pytest.raises(MissingInformation, match="pass its spaces"):
        agent.policy("broken")


FIRST_ACTION = """
import os, sys, numpy, rayvive
policy = rayvive.load(sys.argv[1]).policy(sys.argv[2])
policy.step(numpy.zeros(policy.spec.observation_space.shape), policy.initial_state())
print(os.environ["ORT_DISABLE_TELEMETRY"], *{name.split(".")[0] for name in sys.modules} - {"onnx"})
print("onnx" in sys.modules)
"""


@pytest.mark.parametrize("is_converted", [False, True])
def test_the_first_action_imports_nothing_heavy_and_telemetry_is_off(tmp_path, is_converted):
    case, agent = load_case(AGENTS / "ray085_ppo_multiagent")
    agent.save(tmp_path / "converted")
    environment = {name: value for name, value in os.environ.items() if name != "ORT_DISABLE_TELEMETRY"}
    path = tmp_path / "converted" if is_converted else case.agent_path
    command = [sys.executable, "-c", FIRST_ACTION, path, agent.policy_ids[0]]
    telemetry_off, *modules, has_onnx = subprocess.check_output(command, env=environment, text=True).split()
    assert (telemetry_off, has_onnx) == ("1", "False")
    assert not {"ray", "tensorflow", "torch", "gymnasium", "rich", "yaml", "click"} & set(modules)


def test_the_user_s_own_telemetry_setting_stands():
    code = "import os, rayvive; print(os.environ['ORT_DISABLE_TELEMETRY'])"
    environment = {**os.environ, "ORT_DISABLE_TELEMETRY": "0"}
    assert subprocess.check_output([sys.executable, "-c", code], env=environment, text=True).strip() == "0"


def test_forked_workers_do_not_draw_the_same_samples():
    script = """
import multiprocessing, numpy as np
from small_policies import policy_with_chosen_logits
from rayvive.spaces import Discrete
policy, obs = policy_with_chosen_logits(Discrete(9)), np.zeros(9)
episode = policy.episode(explore=True)
ways = [lambda: policy.step(obs, explore=True).action, lambda: episode.act(obs)]
ways.append(lambda: policy.predict(obs)[0])
def draw(_):
    return [[int(way()) for _ in range(30)] for way in ways]
draw(0)
with multiprocessing.get_context("fork").Pool(2, maxtasksperchild=1) as pool:
    print(*[a != b for a, b in zip(*pool.map(draw, range(2), 1))])
"""
    output = subprocess.check_output([sys.executable, "-c", script], cwd=Path(__file__).parents[1], text=True)
    assert output.split() == ["True"] * 3


def test_an_agent_shows_its_policies_and_escapes_what_a_checkpoint_names(recurrent):
    agent = rayvive.Agent({"<b>": recurrent[0], "other": RayviveError("no\nmore")}, {"env": "maze"})
    assert repr(agent).splitlines()[0] == "<rayvive.Agent of Ray 0.8.4 for maze"
    assert repr(agent).splitlines()[2] == "  other: cannot act: no>"
    assert "&lt;b&gt;" in agent._repr_html_() and "PPO" in agent._repr_html_()


def test_a_config_that_holds_code_is_pickled_as_data(recurrent):
    config = {"env": "maze", "lr": 0.1, "env_config": {"walls": {1: (2, 3)}, "reward": lambda: 0}}
    agent = pickle.loads(pickle.dumps(rayvive.Agent({"only": recurrent[0]}, config, timesteps_total=7)))
    assert (agent.config["lr"], agent.config["env_config"]["walls"]) == (0.1, {1: (2, 3)})
    assert (agent.env_config, agent.missing_env_settings, agent.timesteps_total) == (None, ("reward",), 7)
