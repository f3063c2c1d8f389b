"""The tests that start Ray, once for all of them. `test_on_ray.py` runs them in a network namespace."""

import copy
import csv
import json
import pathlib
import pickle
import re
import shlex
import shutil
import subprocess
import sys

import numpy as np
import pytest
import ray
import torch
from cases import load_case
from click.testing import CliRunner
from evaluation.commands import evaluate_in_a_process, report_of
from places import AGENTS, ROOT
from ray import tune
from ray.rllib.algorithms.algorithm import Algorithm
from ray.rllib.algorithms.ppo import PPOConfig
from ray.rllib.algorithms.ppo.torch.ppo_torch_learner import PPOTorchLearner
from ray.rllib.core.rl_module.rl_module import RLModule
from ray.rllib.env.multi_agent_env_runner import MultiAgentEnvRunner
from ray.rllib.env.single_agent_env_runner import SingleAgentEnvRunner
from rllib.games import Noise, OldStyle, Table, spaces_of
from rllib.support import FORMATS, assert_logits_as_saved, columns, initial_state, small_policy, without_value
from test_manual import blocks

import rayvive
from rayvive.cli.main import cli
from rayvive.graph.policy_spec import ActionRule, ObservationFilter
from rayvive.real_ray.verify import relative_error, replay
from rayvive.rllib.learner import OldPPOLearner
from rayvive.spaces import Box, Dict, Discrete, MultiDiscrete, Tuple

RECURRENT = AGENTS / "ray084_ppo_lstm_prev_action_reward"
DEFAULT = AGENTS / "ray085_ppo_default" / "agent"
FILTERED = AGENTS / "ray085_ppo_continuous_filter"


@pytest.fixture(scope="module", autouse=True)
def _ray():
    routes = pathlib.Path("/proc/net/route").read_text().splitlines()[1:]
    assert not routes, "Ray must have no network: run test_on_ray.py"
    ray.init(num_cpus=2, include_dashboard=False, object_store_memory=100 * 2**20)
    yield
    ray.shutdown()


def brief_ppo():
    config = PPOConfig().rl_module(model_config={"max_seq_len": 6}).debugging(seed=0)
    return config.training(train_batch_size_per_learner=80, minibatch_size=40, num_epochs=2, lr=1e-2)


def largest_gap(algorithm, episodes):
    """Between the logits that the learner computes and those that the runners acted on, by module."""
    learner = algorithm.learner_group._learner
    batch = learner._learner_connector(
        rl_module=learner.module, batch={}, episodes=copy.deepcopy(episodes), shared_data={}
    )
    outputs = learner.module.forward_train(batch)
    gaps = {name: outputs[name]["action_dist_inputs"] - batch[name]["action_dist_inputs"] for name in outputs}
    return {name: gap[batch[name]["loss_mask"]].abs().max().item() for name, gap in gaps.items()}


def assert_played_as_the_policy(policy, chunks):
    """`chunks` are the pieces of one agent's episodes, in order."""
    for chunk in chunks:
        if chunk.t_started == 0:
            state, action, reward = policy.initial_state(), None, None
        for t in range(len(chunk)):
            step = policy.step(chunk.get_observations(t), state, action, reward)
            assert relative_error(chunk.get_extra_model_outputs("action_dist_inputs", t), step.logits) < 1e-5
            state, action, reward = step.state, chunk.get_actions(t), chunk.get_rewards(t)


