"""The API beyond `compute_action`, against what the real releases printed for the same scripts."""

import json
import pickle
import shelve
import shutil
import warnings
from dataclasses import replace

import numpy as np
import onnx
import onnxruntime
import pytest
from cases import load_case
from compat.running import EXPECTED, OLD_STACK, assert_close, expected, printed_json, python, rayvive_run
from places import AGENTS, RECORDED

from rayvive import RayviveError
from rayvive.checkpoint import Hints, read_checkpoint
from rayvive.compat.algorithms import PPO
from rayvive.compat.analysis import Checkpoint
from rayvive.compat.policy import Policy
from rayvive.compat.trainer import Trainer
from rayvive.compat.unsupported import MEMBERS
from rayvive.networks.implied import declared_weights

PLAIN, TWO_POLICIES = AGENTS / "ray085_ppo_default", AGENTS / "ray085_ppo_multiagent"
FOLDER = RECORDED / "ray2_5_1_torch_ppo_directory"
ROLLOUT = ("-m", "rayvive", "rollout", PLAIN / "agent", "--no-render")


def releases_of(script):
    return sorted(path.stem.partition("-")[2] for path in EXPECTED.glob(f"{script}-*.json"))


def check(script, release, *arguments, name=None, options=()):
    done = rayvive_run("--release", release, *options, OLD_STACK / f"{script}.py", *arguments)
    assert_close(printed_json(done), expected(name or f"{script}-{release}"))


@pytest.mark.parametrize(("release", "case"), [("0.8.5", PLAIN), ("2.5.1", FOLDER)])
def test_blank_weights_likelihoods_evaluation_and_rollout(release, case):
    check("whole_api", release, case)


def test_the_connector_route():
    cases = (RECORDED / f"ray2_5_1_torch_{name}" for name in ("clipped", "impala_lstm"))
    check("connector_route", "2.5.1", *cases, name="connector_route")


def test_that_route_refuses_the_windows_of_attention():
    done = rayvive_run(
        "--release", "2.5.1", OLD_STACK / "connector_route.py", RECORDED / "ray2_5_1_torch_networks"
    )
    assert done.returncode != 0
    assert "windows of earlier actions and rewards" in done.stderr


@pytest.mark.parametrize("release", releases_of("wrapped_games"))
def test_the_atari_and_pettingzoo_wrappers(release):
    check("wrapped_games", release, options=("--config", '{"image_library": "opencv"}'))


@pytest.mark.parametrize("release", releases_of("gym_wrappers"))
def test_the_wrappers_of_gym_and_of_early_gymnasium(release):
    check("gym_wrappers", release)


@pytest.mark.needs("pandas")
@pytest.mark.parametrize("release", releases_of("find_checkpoints"))
def test_tune_s_analysis(release):
    check("find_checkpoints", release)


def test_ray_2_s_results_lead_to_a_checkpoint(tmp_path):
    for name, reward in (("PPO_worse", 1), ("PPO_better", 2)):
        trial = shutil.copytree(FOLDER / "agent", tmp_path / name)
        result = {"training_iteration": 1, "sampler_results": {"reward": reward}}
        (trial / "result.json").write_text(json.dumps(result) + '\n{"cut short')
    (tmp_path / "find.py").write_text("""
import sys
from ray import air, tune
from ray.rllib.algorithms import Algorithm
best = tune.Tuner.restore(sys.argv[1], "PPO").get_results().get_best_result("sampler_results/reward", "max")
analysis = tune.ExperimentAnalysis(sys.argv[1], default_metric="sampler_results/reward", default_mode="min")
for checkpoint in (best.checkpoint, analysis.best_checkpoint, air.Checkpoint.from_directory(best.checkpoint)):
    print(checkpoint.path.split("/")[-2], Algorithm.from_checkpoint(checkpoint).iteration)
""")
    done = rayvive_run("--release", "2.5.1", tmp_path / "find.py", tmp_path)
    assert done.stdout.split() == ["PPO_better", "1", "PPO_worse", "1", "PPO_better", "1"], done.stderr


def test_every_public_member_is_there_and_the_unsupported_say_what_to_use():
    trainer = Trainer.from_checkpoint(FOLDER / "agent")
    for kind, holder, groups in (
        ("trainer", trainer, MEMBERS["Trainer"]),
        ("policy", trainer.get_policy(), MEMBERS["Policy"]),
    ):
        assert [name for name in expected("members")[kind] if not hasattr(holder, name)] == []
        for name in (name for group in groups.values() for names in group.values() for name in names):
            with pytest.raises(
                RayviveError, match=r"is not available: .*rayvive stack DIR --release 2\.5\.1"
            ):
                getattr(holder, name)()


