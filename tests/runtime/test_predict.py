"""`predict` under the real stable-baselines3, against plain loops over `Episode`."""

from dataclasses import replace

import gymnasium
import numpy as np
import pytest
from cases import load_case
from places import AGENTS

from rayvive import MissingInformation, Policy, RayviveError
from rayvive.graph.model import LOGITS, PREV_REWARD, Node, Port

pytestmark = [pytest.mark.xdist_group("predict"), pytest.mark.filterwarnings("ignore:Evaluation env")]


class Mirror(gymnasium.Env):
    """Shows seeded observations, and pays for each action by its numbers. `length` steps long."""

    def __init__(self, policy, length):
        self.observation_space, self.action_space = policy.observation_space, policy.action_space
        self.observation_space.seed(0)
        self._observations = [self.observation_space.sample() for _ in range(length + 1)]

    def reset(self, seed=None, options=None):
        self._time = 0
        return self._observations[0], {}

    def step(self, action):
        self._time += 1
        flat = gymnasium.spaces.flatten(self.action_space, action)
        reward = float(flat @ np.arange(1, len(flat) + 1)) * self._time
        return self._observations[self._time], reward, self._time == len(self._observations) - 1, False, {}


def return_of_an_episode(policy, length):
    env, episode, total = Mirror(policy, length), policy.episode(), 0.0
    obs, is_over = env.reset()[0], False
    while not is_over:
        obs, reward, is_over, *_ = env.step(episode.act(obs, 0.0))
        total += reward
    return total


class WithNoReward:
    """stable-baselines3 passes no reward, and neither does `return_of_an_episode`."""

    def __init__(self, policy):
        self.predict = lambda *given, **more: policy.predict(*given, **more, reward=0.0)


@pytest.mark.needs("stable_baselines3")
@pytest.mark.parametrize(
    "name",
    [
        "ray085_ppo_default",
        "ray085_ppo_continuous_filter",
        "ray085_pg_tuple",
        "overcooked_lstm_085",
        "ray084_ppo_lstm_prev_action_reward",
    ],
)
def test_evaluate_policy_on_environments_that_end_at_different_times(name):
    from stable_baselines3.common.evaluation import evaluate_policy
    from stable_baselines3.common.vec_env import DummyVecEnv

    policy, lengths = load_case(AGENTS / name)[1].policy(), (7, 12, 17)
    model = WithNoReward(policy) if "reward" in name else policy
    envs = DummyVecEnv([lambda length=length: Mirror(policy, length) for length in lengths])
    returns, steps = evaluate_policy(model, envs, n_eval_episodes=6, return_episode_rewards=True)
    assert sorted(steps) == sorted(lengths * 2)
    np.testing.assert_allclose(returns, [return_of_an_episode(policy, count) for count in steps], rtol=1e-4)


def test_one_observation_gives_one_action_and_the_recorded_state():
    case, agent = load_case(AGENTS / "ray084_ppo_lstm_prev_action_reward")
    policy, recording, state = agent.policy(), case.recordings["default_policy"], None
    episode = policy.episode()
    for t in range(8):
        obs, reward = recording.obs(t), recording.prev_reward(t)
        action, state = policy.predict(obs, state, deterministic=True, reward=reward)
        assert action.shape == () and action == episode.act(obs, reward)
        np.testing.assert_allclose(state[0][0], episode.state[0], atol=1e-5)
    with pytest.raises(MissingInformation, match="reward="):
        policy.predict(obs)
    with pytest.raises(MissingInformation, match="no state"):
        policy.predict(obs, None, episode_start=False, reward=1.0)
    with pytest.raises(RayviveError, match="does not fit"):
        policy.predict(np.stack([obs] * 2), state, reward=0)


def test_it_samples_by_default_from_numpy_s_global_generator():
    policy, obs = load_case(AGENTS / "ray085_ppo_default")[1].policy(), np.zeros((100, 4))
    draws = []
    for _ in range(2):
        np.random.seed(0)
        draws.append(policy.predict(obs)[0].tolist())
    assert draws[0] == draws[1] and set(draws[0]) == {0, 1}
    assert policy.predict(obs)[1] is None


def test_a_policy_with_no_state_gets_the_reward():
    spec = load_case(AGENTS / "ray085_ppo_default")[1].policy().spec
    nodes = [
        Node("Unsqueeze", (PREV_REWARD, "axes"), ("column",)),
        Node("Mul", ("column", "signs"), (LOGITS,)),
    ]
    graph = replace(
        spec.graph,
        nodes=tuple(nodes),
        inputs={**spec.graph.inputs, PREV_REWARD: Port(())},
        outputs={LOGITS: Port((2,))},
        constants={"axes": np.array([1]), "signs": np.float32([-1, 1])},
    )
    policy = Policy(replace(spec, graph=graph))
    assert policy.predict(np.zeros(4), deterministic=True, reward=1.0) == (1, None)
    assert policy.predict(np.zeros(4), episode_start=True, deterministic=True, reward=1.0) == (0, None)
