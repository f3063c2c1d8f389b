"""What a trainer does with the configs and calls that scripts give it. None of this needs the import hook."""

import copy
import itertools
import pickle
from collections import OrderedDict
from dataclasses import replace

import gymnasium
import numpy as np
import pytest
from cases import load_case
from places import AGENTS, RECORDED

from rayvive import MissingInformation, RayviveError, RayviveWarning
from rayvive.compat.algorithms import PPO, PPOConfig, PPOTFPolicy, get_agent_class
from rayvive.compat.policy import Policy, PolicySpec, RandomPolicy
from rayvive.compat.restore import build
from rayvive.envs.multi_agent import MultiAgentEnv
from rayvive.envs.old_gym import RandomEnv
from rayvive.networks.build import policies_are_equivalent

PLAIN = AGENTS / "ray085_ppo_default"
FILTERED = AGENTS / "ray085_ppo_continuous_filter"
RECURRENT = AGENTS / "ray084_ppo_lstm_prev_action_reward"
TWO_POLICIES = AGENTS / "ray085_ppo_multiagent"


def recording_of(folder, policy_id="default_policy"):
    return load_case(folder)[0].recordings[policy_id]


def spaces_of(folder, policy_id="default_policy"):
    policy = load_case(folder)[1].policy(policy_id)
    return policy.observation_space, policy.action_space


def saved_config(folder):
    return pickle.loads((folder / "agent" / "params.pkl").read_bytes())


def trainer_for(folder, config, cls=PPO):
    class Env(gymnasium.Env):
        def __init__(self, env_config):
            self.observation_space, self.action_space = spaces_of(folder)

    return cls(config, Env)


def restored(folder, config=None, cls=PPO):
    trainer = trainer_for(folder, saved_config(folder) if config is None else config, cls)
    trainer.restore(folder / "agent")
    return trainer


def assert_logits_match(trainer, folder, policy_id="default_policy"):
    recording = recording_of(folder, policy_id)
    *_, info = trainer.compute_action(recording.obs(0), policy_id=policy_id, full_fetch=True)
    np.testing.assert_allclose(info["action_dist_inputs"], recording.arrays["logits"][0], atol=1e-4)


def test_execution_settings_in_any_combination_give_one_graph():
    plain = restored(PLAIN).get_policy().network.spec
    for eager, tracing, framework in itertools.product(
        [False, True], [False, True], ["tf", "tfe", "tf2", "torch"]
    ):
        trainer = restored(PLAIN, {"eager": eager, "eager_tracing": tracing, "framework": framework})
        spec = trainer.get_policy().network.spec
        assert [node.op for node in spec.graph.nodes] == [node.op for node in plain.graph.nodes]
        assert policies_are_equivalent(spec, plain)


def test_adapting_an_adapted_policy_changes_nothing():
    assert PPOTFPolicy.as_eager().with_tracing().as_eager().with_tracing() is PPOTFPolicy


def test_restoring_twice_keeps_the_policy_object():
    trainer = trainer_for(PLAIN, {})
    policy = trainer.get_policy()
    for _ in range(2):
        trainer.restore(PLAIN / "agent")
        assert trainer.get_policy() is policy
        assert_logits_match(trainer, PLAIN)


def test_actions_are_sampled_by_default_and_follow_the_seed():
    recording = recording_of(PLAIN)
    trainers = [restored(PLAIN, {"seed": seed}) for seed in (1, 1, 2)]
    first, again, other = ([t.compute_action(recording.obs(0)) for _ in range(1000)] for t in trainers)
    weights = np.exp(recording.arrays["logits"][0])
    assert np.mean(first) == pytest.approx(weights[1] / weights.sum(), abs=0.05)
    assert first == again != other


def test_a_policy_s_explore_setting_can_be_changed_later():
    trainer, recording = restored(PLAIN), recording_of(PLAIN)
    trainer.get_policy().config["explore"] = False
    assert {trainer.compute_action(recording.obs(0)) for _ in range(50)} == {recording.action(0)}