@pytest.mark.parametrize(
    "name",
    [
        "ray085_torch_ppo",
        "ray086_torch_networks",
        "ray087_networks",
        "ray1_6_0_survey",
        "ray1_8_0_torch_networks",
    ],
)
def test_blank_weights_have_the_saved_names_and_order(name):
    case = load_case(RECORDED / name)[0]
    saved = read_checkpoint(case.agent_path, Hints(release=case.details["ray"])).policies
    for policy_id, recording in case.recordings.items():
        spaces = {role: getattr(recording, role) for role in ("observation_space", "action_space")}
        declared = declared_weights(
            replace(saved[policy_id], **spaces),
            case.details["algorithm"],
            "torch" if "torch" in name else "tf",
        )
        assert list(declared.items()) == [
            (key.removeprefix(f"{policy_id}/").replace("lstm_cell/", ""), array.shape)
            for key, array in saved[policy_id].weights.items()
        ]


def test_state_carries_weights_and_filter_to_another_trainer():
    case, agent = load_case(AGENTS / "ray085_ppo_continuous_filter")
    spaces = agent.policy().observation_space, agent.policy().action_space
    config = pickle.loads((case.agent_path / "params.pkl").read_bytes())
    config.update(env=None, multiagent={"policies": {"default_policy": (None, *spaces, {})}})
    trainer = PPO(config)
    trainer.restore(case.agent_path)
    with warnings.catch_warnings(action="ignore"):
        twin = Trainer.from_state(trainer.get_state())
    recording = case.recordings["default_policy"]
    logits = twin.compute_action(recording.obs(0), full_fetch=True)[2]["action_dist_inputs"]
    np.testing.assert_allclose(logits, recording.arrays["logits"][0], atol=1e-4)


def test_the_saved_mapping_is_unpickled_only_when_it_is_called(tmp_path):
    (tmp_path / "play.py").write_text("""
import sys
from ray.rllib.algorithms import Algorithm
trainer = Algorithm.from_checkpoint(sys.argv[1])
print("restored", sorted(trainer.config.policies), file=sys.stderr)
print([trainer.config.policy_mapping_fn(agent) for agent in sys.argv[2:]])
""")
    done = rayvive_run(tmp_path / "play.py", TWO_POLICIES / "agent", "hunter_0", "prey_0")
    assert done.stdout == "['hunter', 'prey']\n", done.stderr
    assert done.stderr.index("restored ['hunter', 'prey']") < done.stderr.index("is unpickled now")


@pytest.mark.parametrize("opset", [11, 15])
def test_an_export_is_fed_as_rllib_s_was(tmp_path, opset):
    Policy.from_checkpoint(FOLDER / "agent")["default_policy"].export_model(tmp_path, onnx=opset)
    arrays = load_case(FOLDER)[0].recordings["default_policy"].arrays
    feed = {"obs": arrays["obs"].astype(np.float32), "state_ins": np.ones(1, np.float32)}
    (logits,) = onnxruntime.InferenceSession(tmp_path / "model.onnx").run(["output"], feed)
    np.testing.assert_allclose(logits, arrays["logits"], atol=1e-4)
    assert onnx.load(tmp_path / "model.onnx").opset_import[0].version == opset


@pytest.mark.needs("torch")
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("case", [FOLDER, RECORDED / "ray2_5_1_torch_impala_lstm"])
def test_a_torch_agent_is_exported_as_a_model(tmp_path, case):
    import torch

    policy = Policy.from_checkpoint(case / "agent")["default_policy"]
    for _ in range(2):
        policy.export_model(tmp_path)
    recording, model = load_case(case)[0].recordings["default_policy"], torch.jit.load(tmp_path / "model.pt")
    obs = policy.network.filter(policy.preprocessor.transform(recording.obs(0)), update=False)
    inputs = {"obs": obs, "prev_actions": policy.network.policy.initial_action(), "prev_rewards": 0.0}
    inputs = {name: torch.tensor(np.array([value])) for name, value in inputs.items()}
    state = [torch.tensor(member[None]) for member in policy.get_initial_state()]
    logits, _ = model(inputs, state or [torch.ones(1)], torch.ones(1))
    np.testing.assert_allclose(logits[0].detach(), recording.arrays["logits"][0], atol=1e-4)
    if state:
        with pytest.raises(RuntimeError, match="invalid for input"):
            model({name: torch.cat([each] * 2) for name, each in inputs.items()}, state, torch.tensor([2.0]))


