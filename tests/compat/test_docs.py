"""The examples of docs/old-scripts.md run as printed."""

import re
import shlex

from compat.running import python, rayvive_run
from places import ROOT

PAGE = (ROOT / "docs" / "old-scripts.md").read_text()


def blocks(language):
    return re.findall(rf"```{language}\n(.*?)```", PAGE, re.DOTALL)


def test_the_script_and_its_command(tmp_path):
    _, _, name, *arguments = shlex.split(blocks("sh")[0])
    (tmp_path / name).write_text(blocks("python")[0])
    done = rayvive_run(tmp_path / name, *arguments, cwd=ROOT)
    assert re.fullmatch(r"return \d+\.0\n", done.stdout), done.stderr


def test_installing_from_python():
    assert python("-c", blocks("python")[1] + "import ray; print(ray.__version__)").stdout == "1.1.0\n"


def test_the_training_script(tmp_path):
    (tmp_path / "agents").symlink_to(ROOT / "agents")
    (tmp_path / "train.py").write_text(blocks("python")[2])
    done = python("-m", *shlex.split(blocks("sh")[1]), cwd=tmp_path)
    assert (tmp_path / "cartpole/manifest.json").is_file(), done.stderr


def test_installing_for_an_environment():
    done = python("-c", blocks("python")[3] + "import gym; print(len(gym.make('CartPole-v0').reset()))")
    assert done.stdout == "4\n", done.stderr