def test_no_action_comes_before_a_restore():
    with pytest.raises(RayviveError, match=r"Call restore\(\)"):
        trainer_for(PLAIN, {}).compute_action(np.zeros(4))


def test_a_script_that_leaves_out_the_network_gets_the_saved_one():
    with pytest.warns(RayviveWarning, match="The saved config was used"):
        assert_logits_match(restored(FILTERED, {}), FILTERED)


def test_a_network_that_contradicts_the_weights_is_refused():
    with pytest.raises(RayviveError, match="does not fit"):
        restored(PLAIN, {"model": {"fcnet_hiddens": [3]}})


def test_weights_without_their_filter_are_refused():
    trainer = trainer_for(FILTERED, saved_config(FILTERED))
    trainer.set_weights(restored(FILTERED).get_weights())
    with pytest.raises(RayviveError, match="no statistics"):
        trainer.compute_action(recording_of(FILTERED).obs(0))


def test_so_are_they_behind_connectors_that_filtered():
    folder = RECORDED / "ray2_2_0_torch_connectors"
    (checkpoint,) = (folder / "agent").glob("checkpoint_*")
    policy = Policy.from_checkpoint(checkpoint)["default_policy"]
    policy.adopt(build(replace(policy.network.saved, filter=None), policy.network.config))
    with pytest.raises(RayviveError, match="no statistics"):
        policy.network.for_sampler.step(recording_of(folder).obs(0), policy.get_initial_state())


def test_a_recurrent_policy_needs_its_state():
    with pytest.raises(RayviveError, match="get_initial_state"):
        restored(RECURRENT).compute_action(recording_of(RECURRENT).obs(0))


def test_a_recurrent_loop_with_lists_and_a_bare_zero():
    trainer, recording = restored(RECURRENT), recording_of(RECURRENT)
    state = [[0.0] * trainer.config["model"]["lstm_cell_size"]] * 2
    action, reward = 0, 0
    for t in range(5):
        action, state, _ = trainer.compute_action(recording.obs(t), state, action, reward, explore=False)
        reward = recording.prev_reward(t + 1)
        np.testing.assert_allclose(state[0], recording.arrays["state_0"][t], atol=1e-4)


@pytest.mark.parametrize("given", [{}, {"prev_action": 1}, {"prev_reward": 1.0}])
def test_a_previous_action_or_reward_that_is_left_out_raises_as_on_ray(given):
    trainer, obs = restored(RECURRENT), recording_of(RECURRENT).obs(0)
    policy = trainer.get_policy()
    _, state, _ = trainer.compute_action(obs, policy.get_initial_state())
    for act in (trainer.compute_action, policy.compute_single_action):
        with pytest.raises(MissingInformation, match="reads prev_"):
            act(obs, state, **given)


@pytest.mark.parametrize(
    "call",
    [
        lambda trainer, obs: trainer.compute_action(obs, deterministic=True),
        lambda trainer, obs: trainer.compute_actions({0: obs}, deterministic=True),
        lambda trainer, obs: trainer.get_policy().compute_single_action(obs, deterministic=True),
        lambda trainer, obs: trainer.get_policy().compute_actions([obs], deterministic=True),
        lambda trainer, obs: trainer.get_policy().compute_actions_from_input_dict(
            {"obs": [obs]}, greedy=True
        ),
        lambda trainer, obs: trainer.restore(PLAIN / "agent", component="learner"),
        lambda trainer, obs: trainer.evaluate(episodes=3),
        lambda trainer, obs: trainer.add_policy("new", module_spec=object()),
        lambda trainer, obs: PPO.from_checkpoint(PLAIN / "agent", config={}),
        lambda trainer, obs: PPO({}, "CartPole-v0", checkpoint=PLAIN),
    ],
)
def test_no_argument_is_dropped(call):
    with pytest.raises(RayviveError, match=r"cannot honour \w+="):
        call(restored(PLAIN), recording_of(PLAIN).obs(0))


