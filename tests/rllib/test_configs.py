"""What `build_algorithm` makes of a config, and what it refuses, all before Ray is started."""

import pytest
from rllib.support import small_policy, without_value

import rayvive
from rayvive import MissingDependency, MissingInformation, RayviveError, RayviveWarning
from rayvive.spaces import Box, Discrete

pytestmark = pytest.mark.needs("ray", "torch")

POLICY = small_policy(Box((4,)), Discrete(2))


@pytest.fixture
def ppo(monkeypatch):
    from ray.rllib.algorithms.ppo import PPOConfig

    monkeypatch.setattr(PPOConfig, "build_algo", lambda self: pytest.fail("it would have started Ray"))
    return PPOConfig().environment("CartPole-v1")


def table(config, **seats):
    from rllib.games import Table, spaces_of

    return config.environment(Table, env_config={"seats": {a: spaces_of(p) for a, p in seats.items()}})


def test_the_users_config_is_left_alone_and_its_connectors_are_kept(ppo):
    from ray.rllib.connectors.env_to_module import FlattenObservations

    ppo.env_runners(env_to_module_connector=lambda *_: FlattenObservations())
    ppo.rl_module(model_config={"max_seq_len": 7})
    before = repr(ppo.to_dict())
    config = rayvive.rllib.to_config(POLICY, ppo)
    assert repr(ppo.to_dict()) == before
    assert config.rl_module_spec.model_config["max_seq_len"] == 7
    kinds = [type(connector).__name__ for connector in config._env_to_module_connector(None, None, None)]
    assert kinds == ["FlattenObservations", "AddOldInputs"]


@pytest.mark.parametrize(
    ("policy", "environment", "both"),
    [
        (small_policy(Box((5,))), "CartPole-v1", r"(?s)observation space.*\(4,\).*Box\(5,\)"),
        (small_policy(Box((4,)), Discrete(3)), "CartPole-v1", r"(?s)Discrete\(2\).*Discrete\(3\)"),
        (small_policy(Box((3,)), Box((1,), -1, 1)), "Pendulum-v1", r"(?s)Box\(-2.0, 2.0.*Box\(-1.0, 1.0"),
    ],
)
def test_spaces_that_differ_are_both_shown(ppo, policy, environment, both):
    with pytest.raises(RayviveError, match=both):
        rayvive.rllib.build_algorithm(policy, ppo.environment(environment))


def test_each_seat_is_checked_against_every_policy_that_may_take_it(ppo):
    import itertools

    turns = itertools.cycle(["a", "b"])
    table(ppo, left=POLICY).multi_agent(policies={"a", "b"}, policy_mapping_fn=lambda *_, **__: next(turns))
    with pytest.raises(RayviveError, match="differs from that of the policy 'b'"):
        rayvive.rllib.build_algorithm({"a": POLICY, "b": small_policy()}, ppo)


def test_a_policy_with_no_value_function_can_only_be_frozen(ppo):
    with pytest.raises(RayviveError, match="no value function"):
        rayvive.rllib.build_algorithm(without_value(POLICY), ppo)
    agent = rayvive.Agent({"a": POLICY, "b": without_value(POLICY)})
    with pytest.raises(RayviveError, match="'b' has no value function"):
        rayvive.rllib.build_algorithm(agent, table(ppo, a=POLICY, b=POLICY))
    assert rayvive.rllib.to_config(agent, ppo, frozen=["b"]).policies_to_train == ["a"]
    assert rayvive.rllib.to_config(agent, ppo.multi_agent(policies_to_train=["a"])).policies_to_train == ["a"]


def test_policies_are_seated_by_name_or_asked_for(ppo):
    agent = rayvive.Agent({"a": POLICY, "b": POLICY})
    with pytest.raises(MissingInformation, match=r"agent.policy\(ID\)"):
        rayvive.rllib.build_algorithm(agent, ppo)
    with pytest.raises(RayviveError, match=r"'left' is mapped to 'left'.*policy_mapping_fn"):
        rayvive.rllib.build_algorithm(agent, table(ppo, left=POLICY, right=POLICY))
    assert rayvive.rllib.to_config({"shared": POLICY}, ppo).policy_mapping_fn("right") == "shared"
    with pytest.raises(RayviveError, match="another id"):
        rayvive.rllib.build_algorithm(POLICY, ppo)
    with pytest.raises(RayviveError, match="none of the agent's"):
        rayvive.rllib.build_algorithm(agent, ppo.multi_agent(policies={"left", "right"}))
    with pytest.warns(RayviveWarning, match=r"\['right'\]: they start untrained"):
        rayvive.rllib.to_config({"left": POLICY}, ppo)


@pytest.mark.parametrize(("frozen", "message"), [(["c"], r"names \['c'\]"), (["a", "b"], "nothing to train")])
def test_frozen_must_leave_something_to_train(ppo, frozen, message):
    with pytest.raises(RayviveError, match=message):
        rayvive.rllib.build_algorithm(
            {"a": POLICY, "b": POLICY}, table(ppo, a=POLICY, b=POLICY), frozen=frozen
        )


def test_other_configs_are_refused(ppo):
    from ray.rllib.algorithms.dqn import DQNConfig

    faulty = {
        "not DQNConfig": DQNConfig(),
        "not dict": {"env": "CartPole-v1"},
        "new API stack": ppo.copy().api_stack(False, False),
        "no environment": type(ppo)(),
        "'Absent-v0' is unknown": ppo.copy().environment("Absent-v0"),
    }
    for message, config in faulty.items():
        with pytest.raises(RayviveError, match=message):
            rayvive.rllib.build_algorithm(POLICY, config)


def test_an_absent_gpu_is_named(ppo, monkeypatch):
    monkeypatch.setattr("torch.cuda.is_available", lambda: False)
    with pytest.raises(MissingDependency, match="cuda is absent"):
        rayvive.rllib.build_algorithm(POLICY, ppo.learners(num_gpus_per_learner=1))


def test_memory_that_rllib_dropped_at_a_cut_is_not_taken_for_a_new_episode():
    import numpy as np
    from ray.rllib.env.single_agent_episode import SingleAgentEpisode

    from rayvive.rllib.connectors import AddOldInputs

    module = rayvive.rllib.to_rl_module(small_policy(recurrent=True))
    midway = SingleAgentEpisode(observations=[np.zeros(3)], t_started=5, len_lookback_buffer=0)
    with pytest.raises(RayviveError, match="Raise episode_lookback_horizon"):
        AddOldInputs()(rl_module=module, batch={}, episodes=[midway])