def test_two_remote_runners_and_the_learner_agree(tmp_path):
    _, agent = load_case(RECURRENT)
    policy, old_weights = agent.policy(), agent.policy().spec.graph.weights
    config = brief_ppo().environment(Noise, env_config={"spaces": spaces_of(policy)})
    algorithm = rayvive.rllib.build_algorithm(agent, config.env_runners(num_env_runners=2))
    runners = algorithm.env_runner_group

    def held():
        states = runners.foreach_env_runner(lambda runner: runner.module.get_state())
        return [*states, algorithm.learner_group.get_weights()["default_policy"]]

    np.testing.assert_equal(held(), [old_weights] * 4)
    samples = runners.foreach_env_runner(
        lambda runner: [chunk for _ in range(4) for chunk in runner.sample(num_timesteps=19)],
        local_env_runner=False,
    )
    assert len(samples) == 2 and any(chunk.t_started for chunk in samples[0])
    for chunks in samples:
        assert_played_as_the_policy(policy, chunks)
        assert largest_gap(algorithm, chunks)["default_policy"] < 1e-5

    algorithm.train()
    rayvive.rllib.to_agent(algorithm).save(tmp_path / "tuned")
    tuned = rayvive.load(tmp_path / "tuned").policy().spec.graph.weights
    np.testing.assert_equal(held(), [tuned] * 4)
    assert not any(np.array_equal(tuned[name], old_weights[name]) for name in old_weights)
    algorithm.stop()


def test_several_policies_some_frozen_and_one_new(tmp_path):
    narrow = Box((2,), 1e6, 1e6 + 0.01, "float64")
    nested = small_policy(
        Dict((("a", narrow), ("b", Discrete(3)))),
        Tuple((MultiDiscrete((2, 3)), Box((2,), [0, -4], [1, 4]))),
        ActionRule(scaling="unsquash"),
        recurrent=True,
        filter=ObservationFilter(np.array([1e6, 1e6, 0, 0, 0]), np.array([0.01, 0.01, 1, 1, 1])),
    )
    tight = Box((2,), -0.1, 0.2)
    policies = {
        "nested": nested,
        "partner": load_case(RECURRENT)[1].policy(),
        "clipped": small_policy(Box((3,), -1, 1), tight, ActionRule(scaling="clip")),
        "actor": without_value(small_policy(Discrete(4), tight, ActionRule("deterministic"))),
    }
    seats = {name: spaces_of(policy) for name, policy in {**policies, "new": policies["clipped"]}.items()}
    config = brief_ppo().environment(Table, env_config={"seats": seats}).env_runners(num_env_runners=0)
    with pytest.warns(rayvive.RayviveWarning, match="start untrained"):
        frozen = ["partner", "actor"]
        algorithm = rayvive.rllib.build_algorithm(
            policies, config.multi_agent(policies=set(seats)), frozen=frozen
        )

    episodes = [chunk for _ in range(12) for chunk in algorithm.env_runner.sample(num_timesteps=5)]
    for name, policy in policies.items():
        chunks = [episode.agent_episodes[name] for episode in episodes if name in episode.agent_episodes]
        assert_played_as_the_policy(policy, chunks)
    gaps = largest_gap(algorithm, episodes)
    assert gaps.keys() == seats.keys() and max(gaps.values()) < 1e-5

    first = episodes[0].agent_episodes
    raw = {name: chunk.get_actions(0) for name, chunk in first.items()}
    received = {name: chunk.get_infos(1)["received"] for name, chunk in first.items()}
    np.testing.assert_allclose(received["clipped"], raw["clipped"].clip(-0.1, 0.2))
    np.testing.assert_allclose(
        received["nested"][1], raw["nested"][1].clip(-1, 1) * [0.5, 4] + [0.5, 0], 1e-5
    )
    np.testing.assert_allclose(received["new"], raw["new"].clip(-1, 1) * 0.15 + 0.05, atol=1e-6)

    algorithm.train()
    algorithm.save_to_path(tmp_path / "algorithm")
    trained = algorithm.learner_group.get_weights()
    algorithm.stop()
    restored = Algorithm.from_checkpoint(tmp_path / "algorithm")
    tuned = rayvive.rllib.to_agent(restored)
    new, obs = tuned.policy("new"), torch.ones(1, 3)
    expected = restored.get_module("new").forward_inference({"obs": obs})["action_dist_inputs"][0]
    np.testing.assert_allclose(new.step(obs[0].numpy()).logits, expected, atol=1e-5)
    for name, policy in policies.items():
        weights = tuned.policy(name).spec.graph.weights
        np.testing.assert_equal(weights, trained[name])
        same = {np.array_equal(weights[key], array) for key, array in policy.spec.graph.weights.items()}
        assert same == {name in frozen}
    restored.train()
    restored.stop()