def test_a_time_within_the_exploration_schedule_is_refused():
    policy = restored(RECORDED / "ray085_dqn_dueling", cls=get_agent_class("DQN")).get_policy()
    obs = np.zeros(policy.observation_space.shape)
    with pytest.raises(RayviveError, match="timestep="):
        policy.compute_single_action(obs, explore=True, timestep=0)
    assert policy.compute_single_action(obs, explore=True, timestep=10**9)[0] in policy.action_space


def test_a_batch_is_clipped_when_asked_in_any_release():
    trainer = restored(FILTERED)
    far, space = dict.fromkeys(range(50), recording_of(FILTERED).obs(0)), spaces_of(FILTERED)[1]
    assert not all(action in space for action in trainer.compute_actions(far).values())
    assert all(action in space for action in trainer.compute_actions(far, clip_actions=True).values())


@pytest.mark.parametrize("agents", [2, 9])
def test_each_agent_of_a_batch_gets_its_own_action_and_state(agents):
    trainer, recording, states = restored(RECURRENT), recording_of(RECURRENT), {}
    state = trainer.get_policy().get_initial_state()
    for t in range(agents + 1):
        previous, states[t] = (recording.prev_action(t), recording.prev_reward(t)), state
        state = trainer.compute_action(recording.obs(t), state, *previous, explore=False)[1]
    order = range(agents)[::-1]
    obs, *previous = (
        {t: read(t) for t in order} for read in (recording.obs, recording.prev_action, recording.prev_reward)
    )
    actions, new_states, _ = trainer.compute_actions(obs, states, *previous, explore=False)
    for t in order:
        np.testing.assert_allclose(actions[t], recording.action(t), atol=1e-4)
        np.testing.assert_allclose(new_states[t], states[t + 1], atol=1e-5)


@pytest.mark.parametrize("agents", [2, 9])
def test_one_agent_s_state_with_a_member_too_many_is_refused(agents):
    trainer, obs = restored(RECURRENT), dict.fromkeys(range(agents), recording_of(RECURRENT).obs(0))
    state = trainer.get_policy().get_initial_state()
    with pytest.raises(RayviveError, match="The state"):
        trainer.compute_actions(obs, {1: [*state, state[0]]})


def test_a_policy_that_has_acted_can_be_copied():
    trainer, recording = restored(FILTERED), recording_of(FILTERED)
    trainer.compute_action(recording.obs(1))
    network = pickle.loads(pickle.dumps(trainer.get_policy().network))
    np.testing.assert_allclose(
        network.act(recording.obs(0), None, None, None), recording.action(0), atol=1e-4
    )


def test_updating_the_filter_moves_it_for_the_trainer_too():
    trainer, obs = restored(FILTERED), recording_of(FILTERED).obs(0)
    live = trainer.workers.local_worker().filters["default_policy"]
    count, mean, var = live.rs.n, live.rs.mean, live.rs.var
    live(far := obs + 1000)
    np.testing.assert_allclose(live.rs.mean, (count * mean + far) / (count + 1))
    np.testing.assert_allclose(live.rs.var, var * (count - 1) / count + (far - mean) ** 2 / (count + 1))
    by_hand = trainer.get_policy().compute_single_action(live(obs, update=False))[2]
    by_trainer = trainer.compute_action(obs, full_fetch=True)[2]
    np.testing.assert_array_equal(by_trainer["action_dist_inputs"], by_hand["action_dist_inputs"])


def test_bare_weights_of_no_known_release_are_asked_about():
    source = restored(FILTERED)
    config = {"model": saved_config(FILTERED)["model"]}
    weights = {name: array + 1 for name, array in source.get_policy().get_weights().items()}
    trainer = trainer_for(FILTERED, config)
    trainer.get_policy().set_weights(weights)
    with pytest.raises(MissingInformation, match=r"how they scale.*--release"):
        trainer.compute_action(recording_of(FILTERED).obs(0))


