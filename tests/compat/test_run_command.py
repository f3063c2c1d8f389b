"""`rayvive run` and `compat.install`, as a user meets them."""

import textwrap

import numpy as np
import pytest
from compat.running import printed_json, python, rayvive_run
from places import AGENTS, RECORDED


@pytest.fixture
def script(tmp_path):
    def write(source, name="play.py"):
        (tmp_path / name).write_text(textwrap.dedent(source))
        return tmp_path / name

    return write


def assert_refused(done, *facts, status=2):
    assert done.returncode == status, done.stderr
    assert "Traceback" not in done.stderr
    for fact in facts:
        assert fact in done.stderr


def test_a_script_runs_as_under_python(script):
    script("NAME = 'sibling'", "helper.py")
    path = script("""
        import json, pickle, sys, helper
        class Own: pass
        print(json.dumps([__name__, __file__, sys.argv, helper.NAME, input(), len(pickle.dumps(Own()))]))
        sys.exit(7)
    """)
    arguments = [path, "--help", "--release", "x y", "--", "-m"]
    ours, theirs = rayvive_run(*arguments, input="typed\n"), python(*arguments, input="typed\n")
    assert (ours.returncode, ours.stdout, ours.stderr) == (7, theirs.stdout, "")


@pytest.mark.parametrize(
    "source", ["def f():\n    raise KeyError('own')\nf()", "input()", "def (", "exit('why')"]
)
def test_the_script_s_own_failures_read_as_under_python(script, source):
    ours, theirs = rayvive_run(script(source), input=""), python(script(source), input="")
    assert (ours.returncode, ours.stderr) == (1, theirs.stderr)


def test_an_interrupt(script):
    assert rayvive_run(script("raise KeyboardInterrupt")).returncode == 130


def test_what_is_no_script(script, tmp_path):
    assert_refused(rayvive_run(tmp_path / "absent.py"), "absent.py", "No such file")
    assert_refused(rayvive_run(tmp_path), "Is a directory")
    assert_refused(rayvive_run(script("{}", "play.ipynb")), "rayvive.compat.install()")
    assert_refused(rayvive_run("--release", "latest", script("")), "'latest' is not a Ray release")


def test_training_is_refused_at_its_line(script):
    path = script("from ray.rllib.agents import ppo\nppo.PPOTrainer(env='CartPole-v0').train()")
    assert_refused(
        rayvive_run(path), "play.py, line 2: train()", "fine-tuning", "rayvive stack DIR --release 0.8.5"
    )


@pytest.mark.parametrize(
    ("source", "name"),
    [
        ("import ray.dashboard\nray.dashboard.start()", "ray.dashboard"),
        ("from ray import tune\ntune.CLIReporter()", "ray.tune.CLIReporter"),
    ],
)
def test_a_name_that_is_lacking_is_named(script, source, name):
    assert_refused(rayvive_run(script(source)), "play.py, line", f"no stub for {name}")


def test_what_a_training_script_sets_up_raises_only_when_it_is_started(script):
    path = script("""
        import ray
        from gym.wrappers import Monitor
        from ray import air, tune
        space, settings = {"lr": tune.loguniform(1e-5, 1e-3)}, air.RunConfig(name="first")
        @ray.remote(num_cpus=1)
        class Player: pass
        print(settings.name, ray.get(ray.put(7)))
        Player.remote()
    """)
    done = rayvive_run(path)
    assert done.stdout == "first 7\n"
    assert_refused(done, "line 9: ray.remote", "rayvive stack")


