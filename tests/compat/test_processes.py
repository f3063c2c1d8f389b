"""The process is the script's: its other libraries, its children and its way of starting."""

import subprocess
import sys

import pytest
from compat.running import printed_json, python, rayvive_run
from places import AGENTS

CHILDREN = """
import multiprocessing, subprocess, sys

def release():
    import gym, ray
    return ray.__version__

if __name__ == "__main__":
    for method in multiprocessing.get_all_start_methods():
        with multiprocessing.get_context(method).Pool(1) as pool:
            print(pool.apply(release), flush=True)
    grandchild = "import ray, sitecustomize; print(ray.__version__, sitecustomize.MARK)"
    child = f"import subprocess, sys; subprocess.run([sys.executable, '-c', {grandchild!r}])"
    subprocess.run([sys.executable, "-c", child])
    subprocess.run([sys.executable, "-m", "rayvive", "run", "--release", "2.0.0", sys.argv[1]])
"""


def test_every_kind_of_child_has_the_parent_s_release(tmp_path, monkeypatch):
    (tmp_path / "parent.py").write_text(CHILDREN)
    (tmp_path / "other.py").write_text("import ray; print(ray.__version__)")
    (tmp_path / "sitecustomize.py").write_text("MARK = 'own'")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=":")
    done = rayvive_run("--release", "1.1.0", tmp_path / "parent.py", tmp_path / "other.py")
    assert done.stdout.splitlines() == ["1.1.0"] * 3 + ["1.1.0 own", "2.0.0"], done.stderr


@pytest.mark.parametrize(
    "arguments",
    [
        ["child.py", "data/rayvive"],
        ["-u", "child.py", "-m", "rayvive"],
        ["-X", "utf8", "-mchild", "rayvive.json"],
        ["-c", "import rayvive, child"],
    ],
)
def test_a_child_has_the_old_api_whatever_its_arguments(tmp_path, arguments):
    (tmp_path / "child.py").write_text("import ray; print(ray.__version__)")
    (tmp_path / "parent.py").write_text(
        f"import subprocess, sys; subprocess.run([sys.executable, *{arguments}])"
    )
    assert rayvive_run("parent.py", cwd=tmp_path).stdout == "0.8.5\n"


FORKING = """
import json, multiprocessing, sys, numpy as np
from ray.rllib.agents import ppo

def restored(config):
    trainer = ppo.PPOTrainer(config, "CartPole-v0")
    trainer.restore(sys.argv[1])
    return trainer

def play(config):
    trainer = inherited[config] if isinstance(config, int) else restored(config)
    return "".join(str(trainer.compute_action(np.zeros(4))) for _ in range(100))

def distinct(config):
    with multiprocessing.get_context("fork").Pool(2, maxtasksperchild=1) as pool:
        return len(set(pool.map(play, [config] * 3, 1)))

np.random.seed(0)
counts = [distinct({}), distinct({"seed": 1})]
inherited = [restored({}), restored({"seed": 1})]
play(0), play(1)
print(json.dumps([*counts, distinct(0), distinct(1)]))
"""


def test_forked_workers_share_samples_only_if_each_is_given_the_same_seed(tmp_path):
    (tmp_path / "play.py").write_text(FORKING)
    assert printed_json(rayvive_run(tmp_path / "play.py", AGENTS / "ray085_ppo_default/agent")) == [
        3,
        1,
        3,
        3,
    ]


def test_a_child_of_another_environment_is_left_alone(tmp_path):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "other"], check=True)
    child = [str(tmp_path / "other/bin/python"), "-c", "import sys; print('rayvive' in sys.modules)"]
    (tmp_path / "parent.py").write_text(f"import subprocess; subprocess.run({child})")
    done = rayvive_run(tmp_path / "parent.py")
    assert (done.stdout, done.stderr) == ("False\n", "")


@pytest.mark.parametrize("module", ["game", "game.play"])
def test_a_module_runs_as_under_python(tmp_path, module):
    (tmp_path / "game").mkdir()
    (tmp_path / "game/__init__.py").write_text("RULES = 3")
    for name in ("__main__", "play"):
        source = "import sys\nfrom . import RULES\nprint(__name__, __package__, __file__, sys.argv, RULES)"
        (tmp_path / f"game/{name}.py").write_text(source)
    arguments = ["-m", module, "--release", "-m"]
    ours, theirs = rayvive_run(*arguments, cwd=tmp_path), python(*arguments, cwd=tmp_path)
    assert (ours.stdout, ours.stderr) == (theirs.stdout, "")


@pytest.mark.parametrize("module", ["absent", "absent.too", "json.absent", ".relative"])
def test_a_module_that_is_not_there(module):
    done = rayvive_run("-m", module)
    assert done.returncode == 2 and f"no module {module!r}" in done.stderr