@pytest.mark.parametrize("name", ["single", "several"])
def test_a_checkpoint_of_the_first_release_reopens_and_trains_on(name):
    tune.register_env("noise", Noise)
    tune.register_env("table", Table)
    algorithm = Algorithm.from_checkpoint(FORMATS / name)
    assert_logits_as_saved(rayvive.rllib.to_agent(algorithm), name)
    module_id = "nested" if name == "several" else "default_policy"
    before = algorithm.learner_group.get_weights()[module_id]
    assert algorithm.train()["training_iteration"] == 2
    after = algorithm.learner_group.get_weights()[module_id]
    assert not any(np.array_equal(before[key], after[key]) for key in before)
    algorithm.stop()


def test_a_checkpoint_with_old_callbacks_and_an_old_mapping_trains_on():
    algorithm = Algorithm.from_checkpoint(FORMATS / "callbacks")
    assert_logits_as_saved(rayvive.rllib.to_agent(algorithm), "callbacks")
    before = algorithm.learner_group.get_weights()
    result = algorithm.train()
    after = algorithm.learner_group.get_weights()
    algorithm.stop()
    assert result["timesteps_total"] == 1136 and result["custom_metrics"]["length_max"] == 17
    kept = {name for name in before if np.array_equal(*(w[name]["logits/kernel"] for w in (before, after)))}
    assert kept == {"stays"}


def test_the_folder_of_an_earlier_finetune_resumes(tmp_path):
    folder = shutil.copytree(FORMATS / "run", tmp_path / "run")
    saved = {"train_batch_size": 68, "sgd_minibatch_size": 34, "num_sgd_iter": 2, "num_workers": 0, "seed": 0}
    saved |= {"env": "CartPole-v1", "horizon": 15, "clip_rewards": True}
    agent = rayvive.Agent({"default_policy": small_policy(Box((4,)), recurrent=True)}, saved)
    assert_logits_as_saved(rayvive.rllib.finetune(agent, folder, 1, episodes=0).agent, "run")
    rows = rayvive.rllib.finetune(agent, folder, 2, episodes=0).rows
    assert [row["timesteps_total"] for row in rows] == [68, 136]
    assert [row["default_policy/curr_kl_coeff"] for row in rows] == pytest.approx([0.1, 0.05])

    algorithm = Algorithm.from_checkpoint(FORMATS / "run" / "checkpoint_000001")
    assert algorithm.train()["env_runners"]["episode_len_max"] <= 15
    algorithm.stop()


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {
            "entropy_coeff": 0.3,
            "clip_param": 0.02,
            "grad_clip": 0.1,
            "vf_loss_coeff": 0.5,
            "vf_clip_param": 1.0,
        },
        {"use_kl_loss": False, "use_critic": False, "shuffle_batch_per_epoch": False},
    ],
    ids=["defaults", "clipped", "bare"],
)
def test_each_policy_s_update_equals_that_of_rllib_s_own_learner_on_it_alone(settings, monkeypatch):
    policies = {
        "waits": small_policy(recurrent=True),
        "leaves": small_policy(actions=Box((2,))),
        "nested": small_policy(actions=Tuple((Discrete(3), Box((2,)))), recurrent=True),
        "new": small_policy(),
    }
    seats = {name: spaces_of(policy) for name, policy in policies.items()}
    config = brief_ppo().environment(Table, env_config={"seats": seats}).env_runners(num_env_runners=0)
    config.multi_agent(policies=set(seats)).rl_module(model_config={"max_seq_len": 6, "fcnet_hiddens": [8]})
    config.training(**settings)
    with pytest.warns(rayvive.RayviveWarning, match="start untrained"):
        config = rayvive.rllib.to_config({name: policies[name] for name in list(seats)[:3]}, config)
    runner = config.build_algo().env_runner
    episodes = runner.sample(num_timesteps=100)
    monkeypatch.setattr(np.random, "permutation", lambda count: np.random.default_rng(0).permutation(count))

    def update(learner_class, names):
        own = config.copy(copy_frozen=False).learners(learner_class=learner_class)
        learner = own.multi_agent(policies_to_train=names).build_learner(spaces=runner.get_spaces())
        learner.module.set_state(runner.module.get_state())
        metrics = learner.update(
            episodes=copy.deepcopy(episodes),
            minibatch_size=24,
            num_epochs=3,
            shuffle_batch_per_epoch=config.shuffle_batch_per_epoch,
        )
        return learner.module.get_state(), metrics

    found, our_metrics = update(OldPPOLearner, list(seats))
    for name, start in runner.module.get_state().items():
        expected, their_metrics = update(PPOTorchLearner, [name])
        assert max(np.abs(expected[name][key] - start[key]).max() for key in start) > 0.02
        for key in start:
            np.testing.assert_allclose(found[name][key], expected[name][key], atol=1e-4)
        for key in ("total_loss", "policy_loss", "vf_loss", "entropy", "mean_kl_loss"):
            assert our_metrics[name][key].peek() == pytest.approx(their_metrics[name][key].peek(), abs=1e-3)


