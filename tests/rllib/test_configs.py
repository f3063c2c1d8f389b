"""What `build_algorithm` makes of a config, and what it refuses, all before Ray is started."""

from dataclasses import replace

import numpy as np
import pytest
from rllib.support import small_policy, without_value

import rayvive
from rayvive import MissingDependency, MissingInformation, RayviveError, RayviveWarning
from rayvive.graph.policy_spec import ObservationFilter, Origin, Preprocessing
from rayvive.spaces import Box, Dict, Discrete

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
    assert names(config._env_to_module_connector) == ["FlattenObservations", "AddOldInputs"]


def names(factory):
    return [type(connector).__name__ for connector in factory(None, None, None)]


def test_a_config_can_go_through_twice(ppo):
    ppo = table(ppo, a=POLICY, new=POLICY).multi_agent(policies={"a", "new"})
    with pytest.warns(RayviveWarning, match="start untrained"):
        config = rayvive.rllib.to_config({"a": POLICY}, rayvive.rllib.to_config({"a": POLICY}, ppo))
    assert names(config._module_to_env_connector) == ["ScaleOldActions"]
    assert config._module_to_env_connector.ours.keywords == {"normalize_actions": True, "clip_actions": False}


@pytest.mark.parametrize("has_filter", [True, False])
def test_a_filter_or_scaling_of_the_user_s_is_refused(ppo, has_filter):
    from ray.rllib.connectors.env_to_module import MeanStdFilter
    from ray.rllib.connectors.module_to_env import NormalizeAndClipActions

    policy = small_policy(Box((4,)), filter=ObservationFilter(np.ones(4), np.ones(4)) if has_filter else None)
    with pytest.raises(RayviveError, match="has a MeanStdFilter"):
        rayvive.rllib.to_config(
            policy, ppo.copy().env_runners(env_to_module_connector=lambda *_: [MeanStdFilter()])
        )
    scaling = NormalizeAndClipActions(normalize_actions=True, clip_actions=False)
    with pytest.raises(RayviveError, match="scale actions twice"):
        rayvive.rllib.to_config(policy, ppo.env_runners(module_to_env_connector=lambda *_: scaling))


def test_no_policy_plays_for_one_that_cannot_act(ppo):
    agent = rayvive.Agent({"a": POLICY, "b": MissingInformation("It needs its model file.")})
    with pytest.raises(MissingInformation, match=r"agent.policy\(ID\)"):
        rayvive.rllib.to_config(agent, ppo)
    with pytest.raises(MissingInformation, match="It needs its model file"):
        rayvive.rllib.to_config(agent, table(ppo, a=POLICY, b=POLICY))
    with pytest.raises(MissingInformation, match="could play 'left'"):
        rayvive.rllib.to_config(agent, table(ppo, left=POLICY))


def test_a_lone_policy_does_not_play_for_the_others_of_its_run(ppo):
    policies = dict.fromkeys("ab", (None, None, None, {}))
    agent = rayvive.Agent({"a": POLICY}, {"multiagent": {"policies": policies}})
    with pytest.raises(RayviveError, match="'b'"):
        rayvive.rllib.to_config(agent, table(ppo, a=POLICY, b=POLICY))
    assert rayvive.rllib.to_config(agent, ppo, policy="a").policy_mapping_fn("b") == "a"


def saved_agent(release="0.8.5", policy=POLICY, **config):
    spec = replace(policy.spec, origin=Origin(release, "PPO"))
    return rayvive.Agent({"default_policy": rayvive.Policy(spec)}, {"env": "CartPole-v1", **config})


@pytest.mark.parametrize(("release", "reaches"), [("0.8.5", False), ("1.13.0", True)])
def test_saved_environment_settings_go_where_that_release_passed_them(ppo, release, reaches):
    agent = saved_agent(release, env_config={"sutton_barto_reward": True})
    assert rayvive.rllib.to_config(agent, ppo).env_config.get("sutton_barto_reward", False) == reaches
    own = rayvive.rllib.to_config(agent, ppo.environment(env_config={"render_mode": None}))
    assert own.env_config["render_mode"] is None and "sutton_barto_reward" not in own.env_config


def test_the_saved_horizon_ends_episodes(ppo):
    from ray.rllib.env.env_context import EnvContext

    config = rayvive.rllib.to_config(saved_agent(horizon=3), ppo)
    env = config.env(EnvContext(config.env_config, worker_index=0))
    env.reset(seed=0)
    assert [env.step(t % 2)[3] for t in range(3)] == [False, False, True]