def test_a_question_is_answered_with_config_in_children_too(script):
    case = RECORDED / "ray087_ppo_lstm_tensorflow1"
    script(
        """
        import json, pathlib, sys
        from ray.rllib.agents.ppo import PPOTrainer
        from rayvive.real_ray.verify.case import read_case
        from rayvive.spaces import to_gymnasium
        case = read_case(pathlib.Path(sys.argv[1]))
        recording = case.recordings["default_policy"]
        config = json.loads(next(case.agent_path.rglob("params.json")).read_text())
        spaces = map(to_gymnasium, (recording.observation_space, recording.action_space))
        policies = {"default_policy": (None, *spaces, {})}
        trainer = PPOTrainer({"model": config["model"], "multiagent": {"policies": policies}})
        trainer.restore(case.agent_path)
        outputs = trainer.compute_action(recording.obs(0), trainer.get_policy().get_initial_state())[2]
        print(outputs["action_dist_inputs"].tolist())
        """
    )
    parent = script("import subprocess, sys\nsubprocess.run([sys.executable, *sys.argv[1:]])", "parent.py")
    release, play = ("--release", "0.8.7"), parent.with_name("play.py")
    assert_refused(rayvive_run(*release, play, case), "play.py, line", "tensorflow_version")
    logits = printed_json(rayvive_run(*release, "--config", '{"tensorflow_version": 1}', parent, play, case))
    np.testing.assert_allclose(logits, np.load(case / "expected/default_policy.npz")["logits"][0], atol=1e-4)
    assert_refused(rayvive_run(*release, "--config", '{"tensorflow_version": 3}', play, case), "3")
    assert_refused(rayvive_run("--config", '{"tensorflow_verison": 1}', play), "`tensorflow_verison` is none")


def test_a_missing_extra(script):
    path = script("import sys\nsys.modules['tensorflow'] = None\nimport tensorflow")
    assert_refused(rayvive_run(path), "line 3", "pip install '.[tensorflow]'", status=3)


def test_a_file_that_was_not_named_is_not_run(script, tmp_path):
    script("print('ran')", "models.py")
    path = script(f"""
        from ray.rllib.agents import ppo
        trainer = ppo.PPOTrainer({{"model": {{"custom_model": "mine"}}}}, "CartPole-v0")
        trainer.restore({str(AGENTS / "ray085_ppo_default" / "agent")!r})
        trainer.compute_action([0, 0, 0, 0])
    """)
    assert rayvive_run(path).stdout == ""


def test_installing_twice_changes_nothing(script):
    path = script("""
        import json, sys
        import rayvive
        rayvive.compat.install("1.1")
        import ray
        from ray.rllib.agents import ppo
        from ray.tune.registry import ENV_CREATOR, _global_registry, register_env
        register_env("mine", print)
        def state():
            return list(sys.meta_path), sys.modules["ray"], ppo.PPO, ray.__version__, ray.is_initialized()
        ray.init()
        before = state()
        rayvive.compat.install()
        rayvive.compat.install("1.1.0")
        rayvive.compat.install_for_environment()
        try:
            rayvive.compat.install("0.8.5")
        except rayvive.RayviveError as error:
            refusal = str(error)
        print(json.dumps([state() == before, _global_registry.contains(ENV_CREATOR, "mine"), refusal]))
    """)
    is_same, is_registered, refusal = printed_json(python(path))
    assert is_same and is_registered
    assert "already installed as Ray 1.1.0" in refusal


def test_a_real_ray_is_not_shadowed_once_imported(script):
    script("", "ray.py")
    done = python(script("import ray, rayvive\nrayvive.compat.install()"))
    assert "A real Ray is already imported" in done.stderr


@pytest.mark.needs("torch")
def test_every_name_of_the_table_can_be_imported(script):
    path = script("""
        import importlib, json
        from rayvive.compat.table import GYM_TABLE, SCRIPT_TABLE
        from rayvive.stubs.inert import Placeholder
        names = [(module, name) for module, own in {**SCRIPT_TABLE, **GYM_TABLE}.items() for name in own]
        found = {pair: getattr(importlib.import_module(pair[0]), pair[1]) for pair in names}
        placeholders = [pair for pair, value in found.items() if isinstance(value, Placeholder)]
        print(json.dumps([len(found), placeholders]))
    """)
    count, placeholders = printed_json(rayvive_run(path))
    assert count > 0
    assert {name for _, name in placeholders} == {"Monitor", "RecordVideo", "VideoRecorder", "rendering"}