def test_a_gradient_that_is_not_finite_spoils_no_weight():
    saved = {"env": "CartPole-v1", "num_workers": 0, "train_batch_size": 64, "sgd_minibatch_size": 16}
    algorithm = rayvive.rllib.build_algorithm(
        rayvive.Agent({"default_policy": small_policy(Box((4,)))}, saved)
    )
    module = algorithm.learner_group._learner.module["default_policy"]
    next(module.parameters()).register_hook(lambda gradient: gradient * np.nan)
    algorithm.train()
    assert all(np.isfinite(weight).all() for weight in module.get_state().values())
    algorithm.stop()


@pytest.mark.parametrize("is_multi_agent", [False, True])
def test_our_runners_count_as_rllib_s_own(is_multi_agent):
    spaces = spaces_of(small_policy())
    env, env_config = (
        (Table, {"seats": dict.fromkeys("abc", spaces)}) if is_multi_agent else (Noise, {"spaces": spaces})
    )
    settings = {"num_workers": 0, "seed": 0}
    config = rayvive.rllib.to_config(small_policy(), env=env, env_config=env_config, settings=settings)
    counts = []
    for runner_class in (
        config.env_runner_cls,
        MultiAgentEnvRunner if is_multi_agent else SingleAgentEnvRunner,
    ):
        runner = runner_class(config=config)
        assert all(episode.is_numpy for _ in range(2) for episode in runner.sample(num_timesteps=40))
        runner.get_metrics()
        runner.sample(num_timesteps=40)
        counts.append(
            {name: value for name, value in runner.metrics.peek().items() if name.startswith("num_")}
        )
    assert counts[0] == counts[1] and counts[0]["num_env_steps_sampled"] == 40