def test_the_value_is_that_of_the_observation_as_it_was(monkeypatch):
    monkeypatch.setattr("rayvive.compat.model_view.ModelView.tensor_of", lambda self, array: array)
    trainer, recording = restored(PLAIN), recording_of(PLAIN)
    trainer.compute_action(obs := recording.obs(0).copy())
    obs += 1
    value = trainer.get_policy().model.value_function()
    np.testing.assert_allclose(value, recording.arrays["value"][:1], atol=1e-4)


@pytest.mark.parametrize(("kind", "first"), [(OrderedDict, "speed"), (dict, "position")])
def test_the_trainer_and_its_preprocessor_read_a_dict_as_the_environment_gave_it(kind, first):
    class Env(gymnasium.Env):
        def __init__(self, config):
            pair = gymnasium.spaces.Box(-9, 9, (2,))
            self.observation_space = gymnasium.spaces.Dict([("speed", pair), ("position", pair)])
            self.action_space = gymnasium.spaces.Discrete(2)

        def reset(self):
            return kind(speed=np.zeros(2), position=np.zeros(2))

    trainer, arrays = PPO({}, Env), recording_of(PLAIN).arrays
    trainer.restore(PLAIN / "agent")
    obs = dict.fromkeys(["speed", "position"], arrays["obs"][0, 2:]) | {first: arrays["obs"][0, :2]}
    flat = trainer.workers.local_worker().preprocessors["default_policy"].transform(obs)
    np.testing.assert_array_equal(flat, arrays["obs"][0])
    logits = trainer.compute_action(obs, full_fetch=True)[2]["action_dist_inputs"]
    np.testing.assert_allclose(logits, arrays["logits"][0], atol=1e-4)


class Pair(MultiAgentEnv):
    """An episode of one step, in which agent `a` plays."""

    def __init__(self, config):
        self.observation_space, self.action_space = spaces_of(TWO_POLICIES, "hunter")

    def reset(self):
        return {"a": np.zeros(8)}

    def step(self, actions):
        return self.reset(), {"a": 1.0}, {"__all__": True}, {}


def test_evaluation_follows_its_own_policy_mapping():
    policies = dict.fromkeys(["left", "right"], (RandomPolicy, *spaces_of(TWO_POLICIES, "hunter"), {}))
    config = {
        "multiagent": {"policies": policies, "policy_mapping_fn": lambda agent: "left"},
        "evaluation_config": {"multiagent": {"policy_mapping_fn": lambda agent: "right"}},
    }
    assert PPO(config, Pair).evaluate()["evaluation"]["policy_reward_mean"] == {"right": 1.0}


def test_the_only_policy_does_not_play_for_one_that_is_missing():
    policies = {"default_policy": (RandomPolicy, *spaces_of(TWO_POLICIES, "hunter"), {})}
    trainer = PPO({"multiagent": {"policies": policies, "policy_mapping_fn": lambda agent: "rival"}}, Pair)
    with pytest.raises(RayviveError, match="chose 'rival'"):
        trainer.evaluate()


def test_a_subclass_that_builds_its_own_network_is_refused():
    class Own(PPOTFPolicy):
        def make_model(self):
            raise NotImplementedError

    with pytest.raises(RayviveError, match=r"Own\.make_model changes how"):
        restored(PLAIN, {}, PPO.with_updates(default_policy=Own))


class Broken(Policy):
    def __init__(self, *arguments):
        raise OSError("its own model is gone")