@pytest.mark.needs("pyarrow")
def test_a_filesystem_is_read_in_place_of_the_working_folder(tmp_path, monkeypatch):
    from pyarrow import fs

    shutil.copytree(FOLDER / "agent", tmp_path / "bucket/best")
    shutil.copytree(PLAIN / "agent", tmp_path / "best")
    monkeypatch.chdir(tmp_path)
    bucket = fs.SubTreeFileSystem(str(tmp_path / "bucket"), fs.LocalFileSystem())
    arrays = load_case(FOLDER)[0].recordings["default_policy"].arrays
    for given in (("best", bucket), (Checkpoint("best", bucket),), ((tmp_path / "bucket/best").as_uri(),)):
        outputs = Trainer.from_checkpoint(*given).compute_action(arrays["obs"][0], full_fetch=True)[2]
        np.testing.assert_allclose(outputs["action_dist_inputs"], arrays["logits"][0], atol=1e-4)
    with Checkpoint("best", bucket).as_directory() as folder:
        assert Trainer.from_checkpoint(folder).saved_by.version == (2, 5, 1)


@pytest.mark.needs("torch")
def test_the_distribution_class_gives_the_recorded_choice():
    import torch

    policy = Policy.from_checkpoint(FOLDER / "agent")["default_policy"]
    arrays = load_case(FOLDER)[0].recordings["default_policy"].arrays
    distribution = policy.dist_class(policy.model({"obs": torch.tensor(arrays["obs"])})[0], policy.model)
    assert distribution.deterministic_sample().tolist() == arrays["action"].tolist()
    likelihoods = distribution.logp(torch.tensor(arrays["action"]))[:4]
    np.testing.assert_allclose(likelihoods, expected("whole_api-2.5.1")["likelihoods"], atol=1e-4)


@pytest.mark.parametrize(
    "command", [ROLLOUT, ("-m", "rayvive", "run", "-m", "ray.rllib.rollout", *ROLLOUT[3:], "--run", "PPO")]
)
def test_rollout_writes_its_episodes(tmp_path, command):
    done = python(
        *command, "--episodes", 2, "--config", '{"explore": false}', "--out", tmp_path / "steps.pkl"
    )
    episodes = pickle.loads((tmp_path / "steps.pkl").read_bytes())
    assert done.stdout.splitlines() == [
        f"Episode #{n}: reward: {len(own)}.0" for n, own in enumerate(episodes)
    ]
    policy = load_case(PLAIN)[1].policy()
    assert len(episodes) == 2 and all(step[1] == policy.step(step[0]).action for step in episodes[1])


def test_rollout_as_a_child_s_module(tmp_path):
    child = ["-m", "ray.rllib.rollout", str(PLAIN / "agent"), "--steps", "3", "--no-render"]
    (tmp_path / "parent.py").write_text(f"import subprocess, sys; subprocess.run([sys.executable, *{child}])")
    assert rayvive_run(tmp_path / "parent.py").stdout == "Episode #0: reward: 3.0\n"


def test_rollout_to_a_shelf(tmp_path):
    python(
        *ROLLOUT, "--steps", 3, "--use-shelve", "--track-progress", "--save-info", "--out", tmp_path / "shelf"
    )
    with shelve.open(tmp_path / "shelf") as shelf:
        assert (shelf["num_episodes"], np.shape(shelf["0"][0][0]), list(map(len, shelf["0"]))) == (
            1,
            (4,),
            [6] * 3,
        )
    assert not list(tmp_path.glob("__progress*"))


def test_rollout_replaces_only_its_own_output(tmp_path):
    with shelve.open(tmp_path / "theirs") as shelf:
        shelf["num_episodes"] = 7
    (tmp_path / "__progress_new").write_text("notes")
    (tmp_path / "theirs.pkl").write_bytes(pickle.dumps([[]]))
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    for flags in (["theirs", "--use-shelve"], ["theirs.pkl"], ["new", "--track-progress"]):
        done = python(*ROLLOUT, "--steps", 2, "--out", *flags, cwd=tmp_path)
        assert done.returncode == 2 and "no earlier output" in done.stderr, done.stderr
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before
    for episodes in (2, 1):
        python(*ROLLOUT, "--episodes", episodes, "--use-shelve", "--out", tmp_path / "ours")
    with shelve.open(tmp_path / "ours") as shelf:
        assert sorted(shelf) == ["0", "num_episodes"]


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--use-shelve"], "Pass --out"),
        (["--steps", "-1"], "not in the range"),
        (["--config", "{explore"], "Give a JSON object"),
        (["--env", "Absent-v0"], "Absent-v0"),
        (["--run", "QMIX"], "no trainer 'QMIX'"),
        (["--import", "absent.py"], "absent.py"),
        (["--out", "agent/params.pkl"], "would destroy the input"),
        (["--out", "case.json"], "case.json"),
    ],
)
def test_rollout_refuses(tmp_path, flags, cause):
    copy = shutil.copytree(PLAIN, tmp_path / "case")
    done = python("-m", "rayvive", "rollout", "agent", "--no-render", *flags, cwd=copy)
    assert done.returncode == 2 and cause in done.stderr and "Traceback" not in done.stderr, done.stderr