def test_saved_settings_and_old_callbacks_in_a_remote_runner():
    tight = Box((2,), -0.1, 0.2)
    policies = {
        "waits": small_policy(Dict((("a", Box((2,))), ("b", Discrete(3)))), recurrent=True),
        "leaves": small_policy(Box((3,)), tight, ActionRule(scaling="clip")),
        "stays": load_case(RECURRENT)[1].policy(),
    }
    saved = {"train_batch_size": 68, "sgd_minibatch_size": 34, "num_sgd_iter": 1, "num_workers": 1}
    saved |= {"lr_schedule": [[0, 1e-2], [2000, 0]], "multiagent": {"policies_to_train": ["waits", "leaves"]}}
    agent = rayvive.Agent(policies, saved, timesteps_total=1000)
    seats = {name: spaces_of(policy) for name, policy in policies.items()}
    with pytest.warns(rayvive.RayviveWarning, match="continues from step 1,000, at 0.005"):
        config = rayvive.rllib.to_config(agent, env=Table, env_config={"seats": seats})
    assert config.policies_to_train == ["leaves", "waits"]
    fast = rayvive.rllib.build_algorithm(
        agent, env=Table, env_config={"seats": seats}, settings={"num_workers": 0}
    )
    episodes = [chunk for _ in range(12) for chunk in fast.env_runner.sample(num_timesteps=5)]
    for name, policy in policies.items():
        assert_played_as_the_policy(
            policy, [e.agent_episodes[name] for e in episodes if name in e.agent_episodes]
        )
    assert max(largest_gap(fast, episodes).values()) < 1e-5
    first = episodes[0].agent_episodes["leaves"]
    np.testing.assert_allclose(first.get_infos(1)["received"], first.get_actions(0).clip(-0.1, 0.2))
    fast.stop()

    algorithm = rayvive.rllib.build_algorithm(agent, config.callbacks(OldStyle))
    algorithm.train()
    result = algorithm.train()
    algorithm.stop()
    assert result["timesteps_total"] == 1136 and result["episodes_this_iter"] == 4
    metrics = result["custom_metrics"]
    assert metrics["length_min"] == metrics["steps_max"] == metrics["turn_mean"] == metrics["rows_mean"] == 17
    assert (metrics["told_min"], metrics["told_max"]) == (0, 1068)
    returns = result["hist_stats"]["episode_reward"]
    assert len(returns) == 8 and result["episode_reward_mean"] == pytest.approx(np.mean(returns))
    assert np.mean(returns[4:]) == pytest.approx(result["env_runners"]["episode_return_mean"], abs=1e-4)


def test_finetune_keeps_a_shared_policy_s_id_and_adds_a_new_one(tmp_path):
    policy = small_policy(recurrent=True)
    options = {"env": Table, "env_config": {"seats": dict.fromkeys("abc", spaces_of(policy))}, "episodes": 2}
    options["settings"] = {"train_batch_size": 34, "minibatch_size": 34, "num_epochs": 1, "num_workers": 0}
    rayvive.rllib.finetune(policy, tmp_path / "shared", 1, **options)
    assert rayvive.load(tmp_path / "shared").policy_ids == ("default_policy",)
    agent = rayvive.Agent({"old": policy})
    outcome = rayvive.rllib.finetune(agent, tmp_path / "both", 1, policy=["old", "c=new"], **options)
    loaded = rayvive.load(tmp_path / "both")
    assert sorted(loaded.acting_policy_ids) == ["new", "old"]
    np.testing.assert_equal(*(each.policy("new").spec.graph.weights for each in (loaded, outcome.agent)))


def test_a_dict_of_old_callbacks():
    def on_episode_end(info):
        episode, (env,) = info["episode"], info["env"].get_unwrapped()
        np.testing.assert_allclose(episode.last_observation_for(), np.array(env.state) - 1, atol=1e-6)
        episode.custom_metrics["gap"] = episode.total_reward - episode.length

    policy = small_policy(Box((4,)), filter=ObservationFilter(np.ones(4), np.ones(4)))
    config = brief_ppo().environment("CartPole-v1").env_runners(num_env_runners=0)
    config.callbacks_class = {"on_episode_end": on_episode_end}
    algorithm = rayvive.rllib.build_algorithm(policy, config)
    assert algorithm.train()["custom_metrics"] == {"gap_min": 0, "gap_max": 0, "gap_mean": 0}
    algorithm.stop()