def test_a_script_s_own_policy_does_not_block_the_others():
    spaces = spaces_of(TWO_POLICIES, "hunter")
    hunter = (None, *spaces, {"model": {"fcnet_hiddens": [20, 16, 12]}})
    policies = {"hunter": hunter, "prey": (Broken, *spaces, {}), "new": (None, *spaces, {})}
    trainer = PPO({"multiagent": {"policies": policies}})
    trainer.restore(TWO_POLICIES / "agent")
    assert_logits_match(trainer, TWO_POLICIES, "hunter")
    with pytest.raises(OSError, match="its own model"):
        trainer.get_policy("prey")
    with pytest.raises(RayviveError, match="holds no policy 'new'"):
        trainer.compute_action(np.zeros(8), policy_id="new")
    with pytest.raises(KeyError, match=r"\['hunter', 'prey', 'new'\]"):
        trainer.compute_action(np.zeros(8))
    assert trainer.get_policy("absent") is None


def test_a_subclass_that_changes_actions_is_called():
    class Contrary(PPOTFPolicy):
        def compute_actions(self, *args, **kwargs):
            actions, state, info = super().compute_actions(*args, **kwargs)
            return 1 - actions, state, info

    trainer, recording = restored(PLAIN, {}, PPO.with_updates(default_policy=Contrary)), recording_of(PLAIN)
    assert trainer.compute_action(recording.obs(0), explore=False) == 1 - recording.action(0)


def test_updates_to_the_loss_are_accepted_and_those_to_acting_are_not():
    policy = PPOTFPolicy.with_updates(name="Mine", loss_fn=print)
    assert_logits_match(restored(PLAIN, {}, PPO.with_updates(get_policy_class=lambda _: policy)), PLAIN)
    with pytest.raises(RayviveError, match="action_sampler_fn"):
        PPOTFPolicy.with_updates(action_sampler_fn=print)


def test_a_converted_agent_can_be_restored(tmp_path):
    load_case(FILTERED)[1].save(tmp_path / "converted")
    trainer, recording = trainer_for(FILTERED, {}), recording_of(FILTERED)
    trainer.restore(tmp_path / "converted")
    for t in range(recording.steps):
        action = trainer.compute_action(recording.obs(t), explore=False)
        np.testing.assert_allclose(action, recording.action(t), atol=1e-4)


def test_a_converted_agent_is_refused_for_other_spaces(tmp_path):
    load_case(PLAIN)[1].save(tmp_path / "converted")
    with pytest.raises(RayviveError, match="space differs"):
        trainer_for(FILTERED, {}).restore(tmp_path / "converted")


@pytest.mark.parametrize("case", [FILTERED, PLAIN], ids=["filtered", "plain"])
def test_a_converted_agent_keeps_its_network_when_its_weights_are_set_or_copied(tmp_path, case):
    load_case(case)[1].save(tmp_path / "converted")
    trainer, recording = PPO.from_checkpoint(tmp_path / "converted"), recording_of(case)
    copies = [pickle.loads(pickle.dumps(trainer)), copy.deepcopy(trainer)]
    weights = dict(trainer.get_policy().get_weights())
    trainer.get_policy().set_weights({name: 0 * array for name, array in weights.items()})
    assert not trainer.compute_action(recording.obs(0), full_fetch=True)[2]["action_dist_inputs"].any()
    trainer.get_policy().set_weights(weights)
    for each in (trainer, *copies):
        logits = each.compute_action(recording.obs(0), full_fetch=True)[2]["action_dist_inputs"]
        np.testing.assert_allclose(logits, recording.arrays["logits"][0], atol=1e-4)
    with pytest.raises(RayviveError, match="has no weight 'other'"):
        trainer.get_policy().set_weights({"other": np.zeros(1)})


@pytest.mark.filterwarnings("ignore::rayvive.RayviveWarning")
def test_a_copy_keeps_what_the_saved_config_filled_in():
    trainer, recording = trainer_for(FILTERED, {}), recording_of(FILTERED)
    trainer.restore(FILTERED / "agent")
    action = copy.deepcopy(trainer).compute_action(recording.obs(0), explore=False)
    np.testing.assert_allclose(action, recording.action(0), atol=1e-4)