def test_a_dict_s_order_is_asked_for_or_learned_from_the_environment(ppo):
    from rllib.games import Noise, spaces_of

    space = Dict((("zeta", Box((2,))), ("alpha", Box((2,)))))
    policy = small_policy(space, preprocessing=Preprocessing(dict_order="by_position"))
    with pytest.raises(MissingInformation, match="observation_dicts"):
        rayvive.rllib.to_rl_module(policy)

    class Plain(Noise):
        def reset(self, **arguments):
            return dict(super().reset(**arguments)[0]), {}

    config = rayvive.rllib.to_config(policy, ppo.environment(Plain, env_config={"spaces": spaces_of(policy)}))
    read = config.rl_module_spec.model_config["rayvive_source"].spec.observation_space
    assert [key for key, _ in read.items] == ["alpha", "zeta"]


def test_without_a_config_the_saved_settings_apply():
    agent = saved_agent(
        lr=1e-3, num_sgd_iter=8, train_batch_size=1200, num_workers=0, model={"max_seq_len": 7}
    )
    with pytest.warns(RayviveWarning, match="vf_clip_param = 10.0 still limits"):
        config = rayvive.rllib.to_config(agent, settings={"sgd_minibatch_size": 3e2})
    config.validate()
    assert (config.env, config.lr, config.num_epochs) == ("CartPole-v1", 1e-3, 8)
    assert (config.total_train_batch_size, config.minibatch_size) == (1200, 300)
    assert config.rl_module_spec.model_config["max_seq_len"] == 7


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"gama": 0.9}, "Did you mean 'gamma'"),
        ({"lr": "fast"}, "Give a number"),
        ({"horizon": 5}, "would have no effect"),
    ],
)
def test_a_mistaken_setting_is_refused(settings, message):
    with pytest.raises(RayviveError, match=message):
        rayvive.rllib.to_config(saved_agent(), settings=settings)


def test_the_value_loss_is_that_of_ray_0_8_5():
    import torch

    from rayvive.rllib.loss import clip_values

    values, before, targets = torch.randn(3, 200, generator=torch.Generator().manual_seed(0)) * 10
    values.requires_grad_()
    clipped = before + (values - before).clamp(-4, 4)
    expected = torch.maximum((values - targets) ** 2, (clipped - targets) ** 2)
    found = (clip_values(values, before, targets, 4) - targets) ** 2
    torch.testing.assert_close(found, expected)
    torch.testing.assert_close(*(torch.autograd.grad(loss.sum(), values) for loss in (found, expected)))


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
    with pytest.raises(MissingInformation, match=r"Any of the policies \['a', 'b'\] could play 'left'"):
        rayvive.rllib.build_algorithm(agent, table(ppo, left=POLICY, right=POLICY))
    assert rayvive.rllib.to_config({"shared": POLICY}, ppo).policy_mapping_fn("right") == "shared"
    assert set(rayvive.rllib.to_config(POLICY, ppo).policies) == {"shared"}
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
    from ray.rllib.env.single_agent_episode import SingleAgentEpisode

    from rayvive.rllib.connectors import AddOldInputs

    module = rayvive.rllib.to_rl_module(small_policy(recurrent=True))
    midway = SingleAgentEpisode(observations=[np.zeros(3)], t_started=5, len_lookback_buffer=0)
    with pytest.raises(RayviveError, match="Raise episode_lookback_horizon"):
        AddOldInputs()(rl_module=module, batch={}, episodes=[midway])


@pytest.mark.parametrize("count", [0, 1, 2])
def test_old_callbacks_get_any_number_of_finished_episodes(count):
    from types import SimpleNamespace

    from ray.rllib.utils.metrics.metrics_logger import MetricsLogger

    from rayvive.rllib.callbacks import _FINISHED, _pop_finished

    episodes, logger = [SimpleNamespace(length=n) for n in range(count)], MetricsLogger(root=True)
    key = ("env_runners", _FINISHED)
    logger.log_value(key, SimpleNamespace(), reduce="item_series")
    logger.compile()  # an earlier iteration
    for episode in episodes:
        logger.log_value(key, episode, reduce="item_series")
    assert _pop_finished(logger.compile()) == episodes