def test_finetune_resumes_where_it_was_interrupted(tmp_path):
    def run(iterations, *more):
        flags = ["--iterations", str(iterations), "-o", str(tmp_path), "--workers", "0", "--episodes", "3"]
        settings = ["--set=train_batch_size=100", "--set=minibatch_size=50", "--set=num_sgd_iter=2"]
        settings.append("--set=kl_target=10")  # so that every iteration halves the coefficient
        return CliRunner().invoke(cli, ["finetune", str(DEFAULT), *flags, *settings, *more])

    def interrupt(row):
        raise KeyboardInterrupt

    settings = {"train_batch_size": 100, "minibatch_size": 50, "num_sgd_iter": 2, "kl_target": 10}
    with pytest.raises(KeyboardInterrupt):
        rayvive.rllib.finetune(DEFAULT, tmp_path, 3, settings=settings, workers=0, on_iteration=interrupt)
    assert run(1).exit_code == 0
    result = run(3)
    assert result.exit_code == 0 and "Iteration 1 " not in result.stderr, result.output
    assert re.search(r"before: [\d.]+ \(95% interval.*\n.*after: [\d.]+ \(95% interval", result.stdout)
    rows = list(csv.DictReader((tmp_path / "progress.csv").read_text().splitlines()))
    assert [row["timesteps_total"] for row in rows] == ["100", "200", "300"]
    kl_coeffs = [float(row["default_policy/curr_kl_coeff"]) for row in rows]
    assert kl_coeffs == pytest.approx([0.1, 0.05, 0.025])
    assert [path.name for path in tmp_path.glob("checkpoint*")] == ["checkpoint_000003"]
    assert (tmp_path / "curve.png").exists() and any(tmp_path.glob("events.out.tfevents.*"))

    old, tuned = rayvive.load(DEFAULT), rayvive.load(tmp_path)
    assert tuned.env_id == old.env_id and rayvive.evaluate(tuned, episodes=1).total().mean > 0
    assert tuned.policy().step(np.ones(4)).value != old.policy().step(np.ones(4)).value
    refused = run(4, "--set", "lr=0.1")
    assert refused.exit_code == 2 and "differs in its settings" in refused.stderr


@pytest.mark.parametrize(
    ("flag", "lack"), [("--workers=3", "2 CPUs.* needs 3"), ("--gpus=1", "0 GPUs.* needs 1")]
)
def test_finetune_gives_up_on_a_cluster_that_stays_too_small(flag, lack, tmp_path):
    code = (
        "from rayvive.rllib import algorithm; algorithm._MINUTES_FOR_NODES = 0.01; "
        "from rayvive.cli.main import cli; cli()"
    )
    flags = ["--iterations=1", "-o", tmp_path, "--address", ray.get_runtime_context().gcs_address, flag]
    result = subprocess.run(
        [sys.executable, "-c", code, "finetune", DEFAULT, *flags], capture_output=True, text=True
    )
    assert result.returncode == 2 and re.search(f"error: The cluster has {lack}", result.stderr), (
        result.stderr
    )


def test_a_driver_with_no_node_takes_its_ray_for_a_cluster(monkeypatch):
    """As it is behind ray://."""
    monkeypatch.setattr(ray._private.worker.global_worker, "node", None)
    monkeypatch.setattr("rayvive.rllib.algorithm._MINUTES_FOR_NODES", 0.01)
    with pytest.raises(rayvive.RayviveError, match="The cluster has 2 CPUs"):
        rayvive.rllib.build_algorithm(rayvive.load(DEFAULT), settings={"num_workers": 3})


def test_weights_that_did_not_arrive_are_noticed():
    def spoil(algorithm, **_):
        module = algorithm.get_module()
        module.set_state({name: 0 * array for name, array in module.get_state().items()})

    config = brief_ppo().environment("CartPole-v1").env_runners(num_env_runners=0)
    with pytest.raises(rayvive.RayviveError, match="A runner does not hold the old weights"):
        rayvive.rllib.build_algorithm(small_policy(Box((4,))), config.callbacks(on_algorithm_init=spoil))


def module_logits(module, batch):
    return module.forward_inference({**batch, "state_in": initial_state(module)})[
        "action_dist_inputs"
    ].numpy()


@pytest.mark.parametrize("folder", [RECURRENT, FILTERED], ids=lambda folder: folder.name)
def test_a_worker_gets_everything_whole(folder, tmp_path):
    @ray.remote
    def in_a_worker(agent, policy, module, recording, batch):
        found = {
            "replays": [replay(p, recording).matches for p in (agent.policy(), policy)],
            "spaces": (*spaces_of(policy), module.observation_space, module.action_space),
            "sent": module_logits(module, batch),
            "saved": module_logits(RLModule.from_checkpoint(tmp_path / "module"), batch),
        }
        module.set_state({name: 0 * array for name, array in module.get_state().items()})
        module.to("meta")
        return found

    case, agent = load_case(folder)
    policy, (recording,) = agent.policy(), case.recordings.values()
    module, batch = rayvive.rllib.to_rl_module(policy), columns(policy, recording)
    with torch.no_grad():
        for parameter in module.parameters():
            parameter.mul_(1.5)
    module.save_to_path(tmp_path / "module")
    expected, before = module_logits(module, batch), pickle.dumps(policy)

    found = ray.get(in_a_worker.remote(agent, policy, module, recording, batch))
    assert found["replays"] == [True, True] and found["spaces"] == 2 * spaces_of(policy)
    for logits in (found["sent"], found["saved"], module_logits(module, batch)):
        np.testing.assert_allclose(logits, expected, atol=1e-6)
    assert pickle.dumps(policy) == before and replay(policy, recording).matches