def test_an_input_beside_an_input_dict_is_not_dropped():
    with pytest.raises(RayviveError, match="cannot honour prev_reward="):
        restored(PLAIN).compute_single_action(prev_reward=1.0, input_dict={"obs": np.zeros(4)})


def test_evaluation_feeds_what_an_agent_earned_since_its_last_turn():
    fed = []

    class Listener(RandomPolicy):
        def compute_actions(self, obs_batch, state_batches=None, prev_reward_batch=None, **kwargs):
            fed.append(prev_reward_batch[0])
            return [0], [], {}

    class Turns(MultiAgentEnv):
        observation_space = action_space = gymnasium.spaces.Discrete(2)

        def __init__(self, env_config):
            self.t = 0

        def reset(self):
            return {"a": 0}

        def step(self, actions):
            self.t += 1
            return {"ab"[self.t % 2]: 0}, {"a": float(self.t)}, {"__all__": self.t == 5}, {}

    policies = {"p": (Listener, Turns.observation_space, Turns.action_space, {})}
    multiagent = {"policies": policies, "policy_mapping_fn": lambda agent_id: "p"}
    PPO({"multiagent": multiagent, "evaluation_num_episodes": 1}, Turns).evaluate()
    assert fed == [0, 0, 1 + 2, 0, 3 + 4]


def test_the_model_gives_logits_and_values(capsys, monkeypatch):
    monkeypatch.setattr("rayvive.compat.model_view.ModelView.tensor_of", lambda self, array: array)
    model, arrays = restored(PLAIN).get_policy().model, recording_of(PLAIN).arrays
    logits, _ = model({"obs": arrays["obs"]})
    np.testing.assert_allclose(logits, arrays["logits"], atol=1e-4)
    np.testing.assert_allclose(model.value_function(), arrays["value"], atol=1e-4)
    model.base_model.summary()
    assert "fc_out/kernel (256, 2)" in capsys.readouterr().out


def test_a_config_builder_survives_copying():
    config = PPOConfig().environment("CartPole-v0").training(model={"fcnet_activation": "relu"})
    config["gamma"] = 0.5
    wanted = {"env": "CartPole-v0", "model": {"fcnet_activation": "relu"}, "gamma": 0.5}
    assert config.copy().own_settings() == copy.deepcopy(config).own_settings() == wanted


def test_policies_from_a_config_builder():
    spaces = spaces_of(TWO_POLICIES, "hunter")
    policies = {
        "hunter": PolicySpec(None, *spaces, PPOConfig.overrides(model={"fcnet_hiddens": [20, 16, 12]})),
        "prey": PolicySpec(RandomPolicy, *spaces),
    }
    trainer = PPOConfig().multi_agent(policies=policies).build()
    trainer.restore(TWO_POLICIES / "agent")
    assert list(trainer.workers.local_worker().policy_map) == ["hunter", "prey"]
    assert_logits_match(trainer, TWO_POLICIES, "hunter")
    assert trainer.compute_single_action(np.zeros(8), policy_id="prey") in spaces[1]


def test_an_unknown_algorithm():
    with pytest.raises(RayviveError, match="no trainer 'QMIX'"):
        get_agent_class("QMIX")


def test_a_random_environment_gives_a_trainer_its_spaces():
    recording, (observations, actions) = recording_of(PLAIN), spaces_of(PLAIN)
    env_config = {
        "observation_space": observations,
        "action_space": actions,
        "p_done": 0,
        "max_episode_len": 2,
    }
    trainer = PPO({**saved_config(PLAIN), "env_config": env_config}, RandomEnv)
    trainer.restore(PLAIN / "agent")
    chosen = [trainer.compute_action(recording.obs(t), explore=False) for t in range(recording.steps)]
    assert chosen == [recording.action(t) for t in range(recording.steps)]

    env = RandomEnv(env_config)
    assert observations.contains(env.reset())
    assert [env.step(0)[2] for _ in range(2)] == [False, True]