def test_evaluation_as_tasks(tmp_path):
    def on_the_cluster(**faults):
        address = ray.get_runtime_context().gcs_address
        return evaluate_in_a_process(":Corridor", "--json", "--episodes", 4, "--address", address, **faults)

    expected = report_of(":Corridor", "--episodes", 4)
    seed = expected["episodes"][2]["seed"]
    result = on_the_cluster(bad_seed=seed, fault="SIGKILL", marker=str(tmp_path / "died once"))
    expected["env_config_keys"] = ["bad_seed", "fault", "marker"]
    assert (tmp_path / "died once").exists() and json.loads(result.stdout) == expected, result.stderr
    result = on_the_cluster(bad_seed=seed)
    assert result.returncode == 2 and "Traceback" not in result.stderr
    assert f"Episode 2 (seed {seed}): the environment failed: ZeroDivisionError" in result.stderr


def test_tune_s_checkpoint_opens(tmp_path):
    agent = rayvive.load(DEFAULT)
    config = rayvive.rllib.to_config(agent, brief_ppo().env_runners(num_env_runners=0))
    run = tune.RunConfig("run", str(tmp_path), stop={"training_iteration": 1}, verbose=0)
    (result,) = tune.Tuner("PPO", param_space=config, run_config=run).fit()
    tuned = rayvive.load(result.path)
    saved = RLModule.from_checkpoint(
        f"{result.checkpoint.path}/learner_group/learner/rl_module/default_policy"
    )
    np.testing.assert_equal(tuned.policy().spec.graph.weights, saved.get_state())
    assert tuned.env_id == agent.env_id and tuned.config["lr"] == 1e-2


def test_the_manual_s_examples(tmp_path, monkeypatch):
    (tmp_path / "agents").symlink_to(AGENTS)
    monkeypatch.chdir(tmp_path)
    names = {}
    for language, code in blocks(ROOT / "docs" / "fine-tuning.md"):
        if language == "python":
            exec(code, names)
        for line in code.splitlines() if language == "sh" else ():
            result = CliRunner().invoke(cli, shlex.split(line)[1:])
            assert result.exit_code == 0, result.output
    old, tuned = (agent.policy().step(np.ones(4)) for agent in (names["agent"], rayvive.load("trained")))
    assert old.value != tuned.value


SCRIPT = """
import gym
from ray.rllib.agents.ppo import PPOTrainer
from ray.tune import register_env

def on_episode_end(info):
    info["episode"].custom_metrics["gravity"] = info["env"].get_unwrapped()[0].unwrapped.gravity

def make(env_config):
    env = gym.make("CartPole-v0")
    env.unwrapped.gravity = 3.0
    return env

register_env("CartPole-v0", make)
PPOTrainer({"env": "CartPole-v0", "callbacks": {"on_episode_end": on_episode_end}}).train()
"""


def test_finetune_takes_the_script_s_environment_and_callbacks(tmp_path):
    """It comes last, since a script makes this process serve the old modules."""
    (tmp_path / "train.py").write_text(SCRIPT)
    settings = {"train_batch_size": 200, "num_epochs": 1}
    outcome = rayvive.rllib.finetune(
        DEFAULT, tmp_path / "tuned", 1, script=tmp_path / "train.py", settings=settings, workers=1, episodes=0
    )
    assert outcome.rows[0]["custom_metrics/gravity_mean"] == 3
